"""Real numbers that are correlated within the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from bayesnb.families import conjugate
from bayesnb.families.base import ANY_NUMBER
from bayesnb.families.belief import Moments, Parameters, Statistics
from bayesnb.families.conjugate import Broadcasting, Entries, Scorer
from bayesnb.families.joint import wishart
from bayesnb.families.joint.wishart import (
    Comoments,
    NormalInverseWishart,
    SharedInverseWishart,
    correlation_of,
    root_of,
)
from bayesnb.families.marginals import Elliptical, log_density, whitened
from bayesnb.families.numbers.gaussian import LOG_TWO_PI
from bayesnb.messages import check_number, listing, quote, warn
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import (
    Array,
    diagonal,
    divide,
    identity_like,
    in_jax,
    inverse_root,
    namespace,
    product,
)
from bayesnb.numerics.random import Random

SCALE_STRENGTHS = 4.0 ** np.arange(-3, 4)  # among which the calibrated method chooses
PAIRS = ("columns", "columns")


@dataclass(frozen=True, repr=False)
class MultivariateGaussian(Broadcasting, name="MultivariateGaussian"):
    """Columns that are jointly normal, with sites `loc` and `scale_tril`, the covariance's Cholesky factor.

        covariance ~ InverseWishart(n + columns - 1, n · diag(scale²)), with n = scale_strength · columns
        mean       ~ Normal(loc, covariance / loc_strength)

    `covariance` is "class", one for each, or "shared"; their point fits are quadratic and linear discriminant
    analysis. `loc` and `scale` are as for `Gaussian`, or a list with a number for each column.
    `scale_strength` counts as rows for each column. `None` is 1, or is learned in a calibrated fit.

    >>> petals = {("petal_length", "petal_width"): bnb.MultivariateGaussian(covariance="shared")}
    >>> bnb.fit(iris, "species", method="posterior", families=petals).schema["petal_width"]
    MultivariateGaussian(covariance='shared')
    """

    covariance: str = "class"
    loc: float | Sequence[float] | None = field(default=None, kw_only=True)
    scale: float | Sequence[float] | None = field(default=None, kw_only=True)
    loc_strength: float = field(default=1.0, kw_only=True)
    scale_strength: float | None = field(default=None, kw_only=True)

    joint = _is_located = True
    axes: ClassVar = dict.fromkeys(("count", "offset", "squares", "products"), PAIRS) | {"anchor": PAIRS[:1]}
    strengths = ("loc_strength", "scale_strength")
    _support = ANY_NUMBER
    _footprint = 48

    def __post_init__(self) -> None:
        if self.covariance not in ("class", "shared"):
            raise ValueError(f'covariance must be "class" or "shared", not {quote(self.covariance)}.')
        for name, above in {"loc": -np.inf, "scale": 0}.items():
            given = getattr(self, name)
            if np.ndim(given) == 1:
                vars(self)[name] = given = tuple(given.tolist() if isinstance(given, np.ndarray) else given)
            for number in given if isinstance(given, tuple) else [given] * (given is not None):
                check_number(name, number, above=above)
        check_number("loc_strength", self.loc_strength, above=0)
        check_number("scale_strength", self._scale_strength, above=0)

    @property
    def shares_parameters(self) -> bool:
        return self.covariance == "shared"

    @property
    def _scale_strength(self) -> Array:
        return 1.0 if self.scale_strength is None else self.scale_strength

    def _stronger(self, factor: float, alpha: float) -> Self:
        return super()._stronger(factor, 1.0)

    def _check_options(self, name: str, width: int, method: Method) -> None:
        for option, given in {"loc": self.loc, "scale": self.scale}.items():
            if isinstance(given, tuple) and len(given) != width:
                raise ValueError(
                    f"The block of column {quote(name)} has {width} columns, but its {option} has "
                    f"{len(given)} numbers. Give one for each, or one for all."
                )

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        return [[{"scale_strength": own}] for own in SCALE_STRENGTHS.tolist() if self.scale_strength is None]

    # The cells

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.MultivariateNormal(parameters["loc"], scale_tril=jnp.asarray(parameters["scale_tril"]))

    def _marginalises(self, num_columns: int) -> bool:
        return True

    def _class_statistics(self, batch: Batch) -> Statistics:
        return vars(Comoments.of(batch))

    def statistics(self, x: Array, weight: Array) -> Statistics:
        return vars(Comoments.of_class(x, weight))

    def combine(self, statistics: Statistics) -> Statistics:
        return vars(Comoments(**statistics).pooled())

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        return statistics | {name: statistics[name] * factor for name in ("count", "squares", "products")}

    def _num_values(self, statistics: Statistics, width: int) -> Array:
        return _of_columns(statistics).count

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        return self._informative(self.combine(statistics), point)

    def _informative(self, pooled: Statistics, point: bool) -> Array:
        declared = self.loc is not None and self.scale is not None and not point
        return (_of_columns(pooled).squares > 0) | declared

    def _constant_cells(self, statistics: Statistics) -> Array:
        return _of_columns(self.combine(statistics)).observed_mean

    # The posterior

    def prior(self, pooled: Statistics) -> NormalInverseWishart:
        columns, xp = _of_columns(pooled), namespace(pooled["count"], *self._hyperparameters().values())
        zeros, used = xp.zeros_like(pooled["count"]), self._informative(pooled, point=False)
        loc = columns.mean if self.loc is None else xp.asarray(self.loc)
        variance = columns.variance if self.scale is None else xp.asarray(self.scale) ** 2
        strength = zeros + self._scale_strength * xp.maximum(used.sum(), 1)
        squares = (strength * variance).T
        return (SharedInverseWishart if self.shares_parameters else NormalInverseWishart)(
            loc=(zeros + loc).T,
            loc_strength=zeros + self.loc_strength,
            squares=squares,
            products=squares * identity_like(squares),
            scale_strength=strength,
            used=zeros[0] + used,
        )

    def _updated(self, prior: Any, statistics: Statistics) -> NormalInverseWishart:
        apart = prior.update(statistics)
        return SharedInverseWishart.of(prior, apart) if self.shares_parameters else apart

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        after, cells = self._updated(belief, statistics), (_of_columns(statistics).count * belief.used).sum()
        gain = after.log_normalizer() - belief.log_normalizer()
        if self.shares_parameters:  # the covariance counts once, and the other classes add only their means
            strengths = after.columns.loc_strength[1:] / belief.columns.loc_strength
            gain = gain[0] - namespace(strengths).log(strengths).sum() / 2
        return gain.sum() - cells * LOG_TWO_PI / 2

    def log_predictive(self, belief: Any, x: Array) -> Array:
        return _log_predictive(belief, belief.root, x)

    def _predictive(self, posterior: NormalInverseWishart, width: int) -> Elliptical:
        return posterior.predictive()

    def _conditioned(self, posterior: NormalInverseWishart, rng: Random, draws: int, weight: Array) -> Scorer:
        return wishart.conditioned(posterior, rng, draws, weight, self.shares_parameters)

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array | None:
        count, own = statistics["count"], _of_columns(statistics)
        if not np.allclose(count, count[:, :1, :1], rtol=1e-9, atol=0) or not count.any():
            return None  # there are gaps, or masked columns
        rows, whitening = count[:, 0, 0], inverse_root(parameters["scale_tril"])
        gap = (own.mean - parameters["loc"])[..., None]
        scatter, xp = statistics["products"] + count * gap * gap.mT, namespace(whitening)
        constants = (xp.log(diagonal(whitening)) - LOG_TWO_PI / 2).sum(-1)
        return (rows * constants).sum() - (product(whitening, scatter) * whitening).sum() / 2

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        loc = parameters["loc"]
        root = np.broadcast_to(parameters["scale_tril"], (*loc.shape, loc.shape[-1]))
        return {"loc": loc, "scale": (root**2).sum(-1) ** 0.5, "correlation": correlation_of(root)}

    def _entries(self, parameter: str, parts: Sequence[Any], names: Sequence[Any]) -> Entries | None:
        if parameter != "correlation":
            return None
        columns = np.arange(len(names))
        return Entries(np.where(columns[:, None] < columns, columns[:, None], -1), np.fromiter(names, object))

    # Leaving a row out

    def _leave_out(self, posterior: Any, x: Array, y: Array, taken: Array) -> Array:
        if _has_gaps(posterior):
            return super()._leave_out(posterior, x, y, taken)
        return _downdated(posterior, x, y, taken)[np.arange(len(y)), y, None]

    def _left_out_elsewhere(self, posterior: Any, x: Array, taken: Array) -> Array:
        """What each class's log predictive gains as the row leaves the others, with which it shares Ψ."""
        if in_jax(x, taken) or (np.count_nonzero(taken, 1) > 1).any():
            return _refitted(self, posterior, x, taken) - _refitted_apart(self, posterior, x, taken)
        if _has_gaps(posterior):
            without = _refitted(self, posterior, x, taken)
        else:
            without = _downdated(posterior, x, taken.argmax(1), taken.sum(1, keepdims=True))
        return np.where(taken > 0, 0, without - posterior.predictive().on_host(x))

    # The point fit

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        own, pooled = _of_columns(statistics), _of_columns(self.combine(statistics))
        xp, (squares, products, df) = namespace(own.count), self._scatter(statistics, method)
        # Smoothing that rounding would swallow could not keep collinear columns apart.
        least = 16 * len(pooled.count) * np.finfo(squares.dtype).eps

        def smoothed_root(share: Array) -> Array:
            smoothed = divide(squares, df) + (share * pooled.variance + (pooled.squares == 0))[:, None]
            return root_of(diagonal(smoothed) ** 0.5, divide(products, df), smoothed)

        root, light = smoothed_root(xp.maximum(method._smoothing, least)), self._too_light(statistics, method)
        if method.var_smoothing is None and not self.shares_parameters:
            # Where a class is constant given the columns before, the diagonal is the smoothing's alone.
            varies = diagonal(smoothed_root(4 * least)) < 1.5 * diagonal(smoothed_root(least))
            weight = varies * ~light[:, None] * diagonal(df)
            of_others = divide((weight * diagonal(root) ** 2).sum(0), weight.sum(0), diagonal(root) ** 2)
            root = xp.where(
                (identity_like(root) > 0) & ~varies[:, None], of_others[..., None, :] ** 0.5, root
            )
        borrowed = self._initial_values(statistics)["scale_tril"]
        return {
            "loc": xp.where(own.count > 0, own.mean, pooled.mean),
            "scale_tril": xp.where(light[:, None, None], borrowed, root),
        }

    def _scatter(self, statistics: Statistics, method: Point) -> list[Array]:
        """For each covariance: the summed squares and products, and what they are divided by."""
        count = statistics["count"]
        parts = (
            statistics["squares"],
            statistics["products"],
            namespace(count).maximum(count - method.ddof, 0),
        )
        return [part.sum(0, keepdims=True) if self.shares_parameters else part for part in parts]

    def _too_light(self, statistics: Statistics, method: Point) -> Array:
        """For each covariance: whether its rows are too few to span the columns."""
        count, used = _of_columns(statistics).count, self._informative_columns(statistics, point=True)
        xp = namespace(count)
        rank = xp.maximum(count - xp.maximum(method.ddof, 1), 0)
        rank = rank.sum(0, keepdims=True) if self.shares_parameters else rank
        return (used & (rank < used.sum() - 1e-9)).any(-1)

    def _point_density(self, parameters: Parameters, width: int) -> Elliptical:
        loc = parameters["loc"]
        return Elliptical.of(loc, parameters["scale_tril"], namespace(loc).ones_like(loc[0]))

    def _check_fit(
        self, statistics: Statistics, method: Method, names: Sequence[Any], classes: Sequence[Any]
    ) -> None:
        if isinstance(method, Point) and (light := self._too_light(statistics, method)).any():
            few = np.array(classes, object)[np.broadcast_to(light, len(classes))]
            whose = "The classes" if self.shares_parameters else f"Classes {listing(few)}"
            warn(
                f"{whose} have too few rows for a covariance of the {len(names)} columns {listing(names)}, "
                "and take the posterior's estimate. Add rows, or use method='posterior'."
            )


def _of_columns(statistics: Statistics) -> Moments:
    count, offset, squares = (diagonal(statistics[name]) for name in ("count", "offset", "squares"))
    return Moments(count, statistics["anchor"], offset, squares)


def _has_gaps(belief: NormalInverseWishart) -> bool:
    used = belief.used[0] > 0
    strengths = belief.loc_strength[:, used][:, :, used]
    return not np.allclose(strengths, strengths[:, :1, :1], rtol=1e-9, atol=0)


def _downdated(belief: Any, x: Array, y: Array, taken: Array) -> Float[np.ndarray, "rows classes"]:
    """The log predictive once a whole row has left class `y`; in the other classes, if they share its Ψ.

    Ψ loses a matrix of rank one, whose effect on an inverse and a determinant is known.
    """
    density, own = belief.predictive(), (y[:, None] == np.arange(len(belief.df)))
    (deviations, present), kappa = density.deviations(x), (belief.kappa - taken * own).clip(1e-100)
    white, cells = product(deviations, density.whitening.mT), present.sum(1, keepdims=True)
    overlap = np.einsum("crk,rk->rc", white, white[y, np.arange(len(y))])
    reach = belief.kappa / kappa  # how much farther the row is from the location without it
    lost = taken * reach[own][:, None]
    left = (1 - lost * overlap[own][:, None]).clip(np.finfo(float).eps)
    distance = reach**2 * (np.einsum("crk,crk->rc", white, white) + lost * overlap**2 / left)
    log_root = np.log(left) / 2 - (np.log(diagonal(density.whitening)) * density.used).sum(-1)
    terms = log_density(distance, log_root, cells, (belief.df - taken).clip(1e-100), 1 + 1 / kappa)
    return np.where(cells > 0, terms, 0)


def _less(family: MultivariateGaussian, belief: Any, row: Array, taken: Array) -> Any:
    """Each class's belief, had it alone lost its share of the row."""
    return jax.vmap(conjugate.with_row, (None, 0, None, 0))(family, belief, row, -taken)


@on_host_too()
def _refitted(family: MultivariateGaussian, belief: Any, x: Array, taken: Array) -> Array:
    """The log predictive in each class, once the row has left them all."""

    def of_row(row: tuple[Array, Array]) -> Float[Array, " classes"]:
        without = SharedInverseWishart.of(jax.tree.map(itemgetter(0), belief), _less(family, belief, *row))
        return _log_predictive(without, without.root[0], row[0])

    return jax.lax.map(of_row, (x, taken))


@on_host_too()
def _refitted_apart(family: MultivariateGaussian, belief: Any, x: Array, taken: Array) -> Array:
    score = jax.vmap(family.log_predictive, (0, None))
    return jax.lax.map(lambda row: score(_less(family, belief, *row), row[0]), (x, taken))


def _log_predictive(belief: NormalInverseWishart, root: Array, x: Array) -> Array:
    """Of one row, in one class or in several that have this one root of Ψ."""
    present = ~jnp.isnan(x) & (belief.used.reshape(-1, len(x))[0] > 0)
    white, log_root = whitened(x - belief.columns.loc, product(root, root.T), present)
    return log_density(
        (white**2).sum(-1), log_root, present.sum(dtype=white.dtype), belief.df, 1 + 1 / belief.kappa
    )
