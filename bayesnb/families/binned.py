"""Numbers of any shape, cut into intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from bayesnb.families.discrete import Discrete
from bayesnb.messages import quote
from bayesnb.numerics.functions import Array, namespace, weighted_quantiles


@dataclass(frozen=True, kw_only=True, repr=False)
class Binned(Discrete, name="Binned"):
    """`Categorical` on the intervals between `edges`, with one more interval at each end.

    A value on an edge belongs to the interval above it. `None` cuts the n training values at quantiles
    into about 1.5 n^(1/3) bins, from 2 to 32, or into one bin for each value where values are fewer.

    >>> model = bnb.fit(iris, "species", families={"petal_width": bnb.Binned(edges=[0.8, 1.75])})
    >>> model.schema["petal_width"]
    Binned(edges=(0.8, 1.75))
    """

    edges: Sequence[float] | None = None

    option_from_data = "edges"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.edges is not None:
            edges = np.asarray(self.edges)
            numbers = edges.ndim == 1 and edges.dtype.kind in "iuf" and not np.isnan(edges).any()
            if not numbers or (edges[1:] <= edges[:-1]).any():
                raise ValueError(f"edges must be a list of increasing numbers, not {quote(self.edges)}.")
            vars(self).update(edges=tuple(edges[np.isfinite(edges)].astype(float).tolist()))

    @property
    def _edges(self) -> Array:
        return namespace(self.edges).asarray(self.edges)

    @property
    def _num_levels(self) -> int:
        return self._edges.shape[-1] + 1

    @property
    def level_labels(self) -> tuple[str, ...] | None:
        if self.edges is None:
            return None
        bounds = [-np.inf, *self._edges, np.inf]
        digits = next(d for d in (6, 10, 17) if len({f"{bound:.{d}g}" for bound in bounds}) == len(bounds))
        return tuple(f"[{low:.{digits}g}, {high:.{digits}g})" for low, high in pairwise(bounds))

    def with_cells(self, x: np.ndarray, weight: np.ndarray | None) -> Self:
        return replace(self, edges=quantile_edges(x, weight).tolist())

    @property
    def level_cells(self) -> np.ndarray:
        return self._inside(np.arange(self._num_levels), 0.5)

    def as_values(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._inside(cells.astype(int), rng.random(len(cells)))

    def _inside(self, codes: np.ndarray, share: Array) -> np.ndarray:
        """The values that lie this share of the way through these bins."""
        edges = np.array(self.edges or [np.nan])
        step = np.diff(edges).mean() if len(edges) > 1 else 1.0  # the width given to the two open intervals
        bounds = np.concatenate([edges[:1] - step, edges, edges[-1:] + step])
        return bounds[codes] + share * np.diff(bounds)[codes]


def quantile_edges(x: np.ndarray, weight: np.ndarray | None, num_bins: int | None = None) -> np.ndarray:
    """Edges for one column. Each lies halfway between two values, so that no rounding moves a cell."""
    present = ~np.isnan(x)
    values, positions = np.unique(x[present], return_inverse=True)
    counts = np.bincount(positions, None if weight is None else weight[present])
    num_bins = num_bins or int(np.clip(round(1.5 * counts.sum() ** (1 / 3)), 2, 32))
    below = np.arange(len(values) - 1)
    if len(values) > num_bins:
        quantiles = weighted_quantiles(np.arange(len(values)), counts, np.arange(1, num_bins) / num_bins)
        below = np.unique(np.minimum(quantiles, len(values) - 2))
    return np.unique(values[below] / 2 + values[below + 1] / 2)
