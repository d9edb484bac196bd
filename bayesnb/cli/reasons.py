"""The columns that `bayesnb predict --explain` adds."""

import numpy as np
import pandas as pd

from bayesnb.model import Model
from bayesnb.numerics.chunks import row_chunks


def reasons(model: Model, rows: pd.DataFrame, predicted: np.ndarray, most: int) -> pd.DataFrame:
    """Each row's runner-up, and the terms that move the log odds of `predicted` against it most."""
    width = len(model.classes) * (rows.shape[1] + most)
    chunks = row_chunks(len(rows), width, 2**21)
    return pd.concat([_reasons(model, rows.iloc[chunk], predicted[chunk], most) for chunk in chunks])


def _reasons(model: Model, rows: pd.DataFrame, predicted: np.ndarray, most: int) -> pd.DataFrame:
    # With more than two classes, the words that tell two apart need not be those on which all differ most.
    terms = model.explain(rows.reset_index(drop=True), top=most * (len(model.classes) - 1))
    row, values = terms.index.get_level_values("row").to_numpy(int), terms.to_numpy()
    joint = np.add.reduceat(values, np.searchsorted(row, np.arange(len(rows))))
    joint[np.arange(len(rows)), predicted] = np.nan  # which sorts after even an impossible class
    rival = np.argsort(-joint, axis=1, kind="stable")[:, 0]
    with np.errstate(invalid="ignore"):  # what rules out both classes favours neither
        odds = values[np.arange(len(row)), predicted[row]] - values[np.arange(len(row)), rival[row]]

    order = np.lexsort((-abs(odds), row))
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    columns = {"runner_up": model.classes.take(rival)}
    for k in range(most):
        at = order[(rank == k) & (abs(odds[order]) > 0)]
        names = [f"{block}: {term}" if term != "" else str(block) for _, block, term in terms.index[at]]
        columns[f"reason_{k + 1}"] = pd.Series(names, row[at], object)
        columns[f"log_odds_{k + 1}"] = pd.Series(odds[at], row[at])
    return pd.DataFrame(columns, pd.RangeIndex(len(rows))).set_axis(rows.index)
