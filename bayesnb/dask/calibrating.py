"""The calibrated method's two further passes: one draws its sample, and one counts its histograms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import scipy.sparse

from bayesnb.blocks import selector
from bayesnb.dask.partitions import Partitions, in_a_tree
from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training
from bayesnb.data.schema import Schema
from bayesnb.data.table import Table
from bayesnb.inference.calibration import SamplePlan, Subsample, calibrate_on
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import count
from bayesnb.inference.stacking import stack_on
from bayesnb.methods import Stacked
from bayesnb.numerics.batch import Batch
from bayesnb.terms import Term


class _Picked(NamedTuple):
    """A partition's rows in the sample."""

    data: Any  # the schema's columns alone
    y: np.ndarray
    weight: np.ndarray  # in the table
    worth: np.ndarray  # in the sample


def calibrate(
    fit: Fit, partitions: Partitions, num_rows: int, class_weights: Sequence[dict[Any, float]]
) -> Fit:
    """What one machine learns from the same rows in the same order."""
    schema = fit.schema
    weights = np.array([[part.get(label, 0.0) for label in schema.classes] for part in class_weights])
    before = np.vstack([np.zeros(len(schema.classes)), weights[:-1]]).cumsum(0)

    def of_those_with_rows(tasks: list[Any]) -> list[Any]:
        return [task for task, part in zip(tasks, class_weights, strict=True) if part]

    def recount(terms: Sequence[Term]) -> tuple[Term, ...]:
        return in_a_tree(_add, of_those_with_rows(partitions.map(partial(_count, schema, terms))))

    pick = partial(_pick, schema, SamplePlan.of(fit, num_rows))
    picked = dask.compute(*of_those_with_rows(partitions.map(pick, before)))
    return (stack_on if isinstance(fit.method, Stacked) else calibrate_on)(
        fit, _joined(schema, picked), recount
    )


def _rows(schema: Schema, training: Training) -> tuple[Table, Batch]:
    training = training.keep(training.y >= 0).among(schema.classes, "The data changed during the fit.")
    cells = schema.cells(training.table)
    return cells.table, training.batch(cells)


def _count(schema: Schema, terms: Sequence[Term], training: Training) -> tuple[Term, ...]:
    return count(_rows(schema, training)[1], terms)


def _add(left: Sequence[Term], right: Sequence[Term]) -> tuple[Term, ...]:
    return tuple(a + b for a, b in zip(left, right, strict=True))


def _pick(schema: Schema, plan: SamplePlan, training: Training, before: np.ndarray) -> _Picked:
    table, batch = _rows(schema, training)
    positions, worth = plan.pick(batch.y, batch.weight, before)
    data = table.keep(positions).data
    data = (data.iloc if isinstance(data, pd.DataFrame) else data)[:, selector(table.positions)]
    return _Picked(data, batch.y[positions], batch.weights[positions], worth)


def _joined(schema: Schema, picked: Sequence[_Picked]) -> Subsample:
    parts, *by_row = zip(*picked, strict=True)
    y, weight, worth = map(np.concatenate, by_row)
    if isinstance(parts[0], pd.DataFrame):
        data = pd.concat(parts)
    else:
        data = scipy.sparse.vstack(parts) if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)
    cells = Cells(replace(Table.of(data), names=schema.names))
    return Subsample(Batch(cells, y, weight, len(schema.classes)), np.arange(len(y)), worth)
