"""Which columns depend on each other within the classes, where naive Bayes assumes that none do."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import stats

from bayesnb.data.cells import Cells
from bayesnb.data.labels import check_is_classification, read_training, without_placeholders
from bayesnb.data.schema import family_by_dtype
from bayesnb.data.table import Table
from bayesnb.families.joint.trees import Levels, counts_with_later, information
from bayesnb.families.levels.categorical import quantile_edges
from bayesnb.messages import listing, warn
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import divide

MAX_COLUMNS = 2000


def dependence(data: Any, target: Any, *, sample_weight: Any = None) -> pd.DataFrame:
    """Every pair of columns, the most dependent within the classes first: those that a joint family may suit.

    In a class of n rows, numbers are cut at quantiles into about n^(1/3) bins, from 3 to 32, and levels
    beyond so many are pooled. A pair is judged on the `rows` that have both cells. It takes at most 2,000
    columns.

    Returns:
        For each `column` and `other`: their mutual `information` given the class, in nats, less what chance
        alone would give; that as a `dependence` from 0 to 1, √(1 - exp(-2 information)), which for normal
        columns is a little under the size of their correlation; and the `p_value` of the G-test.

    >>> bnb.dependence(iris, "species").iloc[0, :2].tolist()
    ['sepal_length', 'petal_length']
    """
    training = read_training(data, target, sample_weight)
    training = without_placeholders(training)
    check_is_classification(training, declared=False)
    if (width := len(training.table.names)) > MAX_COLUMNS:
        raise ValueError(
            f"{width:,} columns make {width * (width - 1) // 2:,} pairs, which would take "
            f"{1.45e-7 * width**2:,.1f} GB. dependence takes at most {MAX_COLUMNS:,} columns: choose some, "
            "such as those with weight in a calibrated fit's summary."
        )
    training = training.labelled()
    names, columns = _read(training.table)
    weight = np.ones(len(training.y)) if training.weight is None else training.weight
    members = (np.flatnonzero(training.y == c) for c in np.unique(training.y))
    totals: Any = sum(_in_class([x[own] for x in columns], weight[own]) for own in members)
    first, second = np.triu_indices(len(names), 1)
    gain, df, rows = totals[:, first, second]
    beyond_chance = divide(gain - df / 2, rows).clip(0)  # Miller and Madow's correction
    table = {
        "column": names[first].to_flat_index(),
        "other": names[second].to_flat_index(),
        "dependence": (-np.expm1(-2 * beyond_chance)) ** 0.5,
        "information": beyond_chance,
        "p_value": np.where(df > 0, stats.chi2.sf(2 * gain, df.clip(1)), 1),
        "rows": rows,
    }
    return pd.DataFrame(table).sort_values(
        ["dependence", "p_value"], ascending=[False, True], ignore_index=True
    )


def _read(table: Table) -> tuple[pd.Index, list[np.ndarray]]:
    """Numbers as floats, and levels as integer codes."""
    if table.sparse:
        table = Table.of(pd.DataFrame(table.data[:, list(table.positions)].toarray(), columns=table.names))
    cells = Cells(table)
    reads = np.array([family_by_dtype(table, j).reads for j in range(len(table.names))], str)
    used = np.isin(reads, ("numbers", "levels"))
    if used.sum() < 2:
        raise ValueError("dependence needs at least two columns of numbers or levels besides the target.")
    if not used.all():
        warn(f"Columns {listing(table.names[~used])} hold neither numbers nor levels, and are left out.")
    places = np.flatnonzero(used).tolist()
    return table.names[used], [
        cells.numbers(j) if reads[j] == "numbers" else cells.factors(j)[0] for j in places
    ]


def _in_class(columns: list[np.ndarray], weight: np.ndarray) -> Float[np.ndarray, "3 columns columns"]:
    """Above the diagonal: each pair's gain in log likelihood, its degrees of freedom, and its rows."""
    most = int(np.clip(round(weight.sum() ** (1 / 3)), 3, 32))
    codes = np.stack([_coarse(x, weight, most) for x in columns], 1)
    levels = Levels(tuple((codes.max(0).clip(0) + 1).tolist()))
    batch = Batch(codes, np.zeros(len(codes), int), weight, 1)
    found = np.zeros((3, len(columns), len(columns)))
    for j in range(len(columns) - 1):
        parts = (batch.part(codes[rows], rows) for rows in row_chunks(len(codes), len(columns), 2**20))
        counts: Any = sum(counts_with_later(part, levels, j) for part in parts)
        own, later = Levels(levels.sizes[j : j + 1]), Levels(levels.sizes[j:])
        ours, theirs = (later.sums(counts[0]) > 0).sum(0), later.sums(1 * (counts[0].sum(0) > 0))
        df = (ours - 1).clip(0) * (theirs - 1)
        found[:, j, j:] = information(counts, own, later)[0], df, later.sums(counts.sum((0, 1)))
    return found


def _coarse(x: np.ndarray, weight: np.ndarray, most: int) -> Int[np.ndarray, " rows"]:
    """Codes below `most`, with -1 for a missing cell."""
    if x.dtype.kind == "f":
        return np.where(np.isnan(x), -1, np.digitize(x, quantile_edges(x, weight, most))).astype(np.int8)
    commonest = np.argsort(-np.bincount(x[x >= 0], weight[x >= 0]), kind="stable")
    return np.append(np.argsort(commonest).clip(max=most - 1), -1)[x].astype(np.int8)
