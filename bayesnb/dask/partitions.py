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
UNORDERED = ("diskshuffle", "p2pshuffle", "hashjoinp2p")  # as Dask names their tasks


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
        data, given = by_rows(data), {"the target": target, "sample_weight": sample_weight}
        aside = [own for own in given.values() if _is_a_name(own, data)]
        # Dask's optimiser rewrites each collection for its own columns: it joins other files, and shuffles
        # again. Left as they were written, collections from one frame share its tasks, and so its rows.
        pieces = _delayed(data, optimise=len(aside) == len(given))
        parts = zip(
            pieces,
            *(_beside(data, pieces, own, role) for role, own in given.items()),
            [sent_once(classes)] * len(pieces),
            strict=True,
        )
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


def _delayed(collection: Any, optimise: bool) -> list[Delayed]:
    pieces = collection.to_delayed(optimize_graph=optimise)
    return pieces.ravel().tolist() if isinstance(collection, da.Array) else pieces


def _beside(data: dd.DataFrame | da.Array, pieces: list[Delayed], given: Any, role: str) -> list[Delayed]:
    """A column's name for each partition, or that partition's part of the values."""
    if _is_a_name(given, data):
        return [sent_once(given)] * len(pieces)
    if np.ndim(given) != 1:
        raise ValueError(f"Give {role} as a column's name or a value for each row.")
    if isinstance(data, da.Array) and not isinstance(given, dd.Series):
        given = given if isinstance(given, da.Array) else da.from_array(np.asarray(given), chunks=-1)
        if not np.isnan(data.shape[0] + given.shape[0]):
            if len(given) != len(data):
                raise ValueError(f"The data has {len(data):,} rows, but {role} has {len(given):,} values.")
            given = given.rechunk(data.chunks[:1])
    own = _delayed(given, optimise=False) if isinstance(given, dd.Series | da.Array) else []
    if len(own) != len(pieces):
        raise ValueError(
            f"Give {role} as a column's name, or as a Dask Series or array that is cut into the same "
            f"{len(pieces):,} partitions as the data."
        )
    sorted_by_index = isinstance(data, dd.DataFrame) and isinstance(given, dd.Series) and data.known_divisions
    if not sorted_by_index and _shuffles(own) != _shuffles(pieces):  # each partition compares the indexes
        raise ValueError(
            f"The data and {role} do not come from the same shuffle, and Dask leaves the rows of a merge or "
            "a shuffle in any order, so they cannot be paired. Pass one Dask DataFrame with the column's "
            "name, or `persist` that frame before taking arrays from it."
        )
    return own


def _shuffles(pieces: list[Delayed]) -> set[str]:
    """The steps behind these partitions whose rows come in the order in which they happened to arrive."""
    steps = {key[0] for key in pieces[0].dask if isinstance(key, tuple)}
    return {step for step in steps if str(step).startswith(UNORDERED)}
