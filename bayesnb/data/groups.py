"""The groups of rows that belong together, and the columns that are then no features."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.identifiers import find_identifiers, warn_of_identifiers
from bayesnb.data.labels import Training, _column_or_values, factorize, in_order, positions_of
from bayesnb.data.table import Table
from bayesnb.messages import quote


def set_groups_aside(
    training: Training, data: Any, groups: Any, sample_weight: Any
) -> tuple[Training, np.ndarray | None]:
    """The training rows of `data` without the groups' column, and the group of each."""
    if groups is None:
        return training, None
    table = Table.of(data)
    kept = has_weight(table, sample_weight)
    group, column = read_groups(table, groups, training, kept)
    return without_columns(training, column), group[kept]


def has_weight(table: Table, sample_weight: Any) -> np.ndarray:
    """Which of the user's rows are among the training rows."""
    if sample_weight is None:
        return np.ones(len(table), bool)
    return pd.to_numeric(_column_or_values(table, sample_weight, "sample_weight")[0]).to_numpy(float) > 0


def read_groups(
    table: Table, groups: Any, training: Training, kept: np.ndarray
) -> tuple[np.ndarray, list[Any]]:
    """The group of each of the user's rows by its rank, and the name of their column, if they have one."""
    values, column = _column_or_values(table, groups, "groups")
    names = table.names[column].tolist()
    if training.set_aside[:1] == tuple(names) == (training.target,):
        raise ValueError("groups is the target, so no fold would train on the classes that it tests.")
    codes, seen = factorize(values, values.name)
    if (lost := (codes[kept] < 0) & (training.y >= 0)).any():
        raise ValueError(
            f"Row {quote(table.index[kept][lost.argmax()])} has no group. Give it one, or leave the row out."
        )
    return np.append(positions_of(seen, in_order(seen)), -1)[codes], names


def without_columns(training: Training, names: list[Any]) -> Training:
    if not names:
        return training
    gone = training.table.names.isin(names)
    return replace(
        training,
        table=training.table.choose(np.flatnonzero(~gone).tolist()),
        set_aside=(*training.set_aside, *training.table.names[gone].tolist()),
    )


def less_identifiers(table: Table, families: Any) -> Any:
    """`families`, with entries that leave out the table's row numbers and identifiers."""
    return leaving_out(find_identifiers(table, families), families)


def leaving_out(identifiers: list[Any], families: Any) -> Any:
    warn_of_identifiers(identifiers)
    return {**(families or {}), **dict.fromkeys(identifiers)} if identifiers else families


def columns_left_out(families: Any, names: Collection[Any]) -> list[Any]:
    return [name for key in _left_out(families) for name in _columns_of(key, names)]


def _left_out(families: Any) -> list[Any]:
    return [key for key, own in families.items() if own is None] if isinstance(families, Mapping) else []


def _columns_of(key: Any, names: Collection[Any]) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) and key not in set(names) else (key,)


def less_entries(families: Any, gone: Collection[Any]) -> Any:
    """`families` without the entries that leave out columns which have gone already."""
    done = [key for key in _left_out(families) if set(_columns_of(key, gone)) <= set(gone)]
    return ({key: own for key, own in families.items() if key not in done} or None) if done else families
