"""A bounded sample of the rows that does not depend on their order, or on the columns' order or units."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from bayesnb.blocks import Group
from bayesnb.inference.loo import taken_out
from bayesnb.inference.rows import Rows
from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, divide


@dataclass(frozen=True, eq=False)
class Subsample:
    """Some of the training rows, weighted to stand for all of them."""

    rows: Rows
    positions: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]

    @property
    def y(self) -> Int[np.ndarray, " rows"]:
        return self.rows.y[self.positions]

    @property
    def taken(self) -> Float[np.ndarray, "rows 1"]:
        return taken_out(self.rows)[self.positions]

    def cells(self, group: Group) -> Array:
        return self.rows.source.reader(group)(self.positions)


def subsample(rows: Rows, groups: Sequence[Group], size: int, seed: int) -> Subsample:
    """All rows if they are few, else a systematic sample of about `size` within each class.

    A class's share of the sample goes by the square root of its weight, so that rare classes are seen.
    """
    weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
    if max(len(weight), weight.sum()) <= size:
        return Subsample(rows, np.arange(len(weight)), weight)
    counts = rows.class_counts
    picks = np.ceil(size * np.sqrt(counts) / np.sqrt(counts).sum()).astype(int)
    key = np.sum([_projection(rows, group, seed) for group in groups], axis=0)
    order = np.lexsort((key, rows.y))
    phase, stride = np.random.default_rng(seed).random(), divide(counts, picks)
    starts = counts.cumsum() - counts
    marks = np.concatenate(
        [a + (np.arange(n) + phase) * b for a, n, b in zip(starts, picks, stride, strict=True)]
    )
    picked = order[np.searchsorted(weight[order].cumsum()[:-1], marks)]
    positions, times = np.unique(picked, return_counts=True)
    return Subsample(rows, positions, times * stride[rows.y[positions]] * min(size / counts.sum(), 1))


def _projection(rows: Rows, group: Group, seed: int) -> Float[np.ndarray, " rows"]:
    """A key to sort rows by: their cells, each column scaled to its range, along a random direction."""
    seeds = [[seed, zlib.crc32(ascii(block.name).encode())] for block in group.blocks]
    direction = np.concatenate([np.random.default_rng(s).normal(size=group.first.width) for s in seeds])
    read = rows.source.reader(group)
    if group.first.sparse:
        chunks = row_chunks(len(rows.y), rows.source.row_lengths(group).mean())
        return np.nan_to_num(np.concatenate(list(map_chunks(lambda chunk: read(chunk) @ direction, chunks))))

    def extremes(chunk: slice) -> np.ndarray:
        x = read(chunk)
        return np.array([np.fmin.reduce(x), np.fmax.reduce(x)], float)

    def project(chunk: slice) -> np.ndarray:
        return np.fmax(read(chunk) - low, 0) @ divide(direction, high - low)  # fmax turns NaN into 0

    chunks = row_chunks(len(rows.y), group.width)
    bounds = np.concatenate(list(map_chunks(extremes, chunks)))
    low, high = np.fmin.reduce(bounds), np.fmax.reduce(bounds)
    return np.concatenate(list(map_chunks(project, chunks)))
