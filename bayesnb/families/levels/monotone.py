"""Counts of ordered bins in two classes, moved as little as it takes for the log odds never to turn back.

The second class's share of each bin gives way to its isotonic regression. That keeps every bin's total and
every class's, and it is the most likely estimate among the monotone ones.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from bayesnb.families.belief import Statistics
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.dirichlet import Dirichlet
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, divide, in_jax, log, namespace, weigh

Counts = Float[Array, "2 *any bins"]


@dataclass(frozen=True, eq=False)
class Isotonic(Dirichlet):
    """A Dirichlet about the monotone estimate, with the concentration that it would have had."""

    unconstrained: Array

    def update(self, statistics: Statistics) -> Dirichlet:  # type: ignore[override]
        return Dirichlet(self.concentration).update(statistics)


def project(counts: Counts, direction: bool | str) -> Counts:
    """With `direction=True`, whichever of the two directions fits better."""
    if len(counts) != 2:
        raise ValueError(f"Monotone log odds need two classes, not {len(counts):,}. Drop `monotone`.")
    if direction == "increasing":
        return _increasing(counts)
    falling = _increasing(counts[::-1])[::-1]
    if direction == "decreasing":
        return falling
    rising = _increasing(counts)
    up, down = (weigh(own, log(divide(own, own.sum(0)))).sum((0, -1)) for own in (rising, falling))
    return namespace(counts).where((up >= down)[..., None], rising, falling)


def _increasing(counts: Counts) -> Counts:
    """A bin's share is the greatest, over runs' first bins, of the least, over their last, of a run's share.

    Unlike the pooling of adjacent violators, that has a fixed shape, and so it can be traced.
    """
    xp, bins = namespace(counts), np.arange(counts.shape[-1])
    is_run = bins[:, None] <= bins
    in_runs = (counts[..., None, :] * is_run).cumsum(-1)
    shares = divide(in_runs[1], in_runs.sum(0), otherwise=1)
    least = xp.minimum.accumulate(shares[..., ::-1], axis=-1)[..., ::-1]
    share = (least * is_run).max(-2)
    return counts.sum(0) * xp.stack([1 - share, share])


def leave_out(
    counts: Float[Array, "2 columns bins"],
    direction: bool | str,
    codes: Int[Array, "rows columns"],
    y: Int[Array, " rows"],
    taken: Float[Array, "rows 1"],
) -> Float[Array, "rows columns"]:
    """Each row's log density in its own class, from the counts less `taken` of it.

    The other class's density moves too. Only their ratio matters, so that move is counted here.
    """
    xp, columns = namespace(codes, y), []
    for j, own in enumerate(codes.T):
        if in_jax(codes, y):
            columns.append(_left_out(counts[:, j], direction, own, y, taken[:, 0]))
            continue
        weights, weight_at = np.unique(taken[:, 0], return_inverse=True)
        keys = (weight_at * (counts.shape[-1] + 1) + own + 1) * 2 + y
        _, first, case_at = np.unique(keys, return_index=True, return_inverse=True)
        chunks = (first[some] for some in row_chunks(len(first), counts.shape[-1] ** 2))
        cases = [_left_out(counts[:, j], direction, own[at], y[at], weights[weight_at[at]]) for at in chunks]
        columns.append(np.concatenate(cases)[case_at])
    return xp.where(codes >= 0, xp.stack(columns, 1), 0)


def _left_out(counts: Counts, direction: bool | str, codes: Array, y: Array, taken: Array) -> Array:
    xp, rows = namespace(codes, y), np.arange(len(y))
    row = (np.arange(2)[:, None] == y)[..., None] * (codes[:, None] == np.arange(counts.shape[-1]))
    after = dirichlet.mean(project((counts[:, None] - row * taken[:, None]).clip(0), direction))
    before = xp.asarray(dirichlet.mean(project(counts, direction)))
    moved = divide(before[1 - y, codes], after[1 - y, rows, codes], otherwise=1)
    return log(after[y, rows, codes] * moved)
