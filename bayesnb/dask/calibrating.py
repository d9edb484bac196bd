"""The calibrated method's further passes: two draw its sample, and one counts its histograms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.dask.partitions import Partitions, in_a_tree
from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training
from bayesnb.data.table import Table
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import Distinct
from bayesnb.pooling.method import finished, learn
from bayesnb.pooling.sample import SamplePlan, sample_of
from bayesnb.terms.blocks import selector
from bayesnb.terms.rows import Rows
from bayesnb.terms.schema import Schema
from bayesnb.terms.term import Term

# How the partitions' `Distinct` rows add up to the table's. Here `first` is the number of a partition.
TOTALS = {"first": "min", "y": "min", "weight": "sum", "rows": "sum", "uniform": "min"}
TYPES = {"key": np.uint64, "first": int, "y": int, "weight": float, "rows": int, "uniform": float}


def calibrate(fit: Fit, partitions: Partitions) -> Fit:
    """What one machine learns from the same rows."""
    picked, worth, is_whole = _pick(fit, partitions)
    batch = _fetch(fit, partitions, picked)
    fit, sample = sample_of(fit, batch, None, picked._replace(first=np.arange(len(worth))), worth, is_whole)

    def recount(terms: Sequence[Term]) -> tuple[Term, ...]:
        return in_a_tree(_add, partitions.map(partial(_count, fit, terms)))

    return finished(learn(fit, sample, recount))


def _pick(fit: Fit, partitions: Partitions) -> tuple[Distinct, np.ndarray, bool]:
    """The sampled rows in the order of their partitions, what each stands for, and whether they are all."""
    plan, size = SamplePlan.of(fit), len(partitions.parts)
    parts = dd.from_delayed(partitions.map(partial(_distinct, fit), range(size)), meta=TYPES)
    distinct = parts.groupby("key").agg(TOTALS, split_out=size).reset_index()
    # With one more of each class than is picked, the rows of a partition show their threshold.
    candidates = distinct.map_partitions(partial(_candidates, replace(plan, picks=plan.picks + 1)))
    frame, num_rows = dask.compute(candidates, distinct.shape[0])
    rows = Distinct(**{name: column.to_numpy() for name, column in frame.sort_values("key").items()})
    picked, worth = plan.pick(rows.y, rows.weight, rows.uniform, num_rows)
    order = rows.first[picked].argsort()
    return rows.take(picked[order]), worth[order], len(picked) == num_rows


def _rows(schema: Schema, training: Training) -> tuple[Table, Rows]:
    training = training.keep(training.y >= 0).among(schema.classes, "The data changed during the fit.")
    cells = Cells.of(schema, training.table)
    return cells.table, training.rows(cells)


def _distinct(fit: Fit, training: Training, number: int) -> pd.DataFrame:
    if not training.num_labelled:
        return pd.DataFrame(columns=list(TYPES)).astype(TYPES)
    distinct, _ = Distinct.of(fit, _rows(fit.schema, training)[1])
    return pd.DataFrame(distinct._replace(first=np.full(len(distinct.y), number))._asdict()).astype(TYPES)


def _candidates(plan: SamplePlan, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values("key")
    y, weight, uniform = (rows[name].to_numpy() for name in ("y", "weight", "uniform"))
    return rows.iloc[plan.pick(y, weight, uniform, len(rows))[0]]


def _fetch(fit: Fit, partitions: Partitions, picked: Distinct) -> Rows:
    """Rows are found again by their keys, since a shuffle leaves a partition in any order each time."""
    keys = [picked.key[picked.first == number] for number in range(len(partitions.parts))]
    tasks = partitions.map(partial(_with_keys, fit), keys)
    parts = dask.compute(*(task for task, own in zip(tasks, keys, strict=True) if len(own)))
    if isinstance(parts[0], pd.DataFrame):
        data = pd.concat(parts)
    else:
        data = scipy.sparse.vstack(parts) if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)
    cells = Cells(replace(Table.of(data), names=fit.schema.names))
    return Rows(cells, picked.y, picked.weight, fit.num_classes)


def _with_keys(fit: Fit, training: Training, keys: np.ndarray) -> Any:
    """These rows, in the schema's columns alone."""
    table, batch = _rows(fit.schema, training)
    distinct, _ = Distinct.of(fit, batch)
    if ((found := pd.Index(distinct.key).get_indexer(keys)) < 0).any():
        raise ValueError("The data changed during the fit. Use `persist` to hold it still.")
    data = table.keep(distinct.first[found]).data
    return (data.iloc if isinstance(data, pd.DataFrame) else data)[:, selector(table.positions)]


def _count(fit: Fit, terms: Sequence[Term], training: Training) -> tuple[Term, ...]:
    if not training.num_labelled:
        return ()
    return fit.discounted(_rows(fit.schema, training)[1]).count(terms)


def _add(left: Sequence[Term], right: Sequence[Term]) -> tuple[Term, ...]:
    return tuple(a + b for a, b in zip(left, right, strict=True)) if left and right else (*left, *right)
