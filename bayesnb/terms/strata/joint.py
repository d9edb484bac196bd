"""A block of several columns or words within strata, a stratum at a time.

All strata begin from the population's prior, so that they agree on any structure in it, such as a tree.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from bayesnb.families.belief import Belief, Parameters, Statistics
from bayesnb.families.conjugate import Conjugate, point_of
from bayesnb.families.density import Density
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import first_columns, last_column, with_last_column
from bayesnb.numerics.functions import Array, in_jax, leading
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.terms.strata.base import Stratified, expected_strength, largest, of_family, slots_of
from bayesnb.terms.term import Term, masked

MOST_NUMBERS = 2**17  # of the statistics that tell a strength, unless they are fewer than `LEAST_STRATA`'s
LEAST_STRATA = 4


def _map_slots(work: Callable[..., Any], *trees: Any, axis: int = 1) -> Any:
    """`work` for each stratum. They lie along this axis of the trees, and of the result."""
    leaves = jax.tree.leaves(trees)
    if in_jax(*leaves):
        return jax.vmap(work, axis, axis)(*trees)
    slots = range(leaves[0].shape[axis])
    each = [work(*jax.tree.map(itemgetter((slice(None),) * axis + (slot,)), trees)) for slot in slots]
    return jax.tree.map(lambda *own: np.stack(own, axis), *each)


def _by_slot(work: Callable[..., Array], slots: Int[Array, " rows"], num_slots: int, *rows: Array) -> Array:
    """`work(slot, *rows)` for each stratum's rows. JAX cannot choose rows, so there each scores them all."""
    if in_jax(slots):

        def step(result: Array, slot: Array) -> tuple[Array, None]:
            return jnp.where(leading(slots == slot, result), work(slot, *rows), result), None

        return jax.lax.scan(step, work(0, *rows), jnp.arange(1, num_slots))[0]
    if not len(slots):
        return work(0, *rows)
    order = np.argsort(slots, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(slots[order])) + 1)
    return np.concatenate([work(slots[own[0]], *(a[own] for a in rows)) for own in members])[order.argsort()]


def _at(tree: Any, *index: Any) -> Any:
    return jax.tree.map(lambda leaf: (jnp.asarray(leaf) if in_jax(*index) else leaf)[index], tree)


@pytree
class OfStrata(Density):
    """A density for each stratum, along the first axis of every leaf."""

    densities: Density
    width: int = static()

    @property
    def compiles_from(self) -> float:  # type: ignore[override]
        return self.densities.compiles_from if self.densities.compiles_from == 0 else np.inf

    def by_block(self, x: Array) -> Array:
        def score(slot: Array, x: Array) -> Float[Array, "rows classes"]:
            density = _at(self.densities, slot)
            return density.total(x) if in_jax(*jax.tree.leaves(x)) else density.on_host(x)

        num_slots = len(self.densities.weight)
        scores = _by_slot(score, slots_of(x, num_slots - 1), num_slots, first_columns(x, self.width))
        return self.weight * scores[:, None]

    def generative(self) -> Density:
        return replace(self, densities=self.densities.generative())


@pytree
class StratifiedBlock(Stratified):
    def _num_rows(self, statistics: Statistics, batch: Batch) -> Array:
        return batch.class_counts[:, None]

    def _prior(self, share: Array = None) -> Belief:
        family = self.family if share is None else self.family._stronger(share, 1.0)
        return family._prior_of(self.population.statistics)

    def _updated(self, prior: Belief, statistics: Statistics) -> Belief:
        return _map_slots(
            partial(self.family._updated, prior), masked(self.family, statistics, self.informative)
        )

    def _strength(self) -> Float[Array, " 1"]:
        size = sum(a[:, 0, 0].size for a in of_family(self.statistics).values())
        at = largest(self.rows[..., :-1].sum(0))[0, : max(MOST_NUMBERS // size, LEAST_STRATA)]
        own, prior, informative = self._own(at), self.population.prior, self.informative
        others = self._others(at, own)

        def of_all(statistics: Statistics) -> Array:
            """Strata pass for classes."""
            flat = {name: a.reshape(-1, *a.shape[2:]) for name, a in statistics.items()}
            flat = masked(self.family, flat, informative)
            return self.family._across(type(self.family).log_evidence, (prior,), (flat,)).sum()

        def given_others(strength: Array) -> Float[Array, " 1"]:
            lent = others.lent(self.family, strength)
            return (of_all(Term.total(self, [lent, own])) - of_all(lent))[None]

        def log_evidence(strengths: Array) -> Float[Array, "strengths 1"]:
            if in_jax(self.rows):
                return jax.lax.map(given_others, jnp.asarray(strengths))
            return np.stack([given_others(strength) for strength in strengths])

        return expected_strength(log_evidence, self.rows.dtype)

    def _belief(self, strength: Array, prior_share: Array = None) -> Belief:
        prior = self._prior(None if prior_share is None else prior_share[0])
        return self._updated(prior, self._with_lent(self._entries, strength))

    def _predictive(self, belief: Belief) -> Density:
        def of_stratum(own: Belief) -> Density:
            return self.family._predictive(own, self.width).masked(self.informative)

        densities = _map_slots(of_stratum, jax.tree.map(lambda a: a.swapaxes(0, 1), belief), axis=0)
        return OfStrata(densities=densities, width=self.width, weight=np.ones((1, 1)))

    def _of_slot(self, belief: Belief, slot: Array) -> Belief:
        return _at(belief, slice(None), slot)

    def prior_of_strata(self) -> Belief:
        others = self._others(self._entries, self._own(self._entries))
        return self._updated(self._prior(), others.lent(self.family, self._by_entry))

    def draw_sites(self, belief: Belief, rng: np.random.Generator, draws: int) -> Parameters:
        size = draws, len(self.rows)  # classes that share a parameter have one draw of it
        each = [self._of_slot(belief, slot).draw(rng, size) for slot in range(self.num_slots)]
        return jax.tree.map(
            lambda *own: np.stack([np.broadcast_to(a, size + a.shape[2:]) for a in own], 2), *each
        )

    def point_estimates(self) -> tuple[Parameters, Parameters, Parameters]:
        """A stratum's own rows get a prior that counts for next to nothing."""
        own = self._updated(self._prior(1e-6), self._own(self._entries))
        population = jax.tree.map(lambda a: a[:, None], self.population.posterior)
        points = (
            _map_slots(partial(_point, self.family), belief) for belief in (own, self._expected, population)
        )
        return tuple(map(self.family._shown_parameters, points))  # type: ignore[return-value]

    def initial_values(self) -> Parameters:
        return self.population.initial_values()

    # Rows

    def clipped(self, x: Array) -> Array:
        if not self.reads_counts:
            return super().clipped(x)
        return with_last_column(super().clipped(self.own_cells(x)), last_column(x))

    def damped(self, scores: Array, x: Array) -> Array:
        return super().damped(scores, self.own_cells(x))

    def calibrated(self, density: Any) -> Density:
        """Counts are damped inside, where their last column is not the stratum."""
        if not (self.reads_counts and isinstance(density, OfStrata)):
            return super().calibrated(density)
        within = replace(self.population, weight=0 * self.weight + 1).calibrated
        return replace(density, densities=_map_slots(within, density.densities, axis=0)).scaled(self.weight)

    def _without_rows(self, work: Callable[..., Array], x: Array, taken: Array, *rows: Array) -> Array:
        """`work(belief, cells, taken, *rows)`, with the belief from which each row is taken."""
        slots = self._slots_without(x, taken.sum(1, keepdims=True))[:, 0]
        arrays = self.own_cells(x), taken, *rows
        return _by_slot(
            lambda k, *own: work(self._of_slot(self._expected, k), *own), slots, self.num_slots, *arrays
        )

    def leave_out(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
        plain = self.population
        return self._without_rows(lambda own, x, taken, y: plain.left_out_of(own, x, y, taken), x, taken, y)

    def left_out_elsewhere(self, x: Array, taken: Float[Array, "rows classes"]) -> Array:
        gain = super().left_out_elsewhere(x, taken)
        if not self.shares_parameters:
            return gain
        return gain + self._without_rows(self.family._left_out_elsewhere, x, taken)[:, None]


def _point(family: Conjugate, belief: Belief) -> Parameters:
    point = family._across(point_of, (), (belief,))
    num_classes = max(map(len, point.values()))  # which may share a parameter
    return {name: np.broadcast_to(a, (num_classes, *a.shape[1:])) for name, a in point.items()}
