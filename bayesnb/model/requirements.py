"""What some of a model's methods need of the fit or of their rows, and the refusals that say so."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import read_training
from bayesnb.families.statistics import could_be_same_rows
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.inference.source import count
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch
from bayesnb.options import check_whole


def draws(fit: Fit, member: str, number: int, seed: int) -> None:
    fit.require_posterior(member)
    check_whole("draws", number)
    check_whole("seed", seed, least=0)


def closed_form_posterior(fit: Fit, member: str) -> None:
    fit.require_posterior(member)
    others = [term.first for term in fit.terms if not term.conjugate]
    if others or fit.user_program is not None:
        cause = (
            "your own program" if fit.user_program else f"column {quote(others[0].name)}, {others[0].family},"
        )
        raise ValueError(
            f"{member} needs a closed form, and {cause} has none. "
            "To compare such models, use az.loo(model.to_arviz(data, target))."
        )


def labelled_rows(fit: Fit, data: Any, target: Any, sample_weight: Any = None) -> tuple[Batch, pd.Index]:
    """The rows that have a label and a weight, and their index."""
    if data is None or target is None:
        raise ValueError("Give both the rows and their target: a column's name, or the labels.")
    training = read_training(data, target, sample_weight)
    training = training.keep(training.y >= 0) if fit.user_program else training.labelled()
    training = training.among(fit.schema.classes, "Fit with all of them in `classes`.")
    if not len(training.y):
        raise ValueError("There are no rows with a label. Give at least one.")
    return training.batch(fit.schema.cells(training.table)), training.table.index


def training_rows(fit: Fit, data: Any, target: Any, sample_weight: Any) -> tuple[Batch, pd.Index]:
    """`labelled_rows`, which must be the very rows that were fitted."""
    batch, index = labelled_rows(fit, data, target, sample_weight)
    cause = None
    if not np.allclose(batch.class_counts, fit.class_counts, rtol=1e-9, atol=0):
        cause = "the classes' counts differ"
    else:
        for ours, theirs in zip(fit.terms, count(batch, fit.terms), strict=True):
            if not could_be_same_rows(ours.statistics, theirs.statistics):
                pairs = zip(ours.split(), theirs.split(), strict=True)
                name = next(
                    a.first.name for a, b in pairs if not could_be_same_rows(a.statistics, b.statistics)
                )
                cause = f"column {quote(name)} differs"
    if cause:
        raise ValueError(
            f"These rows do not reproduce the model's statistics: {cause}. Pass the training rows, "
            "with the same sample_weight. To score new rows, use predict_log_proba."
        )
    return batch, index


def conformal_scores(fit: Fit, calibration: Any) -> tuple[np.ndarray, np.ndarray]:
    """Log probabilities of true classes, and their weights."""
    if calibration is None and fit.calibration is not None:
        return fit.calibration.scores, fit.calibration.score_weights
    if not isinstance(calibration, tuple | list) or len(calibration) != 2:
        raise ValueError(
            "predict_set needs calibration=(rows, labels) that the fit has not seen, "
            'or a fit with method="calibrated".'
        )
    batch, _ = labelled_rows(fit, *calibration)
    return score(fit, batch.x, "log_proba")[np.arange(len(batch.y)), batch.y], np.ones(len(batch.y))
