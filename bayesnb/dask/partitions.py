"""A Dask collection, with its target and weights, as training rows that stay on the workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from bayesnb.data.labels import read_training

FAN_IN = 8  # how many results one task adds up


def by_rows(data: Any) -> dd.DataFrame | da.Array:
    """The collection, with whole rows in each partition."""
    if isinstance(data, dd.DataFrame):
        return data
    if not isinstance(data, da.Array):
        raise TypeError(
            f"The data must be a Dask DataFrame or array, not a {type(data).__name__}. For a table in "
            "memory, use bayesnb.fit and the model's own methods."
        )
    if data.ndim != 2:
        raise ValueError(f"The data must have two axes, rows and columns, but its shape is {data.shape}.")
    return data.rechunk({1: -1})


def sent_once(value: Any) -> Delayed:
    """One node of the graph, however many tasks use it. Dask does not look inside."""
    return dask.delayed(value, traverse=False)


@dataclass(frozen=True, eq=False)
class Partitions:
    """For each partition: its data, target, weights and declared classes, as `read_training` takes them."""

    parts: list[tuple[Any, ...]]
    names: list[Any]  # of the columns, less those of the target and the weights

    @classmethod
    def of(cls, data: Any, target: Any, sample_weight: Any, classes: Any) -> Self:
        data = by_rows(data)
        parts = zip(
            _delayed(data),
            _beside(data, target, "the target"),
            _beside(data, sample_weight, "sample_weight"),
            [sent_once(classes)] * data.npartitions,
            strict=True,
        )
        aside = [given for given in (target, sample_weight) if _is_a_name(given, data)]
        return cls(list(parts), [name for name in _names(data) if name not in aside])

    def map(self, work: Callable[..., Any], *each: Iterable[Any]) -> list[Delayed]:
        """Tasks that call `work(training, ...)`, with a partition's item from each of the iterables."""
        task, shared = dask.delayed(_on_partition), sent_once(work)
        return [
            task(shared, number, part, *items)
            for number, (part, *items) in enumerate(zip(self.parts, *each, strict=True))
        ]


def _on_partition(work: Callable[..., Any], number: int, part: tuple[Any, ...], *items: Any) -> Any:
    try:
        return work(read_training(*part), *items)
    except (TypeError, ValueError) as error:
        error.add_note(f"This is in partition {number}.")  # a row's label may be unique only there
        raise


def in_a_tree(add: Callable[[Any, Any], Any], tasks: list[Delayed]) -> Any:
    """Compute the sum of the tasks' results, neighbours first. Only that sum leaves the workers."""
    total = dask.delayed(partial(reduce, add))
    while len(tasks) > 1:
        tasks = [total(tasks[start : start + FAN_IN]) for start in range(0, len(tasks), FAN_IN)]
    return tasks[0].compute()


def _names(data: dd.DataFrame | da.Array) -> list[Any]:
    return data.columns.tolist() if isinstance(data, dd.DataFrame) else list(range(data.shape[1]))


def _is_a_name(given: Any, data: dd.DataFrame | da.Array) -> bool:
    return pd.api.types.is_scalar(given) or (isinstance(given, tuple) and given in _names(data))


def _delayed(collection: Any) -> list[Delayed]:
    pieces = collection.to_delayed()
    return pieces.ravel().tolist() if isinstance(collection, da.Array) else pieces


def _beside(data: dd.DataFrame | da.Array, given: Any, role: str) -> list[Delayed]:
    """A column's name for each partition, or that partition's part of the values."""
    if _is_a_name(given, data):
        return [sent_once(given)] * data.npartitions
    if np.ndim(given) != 1:
        raise ValueError(f"Give {role} as a column's name or a value for each row.")
    if isinstance(data, da.Array) and not isinstance(given, dd.Series):
        given = given if isinstance(given, da.Array) else da.from_array(np.asarray(given), chunks=-1)
        if not np.isnan(data.shape[0] + given.shape[0]):
            if len(given) != len(data):
                raise ValueError(f"The data has {len(data):,} rows, but {role} has {len(given):,} values.")
            given = given.rechunk(data.chunks[:1])
    if not isinstance(given, dd.Series | da.Array) or given.npartitions != data.npartitions:
        raise ValueError(
            f"Give {role} as a column's name, or as a Dask Series or array that is cut into the same "
            f"{data.npartitions:,} partitions as the data."
        )
    return _delayed(given)
