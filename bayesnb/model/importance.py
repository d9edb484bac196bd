"""How much each column matters: what becomes of predictions when its part of `explain` is taken away."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from bayesnb.data.cells import Cells
from bayesnb.data.labels import as_index, read_training
from bayesnb.data.table import Table
from bayesnb.inference.fit import Fit
from bayesnb.inference.loo import LeftOut
from bayesnb.inference.units import with_units
from bayesnb.messages import warn
from bayesnb.model import requirements
from bayesnb.model.explanations import explain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.terms.rows import Source

RULED_OUT = -1e200  # stands for log 0, so that a row that is impossible in every class has an answer
MOST_STACKED_ROWS = 20_000  # since each takes two predictions for each column
MOST_LOSS = -np.log(1e-15)  # of a row, as in `compare`
Evidence = Float[np.ndarray, "rows 1+blocks classes"]  # first comes what belongs to no column


def importance(fit: Fit, data: Any, target: Any, sample_weight: Any) -> pd.DataFrame:
    leave_out = None
    if target is None:
        table = read_training(data, np.zeros(len(Table.of(data)), int), sample_weight)
        rows = table.rows(Cells.of(fit.schema, table.table))
    else:
        rows, _ = requirements.labelled_rows(fit, data, target, sample_weight)
        leave_out = _leaving_out(fit, data, target, sample_weight)
    if not len(rows.y):
        raise ValueError("importance needs rows whose predictions it can look at. Give at least one.")
    cells: Any = rows.x
    if fit.stack is not None and len(rows.y) > MOST_STACKED_ROWS:
        rows = rows.take(
            np.sort(np.random.default_rng(0).choice(len(rows.y), MOST_STACKED_ROWS, replace=False))
        )
    firsts = sorted({block.columns[0] for term in fit.terms for block in term.blocks})
    names, sums = as_index(fit.schema.names[firsts], "column"), np.zeros((3, len(firsts)))
    for chunk in row_chunks(len(rows.y), len(names) * fit.num_classes, 2**20):
        some = rows.take(np.arange(chunk.start, chunk.stop))
        evidence = _evidence(fit, some.x, names)
        if leave_out:
            leave_out(evidence, chunk, firsts)
        whole, without = _log_proba(evidence.clip(RULED_OUT))
        sums[0] += some.weights @ abs(np.exp(without) - np.exp(whole)).sum(2) / 2
        if target is not None:
            truth = np.arange(len(some.y)), slice(None), some.y
            gain = whole[truth].clip(-MOST_LOSS) - without[truth].clip(-MOST_LOSS)
            sums[1:] += some.weights @ gain, some.weights @ gain**2
    cells.warn_of_ignored()
    shift, gain, square = sums / rows.weights.sum()
    result = pd.DataFrame({"importance": shift}, names)
    if target is not None:
        independent = rows.weights.sum() ** 2 / (rows.weights**2).sum()
        result = result.assign(log_loss=gain, log_loss_se=((square - gain**2).clip(0) / independent) ** 0.5)
    return result.sort_values("importance", ascending=False, kind="stable")


def _evidence(fit: Fit, source: Source, names: pd.Index) -> Evidence:
    rows, blocks, _, values = explain(fit, source, top=0)
    evidence = np.zeros((source.num_rows, 1 + len(names), fit.num_classes))
    np.add.at(evidence, (rows, 1 + names.get_indexer(pd.Index(blocks, object, tupleize_cols=False))), values)
    return evidence


def _log_proba(evidence: Evidence) -> tuple[Float[np.ndarray, "rows 1 classes"], np.ndarray]:
    """With all blocks, and without each. The rest is added up afresh: a far cell would swamp a difference."""
    before, after = evidence.cumsum(1), evidence[:, :1:-1].cumsum(1)[:, ::-1]
    without = before[:, :-1] + np.pad(after, ((0, 0), (0, 1), (0, 0)))
    return special.log_softmax(before[:, -1:], axis=2), special.log_softmax(without, axis=2)


def can_leave_out(fit: Fit) -> bool:
    return not (fit.stack or fit.user_program) and all(term.conjugate for term in fit.terms)


def _leaving_out(fit: Fit, *labelled: Any) -> Callable[[Evidence, slice, list[int]], None] | None:
    """If these are the training rows, what takes each out of the statistics of its own class."""
    try:
        rows, _ = requirements.training_rows(fit, *labelled)
    except ValueError:
        return None
    if not can_leave_out(fit):
        warn(
            "These are the training rows, and this model cannot leave one out of all its parts, so "
            "`log_loss` flatters the columns. Give rows that it has not seen."
        )
        return None
    # With no kernel of its own, a point fit's leave-one-out adds up a term's columns.
    summed = {term for term in fit.terms if fit.is_point and not term.point_leave_out(fit.method)}
    terms = [own for term in fit.terms for own in (term.split() if term in summed else [term])]
    rows, fit = with_units(fit, rows), replace(fit.exact(), terms=tuple(terms))

    def leave_out(evidence: Evidence, chunk: slice, firsts: list[int]) -> None:
        y, taken = rows.y[chunk], rows.taken[chunk]
        for term, density in zip(terms, fit.predictor._densities, strict=True):
            x, at = rows.x.reader(term)(chunk), np.arange(len(y))
            left = LeftOut(fit, term).own(x, y, taken).reshape(len(y), len(term.blocks), -1).sum(2)
            change = term.weight * left.clip(RULED_OUT) - np.asarray(density.by_block(x))[at, :, y]
            places = 1 + np.searchsorted(firsts, [block.columns[0] for block in term.blocks])
            np.add.at(evidence, (at[:, None], places, y[:, None]), change)

    return leave_out
