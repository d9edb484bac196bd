"""Levels with no order: categories, yes or no, bins of numbers, and whether a cell is missing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import Support, site
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.cumulants import Cumulants
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.dirichlet import Dirichlet
from bayesnb.families.levels.discrete import Discrete, Lookup
from bayesnb.messages import listing, quote
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, namespace, weighted_quantiles
from bayesnb.numerics.pytrees import pytree


def as_labels(name: str, labels: Any) -> tuple[Any, ...] | None:
    """The option checked: None, or a tuple of distinct Python values."""
    if labels is None:
        return None
    if isinstance(labels, str | set | frozenset) or not hasattr(labels, "__iter__"):
        raise TypeError(f"{name} must be a list of values, in order, not {quote(labels)}.")
    labels = tuple(labels.tolist() if hasattr(labels, "tolist") else labels)
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} must name each value once, but it is {listing(labels, 10)}.")
    return labels


@dataclass(frozen=True, kw_only=True, repr=False)
class Categorical(Discrete, name="Categorical"):
    """One of several levels, with the site `probs` ~ Dirichlet(concentration).

    `concentration` is one number, or one for each level. `None` is `Point.alpha` in a point fit, else 1.
    `levels` defaults to a pandas categorical's categories, or to the values seen, sorted.

    >>> bnb.fit(tennis, "play", families={"wind": bnb.Categorical(concentration=0.5)}).schema["wind"]
    Categorical(concentration=0.5, levels=('strong', 'weak'))
    """

    levels: Any = None

    reads = "levels"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(levels=as_labels("levels", self.levels))

    def _as_if_new(
        self, statistics: Statistics, x: np.ndarray, taken: np.ndarray, undeclared: bool
    ) -> np.ndarray:
        elsewhere = statistics["counts"].sum(0)[np.arange(x.shape[1]), x.clip(0)] - taken
        return np.where(elsewhere > 1e-9, x, np.nan)


@dataclass(frozen=True, eq=False)
class Beta(Dirichlet):
    """Two levels, with the second's probability as the site."""

    @staticmethod
    def to_site(probs: Array) -> Array:
        return probs[..., 1]

    @staticmethod
    def from_site(probs: Array) -> Array:
        return namespace(probs).stack([1 - probs, probs], -1)

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        return {
            "probs": site("probs", dist.Beta(self.concentration[..., 1], self.concentration[..., 0]), shape)
        }


class Bernoulli(Discrete, name="Bernoulli"):
    """Cells of 0 or 1, or booleans, with the site `probs` ~ Beta: the probability of a 1.

    `concentration` is one number, or a pair for 0 and 1. `None` is `Point.alpha` in a point fit, else 1.

    >>> long = (iris.drop(columns="species") > 3).assign(species=iris.species)
    >>> bnb.fit(long, "species", families=bnb.Bernoulli()).predict(long)[0]
    'setosa'
    """

    _takes_sparse = True
    _belief = Beta

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Bernoulli(probs=parameters["probs"])

    @property
    def _level_labels(self) -> tuple[int, int]:
        return 0, 1

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        """The factor may be one for each column."""
        return {"counts": statistics["counts"] * (factor[..., None] if np.ndim(factor) else factor)}

    def _cell_support(self, num_columns: int) -> Support:
        return Support(lambda x: (x == 0) | (x == 1), "0 and 1 (for presence, pass `counts > 0`)")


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

    _option_from_data = "edges"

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
    def _level_labels(self) -> tuple[str, ...] | None:
        if self.edges is None:
            return None
        bounds = [-np.inf, *self._edges, np.inf]
        digits = next(d for d in (6, 10, 17) if len({f"{bound:.{d}g}" for bound in bounds}) == len(bounds))
        return tuple(f"[{low:.{digits}g}, {high:.{digits}g})" for low, high in pairwise(bounds))

    def _with_cells(self, x: np.ndarray, weight: np.ndarray | None) -> Self:
        return replace(self, edges=quantile_edges(x, weight).tolist())

    @property
    def _level_cells(self) -> np.ndarray:
        return self._inside(np.arange(self._num_levels), 0.5)

    def _as_values(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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


class Gaps(Bernoulli, name="Gaps"):
    """The further view of every column that `missing="evidence"` adds. `probs` is that of a missing cell.

    Its Beta prior is centred on the share of gaps in all classes. A flat one would make any gap point to
    the smallest class.
    """

    reads = "gaps"
    _takes_sparse = False

    def _codes(self, x: Array) -> Array:
        return _is_missing(x)

    def prior(self, pooled: Statistics, alpha: Array = 1.0) -> Dirichlet:
        flat = super().prior(pooled, alpha).concentration
        return self._belief(2 * flat * dirichlet.mean(pooled["counts"] + 0.5))

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        return (statistics["counts"].sum(0) > 0).all(-1)

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        return []

    def _point_density(self, parameters: Parameters, width: int) -> Lookup:
        return ByGap.of(self._belief.from_site(parameters["probs"]))

    def _predictive(self, posterior: Dirichlet, width: int) -> Lookup:
        return ByGap.of(dirichlet.mean(posterior.concentration))

    def _cumulants(self, posterior: Dirichlet, weight: Array) -> Callable[[Array], Cumulants]:
        of_flags = Bernoulli()._cumulants(posterior, weight)
        return lambda x: of_flags(_is_missing(x))


def _is_missing(x: Array) -> Array:
    x = plain(x)
    return namespace(x).isnan(x).astype("int32")


@pytree
class ByGap(Lookup):
    def _codes(self, x: Array) -> Array:
        return _is_missing(x)
