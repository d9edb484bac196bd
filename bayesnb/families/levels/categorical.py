"""Levels with no order: categories, yes or no, bins of numbers, and whether a cell is missing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.sparse
from jaxtyping import Float, Int

from bayesnb.families.base import ANY_NUMBER, Family, Support, site
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.conjugate import Scorer
from bayesnb.families.cumulants import Cumulants, of_log_gamma, powers_of
from bayesnb.families.density import Density, are_few
from bayesnb.families.levels import dirichlet, monotone
from bayesnb.families.levels.dirichlet import Dirichlet, DirichletFamily
from bayesnb.messages import listing, quote
from bayesnb.methods import NUTS, SVI, Method, Point, name_of
from bayesnb.numerics.batch import Batch, index_type, sums_at
from bayesnb.numerics.cells import TwoFloats, plain, subtract
from bayesnb.numerics.functions import (
    Array,
    divide,
    in_jax,
    joins,
    log,
    log_sum_exp,
    namespace,
    weigh,
    weighted_quantiles,
)
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Random

PAIR_TABLE = 2**11  # the most numbers for a pair of columns: the tables must stay in cache

CONCENTRATIONS = 2.0 ** np.arange(-4, 9)  # the means among which the calibrated method chooses
TABULATED = 2**18  # the most probabilities whose cumulants are worked out beforehand


def level_codes(x: Array, num_levels: int, edges: Array | None = None) -> Int[Array, "rows columns"]:
    """Cells as positions among the levels, with -1 for a missing cell and for a code that is none."""
    given, x = x, plain(x)
    if edges is not None:
        passed = _edges_passed(given, edges)
        return namespace(passed).where(namespace(x).isnan(x), -1, passed)
    xp = namespace(x)
    valid = (x >= 0) & (x <= num_levels - 1)
    if xp.issubdtype(x.dtype, xp.floating):
        valid &= x == xp.floor(x)
    return xp.where(valid, xp.where(valid, x, 0).astype(xp.int32), -1)


def _edges_passed(x: Array, edges: Array) -> Int[Array, "rows columns"]:
    if isinstance(x, TwoFloats) and isinstance(edges, TwoFloats):
        return (subtract(jax.tree.map(lambda part: part[..., None], x), edges) >= 0).sum(-1, dtype=np.int32)
    x, edges = plain(x), plain(edges)
    if in_jax(x, edges):
        return (x[..., None] >= edges).sum(-1, dtype=jnp.int32)
    # An edge at a time, down contiguous columns and in bytes: NumPy is slow to sum a short last axis.
    x = np.asfortranarray(x)
    passed = np.zeros_like(x, np.min_scalar_type(edges.shape[-1]))
    for edge in np.moveaxis(edges, -1, 0):
        passed += (x >= edge).view(np.uint8)
    return passed.astype(np.int32)


@pytree
class Lookup(Density):
    """Level -1 is a last row of zeros, so a missing cell needs no branch."""

    log_probs: Float[Array, "columns levels+1 classes"]
    edges: TwoFloats | None  # (columns, levels - 1)

    compiles_from: ClassVar[float] = math.inf

    @classmethod
    def of(cls, probs: Float[Array, "classes columns levels"], edges: Array | None = None) -> Self:
        return cls.of_scores(log(probs), edges)

    @classmethod
    def of_scores(cls, scores: Float[Array, "classes columns levels"], edges: Array | None) -> Self:
        xp = namespace(scores)
        table = xp.pad(scores.transpose(1, 2, 0), ((0, 0), (0, 1), (0, 0)))
        if edges is not None:
            edges = TwoFloats.of(xp.broadcast_to(edges, (len(table), scores.shape[2] - 1)))
        return cls(log_probs=table, edges=edges, weight=xp.ones_like(table[:, :1, 0]))

    def _codes(self, x: Array) -> Array:
        return level_codes(x, self.log_probs.shape[1] - 1, self.edges)

    def by_block(self, x: Array) -> Array:
        codes = self._codes(x)
        return self.weight * self.log_probs[namespace(codes).arange(codes.shape[1]), codes]

    def on_host(self, x: Array) -> np.ndarray:
        """A product with the rows' one-hot codes. Where levels are few, one code stands for two columns."""
        size = self.log_probs.shape[1]
        is_read = self.edges is None and x.dtype.kind in "iu"  # whole numbers were checked as they were read
        codes = x if is_read else self._codes(x)
        if are_few(codes):
            return self._weighted[np.arange(codes.shape[1]), np.maximum(codes, -1, dtype=np.intp)].sum(1)
        codes, table = codes.astype(np.int32, order="C"), self._weighted
        unsigned = codes.view(np.uint32)  # in which a negative code is a huge one
        if unsigned.max() >= size:
            np.minimum(unsigned, size - 1, out=unsigned)
        if size**2 * table.shape[2] <= PAIR_TABLE:
            codes, second, table = codes[:, ::2] * size, codes[:, 1::2], self._of_pairs
            codes[:, : second.shape[1]] += second
        codes += np.arange(len(table), dtype=np.int32) * table.shape[1]
        entries = np.ones(codes.size), codes.ravel(), np.arange(0, codes.size + 1, len(table), dtype=np.int32)
        table = table.reshape(-1, table.shape[2])
        return scipy.sparse.csr_array(entries, (len(codes), len(table))) @ table

    @cached_property
    def _weighted(self) -> Float[np.ndarray, "columns levels+1 classes"]:
        return weigh(self.weight[..., None], self.log_probs)

    @cached_property
    def _of_pairs(self) -> Float[np.ndarray, "pairs levels classes"]:
        even = np.pad(self._weighted, ((0, len(self._weighted) % 2), (0, 0), (0, 0)))
        return (even[::2, :, None] + even[1::2, None]).reshape(len(even) // 2, -1, even.shape[2])

    def total(self, x: Array) -> Array:
        codes = self._codes(x)
        if are_few(codes):
            return self.by_block(x).sum(1)

        def step(total: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
            table, weight, levels = column
            return total + weight * table.at[levels].get(mode="promise_in_bounds"), None

        start = jnp.zeros((codes.shape[0], self.log_probs.shape[2]), self.log_probs.dtype)
        return jax.lax.scan(step, start, (self.log_probs, self.weight, codes.T), unroll=10)[0]


class Discrete(DirichletFamily):
    """Counts of levels under a Dirichlet prior."""

    axes: ClassVar = {"counts": ("levels",)}
    _support = ANY_NUMBER  # levels are checked as they are encoded, and bins take every number
    _has_tails = False
    _lookup = Lookup

    @property
    def _edges(self) -> Array | None:
        return None

    @property
    def _num_levels(self) -> int:
        return len(self._level_labels or "?")  # a column with no values still needs a valid Dirichlet

    def _size(self, width: int) -> int:
        return self._num_levels

    def _codes(self, x: Array) -> Array:
        return level_codes(x, self._num_levels, self._edges)

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Categorical(probs=parameters["probs"])

    def _as_observed(self, x: Array) -> Array:
        codes = self._codes(x)
        return namespace(codes).where(codes >= 0, codes, np.nan)

    def _class_statistics(self, batch: Batch) -> Statistics:
        x, num_levels = batch.x, self._num_levels
        if scipy.sparse.issparse(x):
            zeros = batch.class_counts[:, None] - batch.by_entry(x.data != 0)
            return {"counts": np.stack([np.maximum(zeros, 0), batch.by_entry(x.data == 1)], -1)}
        checked = not in_jax(x) and x.dtype.kind in "iu" and self._edges is None
        codes = x if checked else self._codes(x)  # of which -1 and -2 count for nothing
        if in_jax(codes):
            counts = jax.lax.map(lambda level: batch.by_class(codes == level), jnp.arange(num_levels))
            return {"counts": jnp.moveaxis(counts, 0, -1)}
        shape = (batch.num_classes, codes.shape[1], num_levels + 2)
        size = math.prod(shape)
        cells = np.arange(2, size, shape[2], dtype=index_type(size)).reshape(shape[:2]).take(batch.y, axis=0)
        cells += codes.astype(cells.dtype, copy=False)
        weight = 1 if batch.weight is None else np.repeat(batch.weight, shape[1])
        return {"counts": sums_at(cells.ravel(), weight, shape)[..., 2:].copy()}

    def _point_density(self, parameters: Parameters, width: int) -> Lookup:
        return self._lookup.of(self._belief.from_site(parameters["probs"]), self._edges)

    def _predictive(self, posterior: Dirichlet, width: int) -> Lookup:
        return self._lookup.of(dirichlet.mean(posterior.concentration), self._edges)

    def _leave_out(self, posterior: Dirichlet, x: Array, y: Array, taken: Array) -> Array:
        codes = self._codes(x)
        own = posterior.concentration[y[:, None], np.arange(codes.shape[1]), codes] - taken
        return log(divide(own, (posterior.concentration.sum(-1)[y] - taken) * (codes >= 0), otherwise=1))

    def _point_leave_out(self, statistics: Statistics, method: Point) -> Callable[..., Array]:
        counts, prior = statistics["counts"], self.prior(self.combine(statistics), method.alpha).concentration
        totals, strength, columns = counts.sum(-1), prior.sum(-1), np.arange(len(prior))

        def leave_out(x: Array, y: Array, taken: Array) -> Array:
            codes = self._codes(x)
            own = (counts[y[:, None], columns, codes] - taken).clip(0) + prior[columns, codes]
            shares = divide(own, (totals[y] - taken).clip(0) + strength, otherwise=1 / self._num_levels)
            return np.where(codes >= 0, log(shares), 0)

        return leave_out

    def _conditioned(self, posterior: Dirichlet, rng: Random, draws: int, weight: Array) -> Scorer:
        num_classes, num_columns, num_levels = posterior.concentration.shape
        gammas, extra = posterior.gamma_draws(rng, draws)
        xp, total = namespace(gammas), log_sum_exp(gammas, 2)
        without, with_row = (
            table.transpose(1, 2, 0, 3).reshape(num_columns * num_levels, -1)
            for table in (gammas - total, xp.logaddexp(gammas, extra) - xp.logaddexp(total, extra))
        )

        def score(x: Array, chosen: Array, _: Random) -> Array:
            one_hot, shape = _one_hot(self._codes(x), num_levels, weight), (len(chosen), num_classes, draws)
            terms = [(one_hot @ table).reshape(shape).swapaxes(0, 1) for table in (with_row, without)]
            return xp.where(joins(chosen, num_classes), *terms)

        return score

    def _cumulants(self, posterior: Dirichlet, weight: Array) -> Callable[[Array], Cumulants]:
        # A level's probability is Beta against the rest: its log is that of one Gamma less that of their sum.
        own, xp = posterior.concentration, namespace(posterior.concentration)
        total, weights = own.sum(-1, keepdims=True), powers_of(weight)[:, None, :, None]

        def of_levels(own: Array) -> Float[Array, "2 3 classes columns levels"]:
            return xp.stack([weights * (of_log_gamma(own + n) - of_log_gamma(total + n)) for n in (0, 1)])

        def of_cells(x: Array) -> Cumulants:
            codes = self._codes(x).T
            return (of_levels(own[:, np.arange(len(codes))[:, None], codes]) * (codes >= 0)).sum(3)

        @cache
        def table() -> Lookup:
            by_level = of_levels(own).reshape(-1, *own.shape[1:])
            return self._lookup.of_scores(by_level, self._edges)

        if in_jax(own) or own.size > TABULATED:
            return of_cells
        return lambda x: table().on_host(x).T.reshape(2, 3, len(own), -1)

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        """Centre each block's Dirichlet on its pooled frequencies, and choose its strength by the evidence.

        The log of the mean concentration is Normal(0, 1). A column that says nothing of the class gets a
        strong prior, under which all classes look alike.
        """
        if self.concentration is not None:
            return []
        num_classes, _, num_levels = statistics["counts"].shape
        by_block = statistics["counts"].reshape(num_classes, num_blocks, -1, num_levels)
        shape = num_levels * dirichlet.mean(by_block.sum((0, 2)) + 1)
        log_posterior = [
            dirichlet.log_evidence(mean * shape[:, None], by_block).sum((0, 2)) - np.log(mean) ** 2 / 2
            for mean in CONCENTRATIONS
        ]
        best = CONCENTRATIONS[np.argmax(log_posterior, axis=0), None] * shape
        return [[{"concentration": tuple(own)} for own in best.tolist()]]


def _one_hot(codes: Array, num_levels: int, weight: Array) -> Array:
    """(rows, columns · levels), with a column's weight at its level; sparse on the host."""
    if in_jax(codes):
        return ((codes[..., None] == jnp.arange(num_levels)) * weight[:, None]).reshape(len(codes), -1)
    rows, columns = np.nonzero(codes >= 0)
    entries = (weight[columns], (rows, columns * num_levels + codes[rows, columns]))
    return scipy.sparse.csr_array(entries, (len(codes), codes.shape[1] * num_levels))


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

    _belief = Beta
    _support = Support(lambda x: (x == 0) | (x == 1), "0 and 1 (for presence, pass `counts > 0`)")
    _level_labels = (0, 1)
    _takes_sparse = True

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Bernoulli(probs=parameters["probs"])

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        """The factor may be one for each column."""
        return {"counts": statistics["counts"] * (factor[..., None] if np.ndim(factor) else factor)}


@dataclass(frozen=True, kw_only=True, repr=False)
class Binned(Discrete, name="Binned"):
    """`Categorical` on the intervals between `edges`, with one more interval at each end.

    A value on an edge belongs to the interval above it. `None` cuts the n training values at quantiles
    into about 1.5 n^(1/3) bins, from 2 to 32, or into one bin for each value where values are fewer.

    With `monotone="increasing"` or `"decreasing"`, the log odds of the second of two classes never turn back
    as the value grows. `True` takes the direction that fits better.

    >>> model = bnb.fit(iris, "species", families={"petal_width": bnb.Binned(edges=[0.8, 1.75])})
    >>> model.schema["petal_width"]
    Binned(edges=(0.8, 1.75))
    """

    edges: Sequence[float] | None = None
    monotone: bool | str = False

    _option_from_data = "edges"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.monotone, bool) and self.monotone not in ("increasing", "decreasing"):
            raise ValueError(
                f"monotone must be True, False, 'increasing' or 'decreasing', not {quote(self.monotone)}."
            )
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

    def _as_values(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._inside(cells.astype(int), rng.random(len(cells)))

    def _inside(self, codes: np.ndarray, share: Array) -> np.ndarray:
        """The values that lie this share of the way through these bins."""
        edges = np.array(self.edges or [np.nan])
        step = np.diff(edges).mean() if len(edges) > 1 else 1.0  # the width given to the two open intervals
        bounds = np.concatenate([edges[:1] - step, edges, edges[-1:] + step])
        return bounds[codes] + share * np.diff(bounds)[codes]

    # Monotone log odds. The statistics stay the plain counts, so updates and merges are exact.

    def _updated(self, prior: Any, statistics: Statistics) -> Dirichlet:
        free = prior.update(statistics)
        if not self.monotone or len(free.concentration) == 1:
            return free
        return monotone.Isotonic(monotone.project(free.concentration, self.monotone), free.concentration)

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        return self._updated(self.prior(self.combine(statistics), method.alpha), statistics).point()

    def _leave_out(self, posterior: Dirichlet, x: Array, y: Array, taken: Array) -> Array:
        if not isinstance(posterior, monotone.Isotonic):
            return super()._leave_out(posterior, x, y, taken)
        return monotone.leave_out(posterior.unconstrained, self.monotone, self._codes(x), y, taken)

    def _point_leave_out(self, statistics: Statistics, method: Point) -> Callable[..., Array]:
        belief = self._updated(self.prior(self.combine(statistics), method.alpha), statistics)
        if not isinstance(belief, monotone.Isotonic):
            return super()._point_leave_out(statistics, method)
        return partial(self._leave_out, belief)

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        if self.monotone:
            raise ValueError("The evidence of monotone bins has no closed form. Compare such models by loo.")
        return super().log_evidence(belief, statistics)

    def _check_options(self, name: str, width: int, method: Method) -> None:
        super()._check_options(name, width, method)
        if self.monotone and isinstance(method, NUTS | SVI):
            raise ValueError(
                f"Column {quote(name)} has monotone bins, whose order the draws of "
                f"method={name_of(method)!r} would break. Use method='posterior', which samples any families "
                "that need it."
            )

    def _check_fit(
        self, statistics: Statistics, method: Method, names: Sequence[Any], classes: Sequence[Any]
    ) -> None:
        if self.monotone and len(classes) > 2:
            raise ValueError(
                f"The monotone bins of {listing(names)} need two classes, and there are {len(classes):,}: "
                f"{listing(classes)}. Join classes, or drop `monotone`."
            )


def is_monotone(family: Family) -> bool:
    return isinstance(family, Binned) and bool(family.monotone)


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


def _is_missing(x: Array) -> Array:
    x = plain(x)
    return namespace(x).isnan(x).astype("int32")


@pytree
class ByGap(Lookup):
    def _codes(self, x: Array) -> Array:
        return _is_missing(x)


class Gaps(Bernoulli, name="Gaps"):
    """The further view of every column that `missing="evidence"` adds. `probs` is that of a missing cell.

    Its Beta prior is centred on the share of gaps in all classes. A flat one would make any gap point to
    the smallest class.
    """

    reads = "gaps"
    _takes_sparse = False
    _lookup = ByGap

    def _codes(self, x: Array) -> Array:
        return _is_missing(x)

    def prior(self, pooled: Statistics, alpha: Array = 1.0) -> Dirichlet:
        flat = super().prior(pooled, alpha).concentration
        return self._belief(2 * flat * dirichlet.mean(pooled["counts"] + 0.5))

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        return (statistics["counts"].sum(0) > 0).all(-1)

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        return []
