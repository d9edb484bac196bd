"""The classes' shares among rows with no label, as a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.data.cells import Cells
from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference import balance
from bayesnb.inference.fit import Fit
from bayesnb.inference.held_out import IMPOSSIBLE, HeldOut
from bayesnb.inference.scoring import score
from bayesnb.messages import listing, warn
from bayesnb.model import requirements
from bayesnb.terms.rows import Source


def estimate(fit: Fit, cells: Cells, calibration: Any, level: float, seed: int) -> dict[str, np.ndarray]:
    if not cells.num_rows:
        raise ValueError("There are no rows whose classes' shares could be estimated. Give at least one.")
    if fit.num_classes > balance.MAX_CLASSES:
        raise ValueError(
            f"estimate_class_prior takes at most {balance.MAX_CLASSES} classes, and the model has "
            f"{fit.num_classes:,}. Join classes, or give known shares to with_class_prior."
        )
    evidence, seen = _evidence(fit, cells), fit.class_counts > 0
    known = _known_rows(fit, calibration) or balance.as_if_calibrated(evidence, fit.class_counts)
    if lacking := [fit.schema.classes[c] for c in np.flatnonzero(seen & (known.class_counts == 0))]:
        raise ValueError(
            f"No calibration row is of the classes {listing(lacking)}, so nothing shows how their rows are "
            "mistaken. Give calibration=(rows, labels) with some of each class."
        )
    rows, draws = seen[known.y], np.zeros((balance.NUM_DRAWS, fit.num_classes))
    known = HeldOut(known.evidence[rows][:, seen], (seen.cumsum() - 1)[known.y[rows]], known.weight[rows])
    draws[:, seen] = balance.draw_shares(evidence[:, seen], known, np.random.default_rng(seed))
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return {"estimate": draws.mean(0), "lower": lower, "upper": upper}


def _known_rows(fit: Fit, calibration: Any) -> HeldOut | None:
    if calibration is not None:
        batch = requirements.calibration_rows(fit, calibration, "estimate_class_prior")
        return HeldOut(_evidence(fit, batch.x), batch.y, batch.weights)
    if fit.calibration is not None and fit.calibration.held_out is not None:
        return fit.calibration.held_out
    warn(
        "This estimate takes the model's probabilities at their word, and naive Bayes is seldom that right. "
        'Give calibration=(rows, labels) that the fit has not seen, or fit with method="calibrated".'
    )
    return None


def _evidence(fit: Fit, source: Source) -> np.ndarray:
    """Log probabilities less those of the classes, none of which is ruled out beforehand."""
    if fit.user_program is None and not fit.class_probs.all():
        fit = replace(fit, class_prior=ClassPrior.equal(fit.num_classes))
    return (score(fit, source, "log_proba") - np.log(fit.class_probs)).clip(IMPOSSIBLE)
