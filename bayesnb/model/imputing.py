"""A table with its missing cells filled in."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.labels import positions_of, refuse_tracers
from bayesnb.data.table import Table
from bayesnb.inference import imputation, scoring
from bayesnb.inference.fit import Fit
from bayesnb.messages import check_whole, listing, warn


def impute(fit: Fit, data: Any, draws: int | None, seed: int) -> pd.DataFrame:
    check_whole("seed", seed, least=0)
    check_whole("draws", 1 if draws is None else draws)
    refuse_tracers(data)
    table = Table.of(data)
    if table.sparse:
        raise TypeError("impute gives a DataFrame, which would be dense. Pass a few rows with .toarray().")
    cells, frame = Cells.of(fit.schema, table), pd.DataFrame(table.data)
    gaps, proba = cells.gaps(range(fit.num_columns)), _class_proba(fit, cells, table)
    if draws is None:
        filled, fillings = frame.copy(), imputation.best_guesses(fit, cells, gaps, proba, seed)
    else:
        filled = pd.concat([frame] * draws, keys=range(draws), names=["draw"])
        fillings = imputation.drawn_values(fit, cells, gaps, proba, draws, seed)
    whole = {j for term in fit.generative_terms for j in term.columns if term.first.family._counts_events}
    for j, values in fillings:
        at, rows = cells.table.positions[j], np.tile(gaps[:, j], draws or 1)
        filled.isetitem(at, _with_values(filled.iloc[:, at], rows, values, j in whole))
    cells.warn_of_ignored()
    if (left := filled.iloc[:, list(cells.table.positions)].isna().any().to_numpy()).any():
        warn(
            f"The gaps in {listing(fit.schema.names[left])} stay. The model has nothing to put in texts, "
            "token counts, dates, columns that had no values, or blocks that cannot marginalise a cell."
        )
    return filled


def _class_proba(fit: Fit, cells: Cells, table: Table) -> np.ndarray:
    """From the rest of each row; certain where the row has its label."""
    proba, target = np.exp(scoring.score(fit, cells, "log_proba")), fit.schema.target
    if table.named and target is not None and target in table.names and target not in fit.schema.names:
        y = positions_of(table.column(table.names.get_loc(target)).tolist(), fit.schema.classes)
        proba[y >= 0] = np.eye(fit.num_classes)[y[y >= 0]]
    return proba


def _with_values(column: pd.Series, rows: np.ndarray, values: Any, whole: bool) -> Any:
    """The column keeps its dtype where that can hold the values."""
    values, dtype = pd.Series(values).infer_objects(), column.dtype
    if values.dtype.kind == "f" and (whole or dtype.kind in "iu"):
        values = values.round()
    cells = column.to_numpy(object, copy=True)
    cells[rows] = values.to_numpy(object)
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in values.dropna().unique() if value not in dtype.categories]
        return pd.Categorical(cells, dtype=column.cat.add_categories(new).dtype)
    if pd.api.types.is_numeric_dtype(dtype) != pd.api.types.is_numeric_dtype(values.dtype) and rows.all():
        return values.array  # a column of nothing but gaps has any dtype
    return pd.Series(cells, dtype=object).astype(dtype).array
