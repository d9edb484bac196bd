"""From probabilities to an action."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.messages import listing, quote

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
    for row, column in np.argwhere(~np.isfinite(numbers)):
        raise ValueError(
            f"The cost of {quote(actions[column])} when the class is {quote(classes[row])} is "
            f"{quote(table.iloc[row, column])}. Give a finite number."
        )
    return numbers, actions


def least_risk(proba: Float[np.ndarray, "rows classes"], cost: np.ndarray, ties: str) -> np.ndarray:
    risk = proba @ cost
    return best(-risk, ties, scale=np.abs(risk.min(1, keepdims=True)))
