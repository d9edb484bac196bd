"""What some of a model's methods need of the fit or of their rows, and the refusals that say so."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.identifiers import set_groups_aside
from bayesnb.data.labels import read_training
from bayesnb.families.belief import Statistics, could_be_same_rows
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import HeldOut
from bayesnb.inference.loo import leave_one_out
from bayesnb.inference.scoring import score
from bayesnb.inference.units import with_units
from bayesnb.messages import check_whole, quote
from bayesnb.methods import Stacked
from bayesnb.terms.rows import Rows
from bayesnb.terms.strata.base import Stratified
from bayesnb.terms.term import Term

MANY_ROWS = 500  # for each weight


def draws(fit: Fit, member: str, number: int, seed: int) -> None:
    fit.require_posterior(member)
    check_whole("draws", number)
    check_whole("seed", seed, least=0)


def closed_form(fit: Fit, member: str) -> None:
    others = [term.first for term in fit.terms if not term.conjugate]
    if others or fit.user_program is not None:
        cause = (
            "your own program" if fit.user_program else f"column {quote(others[0].name)}, {others[0].family},"
        )
        way = "bayesnb.compare" if fit.is_point else "az.loo(model.to_arviz(data, target))"
        raise ValueError(
            f"{member} needs a closed form, and {cause} has none. To compare such models, use {way}."
        )


def labelled_rows(
    fit: Fit, data: Any, target: Any, sample_weight: Any = None, groups: Any = None
) -> tuple[Rows, pd.Index]:
    """The rows that have a label and a weight, and their index."""
    if data is None or target is None:
        raise ValueError("Give both the rows and their target: a column's name, or the labels.")
    training, strata = read_training(data, target, sample_weight), fit.strata_name
    training, group = set_groups_aside(training, data, groups, sample_weight, strata)
    group = None if group is None else group[training.y >= 0]
    training = training.keep(training.y >= 0) if fit.user_program else training.labelled()
    training = training.among(fit.schema.classes, "Fit with all of them in `classes`.")
    if not len(training.y):
        raise ValueError("There are no rows with a label. Give at least one.")
    return replace(training.rows(Cells.of(fit.schema, training.table)), groups=group), training.table.index


def training_rows(
    fit: Fit, data: Any, target: Any, sample_weight: Any, groups: Any = None
) -> tuple[Rows, pd.Index]:
    """`labelled_rows`, which must be the very rows that were fitted."""
    if groups is not None and fit.calibration is None:
        raise ValueError(
            "Only a calibrated or stacked model leaves out groups. Use bayesnb.compare(groups=...)."
        )
    given, index = labelled_rows(fit, data, target, sample_weight, groups)
    batch, cause = fit.discounted(given), None
    if not np.allclose(batch.class_counts, fit.class_counts, rtol=1e-9, atol=0):
        cause = "the classes' counts differ"
    else:
        for ours, theirs in zip(fit.terms, batch.count(fit.terms), strict=True):
            if not _could_be_same(ours, theirs):
                pairs = zip(ours.split(), theirs.split(), strict=True)
                name = next(a.first.name for a, b in pairs if not _could_be_same(a, b))
                cause = f"column {quote(name)} differs"
    if cause:
        raise ValueError(
            f"These rows do not reproduce the model's statistics: {cause}. Pass the training rows, "
            'with the same sample_weight; a fit with unlabelled="learn" has no such rows. '
            "To score new rows, use predict_log_proba."
        )
    return given, index


def _could_be_same(ours: Term, theirs: Term) -> bool:
    def by_class(term: Term) -> Statistics:
        if term.stratum is None:
            return term.statistics
        return {k: np.concatenate(np.moveaxis(a, 2, 0)) for k, a in term.statistics.items()}

    return could_be_same_rows(by_class(ours), by_class(theirs))


def held_out(fit: Fit, rows: Rows) -> np.ndarray:
    """log p(y given x) of each of the `training_rows`, from a fit without it."""
    if fit.calibration is not None:
        from bayesnb.pooling.method import cross_validated

        # Among so many rows, none has any pull on the weights.
        is_large = len(rows.y) > MANY_ROWS * sum(len(term.blocks) for term in fit.terms)
        if fit.stack or fit.samples or rows.groups is not None or not is_large:
            return cross_validated(fit, replace(rows, groups=None), rows.groups)
    return leave_one_out(fit.exact(), with_units(fit, rows))


def calibration_rows(fit: Fit, calibration: Any, member: str) -> Rows:
    if not isinstance(calibration, tuple | list) or len(calibration) != 2:
        raise ValueError(
            f"{member} needs calibration=(rows, labels) that the fit has not seen, "
            'or a fit with method="calibrated".'
        )
    return labelled_rows(fit, *calibration)[0]


def conformal_scores(
    fit: Fit, calibration: Any, by_class: bool
) -> tuple[np.ndarray, np.ndarray, HeldOut | None]:
    """Log probabilities of true classes, their weights, and the rows' log probabilities of all classes."""
    if calibration is not None or (own := fit.calibration) is None:
        batch = calibration_rows(fit, calibration, "predict_set")
        rows = HeldOut(score(fit, batch.x, "log_proba"), batch.y, batch.weights)
        return rows.scores, rows.weight, rows
    if by_class and own.held_out is None:
        raise ValueError(
            "This model was saved without its scores for each class. Fit it again, or give "
            "calibration=(rows, labels) that the fit has not seen."
        )
    return own.scores, own.score_weights, own.held_out and own.held_out.under(fit.class_probs)


def own_class_prior(fit: Fit) -> None:
    if fit.user_program is not None:
        raise ValueError(
            "Your own program draws the class probabilities together with its other parameters, so they "
            "cannot be replaced. Change them in the program, and fit again."
        )


def to_save(fit: Fit, least_rows: int | None) -> Fit:
    """A file gives the rows of small strata away only by choice."""
    terms = [term for term in fit.terms if isinstance(term, Stratified)]
    if least_rows is not None:
        check_whole("least_rows", least_rows)
        changed: dict[Term, Term] = {
            term: term.with_least_rows(least_rows) for term in terms if least_rows > 1
        }
        return replace(fit, terms=tuple(changed.get(term, term) for term in fit.terms))
    least = (fit.method if isinstance(fit.method, Stacked) else Stacked()).least_rows
    if least > 1 and (shown := max((term.rows_shown(least) for term in terms), default=0)):
        raise ValueError(
            f"The file would give away the cells of about {math.ceil(shown):,} rows, whose class has fewer "
            f"than {least} in their stratum. Save with least_rows={least} to count those rows toward the "
            "population alone, or with least_rows=1 to keep the model as it is."
        )
    return fit
