"""Levels in order. A class's shares are Dirichlet about the column's, tilted one way or another.

A few rows are enough to find the tilt, which all levels share. Many rows outweigh it, as in `Categorical`.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from bayesnb.families.base import ANY_NUMBER, site
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.categorical import Categorical, Lookup, as_labels
from bayesnb.families.levels.dirichlet import Dirichlet
from bayesnb.families.mixture import Mixture, MixtureBelief, scaled
from bayesnb.messages import check_number
from bayesnb.methods import Method
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, log, log_rising, namespace
from bayesnb.numerics.random import Random

LEAST = 1e-20  # of a level's probability
STRENGTHS = np.array([1.0, 8.0, 64.0])  # times `strength`: how closely a class may follow its tilt

SHIFTS = np.arange(-8, 9) / 2


@dataclass(frozen=True, eq=False)
class DirichletMixture(MixtureBelief):
    """The site `probs`, under a mixture of Dirichlet priors, after these counts."""

    log_weights: Float[Array, "... grid"]
    before: Float[Array, "... grid levels"]
    counts: Float[Array, "... levels"]

    @staticmethod
    def of_cells(x: Array) -> Statistics:
        raise TypeError("The statistics of levels depend on their number.")

    def with_cells(self, x: Array, weight: Array = 1.0) -> Self:
        return self.update(
            scaled({"counts": x[..., None] == np.arange(self.counts.shape[-1])}, weight + 0 * x)
        )

    def update(self, statistics: Statistics) -> Self:
        counts = (self.counts + statistics["counts"]).clip(0)
        zeros = 0 * counts[..., :1]
        return replace(
            self, log_weights=self.log_weights + zeros, before=self.before + zeros[..., None], counts=counts
        )

    @property
    def _concentration(self) -> Float[Array, "... grid levels"]:
        return self.before + self.counts[..., None, :]

    def log_terms(self) -> Array:
        counts = self.counts[..., None, :]
        by_level = log_rising(self.before + 1, counts) + log(self.before / (self.before + counts))
        return self.log_weights + by_level.sum(-1) - log_rising(self.before.sum(-1), counts.sum(-1))

    def point(self) -> Parameters:
        log_shares = self.log_shares()
        shares = namespace(log_shares).exp(log_shares)[..., None]
        return {"probs": (shares * dirichlet.mean(self._concentration)).sum(-2)}

    def log_predictive(self, x: Array) -> Array:
        return self.log_likelihood(self.point(), x)

    @staticmethod
    def log_likelihood(parameters: Parameters, x: Array) -> Array:
        probs = parameters["probs"]
        return log((probs * (x[..., None] == np.arange(probs.shape[-1]))).sum(-1))

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        component = dist.Categorical(logits=jnp.asarray(self.log_shares()))
        return {
            "probs": site(
                "probs", _DirichletMixtureSite(component, dist.Dirichlet(self._concentration)), shape
            )
        }

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        drawn = Dirichlet(_picked(self._concentration, self.pick(rng, size))).draw(rng, size)
        return {"probs": drawn["probs"].clip(LEAST)}

    def strength(self, parameter: str) -> Array:
        return self.average(self._concentration.sum(-1))[..., None] + 0 * self.counts


class _DirichletMixtureSite(dist.MixtureSameFamily):
    """It draws from the chosen component alone, where NumPyro draws from all and then chooses."""

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        picked = self.mixing_distribution.sample(first, sample_shape)
        concentration = _picked(self.component_distribution.concentration, picked)
        return dist.Dirichlet(concentration).sample(second).clip(LEAST)

    def sample_with_intermediates(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.sample(key, sample_shape), []


def _picked(concentration: Float[Array, "... grid levels"], picked: Array) -> Float[Array, "... levels"]:
    xp = namespace(concentration, picked)
    every = xp.broadcast_to(concentration, (*picked.shape, *concentration.shape[-2:]))
    return xp.take_along_axis(every, picked[..., None, None], -2)[..., 0, :]


@dataclass(frozen=True, kw_only=True, repr=False)
class Tilted(Mixture):
    strength: float = 4.0
    levels: Any = None

    axes: ClassVar = {"counts": ("levels",)}
    strengths = ("strength",)
    _belief = DirichletMixture
    _support = ANY_NUMBER

    def __post_init__(self) -> None:
        check_number("strength", self.strength, above=0)

    @abstractmethod
    def _tilts(self, counts: Array) -> tuple[Float[np.ndarray, " tilts"], Float[Array, "... tilts levels"]]:
        """The tilts' log weights, and the column's shares under each, up to a factor."""

    @property
    def _unordered(self) -> Categorical:
        return Categorical()._with_options(levels=self.levels)

    def prior(self, pooled: Statistics) -> DirichletMixture:
        counts = pooled["counts"]
        xp, (log_weights, tilts) = namespace(counts), self._tilts(counts)
        log_weights = np.tile(
            log_weights - np.log(len(STRENGTHS) * np.exp(log_weights).sum()), len(STRENGTHS)
        )
        centres = xp.asarray(self.strength)[..., None, None] * dirichlet.mean(tilts)
        before = xp.concatenate([float(times) * centres for times in STRENGTHS], -2).astype(counts.dtype)
        return self._belief(log_weights.astype(counts.dtype) + 0 * counts[..., :1], before, 0 * counts)

    def _class_statistics(self, batch: Batch) -> Statistics:
        return self._unordered._class_statistics(batch)

    def log_base(self, statistics: Statistics) -> Array:
        return 0.0

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Categorical(probs=parameters["probs"])

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array:
        return self._unordered._log_likelihood_of(parameters, statistics)

    def _as_observed(self, x: Array) -> Array:
        return self._unordered._as_observed(x)

    def _point_density(self, parameters: Parameters, width: int) -> Lookup:
        return Lookup.of(parameters["probs"])

    def _predictive(self, posterior: MixtureBelief, width: int) -> Lookup:
        return self._point_density(posterior.point(), width)


class Ordinal(Tilted, name="Ordinal"):
    """Ordered levels, such as grades. The site `probs` is Dirichlet about the column's shares, shifted.

    A class's shift moves the log odds of being above every level alike, as in the proportional-odds model.
    It is one of 17 values from -4 to 4, under Normal(0, 1.5). The Dirichlet counts for 1, 8 or 64 times
    `strength` rows. `levels`, from low to high, default to a pandas categorical's, or to the sorted values.

    >>> asked = pd.DataFrame({"pain": ["none", "mild", "none", "bad", "bad"], "kind": list("aaabb")})
    >>> pain = bnb.Ordinal(levels=["none", "mild", "bad", "worst"])
    >>> bnb.fit(asked, "kind", families=pain).predict(pd.DataFrame({"pain": ["worst"]})).tolist()
    ['b']
    """

    reads = "levels"
    _is_ordered = True

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(levels=as_labels("levels", self.levels))

    def _tilts(self, counts: Array) -> tuple[np.ndarray, Array]:
        shares = dirichlet.mean(counts + 0.5)[..., None, :]
        odds = namespace(counts).asarray(np.exp(SHIFTS)[:, None], counts.dtype)
        # The share up to a level goes from F to F / (F + (1 - F) odds). This is the step in that.
        upper = shares.cumsum(-1)
        steps = shares / ((upper + (1 - upper) * odds) * (upper - shares + (1 - upper + shares) * odds))
        return -((SHIFTS / 1.5) ** 2) / 2, steps

    def _check_options(self, name: str, width: int, method: Method) -> None:
        """Any method suits it, as the site holds no value of the grid."""
