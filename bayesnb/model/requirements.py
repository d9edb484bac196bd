"""What some of a model's methods need of the fit or of their rows, and the refusals that say so."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import read_training
from bayesnb.data.tally import Tally
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Rows
from bayesnb.inference.scoring import score
from bayesnb.messages import quote
from bayesnb.options import check_whole


def posterior(fit: Fit, member: str) -> None:
    if fit.is_point:
        raise ValueError(f'{member} needs a posterior, and this is a point fit. Fit with method="posterior".')


def draws(fit: Fit, member: str, number: int, seed: int) -> None:
    posterior(fit, member)
    check_whole("draws", number)
    check_whole("seed", seed, least=0)


def closed_form_posterior(fit: Fit, member: str) -> None:
    posterior(fit, member)
    others = [group.first for group in fit.groups if not group.conjugate]
    if others or fit.user_program is not None:
        cause = (
            "your own program" if fit.user_program else f"column {quote(others[0].name)}, {others[0].family},"
        )
        raise ValueError(
            f"{member} needs a closed form, and {cause} has none. "
            "To compare such models, use az.loo(model.to_arviz(data, target))."
        )


def labelled_rows(tally: Tally, data: Any, target: Any, sample_weight: Any = None) -> tuple[Rows, pd.Index]:
    """The rows that have a label and a weight, and their index."""
    if data is None or target is None:
        raise ValueError("Give both the rows and their target: a column's name, or the labels.")
    training = read_training(data, target, sample_weight)
    training = training.keep(training.y >= 0) if tally.fit.user_program else training.labelled()
    training = training.among(tally.schema.classes, "Fit with all of them in `classes`.")
    if not len(training.y):
        raise ValueError("There are no rows with a label. Give at least one.")
    rows = Rows(tally.schema.cells(training.table), training.y, training.weight, len(training.classes))
    return rows, training.table.index


def training_rows(tally: Tally, data: Any, target: Any, sample_weight: Any) -> tuple[Rows, pd.Index]:
    """`labelled_rows`, which must be the very rows that were fitted."""
    fit, (rows, index) = tally.fit, labelled_rows(tally, data, target, sample_weight)
    cause = None
    if not np.allclose(rows.class_counts, fit.class_counts, rtol=1e-9, atol=0):
        cause = "the classes' counts differ"
    else:
        for ours, theirs in zip(fit.groups, rows.count(fit.groups), strict=True):
            if not ours.statistics.matches(theirs.statistics):
                pairs = zip(ours.by_block(), theirs.by_block(), strict=True)
                name = next(block.name for (block, own), (_, other) in pairs if not own.matches(other))
                cause = f"column {quote(name)} differs"
    if cause:
        raise ValueError(
            f"These rows do not reproduce the model's statistics: {cause}. Pass the training rows, "
            "with the same sample_weight. To score new rows, use predict_log_proba."
        )
    return rows, index


def conformal_scores(tally: Tally, calibration: Any) -> tuple[np.ndarray, np.ndarray]:
    """Log probabilities of true classes, and their weights."""
    if calibration is None and tally.fit.calibration is not None:
        return tally.fit.calibration.scores, tally.fit.calibration.score_weights
    if not isinstance(calibration, tuple | list) or len(calibration) != 2:
        raise ValueError(
            "predict_set needs calibration=(rows, labels) that the fit has not seen, "
            'or a fit with method="calibrated".'
        )
    rows, _ = labelled_rows(tally, *calibration)
    return score(tally.fit, rows.source, "log_proba")[np.arange(len(rows.y)), rows.y], np.ones(len(rows.y))
