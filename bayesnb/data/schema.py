"""Which family each column has, and the levels, edges and words that the data gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.blocks import Block, Group, assign_families, blocks_of, compact, is_sparse_block
from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training, in_order, positions_of, union
from bayesnb.data.levels import declared_labels, labels_of, with_labels
from bayesnb.data.table import Table
from bayesnb.families import Binned, Categorical, Family, Gaussian, Text
from bayesnb.families.binned import quantile_edges
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote, warn

NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
MAX_CODE = 255


@dataclass(frozen=True, eq=False)
class Schema:
    """The names that go with a fit's numbers."""

    names: pd.Index
    classes: tuple[Any, ...]
    target: Any
    unused: tuple[Any, ...]  # the training table's other columns

    def cells(self, table: Table) -> Cells:
        """The table's columns in this schema's order."""
        if table.names.equals(self.names):
            return Cells(table)
        names = self.names.tolist()
        found = table.find(names, "which the model was fitted on")
        if not table.named and set(table.names) - set(names) - set(self.unused):
            raise ValueError(
                f"The array has {len(table.names)} columns, but the model was fitted on {len(names)}."
            )
        return Cells(table.choose(found))


def describe(training: Training, families: Any, guess_codes: bool) -> tuple[Schema, list[Block], Cells]:
    """The schema and blocks for a first fit.

    With `guess_codes`, an array of small integers gets all levels up to its largest, which saves a
    pass over it; `drop_unseen` must then follow the counting.
    """
    names = training.table.names.tolist()
    used, assigned = assign_families(names, families, training.table.sparse)
    cells = Cells(training.table.choose(used))
    unused = training.set_aside + tuple(training.table.names.delete(used).tolist())
    coded = [
        c[0] for c, f in assigned if isinstance(f, Categorical) and f == Categorical(concentration=_one(f))
    ]
    largest = cells.largest_code(compact(coded)) if guess_codes and coded else np.inf
    guessed = set(coded) if largest <= MAX_CODE else set()
    blocks = []
    for columns, given in assigned:
        family = given or family_by_dtype(cells.table, columns[0])
        sparse = is_sparse_block(family, training.table.sparse)
        block = Block(str(names[used[columns[0]]]), columns, family, given, sparse)
        if columns[0] in guessed:
            blocks.append(replace(block, family=with_labels(family, tuple(range(int(largest) + 1)))))
        else:
            blocks.append(with_data(block, cells, training.weight))
    if len({block.name for block in blocks}) < len(blocks):
        twice = pd.Index([block.name for block in blocks])
        raise ValueError(
            f"Several columns are spelled {listing(twice[twice.duplicated()])}. Give each its own name."
        )
    return Schema(cells.table.names, training.classes, training.target, unused), blocks, cells


def _one(family: Categorical) -> Any:
    return None if isinstance(family.concentration, tuple) else family.concentration


def family_by_dtype(table: Table, column: int) -> Family:
    """Numbers are `Gaussian`; strings, categoricals and booleans are `Categorical`."""
    if not isinstance(table.data, pd.DataFrame):
        return Categorical() if table.data.dtype == bool else Gaussian()
    dtype = table.dtypes[table.positions[column]]
    kind = pd.api.types.infer_dtype(table.column(column)) if pd.api.types.is_object_dtype(dtype) else ""
    if dtype.kind in "mMc" or kind in ("date", "datetime", "time", "timedelta", "complex"):
        name = quote(table.names[column])
        raise TypeError(
            f"Column {name} holds {kind or dtype} values, for which there is no default family. "
            "Turn it into numbers or levels, such as the month, or leave it out with "
            f"families={{{name}: None}}."
        )
    return Gaussian() if dtype.kind in "iuf" or kind in NUMBERS else Categorical()


def with_data(block: Block, cells: Cells, weight: np.ndarray | None) -> Block:
    """The block with edges if it had none, and with any levels or words that these rows add."""
    family, column = block.family, block.columns[0]
    if isinstance(family, Binned) and family.edges is None:
        x = cells.reader(Group((replace(block, family=Gaussian()),)))(slice(None))[:, 0]
        family = replace(family, edges=quantile_edges(x, weight))
    elif isinstance(family, Categorical) and declared_labels(block):
        _check_declared(cells, column, family.levels)
    elif isinstance(family, Categorical):
        seen, declared = (
            cells.factors(column)[1],
            isinstance(cells.table.column(column).dtype, pd.CategoricalDtype),
        )
        family = with_labels(family, union(family.levels or (), seen if declared else in_order(seen)))
    elif isinstance(family, Text) and not family.num_features and not declared_labels(block):
        family = with_labels(family, union(family.vocabulary or (), cells.tokens_of(column, family)[1]))
    return block if family is block.family else replace(block, family=family)


def _check_declared(cells: Cells, column: int, levels: Sequence[Any]) -> None:
    codes, seen = cells.factors(column)
    if strangers := [seen[k] for k in np.flatnonzero(positions_of(seen, levels) < 0) if (codes == k).any()]:
        raise ValueError(
            f"Column {quote(cells.table.names[column])} holds {listing(strangers)}, but its declared "
            f"levels are {listing(levels, 10)}. Add to the levels, or use NaN for a missing cell."
        )


def warn_of_odd_strings(fit: Fit, names: pd.Index, num_rows: int) -> None:
    """Warn of prose and identifiers that went to `Categorical` by default, in a fit of `num_rows` rows."""
    for block, statistics in blocks_of(g for g in fit.groups if isinstance(g.family, Categorical)):
        totals, levels = statistics.counts.sum((0, 1)), labels_of(block.family) or ()
        distinct = np.count_nonzero(totals)
        present = round(num_rows * totals.sum() / fit.class_counts.sum())  # with weights, an estimate
        if block.given is not None or distinct < 10 or distinct <= present / 2:
            continue
        if not isinstance(levels[0], str):
            continue
        name = quote(names[block.columns[0]])
        found = (
            f"Column {name} has {distinct:,} distinct values in {num_rows:,} rows, so as Categorical it "
            "tells little."
        )
        if np.mean([len(str(value).split()) for value in levels[:: len(levels) // 1000 + 1]]) >= 3.5:
            warn(f"{found} It looks like prose: use families={{{name}: bayesnb.Text()}}.")
        elif distinct >= 50 or distinct >= present >= 20:
            warn(
                f"{found} If it holds identifiers, leave it out with families={{{name}: None}}; "
                "if text, use bayesnb.Text()."
            )
