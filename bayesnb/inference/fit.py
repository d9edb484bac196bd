"""A fit in numbers: what is kept of the rows, and the densities and predictor that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpyro import handlers

from bayesnb.blocks import Group
from bayesnb.densities.base import Density
from bayesnb.densities.draws import Draws
from bayesnb.densities.sparse import Damped, MostlyZeros, Sparse
from bayesnb.families import Text, dirichlet
from bayesnb.families.base import Parameters
from bayesnb.families.class_prior import ClassPrior
from bayesnb.methods import NUTS, SVI, Method, Point, Posterior
from bayesnb.numerics.cells import TwoFloats
from bayesnb.numerics.functions import Array, log, namespace
from bayesnb.predictor import Layout, Predictor


@dataclass(frozen=True, eq=False)
class Samples:
    """Draws of the sites that have no closed form, by public name. A point fit has one: the mode."""

    sites: dict[str, Float[np.ndarray, "chains draws ..."]]
    sampler: dict[str, Float[np.ndarray, "chains draws"]]
    derived: tuple[str, ...] = ()  # the sites that are deterministic
    prior: dict[str, Float[np.ndarray, "draws ..."]] = field(default_factory=dict)  # of a user's program

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = next(iter(self.sites.values())).shape[:2]
        return chains, draws

    @property
    def flat(self) -> dict[str, Float[np.ndarray, "draws ..."]]:
        """The chains end to end."""
        return {name: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]) for name, a in self.sites.items()}


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the calibrated method learns, besides the blocks and their weights."""

    offsets: Float[np.ndarray, " classes"]  # added to the log class probabilities
    # For conformal sets: a bounded sample of leave-one-out log p(y given x), with the rows' weights.
    scores: Float[np.ndarray, " rows"]
    score_weights: Float[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything else is derived from these fields, when it is first asked for."""

    method: Method
    class_prior: ClassPrior | None  # None for the method's default
    class_counts: Float[Array, " classes"]
    groups: tuple[Group, ...]
    num_columns: int
    samples: Samples | None = None
    calibration: Calibration | None = None
    user_program: Callable[..., Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @property
    def num_classes(self) -> int:
        return len(self.class_counts)

    @property
    def is_point(self) -> bool:
        return isinstance(self.method, Point)

    @property
    def is_sampled(self) -> bool:
        """Whether even the class probabilities and the conjugate blocks are draws."""
        return isinstance(self.method, NUTS | SVI)

    def is_drawn(self, group: Group) -> bool:
        return self.is_sampled or not group.conjugate

    @property
    def generative_groups(self) -> list[Group]:
        return [group for group in self.groups if group.first.generative]

    @cached_property
    def prior_on_classes(self) -> ClassPrior:
        return self.class_prior or ClassPrior(np.ones(self.num_classes))

    @cached_property
    def posterior_on_classes(self) -> ClassPrior:
        return self.prior_on_classes.update(self.class_counts)

    def point_class_probs(self, method: Point) -> Float[Array, " classes"]:
        if self.class_prior is None:
            return dirichlet.mean(self.class_counts + method.class_alpha)
        return self.posterior_on_classes.mean

    @cached_property
    def class_draws(self) -> Float[np.ndarray, "draws classes"] | None:
        """Sampled class probabilities, if there are any."""
        return None if self.samples is None else self.samples.flat.get("class_probs")

    @cached_property
    def class_probs(self) -> Float[Array, " classes"]:
        if isinstance(self.method, Point):
            return self.point_class_probs(self.method)
        return self.posterior_on_classes.mean if self.class_draws is None else self.class_draws.mean(0)

    @cached_property
    def offsets(self) -> Array:
        return 0.0 if self.calibration is None else self.calibration.offsets

    def drawn_parameters(self, group: Group) -> Parameters:
        return parameters_at(group, {} if self.samples is None else self.samples.flat, self.num_classes)

    @cached_property
    def densities(self) -> tuple[Density, ...]:
        """Each group's density, masked but not weighted."""
        return tuple(self._density(group) for group in self.groups)

    def _density(self, group: Group) -> Density:
        if self.is_drawn(group):
            return over_draws(group, self.drawn_parameters(group))
        if isinstance(self.method, Point):
            density = group.prior._density(group.family._point(group.statistics, self.method))
            informative = group.family._point_informative(group.statistics)
        else:
            density, informative = group.posterior._predictive(), group.informative
        if isinstance(density, Sparse):
            return density
        density = density.scaled(namespace(informative).broadcast_to(informative, (1, group.width))[0])
        return MostlyZeros.of(density) if group.first.sparse else density

    @cached_property
    def predictor(self) -> Predictor:
        log_prior, densities, uncalibrated = log(self.class_probs), self.densities, None
        if self.user_program is not None:
            log_prior = log(self.class_draws)
        if self.calibration is not None:
            pairs = list(zip(densities, self.groups, strict=True))
            uncalibrated = log_prior, tuple(d.weight * group.first.generative for d, group in pairs)
            log_prior, densities = log_prior + self.offsets, tuple(_weighted(d, g) for d, g in pairs)
        return Predictor(
            _log_prior=log_prior, _densities=densities, _uncalibrated=uncalibrated, _layout=self.layout
        )

    @property
    def layout(self) -> Layout:
        columns = tuple(None if isinstance(g.family, Text) else g.columns for g in self.groups)
        return Layout(columns=columns, num_columns=self.num_columns)

    @cached_property
    def device_predictor(self) -> Predictor:
        """The predictor in float64 on the device, so that a call moves only its rows."""
        with jax.enable_x64(True):
            return jax.device_put(self.predictor)

    def log_evidence(self) -> float:
        total = self.prior_on_classes.log_evidence(self.class_counts)
        return total + float(sum(g.prior._log_evidence(g.evidence).sum() for g in self.generative_groups))

    def exact(self) -> "Fit":
        """The closed form of the posterior, which NUTS or SVI may only have approximated."""
        return replace(self, method=Posterior(), samples=None) if self.is_sampled else self

    def without_rows(self) -> "Fit":
        """The same recipe with empty statistics."""
        groups = tuple(
            replace(group, statistics=group.statistics.map(np.zeros_like)) for group in self.groups
        )
        return replace(self, class_counts=np.zeros_like(self.class_counts), groups=groups)


def _weighted(density: Density, group: Group) -> Density:
    """The density as a calibrated score counts it."""
    if group.first.damping and isinstance(density, Sparse):
        density = Damped(tokens=density, damping=group.first.damping, weight=density.weight)
    return density.scaled(group.weights)


def site_shapes(group: Group, num_classes: int) -> dict[str, tuple[int, ...]]:
    """The group's sample sites, found without running them."""

    def sites() -> dict[str, Array]:
        trace = handlers.trace(handlers.seed(group.prior._parameters, 0)).get_trace(num_classes, group.width)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

    return {name: value.shape for name, value in jax.eval_shape(sites).items()}


def parameters_at(group: Group, draws: dict[str, np.ndarray], num_classes: int) -> Parameters:
    """A group's parameters, (draws, classes, columns, ...), from draws of the public sites.

    A family with no sites has a single draw.
    """
    sites = {}
    for name, shape in site_shapes(group, num_classes).items():
        by_block = [draws[f"{block.name}.{name}"] for block in group.blocks]
        sites[name] = (
            np.stack([a.reshape(len(a), num_classes, -1) for a in by_block], 2)
            if not group.first.wide
            else by_block[0]
        )
        sites[name] = sites[name].reshape(len(by_block[0]), *shape)
    if group.conjugate:
        return sites

    def at(values: dict[str, Array], _: Array) -> Parameters:
        return handlers.substitute(group.prior._parameters, values)(num_classes, group.width)

    num_draws = max(map(len, sites.values()), default=1)
    with jax.enable_x64(True):
        parameters = jax.jit(jax.vmap(at))(sites, np.zeros(num_draws))
    return {name: np.asarray(value, float) for name, value in parameters.items()}


def over_draws(group: Group, parameters: Parameters) -> Draws:
    """The group's likelihood, averaged over these draws."""
    centre = None
    if group.family._located and not group.first.sparse:
        loc = parameters["loc"]
        middle = np.median(np.moveaxis(loc[0], 1, 0).reshape(group.width, -1), axis=1)
        parameters = parameters | {"loc": loc - middle.reshape(-1, *[1] * (loc.ndim - 3))}
        centre = TwoFloats.of(middle)
    return Draws(
        parameters=parameters,
        informative=np.asarray(group.informative, float),
        centre=centre,
        log_likelihood=group.prior._log_likelihood,
        weight=np.ones((len(group.blocks), 1)),
    )
