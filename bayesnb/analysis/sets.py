"""Conformal sets of classes, for a coverage over all rows or within each class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from bayesnb.analysis.decisions import TIE, best
from bayesnb.inference.held_out import HeldOut
from bayesnb.messages import quote, warn

FAR = 0.15  # below the coverage that was asked for


def threshold(
    scores: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"], coverage: float
) -> float:
    """The ⌈(n + 1) · coverage⌉-th best score. With too few rows for that, every class passes."""
    order = np.argsort(-scores)
    rank = np.searchsorted(weights[order].cumsum(), (weights.sum() + 1) * coverage - 1e-9)
    return scores[order[rank]] - TIE if rank < len(order) else -np.inf


def thresholds_by_class(rows: HeldOut, coverage: float) -> Float[np.ndarray, " classes"]:
    scores, members = rows.scores, (rows.y == label for label in range(rows.evidence.shape[1]))
    return np.array([threshold(scores[own], rows.weight[own], coverage) for own in members])


def reaching(
    log_proba: Float[np.ndarray, "rows classes"], least: float | np.ndarray, allow_empty: bool
) -> Bool[np.ndarray, "rows classes"]:
    sets = log_proba >= least
    if not allow_empty:
        sets[np.arange(len(sets)), best(log_proba, "first")] = True
    return sets


def warn_of_neglected(rows: HeldOut, sets: np.ndarray, coverage: float, classes: Sequence[Any]) -> None:
    """Name the classes whose coverage, in the sets of the calibration rows, is far too low beyond doubt."""
    counts = rows.class_counts
    covered = np.bincount(rows.y, rows.weight * sets[np.arange(len(sets)), rows.y], len(counts))
    at_most = special.betaincinv(covered + 1, (counts - covered).clip(1e-9), 1 - 0.05 / len(counts))
    if len(low := np.flatnonzero(at_most < coverage - FAR)):
        worst = low[np.argmin(covered[low] / counts[low])]
        found = covered[worst] / counts[worst]
        others = {1: "", 2: ", and one other class is far short too"}.get(
            len(low), f", and {len(low) - 1} other classes are far short too"
        )
        warn(
            f"These sets cover {coverage:.0%} of all rows, but only about {found:.0%} of those of "
            f"class {quote(classes[worst])}{others}. Use by_class=True to cover each class."
        )
