"""One face for DataFrames, arrays, sparse matrices, and Polars and Arrow tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.messages import listing, no_such_column
from bayesnb.terms.blocks import compact, selector


@dataclass(frozen=True, eq=False)
class Table:
    """Some columns of the user's data. Choosing columns copies nothing."""

    data: Any  # a DataFrame, a numeric array or a CSR array
    positions: Sequence[int]  # of the chosen columns in `data`
    names: pd.Index
    index: pd.Index
    named: bool  # False for an array, whose columns are merely numbered

    @classmethod
    def of(cls, data: Any) -> Self:
        named = not (scipy.sparse.issparse(data) or isinstance(data, np.ndarray | list | tuple))
        if named and not isinstance(data, pd.DataFrame):
            data, named = _from_another_library(data)
        if not named:
            data = _as_matrix(data)
        if not isinstance(data, pd.DataFrame):
            rows, columns = data.shape
            return cls(data, range(columns), pd.RangeIndex(columns), pd.RangeIndex(rows), named)
        if not data.columns.is_unique:
            twice = data.columns[data.columns.duplicated()].unique()
            raise ValueError(
                f"The data has duplicate column names: {listing(twice)}. Give each column its own."
            )
        table = cls(data, range(data.shape[1]), data.columns.to_flat_index(), data.index, named)
        has_arrow_types = pd.ArrowDtype in set(map(type, table.dtypes))
        return replace(table, data=_without_arrow_types(data)) if has_arrow_types else table

    @property
    def sparse(self) -> bool:
        return scipy.sparse.issparse(self.data)

    @cached_property
    def dtypes(self) -> list[Any]:
        """Those of all a DataFrame's columns."""
        return self.data.dtypes.tolist()

    @property
    def is_short(self) -> bool:
        """Whether it is a DataFrame of so few rows that asking pandas for each column would take the time."""
        return isinstance(self.data, pd.DataFrame) and len(self.index) <= 64

    @cached_property
    def as_array(self) -> np.ndarray:
        """All a DataFrame's cells, as objects: pandas may choose a common dtype that has no missing value."""
        return self.data.to_numpy(object)

    def __len__(self) -> int:
        return len(self.index)

    def choose(self, columns: Sequence[int]) -> Self:
        if not len(columns):
            return replace(self, positions=(), names=self.names[:0])
        return replace(self, positions=self.places(columns), names=self.names[selector(columns)])

    def places(self, columns: Sequence[int]) -> Sequence[int]:
        """Where these columns are in `data`."""
        if isinstance(columns, range) and isinstance(self.positions, range):
            return self.positions[columns.start : columns.stop]
        return compact([self.positions[j] for j in columns])

    def find(self, names: Sequence[Any], role: str) -> list[int]:
        place = {name: j for j, name in enumerate(self.names.tolist())}
        for name in names:
            if name not in place:
                if isinstance(name, str) and not self.named:
                    role += "; an array's columns are named 0, 1, ..., so pass a DataFrame"
                raise no_such_column(name, place, role)
        return [place[name] for name in names]

    def keep(self, rows: np.ndarray) -> Self:
        data = self.data.iloc[rows] if isinstance(self.data, pd.DataFrame) else self.data[rows]
        return replace(self, data=data, index=self.index[rows])

    def column(self, j: int) -> pd.Series:
        if isinstance(self.data, pd.DataFrame):
            return self.data.iloc[:, self.positions[j]]
        at = self.positions[j]
        values = self.data[:, [at]].toarray()[:, 0] if self.sparse else self.data[:, at]
        return pd.Series(values, self.index, copy=False)


def _from_another_library(data: Any) -> tuple[Any, bool]:
    if hasattr(data, "__array_namespace__"):  # a JAX array
        return np.asarray(data), False
    import narwhals

    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise TypeError(
            f"The data must be a DataFrame, a 2-D array, a sparse matrix, or a Polars or Arrow table, not a "
            f"{type(data).__name__}. Wrap one row or column in a DataFrame; collect() a lazy table; for "
            "Dask, use bayesnb.dask."
        )
    plain = frame.to_pandas()
    for name, dtype in frame.schema.items():
        if dtype.is_integer() and plain[name].dtype.kind == "f":  # as floats, large codes would run together
            cells = frame[name].to_arrow()
            plain[name] = pd.arrays.IntegerArray(
                np.asarray(cells.fill_null(0)), np.asarray(cells.is_null(), bool)
            )
    return plain, True


def _without_arrow_types(data: pd.DataFrame) -> pd.DataFrame:
    """With Arrow's decimals, times, categories and views as their kin in pandas, which can work on those."""
    data = data.copy(deep=False)
    for j, dtype in enumerate(data.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "biuf":
            data.isetitem(j, data.iloc[:, j].array.__arrow_array__().to_pandas().array)
    return data


def _as_matrix(data: Any) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return pd.DataFrame(data)
    if not scipy.sparse.issparse(data):
        data = np.asarray(data, None if isinstance(data, np.ndarray) else object)
    if data.ndim != 2:
        raise ValueError(
            f"The data must have two axes, rows and columns, but its shape is {data.shape}. "
            "For one row, pass x[None]; for one column, x[:, None]."
        )
    if scipy.sparse.issparse(data):
        if data.dtype.kind == "c":
            raise TypeError(
                "The data holds complex numbers. Give their real and imaginary parts a column each."
            )
        return scipy.sparse.csr_array(data)
    return data if data.dtype.kind in "biuf" else pd.DataFrame(data).infer_objects()
