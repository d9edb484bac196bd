"""Lazy predictions, a partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from bayesnb.dask.partitions import by_rows, sent_once
from bayesnb.model import Model


def predict(model: Model, data: Any, cost: pd.DataFrame | None = None, ties: str = "first") -> Any:
    """`Model.predict`, lazily: a Dask Series for a Dask DataFrame, and a Dask array for a Dask array.

    >>> import dask.dataframe as dd
    >>> flowers = dd.from_pandas(iris, npartitions=3)
    >>> bnb.dask.predict(bnb.dask.fit(flowers, "species"), flowers).compute().tolist()[::50]
    ['setosa', 'versicolor', 'virginica']
    """
    return _by_partition(partial(Model.predict, cost=cost, ties=ties), model, data)


def predict_proba(model: Model, data: Any) -> Any:
    """`Model.predict_proba`, lazily: a Dask DataFrame or array with a column for each class.

    >>> import dask.array as da
    >>> x = da.from_array(iris.iloc[:, :4].to_numpy(), chunks=50)
    >>> bnb.dask.predict_proba(bnb.dask.fit(x, iris.species), x).chunks
    ((50, 50, 50), (3,))
    """
    return _by_partition(Model.predict_proba, model, data)


def _by_partition(member: Callable[..., Any], model: Model, data: Any) -> Any:
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be a fitted model, not a {type(model).__name__}.")
    data = by_rows(data)
    # Predicting no rows gives the result's types, and finds a missing column before any work is done.
    if isinstance(data, dd.DataFrame):
        empty = member(model, pd.DataFrame(columns=data.columns, index=data._meta.index))
        return data.map_partitions(_on_frame, sent_once(partial(member, model)), meta=empty)
    empty = member(model, np.empty((0, data.shape[1]))).to_numpy()
    return da.map_blocks(
        _on_array,
        data,
        sent_once(partial(member, model)),
        chunks=(data.chunks[0], *empty.shape[1:]),
        drop_axis=[1] if empty.ndim == 1 else None,
        meta=empty,
    )


def _on_frame(rows: pd.DataFrame, member: Callable[..., Any]) -> Any:
    return member(rows)


def _on_array(rows: Any, member: Callable[..., Any]) -> np.ndarray:
    return member(rows).to_numpy()
