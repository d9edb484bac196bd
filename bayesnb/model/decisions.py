"""From probabilities to an action, or to a conformal set of classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import special

from bayesnb.inference.held_out import HeldOut
from bayesnb.messages import listing, quote, warn

# Scores this close differ only by the order in which they were added up.
TIE = 1e-12


def best(scores: Float[np.ndarray, "rows options"], ties: str, scale: float = 1.0) -> np.ndarray:
    """The position of each row's highest score."""
    if ties not in ("first", "last"):
        raise ValueError(f"ties must be 'first' or 'last', not {quote(ties)}.")
    tied = scores >= scores.max(1, keepdims=True) - TIE * scale
    return tied.argmax(1) if ties == "first" else tied.shape[1] - 1 - tied[:, ::-1].argmax(1)


def read_cost(cost: Any, classes: Sequence[Any]) -> tuple[Float[np.ndarray, "classes actions"], list[Any]]:
    """The costs, and the actions: those that are classes in the classes' order, then the others."""
    if not isinstance(cost, pd.DataFrame):
        raise TypeError(f"cost must be a DataFrame of true class by action, not a {type(cost).__name__}.")
    rows, columns = cost.index.tolist(), cost.columns.tolist()
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns) or not columns:
        raise ValueError("cost needs one row for each true class, and one column for each action.")
    if lacking := [label for label in classes if label not in rows]:
        raise ValueError(f"cost has no row for the classes {listing(lacking)}. Its index is {listing(rows)}.")
    actions = [label for label in classes if label in columns] + [a for a in columns if a not in classes]
    table = cost.iloc[[rows.index(label) for label in classes], [columns.index(action) for action in actions]]
    numbers = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    for row, column in np.argwhere(~np.isfinite(numbers)).tolist():
        raise ValueError(
            f"The cost of {quote(actions[column])} when the class is {quote(classes[row])} is "
            f"{quote(table.iloc[row, column])}. Give a finite number."
        )
    return numbers, actions


def least_risk(proba: Float[np.ndarray, "rows classes"], cost: np.ndarray, ties: str) -> np.ndarray:
    risk = proba @ cost
    return best(-risk, ties, scale=np.abs(risk.min(1, keepdims=True)))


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
        worst = int(low[np.argmin(covered[low] / counts[low])])
        found = covered[worst] / counts[worst]
        others = {1: "", 2: ", and one other class is far short too"}.get(
            len(low), f", and {len(low) - 1} other classes are far short too"
        )
        warn(
            f"These sets cover {coverage:.0%} of all rows, but only about {found:.0%} of those of "
            f"class {quote(classes[worst])}{others}. Use by_class=True to cover each class."
        )
