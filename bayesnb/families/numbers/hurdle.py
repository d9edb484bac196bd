"""Amounts that are often exactly zero."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import ANY_NUMBER, WHOLE_NUMBERS, Support, cell_support
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.composite import Composite, of_piece
from bayesnb.families.conjugate import Conjugate
from bayesnb.families.levels.categorical import Bernoulli
from bayesnb.families.numbers.gaussian import LogNormal
from bayesnb.messages import check_number, listing, quote
from bayesnb.methods import NUTS, SVI, Method
from bayesnb.numerics.functions import Array, namespace


@dataclass(frozen=True, repr=False)
class Hurdle(Composite, name="Hurdle"):
    """A cell is 0 with probability `zero_probs` ~ Beta(concentration, concentration), or else of `family`.

    The family's own sites start with `nonzero_`. One of counts describes the count less 1, as it has to
    leave the zeros alone. A point fit keeps both priors, since a class may have few values besides 0.

    >>> claims = pd.DataFrame({"paid": [0, 0, 0, 90, 0, 1200, 800, 3100], "kind": list("aaaabbbb")})
    >>> model = bnb.fit(claims, "kind", families=bnb.Hurdle(bnb.LogNormal()))
    >>> model.predict(pd.DataFrame({"paid": [0, 50, 2000]})).tolist()
    ['a', 'a', 'b']
    """

    family: Conjugate = field(default_factory=LogNormal)
    _: KW_ONLY
    concentration: float = 1.0

    strengths = ("concentration",)

    def __post_init__(self) -> None:
        check_number("concentration", self.concentration, above=0)
        family = self.family
        of_numbers = isinstance(family, Conjugate) and family.reads == "numbers" and not family.joint
        if not of_numbers or family._option_from_data or family._level_labels or isinstance(family, Hurdle):
            raise TypeError(
                "Hurdle takes a closed-form family of amounts or counts, such as LogNormal(), Gaussian(), "
                f"Exponential(), Poisson() or NegativeBinomial(), not {quote(family)}."
            )

    @property
    def pieces(self) -> dict[str, Conjugate]:
        return {"zero": Bernoulli()._with_options(concentration=self.concentration), "nonzero": self.family}

    @property
    def _shift(self) -> int:
        """What its family's cells are less by."""
        return int(self.family._support is WHOLE_NUMBERS)

    def cut(self, x: Array) -> dict[str, Array]:
        x, xp = self._as_observed(1.0 * x), namespace(x)
        return {
            "zero": xp.where(xp.isnan(x), x, x == 0),
            "nonzero": xp.where(x == 0, np.nan, x - self._shift),
        }

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        nonzero = self.family.likelihood(of_piece("nonzero", parameters))
        return HurdleDistribution(parameters["zero_probs"], nonzero, self._shift)

    def _as_observed(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where(xp.isnan(self.family._as_observed(x - self._shift)) & (x != 0), np.nan, x)

    @property
    def _support(self) -> Support:
        if (own := cell_support(self.family, 1)) is None or self._shift:
            return own or ANY_NUMBER
        return Support(lambda x: (x == 0) | own.holds(x), f"0 and {own.description}")

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array | None:
        terms = [
            own._log_likelihood_of(of_piece(k, parameters), seen) for k, own, seen in self._each(statistics)
        ]
        return None if any(term is None for term in terms) else sum(terms)

    def _informative_columns(self, statistics: Statistics, point: bool) -> Array:
        """A column of nothing but zeros, or of one other value, is constant."""
        zeros = statistics["zero_counts"].sum(0)
        return (zeros > 0).all(-1) | self.family._informative_columns(of_piece("nonzero", statistics), False)

    def _constant_cells(self, statistics: Statistics) -> Array:
        other = self.family._constant_cells(of_piece("nonzero", statistics)) + self._shift
        return np.where(statistics["zero_counts"][..., 1].sum(0) > 0, 0, other)

    def _check_fit(
        self, statistics: Statistics, method: Method, names: Sequence[Any], classes: Sequence[Any]
    ) -> None:
        varies = self._informative_columns(statistics, False)
        has_masked_piece = np.min(list(self._used(statistics).values()), axis=0) == 0
        two_values = [names[j] for j in np.flatnonzero(varies & has_masked_piece).tolist()]
        if two_values and isinstance(method, NUTS | SVI):
            raise ValueError(
                f"Besides 0 there is one value only in {listing(two_values)}, so a sampler finds no spread "
                "for Hurdle. Use Categorical(), or method='posterior'."
            )

    # The inner family's options are among its own

    def _hyperparameters(self) -> dict[str, Any]:
        return {"family": self.family, "concentration": self.concentration}

    def _batch_key(self) -> Hashable:
        return type(self.family), self.family._batch_key()

    def _batched(self, families: Sequence[Self], width: int) -> Self:
        zero, nonzero = (
            own._batched([f.pieces[k] for f in families], width) for k, own in self.pieces.items()
        )
        return self._with_options(family=nonzero, **zero._hyperparameters())

    def _stronger(self, factor: float, alpha: float) -> Self:
        return super()._stronger(factor, alpha)._with_options(family=self.family._stronger(factor, alpha))


class HurdleDistribution(dist.Distribution):
    """0 with probability `probs`, and otherwise `shift` more than a draw from `nonzero`."""

    pytree_data_fields = ("probs", "nonzero")
    pytree_aux_fields = ("shift",)

    def __init__(self, probs: Array, nonzero: dist.Distribution, shift: int) -> None:
        self.probs, self.nonzero, self.shift = probs, nonzero, shift
        super().__init__(jnp.broadcast_shapes(jnp.shape(probs), nonzero.batch_shape), validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self.nonzero.support if self.nonzero.support.is_discrete else dist.constraints.real

    @property
    def mean(self) -> Array:
        return (1 - self.probs) * (self.nonzero.mean + self.shift)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        is_zero = jax.random.bernoulli(first, self.probs, sample_shape + self.batch_shape)
        return jnp.where(is_zero, 0, self.nonzero.sample(second, sample_shape) + self.shift)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        other = jnp.where(value == 0, self.nonzero.support.feasible_like(value), value - self.shift)
        return jnp.where(
            value == 0, jnp.log(self.probs), jnp.log1p(-self.probs) + self.nonzero.log_prob(other)
        )
