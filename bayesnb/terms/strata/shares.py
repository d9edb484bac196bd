"""Each stratum's own class shares, drawn toward the others'."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.families.belief import Statistics
from bayesnb.families.conjugate import Scorer
from bayesnb.families.density import Density
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.categorical import Lookup
from bayesnb.methods import Method
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide, in_jax, joins, log, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Keys, Random, log_gamma_draws, new_seed
from bayesnb.terms.strata.base import WithinStrata, expected_strength, largest, share_lent
from bayesnb.terms.term import Term


@pytree
class Shares(WithinStrata):
    """The strata's own column, whose evidence is log p(class | stratum) - log p(class).

    So it applies to any class prior. The population has one more row of each class, as under the default.
    """

    def count(self, batch: Batch) -> Statistics:
        slots = self.family._with_options(levels=range(self.num_slots))
        within = replace(self, family=slots)
        return Term.count(within, batch.part(self.slots(batch.x)[:, None]))

    @cached_property
    def population(self) -> Term:
        return self._as_plain(self.statistics and {"counts": self.statistics["counts"][..., :-1]})

    @property
    def rows(self) -> Float[Array, "classes 1 slots"]:
        return self.statistics["counts"]

    def with_other_priors(self) -> list[Self]:
        return []

    def as_if_new(self, x: Array, taken: np.ndarray) -> Array:
        return x

    @cached_property
    def num_values(self) -> None:
        return None

    @cached_property
    def _total(self) -> Float[Array, " classes"]:
        return self.rows.sum((1, 2)) + 1

    @property
    def _own(self) -> Float[Array, "strata classes"]:
        return self.rows[:, 0, :-1].T

    def _lent(self, own: Array, strength: Array) -> Float[Array, "*strengths strata classes"]:
        others = self._total - own
        return others * share_lent(others.sum(1, keepdims=True), strength)

    @cached_property
    def strength(self) -> Float[Array, " 1"]:
        own = self._own[largest(self._own.sum(1)[None])[0]]

        def log_evidence(strengths: Array) -> Float[Array, "strengths 1"]:
            lent = self._lent(own, strengths[:, None, None])
            return dirichlet.log_evidence(lent, own).sum(1, keepdims=True)

        return expected_strength(log_evidence, own.dtype)

    def prior_of_strata(self) -> dirichlet.Dirichlet:
        """Of the class shares in each slot."""
        return dirichlet.Dirichlet(self._lent(self._with_new(self._own), self.strength))

    @cached_property
    def posterior(self) -> Any:
        """Of the class shares, as (slots, classes)."""
        return self.prior_of_strata().update({"counts": self._with_new(self._own)})

    def rows_lent(self) -> Float[Array, "classes slots"]:
        return self.prior_of_strata().concentration.T

    @property
    def population_shares(self) -> Float[Array, " classes"]:
        return dirichlet.mean(self._total)

    def _with_new(self, own: Array) -> Array:
        return namespace(own).concatenate([own, 0 * own[:1]])

    @cached_property
    def _log_ratio(self) -> Float[Array, "slots classes"]:
        return log(dirichlet.mean(self.posterior.concentration)) - log(self.population_shares)

    def density(self, method: Method) -> Density:
        return Lookup.of_scores(self._log_ratio[:-1].T[:, None], None)

    def leave_out(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
        slot, taken = self.slots(x), taken[:, 0]
        own, total = self.posterior.concentration[slot, y], self._total[y]
        change = log(divide(own - taken, own)) - log(1 - taken / total)
        return namespace(change).where(slot < self.num_strata, self._log_ratio[slot, y] + change, 0)[:, None]

    def conditioned(self, rng: Random, draws: int, weight: Array) -> Scorer:
        """Gamma factors of mean 1, for the doubt that the population's own shares do not have."""
        own, seed = self.posterior.concentration, new_seed(rng)
        shape = 1 / (1 / own - 1 / self._total).clip(1e-6)

        def of_stratum(slot: Array, rng: Random) -> Float[Array, "2 classes draws"]:
            size, xp = (own.shape[1], draws), namespace(slot, own)
            without = log_gamma_draws(rng, shape[slot][:, None], size)
            with_row = xp.logaddexp(without, log(rng.standard_exponential(size)))
            return xp.stack([without, with_row]) + (self._log_ratio[slot] - log(shape[slot]))[:, None]

        def score(x: Array, chosen: Array, _: Random) -> Array:
            slots = self.slots(x)
            if in_jax(x):
                key = jax.random.key(seed)
                drawn = jax.vmap(lambda s: of_stratum(s, Keys(jax.random.fold_in(key, s), own.dtype)))(slots)
            else:
                drawn = np.empty((len(slots), 2, own.shape[1], draws))
                for slot in np.unique(slots):
                    drawn[slots == slot] = of_stratum(slot, np.random.default_rng([seed, slot]))
            without, with_row = drawn.transpose(1, 2, 0, 3)
            return weight[0] * namespace(drawn).where(joins(chosen, own.shape[1]), with_row, without)

        return score
