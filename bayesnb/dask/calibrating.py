"""The calibrated method's two further passes: one draws its sample, and one counts its histograms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.blocks import Group, selector
from bayesnb.dask.partitions import Partitions, in_a_tree
from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training
from bayesnb.data.schema import Schema
from bayesnb.data.table import Table
from bayesnb.data.tally import Tally
from bayesnb.inference.calibration import SamplePlan, Subsample, calibrate_on
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Rows


class _Picked(NamedTuple):
    """A partition's rows in the sample."""

    data: Any  # the schema's columns alone
    y: np.ndarray
    weight: np.ndarray  # in the table
    worth: np.ndarray  # in the sample


def calibrate(
    tally: Tally, partitions: Partitions, num_rows: int, class_weights: Sequence[dict[Any, float]]
) -> Fit:
    """What one machine learns from the same rows in the same order."""
    schema = tally.schema
    weights = np.array([[part.get(label, 0.0) for label in schema.classes] for part in class_weights])
    before = np.vstack([np.zeros(len(schema.classes)), weights[:-1]]).cumsum(0)

    def of_those_with_rows(tasks: list[Any]) -> list[Any]:
        return [task for task, part in zip(tasks, class_weights, strict=True) if part]

    def count(groups: Sequence[Group]) -> tuple[Group, ...]:
        return in_a_tree(_add, of_those_with_rows(partitions.map(partial(_count, schema, groups))))

    pick = partial(_pick, schema, SamplePlan.of(tally.fit, num_rows))
    picked = dask.compute(*of_those_with_rows(partitions.map(pick, before)))
    return calibrate_on(tally.fit, _joined(schema, picked), count)


def _rows(schema: Schema, training: Training) -> tuple[Table, Rows]:
    training = training.keep(training.y >= 0).among(schema.classes, "The data changed during the fit.")
    cells = schema.cells(training.table)
    return cells.table, Rows(cells, training.y, training.weight, len(schema.classes))


def _count(schema: Schema, groups: Sequence[Group], training: Training) -> tuple[Group, ...]:
    return _rows(schema, training)[1].count(groups)


def _add(left: Sequence[Group], right: Sequence[Group]) -> tuple[Group, ...]:
    return tuple(replace(a, statistics=a.statistics + b.statistics) for a, b in zip(left, right, strict=True))


def _pick(schema: Schema, plan: SamplePlan, training: Training, before: np.ndarray) -> _Picked:
    table, rows = _rows(schema, training)
    positions, worth = plan.pick(rows.y, rows.weight, before)
    data = table.keep(positions).data
    data = (data.iloc if isinstance(data, pd.DataFrame) else data)[:, selector(table.positions)]
    weight = np.ones(len(positions)) if rows.weight is None else rows.weight[positions]
    return _Picked(data, rows.y[positions], weight, worth)


def _joined(schema: Schema, picked: Sequence[_Picked]) -> Subsample:
    parts, *by_row = zip(*picked, strict=True)
    y, weight, worth = map(np.concatenate, by_row)
    if isinstance(parts[0], pd.DataFrame):
        data = pd.concat(parts)
    else:
        data = scipy.sparse.vstack(parts) if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)
    cells = Cells(replace(Table.of(data), names=schema.names))
    return Subsample(Rows(cells, y, weight, len(schema.classes)), np.arange(len(y)), worth)
