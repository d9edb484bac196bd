"""The Dirichlet mathematics of class probabilities, levels and words. Levels are the last axis."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from bayesnb.families.base import site
from bayesnb.families.belief import BroadcastingBelief, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Broadcasting
from bayesnb.messages import check_number, listing, quote
from bayesnb.methods import Method, Point
from bayesnb.numerics.functions import (
    Array,
    divide,
    gammaln,
    in_jax,
    is_traced,
    log,
    log_rising,
    log_sum_exp,
    namespace,
    weigh,
)
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.numerics.random import Random, log_gamma_draws


def mean(concentration: Array) -> Array:
    """Shares of the total, or equal shares where there is no total."""
    return divide(concentration, concentration.sum(-1, keepdims=True), otherwise=1 / concentration.shape[-1])


def log_evidence(concentration: Array, counts: Array) -> Array:
    """The log probability of a sequence with these counts."""
    return log_rising(concentration, counts).sum(-1) - log_rising(concentration.sum(-1), counts.sum(-1))


@dataclass(frozen=True, eq=False)
class Dirichlet(BroadcastingBelief):
    """The site `probs`."""

    concentration: Array

    @staticmethod
    def to_site(probs: Array) -> Array:
        """The value of the site, given every level's probability."""
        return probs

    @staticmethod
    def from_site(probs: Array) -> Array:
        return probs

    def update(self, statistics: Statistics) -> Self:
        return type(self)(self.concentration + statistics["counts"])

    def log_normalizer(self) -> Array:
        return gammaln(self.concentration).sum(-1) - gammaln(self.concentration.sum(-1))

    def point(self) -> Parameters:
        return {"probs": self.to_site(mean(self.concentration))}

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        return {"probs": site("probs", dist.Dirichlet(self.concentration), shape)}

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        gammas = log_gamma_draws(rng, self.concentration, (*size, self.concentration.shape[-1]))
        probs = namespace(gammas).exp(gammas - log_sum_exp(gammas, -1))
        return {"probs": self.to_site(probs.clip(np.finfo(probs.dtype).tiny))}

    def gamma_draws(self, rng: Random, draws: int) -> tuple[Array, Array]:
        """Logs of a Gamma draw for each level, (..., levels, draws), and of what one more row adds.

        A Dirichlet draw is Gamma draws over their sum, and Gamma(a + 1) is Gamma(a) plus an Exponential.
        """
        shape = self.concentration.shape
        gammas = log_gamma_draws(rng, self.concentration[..., None], (*shape, draws))
        return gammas, log(rng.standard_exponential((*shape[:-1], 1, draws)))

    def spreads(self) -> dict[str, Spread]:
        """Each level is Beta against the rest."""
        own, rest = self.concentration, self.concentration.sum(-1, keepdims=True) - self.concentration
        return {
            "probs": Spread(self.point()["probs"], _beta_quantile, (self.to_site(own), self.to_site(rest)))
        }

    def strength(self, parameter: str) -> Array:
        return self.to_site(self.concentration.sum(-1, keepdims=True) + 0 * self.concentration)


def _beta_quantile(share: float, own: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return np.where(rest > 0, special.betaincinv(own, rest, share), 1.0)


@dataclass(frozen=True, kw_only=True, repr=False)
class DirichletFamily(Broadcasting):
    """The statistic `counts`, of levels or of tokens, under a Dirichlet prior."""

    concentration: float | Sequence[float] | None = None

    strengths = ("concentration",)
    _belief = Dirichlet

    def __post_init__(self) -> None:
        """Check the option: None, one number for all levels, or a tuple with a number for each."""
        given: Any = self.concentration
        if given is not None and np.ndim(given) != 1:
            check_number("concentration", given, least=0)
        elif given is not None and not in_jax(given, *given[:100]):
            values = np.asarray(given, float)
            for extreme in (values.min(initial=0), values.max(initial=0)):
                check_number("concentration", extreme, least=0)
            vars(self).update(concentration=tuple(values.tolist()))
        elif given is not None:
            vars(self).update(concentration=tuple(given))

    def prior(self, pooled: Statistics, alpha: Array = 1.0) -> Dirichlet:
        counts, given = pooled["counts"], alpha if self.concentration is None else self.concentration
        xp = namespace(counts, given)
        given = xp.asarray(given, counts.dtype)
        return self._belief(
            xp.broadcast_to(given if given.ndim == counts.ndim else given[..., None], counts.shape)
        )

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        return log_evidence(belief.concentration, statistics["counts"])

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        return self.prior(self.combine(statistics), method.alpha).update(statistics).point()

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array:
        return weigh(statistics["counts"], log(self._belief.from_site(parameters["probs"]))).sum()

    @abstractmethod
    def _size(self, width: int) -> int:
        """How many levels or tokens there are."""

    def _check_options(self, name: str, width: int, method: Method) -> None:
        if isinstance(self.concentration, tuple) and len(self.concentration) != (size := self._size(width)):
            raise ValueError(
                f"Column {quote(name)} has {size} levels or tokens, but its concentration has "
                f"{len(self.concentration)} numbers. Give one for each, or one for all."
            )
        numbers = self.concentration if isinstance(self.concentration, tuple) else (self.concentration,)
        if not isinstance(method, Point) and not in_jax(*numbers) and 0 in numbers:
            raise ValueError(
                f"Column {quote(name)} has concentration 0, which is no prior. "
                "Raise it, or use method='point'."
            )


@pytree
class ClassPrior:
    """Dirichlet(`values`), or with `fixed` the probabilities themselves."""

    values: Float[Array, " classes"]
    fixed: bool = static(default=False)
    uniform: bool = static(default=False)  # fixed, and to stay uniform when classes are added

    @classmethod
    def equal(cls, num_classes: int) -> Self:
        return cls(values=np.full(num_classes, 1 / num_classes), fixed=True, uniform=True)

    def sample(self) -> Array:
        if self.fixed:
            return numpyro.deterministic("class_probs", jnp.asarray(self.values))
        return numpyro.sample("class_probs", dist.Dirichlet(jnp.asarray(self.values)))

    def update(self, counts: Array) -> Self:
        return self if self.fixed else replace(self, values=counts + self.values)

    @property
    def mean(self) -> Array:
        return mean(self.values)

    def log_evidence(self, counts: Array) -> Array:
        return weigh(counts, log(self.values)).sum() if self.fixed else log_evidence(self.values, counts)

    def leave_out(self, taken: Float[Array, "classes rows"]) -> Float[Array, "classes rows"]:
        """Log class probabilities for each row, without what is `taken` of it from each class."""
        left = self.values[:, None] - taken * (not self.fixed)
        return log(left / left.sum(0))

    def draw(self, rng: Random, draws: int) -> Float[np.ndarray, "draws classes"]:
        if self.fixed:
            return np.broadcast_to(self.values, (draws, len(self.values)))
        return Dirichlet(self.values).draw(rng, (draws,))["probs"]

    def conditioned(self, rng: Random, draws: int) -> Float[Array, "2 classes draws"]:
        """Draws of the log class probabilities, up to a constant: without a new row, and with it."""
        xp = namespace(self.values)
        if self.fixed:
            return xp.broadcast_to(log(self.values)[:, None], (2, len(self.values), draws))
        without, extra = Dirichlet(self.values).gamma_draws(rng, draws)
        return namespace(without).stack([without, namespace(without).logaddexp(without, extra)])


def read_class_prior(given: Any, classes: Sequence[Any]) -> ClassPrior | None:
    if given is None:
        return None
    if isinstance(given, str) and given == "uniform":
        return ClassPrior.equal(len(classes))
    if isinstance(given, dist.Dirichlet):
        if given.concentration.shape != (len(classes),):
            raise ValueError(
                f"class_prior has a concentration of shape {given.concentration.shape}, but needs one number "
                f"for each of the {len(classes)} classes, {listing(classes)}."
            )
        check_number("The concentration of class_prior", given.concentration.min(), above=0)
        return ClassPrior(values=_on_host(given.concentration))
    if not hasattr(given, "items"):
        error = ValueError if isinstance(given, str) else TypeError
        raise error(
            f"class_prior takes None, 'uniform', {{label: probability}} or a Dirichlet, not {quote(given)}."
        )
    given = dict(given.items())
    if odd := set(given) ^ set(classes):
        raise ValueError(
            f"class_prior must name exactly the classes {listing(classes)}, and differs in "
            f"{listing(sorted(odd, key=str))}. Declare classes that the data lacks with `classes`."
        )
    for label, probability in given.items():
        check_number(f"class_prior[{quote(label)}]", probability, least=0)
    probs = _on_host([given[label] for label in classes])
    if not in_jax(probs) and abs(probs.sum() - 1) > 1e-6:
        raise ValueError(f"The probabilities in class_prior must sum to 1, not {probs.sum():g}.")
    return ClassPrior(values=probs / probs.sum(), fixed=True)


def _on_host(values: Any) -> Array:
    """As float64, unless they are traced."""
    return jnp.asarray(values) if is_traced(values) else np.asarray(values, float)
