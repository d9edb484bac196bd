"""Which family each column has, and the levels, edges and words that the data gives it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.dates import are_iso_dates, has_zone, zone_of
from bayesnb.data.labels import Training, is_ordered, union
from bayesnb.data.merging import can_guess_levels, of_parts, relabelled
from bayesnb.data.spellings import as_known, match_levels
from bayesnb.data.table import Table
from bayesnb.data.tokens import warn_of_unspaced
from bayesnb.families import Categorical, Family, Gaussian, Ordinal, Timestamp
from bayesnb.messages import listing, quote, warn
from bayesnb.notation import Notation
from bayesnb.terms.blocks import Block, assign_families, compact, is_sparse_block, selector
from bayesnb.terms.schema import Schema

NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "timedelta")
DATES = ("date", "datetime", "datetime64", "time")
MAX_CODE = 255
LEAST_DATES = 10  # fewer are levels like any other


def describe(training: Training, families: Any, guess_codes: bool) -> tuple[Schema, list[Block], Cells]:
    """The schema and blocks for a first fit.

    With `guess_codes`, an array of small integers gets all levels up to its largest, which saves a
    pass over it; `drop_unseen` must then follow the counting.
    """
    names = training.table.names.tolist()
    used, assigned = assign_families(names, families, training.table.sparse)
    cells = Cells(training.table.choose(used))
    unused = training.set_aside + tuple(training.table.names.delete(selector(used)).tolist())
    default, blocks = partial(family_by_dtype, cells.table), []
    for columns, given in assigned:
        family = given or default(columns[0])
        if family.reads == "text":
            warn_of_unspaced(cells.table.column(columns[0]), cells.table.names[columns[0]], family)
        sparse = is_sparse_block(family, training.table.sparse)
        block = Block(str(names[used[columns[0]]]), columns, family, given, sparse).with_parts(default)
        blocks.append(with_zone(block, cells.table))
    coded = [b.columns[0] for b in blocks if guess_codes and b.given and can_guess_levels(b)]
    largest = cells.largest_code(compact(coded)) if coded else np.inf
    guessed = set(coded) if largest <= MAX_CODE else set()
    blocks = [
        relabelled(b, tuple(range(int(largest) + 1)))
        if b.columns[0] in guessed
        else with_data(b, cells, training.weight)
        for b in blocks
    ]
    blocks = [_with_suggestion(block, cells.table) for block in blocks]
    for block in (block for block in blocks if block.family._is_ordered and block.learns_labels):
        _warn_of_alphabet(block, cells.table)
    if len({block.name for block in blocks}) < len(blocks):
        twice = pd.Index([block.name for block in blocks])
        raise ValueError(
            f"Several columns are spelled {listing(twice[twice.duplicated()])}. Give each its own name."
        )
    naive = tuple(cells.table.names[b.columns[0]] for b in blocks if _is_naive(b, cells.table))
    schema = Schema(cells.table.names, training.classes, training.target, unused, Notation(naive=naive))
    return schema, blocks, cells


def _is_naive(block: Block, table: Table) -> bool:
    """Whether it reads dates, of which neither the cells nor the user have told the time zone."""
    family: Any = block.family
    if family.reads != "dates" or family.zone is not None:
        return False
    column = table.column(block.columns[0])
    return bool(column.notna().any()) and not has_zone(column)


def family_by_dtype(table: Table, column: int) -> Family:
    """Numbers and durations are `Gaussian`, dates and periods `Timestamp`, and all else `Categorical`."""
    if not isinstance(table.data, pd.DataFrame):
        return Categorical() if table.data.dtype == bool else Gaussian()
    dtype = table.dtypes[table.positions[column]]
    kind = pd.api.types.infer_dtype(table.column(column)) if pd.api.types.is_object_dtype(dtype) else ""
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype) or kind in DATES:
        return Timestamp()
    if dtype.kind == "c" or kind == "complex":
        name = quote(table.names[column])
        raise TypeError(
            f"Column {name} holds {kind or dtype} values, for which there is no default family. "
            "Turn it into real numbers or levels, or leave it out with "
            f"families={{{name}: None}}."
        )
    return Gaussian() if dtype.kind in "iufm" or kind in NUMBERS else Categorical()


def _with_suggestion(block: Block, table: Table) -> Block:
    """Levels that went by dtype may have an order, or be dates in text."""
    if block.given is not None or len(labels := block.labels or ()) < 3:
        return block
    if is_ordered(table.dtypes[table.positions[block.columns[0]]]):
        return replace(block, suggested=Ordinal())
    if len(labels) >= LEAST_DATES and are_iso_dates(labels):
        return replace(block, suggested=Timestamp(zone=zone_of(pd.Series(labels))))
    return block


def with_zone(block: Block, table: Table) -> Block:
    """A block of dates keeps the time zone of its first rows, as if the user had given it."""
    family: Any = block.family
    if family.reads != "dates":
        return block
    family = family.in_zone(zone_of(table.column(block.columns[0])))
    return replace(block, family=family, given=family)


def with_data(block: Block, cells: Cells, weight: np.ndarray | None) -> Block:
    """The block with edges if it had none, and with any levels or words that these rows add."""
    return of_parts(block, [_with_data(part, cells, weight) for part in block.parts])


def _with_data(block: Block, cells: Cells, weight: np.ndarray | None) -> Block:
    family: Any = block.family
    labels = block.labels or ()
    if block.is_cut and family._is_undeclared:
        return replace(block, family=family._with_cells(cells.numbers(block.columns[0]), weight))
    for column in block.columns if family._reads_labels else ():
        if not block.learns_labels and family.reads == "levels":
            _check_declared(cells, column, labels)
        elif block.learns_labels:
            labels = union(labels, as_known(cells.labels_in(column, family), labels))
    return relabelled(block, labels) if block.learns_labels else block


def _warn_of_alphabet(block: Block, table: Table) -> None:
    has_words = any(isinstance(label, str) for label in block.labels or ())
    if has_words and not is_ordered(table.column(block.columns[0]).dtype):
        warn(
            f"Column {quote(block.name)} declares no order, so its levels are taken to rise as "
            f"{listing(block.labels or (), 10)}. "
            f"Give the order with {type(block.family).__name__}(levels=[...])."
        )


def _check_declared(cells: Cells, column: int, levels: Sequence[Any]) -> None:
    codes, seen = cells.factors(column)
    if unknown := [seen[k] for k in np.flatnonzero(match_levels(seen, levels) < 0) if (codes == k).any()]:
        raise ValueError(
            f"Column {quote(cells.table.names[column])} holds {listing(unknown)}, but its declared "
            f"levels are {listing(levels, 10)}. Add to the levels, or use NaN for a missing cell."
        )
