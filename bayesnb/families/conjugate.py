"""Families with a closed form: the few formulas that one writes, and the kernels that follow from them."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import chain
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.families.base import ANY_NUMBER, LogLikelihood, Options, example, flatten, site_shape, unflatten
from bayesnb.families.belief import Belief, Parameters, Statistics
from bayesnb.families.density import Density, Draws, columns_of, rows_of
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, joins, leading, namespace
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.numerics.pytrees import ByValue, exportable, pytree
from bayesnb.numerics.random import Keys, Random, new_seed

# (cells, the class that each row joins in each draw, random numbers) -> log p(cells | class, draw)
Scorer = Callable[[Array, Int[Array, "rows draws"], Random], Float[Array, "classes rows draws"]]


class Entries(NamedTuple):
    """What a joint parameter's entries are about, for `summary`. Each broadcasts to one class's shape."""

    column: Int[np.ndarray, "..."]  # a position in the block, or -1 for an entry that is not to be listed
    level: Any
    parent: Any = None
    parent_level: Any = None


@dataclass(frozen=True, repr=False)
class Conjugate(Options):
    """A family with a closed form: a frozen dataclass of options, with formulas in `jax.numpy` for one class.

    Write `statistics`, `prior`, `likelihood` and `sample_parameters`, and a `Belief`; the rest follows.
    The manual's page on extending has an example. Options annotated as `float` can be traced by JAX. To be
    saved, and named in specs, it takes a name: `class Geometric(bnb.Conjugate, name="Geometric")`.

    Attributes:
        reads: "numbers"; "levels", as positions in its option `levels`; or "counts", which may be sparse.
        joint: Whether the formulas take a block's columns at once, and not one column.
        axes: For each statistic with axes that merging must line up, their names: "columns" or "levels".
        strengths: The options that count as rows, which `prior_sensitivity` multiplies.

    >>> isinstance(bnb.Gaussian(), bnb.Conjugate), bnb.Gaussian.strengths
    (True, ('loc_strength', 'scale_strength'))
    """

    joint: ClassVar[bool] = False
    axes: ClassVar[dict[str, tuple[str, ...]]] = {}
    strengths: ClassVar[tuple[str, ...]] = ()
    _footprint: ClassVar[int] = 4  # the peak of a fit and a prediction, in copies of its largest statistic

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, flatten, unflatten)
        exportable(cls)
        if cls.reads == "levels":
            cls._option_from_data = "levels"

    @abstractmethod
    def statistics(self, x: Float[Array, " rows *columns"], weight: Float[Array, " rows"]) -> Statistics:
        """Named, weighted sums over one class's rows. A missing cell is a harmless one of weight 0."""

    @abstractmethod
    def prior(self, pooled: Statistics) -> Belief:
        """Each class's belief before its rows. `pooled` is the statistics of all rows, which may be none."""

    def log_base(self, statistics: Statistics) -> Array:
        """The part of the rows' log likelihood that has no parameter: by default the statistic "log_base"."""
        return statistics.get("log_base", 0.0)

    def log_evidence(self, belief: Belief, statistics: Statistics) -> Array:
        """The log marginal likelihood of some rows. Override it where the default would lose digits."""
        gain = belief.update(statistics).log_normalizer() - belief.log_normalizer()
        return gain + self.log_base(statistics)

    def log_predictive(self, belief: Belief, x: Array) -> Array:
        """The log density of one cell, or of a joint family's row: by default its evidence."""
        return self.log_evidence(belief, self.statistics(x[None], jnp.ones(1, jnp.result_type(float, x))))

    def combine(self, statistics: Statistics) -> Statistics:
        """The statistics of several sets of rows, which lie along the first axis: by default their sum."""
        return {name: array.sum(0) for name, array in statistics.items()}

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        """The statistics had every row's weight been multiplied: by default their product with it."""
        return {name: array * factor for name, array in statistics.items()}

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        """As for any `Family`. It is not needed if the belief has `sites`."""
        missing_row = Batch(np.full((1, num_columns or 1), np.nan), np.zeros(1, int), None, 1)
        prior = self._prior_of(self._class_statistics(missing_row))
        sites = prior.sites(site_shape(num_classes, None if self.joint else num_columns))
        if sites is None:
            raise TypeError(f"{type(self).__name__} needs `sample_parameters`, or its belief needs `sites`.")
        return sites

    # Kernels: the same for all classes and columns at once. A family may have faster ones. Here a
    # hyperparameter has columns on its first axis, and a posterior (classes, columns), unless it is joint.

    def _across(self, formula: Callable[..., Any], by_column: Any, by_class: Any = ()) -> Any:
        return across(self, formula, by_column, by_class)

    def _class_statistics(self, batch: Batch) -> Statistics:
        return class_statistics(self, 1.0 * plain(batch.x), batch.shares * batch.weights[:, None])

    def _prior_of(self, statistics: Statistics) -> Belief:
        return self._across(type(self).prior, (self.combine(statistics),))

    def _updated(self, prior: Belief, statistics: Statistics) -> Belief:
        return self._across(updated, (prior,), (statistics,))

    def _initial_values(self, statistics: Statistics) -> Parameters:
        return self._across(point_of, (), (self._updated(self._prior_of(statistics), statistics),))

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        return self._initial_values(statistics)

    def _point_density(self, parameters: Parameters, width: int) -> Density:
        """The likelihood at one set of parameters."""
        return Draws(
            parameters={name: a[None] for name, a in parameters.items()},
            informative=np.ones(width),
            log_likelihood=LogLikelihood(self),
            weight=np.ones((1 if self.joint else width, 1)),
        )

    def _predictive(self, posterior: Any, width: int) -> Density:
        """The likelihood averaged over the parameters."""
        return Predictive(family=self, belief=posterior, weight=np.ones((1 if self.joint else width, 1)))

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array | None:
        """That of all rows, from their statistics alone. Without it, samplers read the rows."""
        return None

    def _leave_out(
        self, posterior: Any, x: Array, y: Array, taken: Array
    ) -> Float[np.ndarray, "rows columns"]:
        """On the host: each row's log predictive in its own class, with (rows, 1) `taken` of it taken out."""
        return leave_out(self, posterior, 1.0 * plain(x), y, taken)

    def _point_leave_out(self, statistics: Statistics, method: Point) -> Callable[..., Array] | None:
        """Optional: `_leave_out(x, y, taken)` for a point fit, without a whole estimate for each row."""
        return None

    def _conditioned(self, posterior: Any, rng: Random, draws: int, weight: Array) -> Scorer:
        """Score rows under draws that know of the row: it is first added to the class that it joins."""
        return lambda x, chosen, rng: conditioned(
            self, posterior, 1.0 * plain(x), chosen, weight, new_seed(rng)
        )

    def _cumulants(self, posterior: Any, weight: Array) -> Callable[[Array], Array] | None:
        """Optional: from cells to the first three cumulants of `_conditioned`'s scores."""
        return None

    # What any family is asked

    @property
    def _has_column_axis(self) -> bool:
        return self.joint or type(self).sample_parameters is not Conjugate.sample_parameters

    def _spans_columns(self, num_columns: int, named_together: bool) -> bool:
        return self.joint

    def _marginalises(self, num_columns: int) -> bool:
        """If a joint family says that it does, its formulas get missing cells as NaN."""
        return not self.joint or self._reads_counts

    def _as_observed(self, x: Array) -> Array:
        if self._support is ANY_NUMBER:
            return x
        inside = in_support(self, 1.0 * x) if self._support is None else self._support.holds(x)
        return namespace(x).where(inside, x, np.nan)

    @property
    def _level_labels(self) -> Sequence[Any] | None:
        return vars(self).get("levels")

    def _as_values(self, cells: np.ndarray, rng: np.random.Generator) -> Any:
        if self.reads != "levels":
            return cells
        return np.fromiter(self._level_labels or [None], object)[cells.astype(int)]

    def _entries(self, parameter: str, parts: Sequence[Any], names: Sequence[Any]) -> Entries | None:
        """Of a fitted family, with each column's family and name. With None, columns are the first axis."""
        return None

    def _stronger(self, factor: float, alpha: float) -> Self:
        """With a prior that counts for `factor` times as many rows, or so many for each column.

        A strength of None is `alpha`.
        """
        given = {name: alpha if (own := getattr(self, name)) is None else own for name in self.strengths}
        return self._with_options(**jax.tree.map(lambda own: own * leading(factor, own), given))

    def _hyperparameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _options_of_kind(type(self))[0]}

    def _batch_key(self) -> Hashable:
        if self.joint:
            return None
        shapes = (
            len(a) if isinstance(a, tuple) else str(a is None) for a in self._hyperparameters().values()
        )
        rest = {name: getattr(self, name) for name in _options_of_kind(type(self))[1]}
        return (
            *shapes,
            len(vars(self).get("levels") or "?"),
            ByValue(SimpleNamespace(**rest)) if rest else None,
        )

    def _batched(self, families: Sequence[Self], width: int) -> Self:
        """Hyperparameters become arrays, and labels their positions, so that like fits have one structure."""
        changes: dict[str, Any] = {}
        for name, value in self._hyperparameters().items():
            if name == "parts":
                changes[name] = tuple(part._batched([part], 1) for part in value)
            elif value is not None:
                each = [getattr(family, name) for family in families]
                array = 1.0 * namespace(*(chain(*each) if isinstance(value, tuple) else each)).asarray(each)
                changes[name] = array[0] if self.joint else array.repeat(width // len(each), 0)
        if self._reads_labels and (labels := getattr(self, self._option_from_data)) is not None:
            changes[self._option_from_data] = range(max(len(labels), 1))
        return self._with_options(**changes)


@cache
def _options_of_kind(kind: type[Conjugate]) -> tuple[list[str], list[str]]:
    """The names of a family's hyperparameters, and of its other options but the levels."""
    numbers = [own.name for own in fields(kind) if "float" in str(own.type) or own.name == "parts"]
    return numbers, [own.name for own in fields(kind) if own.name not in (*numbers, "levels")]


def updated(family: Conjugate, prior: Belief, statistics: Statistics) -> Belief:
    return prior.update(statistics)


def point_of(family: Conjugate, belief: Belief) -> Parameters:
    return belief.point()


class Broadcasting(Conjugate):
    """Its formulas hold for all classes and columns at once, in NumPy or JAX: a fit compiles nothing."""

    @abstractmethod
    def _class_statistics(self, batch: Batch) -> Statistics: ...

    def statistics(self, x: Array, weight: Array) -> Statistics:
        batch = Batch(x.reshape(len(x), -1), namespace(x).zeros(len(x), int), weight, 1)
        return {name: a[0] if self.joint else a[0, 0] for name, a in self._class_statistics(batch).items()}

    def _across(self, formula: Callable[..., Any], by_column: Any, by_class: Any = ()) -> Any:
        return formula(self, *by_column, *by_class)


# What follows from a conjugate family's formulas for one class, by mapping them over all. These are the
# defaults of `Conjugate`'s kernels, and so the oracle against which faster ones are tested.


HARMLESS = 0.5  # stands in for a missing cell, at weight 0: its log and that of its complement are finite


@on_host_too("formula")
def across(family: Conjugate, formula: Callable[..., Any], by_column: Any, by_class: Any = ()) -> Any:
    """`formula(family, *by_column, *by_class)` for each class and column.

    `by_column` are trees of (columns, ...), and `by_class` of (classes, columns, ...); a joint family's have
    no such column axis. Rows may pass for classes.
    """

    def one(family: Conjugate, by_column: Any, by_class: Any) -> Any:
        return formula(family, *by_column, *by_class)

    columns = one if family.joint else jax.vmap(one)
    return (jax.vmap(columns, (None, None, 0)) if by_class else columns)(family, by_column, by_class)


@numpyro_alone()
@on_host_too()
def in_support(family: Conjugate, x: Array) -> Bool[Array, "*rows columns"]:
    support = example(family, x.shape[-1]).support
    return (support(x) | jnp.isnan(x).any(-1))[..., None] if support.event_dim else support(x)


def _usable(family: Conjugate, x: Array) -> tuple[Array, Array]:
    """Cells that the formulas can take, and which count: each cell, or for a joint family each row."""
    present = ~jnp.isnan(family._as_observed(x))
    if family.joint and family._reads_counts:
        return jnp.where(x > 0, x, 0), present.any(-1)
    if family.joint and family._marginalises(x.shape[-1]):
        return jnp.where(present, x, jnp.nan), present.any(-1)
    cells = jnp.where(present, x, HARMLESS).astype(int if family.reads == "levels" else x.dtype)
    return cells, present.all(-1) if family.joint else present


@numpyro_alone()
@on_host_too()
def class_statistics(family: Conjugate, x: Array, weight: Float[Array, "rows classes"]) -> Statistics:
    cells, present = _usable(family, x)
    formula, by_column = type(family).statistics, (cells if family.joint else cells.T,)
    return jax.lax.map(lambda own: across(family, formula, (*by_column, own * present.T)), weight.T)


def with_row(family: Conjugate, belief: Belief, x: Array, weight: Array) -> Belief:
    return belief.update(family.reweight(family.statistics(x[None], jnp.ones(1, weight.dtype)), weight))


def _predictive(family: Conjugate, x: Array, belief: Belief) -> Array:
    return family.log_predictive(belief, x)


def _left_out(family: Conjugate, belief: Belief, x: Array, taken: Array) -> Array:
    return family.log_predictive(with_row(family, belief, x, -taken), x)


def _by_column(terms: Array, present: Array) -> Float[Array, "rows columns"]:
    return jnp.where(present, terms, 0).reshape(terms.shape[0], *terms.shape[1:] or (1,))


@on_host_too()
def leave_out(family: Conjugate, posterior: Belief, x: Array, y: Array, taken: Array) -> Array:
    cells, present = _usable(family, x)
    if not family.joint:
        own = jax.tree.map(itemgetter(y), posterior)
        return _by_column(across(family, _left_out, (), (own, cells, present * taken)), present)

    def of_row(row: tuple[Array, ...]) -> Array:  # one at a time, since a joint belief may be large
        return _left_out(family, jax.tree.map(itemgetter(row[0]), posterior), *row[1:])

    return _by_column(jax.lax.map(of_row, (y, cells, present * taken[:, 0])), present)


@on_host_too()
def log_predictive(family: Conjugate, belief: Belief, x: Array) -> Float[Array, "rows columns classes"]:
    cells, present = _usable(family, x)
    terms = jax.vmap(lambda row: across(family, _predictive, (row,), (belief,)))(cells)
    return jax.vmap(_by_column, (1, None), -1)(terms, present)


@pytree
class Predictive(Density):
    """The posterior predictive, from `Conjugate.log_predictive`."""

    family: Any
    belief: Belief

    compiles_from: ClassVar[float] = 0  # it runs in JAX anyway, and that route pads rows to a few sizes

    def take(self, columns: Array) -> Self:
        family, weight = jax.tree.map(lambda leaf: rows_of(leaf, columns), (self.family, self.weight))
        return type(self)(family=family, belief=columns_of(self.belief, columns), weight=weight)

    def by_block(self, x: Array) -> Array:
        return self.weight * log_predictive(self.family, self.belief, 1.0 * plain(x))


@on_host_too()
def conditioned(
    family: Conjugate,
    posterior: Belief,
    x: Array,
    chosen: Int[Array, "rows draws"],
    weight: Array,
    seed: Array,
) -> Float[Array, "classes rows draws"]:
    """Update each row's chosen class by the row, and then sample."""
    (cells, present), log_likelihood = _usable(family, x), LogLikelihood(family)
    num_classes, columns = len(jax.tree.leaves(posterior)[0]), present.shape[1:]

    def one_draw(draw: tuple[Array, Array]) -> Float[Array, "classes rows"]:
        rng, classes = Keys(draw[0], x.dtype), draw[1]
        shared = jax.tree.map(itemgetter(0), posterior.draw(rng, (1, num_classes, *columns)))
        rows = jax.tree.map(itemgetter(classes), posterior), cells, present.astype(x.dtype)
        own = jax.tree.map(
            lambda a: a.swapaxes(0, 1), across(family, with_row, (), rows).draw(rng, (1, *present.shape))
        )
        joined = jax.vmap(log_likelihood)(own, x[:, None])[:, 0]
        terms = jnp.where(joins(classes, num_classes).T[..., None], joined, log_likelihood(shared, x))
        return jnp.where(weight != 0, weight * terms, 0).sum(-1).T

    keys = jax.random.split(jax.random.key(seed), chosen.shape[1])
    return jnp.moveaxis(jax.lax.map(one_draw, (keys, chosen.T)), 0, -1)
