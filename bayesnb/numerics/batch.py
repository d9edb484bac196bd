"""Some rows with their labels and weights, and sums over each class's rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.numerics.functions import Array, in_jax, namespace


@dataclass(frozen=True, eq=False)
class Batch:
    """The cells of one term, or a list with those of each, and their rows' labels and weights."""

    x: Any
    y: Array  # (rows,) positions of classes, or (rows, classes) shares of each row
    weight: Array | None  # None stands for all ones
    num_classes: int
    # The weight of one observation of each row. None stands for 1, or for all of a lighter row.
    unit: Array | None = None

    def part(self, x: Array, rows: slice | np.ndarray = slice(None)) -> "Batch":
        """These rows, whose cells are `x`."""
        weight, unit = (None if own is None else own[rows] for own in (self.weight, self.unit))
        return Batch(x, self.y[rows], weight, self.num_classes, unit)

    @property
    def weights(self) -> Float[Array, " rows"]:
        return namespace(self.y).ones(len(self.y)) if self.weight is None else self.weight

    @property
    def shares(self) -> Float[Array, "rows classes"]:
        """How much of each row each class has. A label of -1 is none."""
        return self.y if self.y.ndim == 2 else self.y[:, None] == namespace(self.y).arange(self.num_classes)

    @property
    def taken(self) -> Float[Array, "rows 1"]:
        """How much of each row leave-one-out takes."""
        return (self.weights.clip(max=1) if self.unit is None else self.unit)[:, None]

    @property
    def class_counts(self) -> Float[Array, " classes"]:
        if in_jax(self.y) or self.y.ndim == 2:
            return (self.weights[:, None] * self.shares).sum(0)
        return np.bincount(self.y, self.weight, self.num_classes).astype(float)

    def by_class(self, values: Float[Array, "rows columns"]) -> Float[Array, "classes columns"]:
        """Each class's weighted sum of `values`."""
        if in_jax(values, self.y, self.weight):
            members = self.shares.T * self.weights
            dtype = jnp.result_type(members, values)
            return jnp.matmul(members.astype(dtype), values.astype(dtype), precision="highest")
        return self._members @ values

    @cached_property
    def _members(self) -> scipy.sparse.csc_array:
        entries = self.weights, self.y.astype(np.int32), np.arange(len(self.y) + 1, dtype=np.int32)
        return scipy.sparse.csc_array(entries, (self.num_classes, len(self.y)))

    def by_entry(self, values: Array = 1.0) -> Float[np.ndarray, "classes columns"]:
        """For sparse cells: the weighted sum of `values`, one for each stored entry."""
        lengths, width = np.diff(self.x.indptr), self.x.shape[1]
        if self.weight is not None:
            values = values * np.repeat(self.weight, lengths)
        cells = np.repeat((self.y * width).astype(index_type(self.num_classes * width)), lengths)
        cells += self.x.indices
        return sums_at(cells, values, (self.num_classes, width))


def index_type(size: int) -> type[np.integer]:
    return np.int32 if size < 2**31 else np.int64


def sums_at(places: np.ndarray, values: Array, shape: tuple[int, ...]) -> np.ndarray:
    """`np.bincount` for 32-bit places, which is faster: a sparse row whose entries repeat, made dense."""
    values = np.full(len(places), values, float) if np.ndim(values) == 0 else values.astype(float, copy=False)
    ends = np.array([0, len(places)], index_type(len(places)))
    row = scipy.sparse.csr_array((values, places, ends), (1, math.prod(shape)))
    row.check_format()  # `toarray` would write wherever a place points
    return row.toarray().reshape(shape)
