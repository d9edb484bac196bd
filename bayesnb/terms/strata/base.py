"""What strata lend each other, for any conjugate family.

In each class, the other strata's n rows count as n · strength / (n + strength): a stratum that differs from
the population by as much as the mean of `strength` rows does can learn no more from it than that. Statistics
are kept by stratum, and all else is derived from them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.families.belief import Belief, Parameters, Statistics
from bayesnb.families.conjugate import Conjugate, Scorer
from bayesnb.families.density import Density
from bayesnb.families.levels.categorical import level_codes
from bayesnb.methods import Method
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import first_columns, last_column, with_last_column
from bayesnb.numerics.functions import Array, divide, in_jax, joins, leading, namespace
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.numerics.random import Keys, Random, new_seed
from bayesnb.numerics.ranges import Range
from bayesnb.terms.term import Term

STRENGTHS = np.append(np.inf, 2.0 ** np.arange(12, -4, -1))  # equally likely beforehand
MOST_STRATA = 300  # the largest so many tell a strength
ROWS = "stratum_rows"  # the statistic that counts a block's values, which a family need not do
EMPTY = 1e-6  # the share of a row's weight that rounding may leave of its stratum


def share_lent(others: Array, strength: Array) -> Array:
    """What one of so many rows of other strata counts for."""
    return 1 / (1 + others.clip(0) / strength)


def expected_strength(log_evidence: Callable[[Array], Array], dtype: Any) -> Float[Array, " blocks"]:
    """That at the posterior mean of 1 / (1 + strength). The mode would make intervals too narrow.

    `log_evidence` takes the strengths, and gives (strengths, blocks).
    """
    found = log_evidence(STRENGTHS.astype(dtype))
    xp = namespace(found)
    found = xp.nan_to_num(found, nan=np.finfo(found.dtype).min)
    odds = xp.exp(found - found.max(0))
    difference = (odds / (1 + STRENGTHS[:, None]).astype(odds.dtype)).sum(0) / odds.sum(0)
    return divide(1 - difference, difference, otherwise=np.inf)


def largest(rows: Float[Array, "blocks strata"]) -> Int[Array, "blocks largest"]:
    return namespace(rows).argsort(-rows.round(6), axis=1, stable=True)[:, :MOST_STRATA]


def slots_of(x: Array, num_strata: int) -> Int[Array, " rows"]:
    """Each row's stratum, from its last cell. Rows of none, or of a new one, have a slot after the others."""
    codes = level_codes(last_column(x), num_strata)
    return namespace(codes).where(codes < 0, num_strata, codes)


def scaled(family: Conjugate, statistics: Statistics, factor: Array) -> Statistics:
    """`reweight`, with a factor for each entry of the leading axes."""
    statistics = of_family(statistics)
    fixed = family.reweight(statistics, 0.0)
    return {name: fixed[name] + (a - fixed[name]) * leading(factor, a) for name, a in statistics.items()}


def of_family(statistics: Statistics) -> Statistics:
    return {name: a for name, a in statistics.items() if name != ROWS}


@pytree
class Others:
    """For each class, block and slot, the rows of all other strata."""

    together: Statistics
    apart: Statistics  # without any spread between their strata
    rows: Array
    strata: Array  # how many have some

    def lent(self, family: Conjugate, strength: Array) -> Statistics:
        """What they count for. Of the spread between strata, only the share that chance explains is lent."""
        chance = share_lent(divide(self.rows, self.strata), strength)
        within = {k: a + (self.together[k] - a) * leading(chance, a) for k, a in self.apart.items()}
        return scaled(family, within, share_lent(self.rows, strength) * (self.rows > 0))


@pytree
class WithinStrata(Term):
    """Its statistics are (classes, blocks, slots, ...), and a row's last cell is its stratum."""

    num_strata: int = static()

    @property
    def num_slots(self) -> int:
        return self.num_strata + 1

    def slots(self, x: Array) -> Int[Array, " rows"]:
        return slots_of(x, self.num_strata)

    def _as_plain(self, statistics: Statistics | None) -> Term:
        shared: dict[str, Any] = {own.name: getattr(self, own.name) for own in fields(Term)}
        blocks = tuple(replace(block, strata=None) for block in self.blocks)
        return replace(Term(**shared), blocks=blocks, statistics=statistics, stratum=None)

    def check_fit(self, method: Method, names: Sequence[Any], classes: Sequence[Any]) -> None:
        self.population.check_fit(method, names, classes)

    def cumulants(self, weight: Array) -> None:
        return None


@pytree
class Stratified(WithinStrata, ABC):
    """Blocks whose parameters differ between strata.

    To the family, strata pass for classes as rows are counted. An entry is one block in one slot. Where a
    stratum has no values in a block, it has the population's density.
    """

    @abstractmethod
    def _num_rows(self, statistics: Statistics, batch: Batch) -> Float[Array, "classes blocks"]:
        """How many of the batch's rows are in these statistics."""

    @abstractmethod
    def _strength(self) -> Float[Array, " blocks"]:
        """By how well the other strata, at each strength, foretell each stratum's rows."""

    @abstractmethod
    def _belief(self, strength: Float[Array, " entries"], prior_share: Array = None) -> Belief:
        """(classes, entries, ...): a plain fit's posterior, from a stratum's rows and those lent to it."""

    @abstractmethod
    def _predictive(self, belief: Belief) -> Density: ...

    @abstractmethod
    def _of_slot(self, belief: Belief, slot: Array) -> Belief:
        """One stratum's, as a plain term has it."""

    @abstractmethod
    def prior_of_strata(self) -> Belief:
        """What each stratum believes before its own rows."""

    @abstractmethod
    def draw_sites(self, belief: Belief, rng: np.random.Generator, draws: int) -> Parameters:
        """Of a single block, as (draws, classes, slots, ...)."""

    @abstractmethod
    def point_estimates(self) -> tuple[Parameters, Parameters, Parameters]:
        """(classes, entries, ...): from a stratum's own rows, from its posterior, and the population's."""

    # Cells

    @property
    def cell_columns(self) -> Sequence[int]:
        return (*self.columns, self.stratum)  # type: ignore[arg-type]

    def own_cells(self, x: Array) -> Array:
        return first_columns(x, self.width)

    def as_observed(self, x: Array) -> Array:
        return self.family._as_observed(self.own_cells(x))

    def as_if_new(self, x: Array, taken: np.ndarray) -> Array:
        return with_last_column(self.population.as_if_new(self.own_cells(x), taken), last_column(x))

    def range_of(self, x: Array) -> Range | None:
        return super().range_of(self.own_cells(x))

    # Statistics

    def count(self, batch: Batch) -> Statistics:
        slot, slots = self.slots(batch.x), self.num_slots
        if batch.y.ndim == 1:
            y = namespace(batch.y).where(batch.y < 0, -1, batch.y * slots + slot)
        else:
            y = (batch.y[..., None] * joins(slot, slots).T[:, None]).reshape(len(slot), -1)
        within = Batch(self.own_cells(batch.x), y, batch.weight, batch.num_classes * slots)
        statistics = super().count(within)
        statistics = self._by_block(statistics) | {ROWS: self._num_rows(statistics, within)}
        return {
            name: a.reshape(batch.num_classes, slots, *a.shape[1:]).swapaxes(1, 2)
            for name, a in statistics.items()
        }

    def _by_block(self, statistics: Statistics) -> Statistics:
        """A plain term's, with an axis of blocks after the classes."""
        return {name: a[:, None] if self.family.joint else a for name, a in statistics.items()}

    def total(self, parts: Sequence[Statistics]) -> Statistics:
        return super().total(list(map(of_family, parts))) | {ROWS: sum(part[ROWS] for part in parts)}

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        return self.family.reweight(of_family(statistics), factor) | {ROWS: statistics[ROWS] * factor}

    def _over_slots(self, statistics: Statistics) -> Statistics:
        by_slot = {name: namespace(a).moveaxis(a, 2, 0) for name, a in of_family(statistics).items()}
        return self.family.combine(by_slot)

    @cached_property
    def population(self) -> Term:
        if self.statistics is None:
            return self._as_plain(None)
        pooled = self._over_slots(self.statistics)
        return self._as_plain({name: a[:, 0] if self.family.joint else a for name, a in pooled.items()})

    @property
    def rows(self) -> Float[Array, "classes blocks slots"]:
        return self.statistics[ROWS]

    # What a file would give away

    def _are_few(self, least_rows: int) -> Bool[np.ndarray, "classes blocks slots"]:
        return (self.rows > 0) & (self.rows < least_rows * (1 - EMPTY))

    def rows_shown(self, least_rows: int) -> float:
        """How many lie in statistics of fewer rows, but for those that a class's own would show too."""
        are_shown = self._are_few(least_rows) & ((self.rows > 0).sum(2, keepdims=True) > 1)
        return float((self.rows * are_shown).sum((0, 2)).max())

    def with_least_rows(self, least_rows: int) -> Self:
        """With such rows as rows of no stratum. If those are too few as well, the next fewest join them."""
        slots = np.arange(self.num_slots)
        moves = self._are_few(least_rows) | (slots == self.num_strata)
        total = (self.rows * moves).sum(2, keepdims=True)
        following = np.where(moves | (self.rows == 0), np.inf, self.rows).argmin(2, keepdims=True)
        moves |= (total > 0) & (total < least_rows * (1 - EMPTY)) & (slots == following)
        moved = self._over_slots(scaled(self.family, self.statistics, moves))
        moved[ROWS] = (self.rows * moves).sum(2)
        statistics = {name: np.where(leading(moves, a), 0, a) for name, a in self.statistics.items()}
        for name, array in statistics.items():
            array[:, :, -1] = np.where(leading(moved[ROWS] > 0, moved[name]), moved[name], 0)
        return replace(self, statistics=statistics)

    # What the population answers

    def informative_for(self, point: bool) -> Bool[Array, " columns"]:
        return self.population.informative_for(point)

    @cached_property
    def num_values(self) -> Float[Array, "classes columns"] | None:
        return self.population.num_values

    @cached_property
    def fitted(self) -> Any:
        return self.population.fitted

    @property
    def constant_cells(self) -> Array:
        return self.population.constant_cells

    # Beliefs

    @cached_property
    def _own_rows(self) -> Float[Array, "classes entries"]:
        """Rows with no stratum are only the population's."""
        return (self.rows * (np.arange(self.num_slots) < self.num_strata)).reshape(len(self.rows), -1)

    @cached_property
    def _values(self) -> Float[Array, " entries"]:
        return self._own_rows.sum(0)

    @property
    def _entries(self) -> Int[np.ndarray, " entries"]:
        return np.arange(self.rows[0].size)

    @cached_property
    def _sums(self) -> tuple[Statistics, Statistics, Array, Array]:
        """Over strata: their statistics, the same less any centres, their rows, and how many have some."""
        statistics = of_family(self.statistics)
        centres = self.family.reweight(statistics, 0.0)
        apart = {name: (a - centres[name]).sum(2) for name, a in statistics.items()}
        return self._by_block(self.population.statistics), apart, self.rows.sum(2), (self.rows > 0).sum(2)

    def _own(self, at: Int[Array, " entries"]) -> Statistics:
        block, slot = at // self.num_slots, at % self.num_slots
        own = {name: a[:, block, slot] for name, a in self.statistics.items()}
        return scaled(self.family, own, 0 * own[ROWS] + (slot < self.num_strata))

    def _others(self, at: Int[Array, " entries"], own: Statistics) -> Others:
        family, own_rows = self.family, self._own_rows[:, at]
        whole, apart, rows, strata = jax.tree.map(lambda a: a[:, at // self.num_slots], self._sums)
        together = super().total([whole, family.reweight(own, -1.0)])
        centres, own_centres = family.reweight(together, 0.0), family.reweight(own, 0.0)
        return Others(
            together=together,
            apart={name: centres[name] + apart[name] - (own[name] - own_centres[name]) for name in together},
            rows=namespace(rows).where(rows - own_rows > EMPTY * rows, rows - own_rows, 0),
            strata=strata - (own_rows > 0),
        )

    def _with_lent(self, at: Int[Array, " entries"], strength: Array) -> Statistics:
        own = self._own(at)
        return super().total([self._others(at, own).lent(self.family, strength), own])

    @cached_property
    def strength(self) -> Float[Array, " blocks"]:
        return self._strength()

    @property
    def _by_entry(self) -> Float[Array, " entries"]:
        return self.strength.repeat(self.num_slots)

    def rows_lent(self) -> Float[Array, "classes entries"]:
        """How many rows the other strata count for."""
        others = self.rows.sum(2).repeat(self.num_slots, 1) - self._own_rows
        return others * share_lent(others, self._by_entry)

    @cached_property
    def posterior(self) -> Any:
        """That of a stratum with no values is wide."""
        return self._belief(self._by_entry)

    @cached_property
    def _expected(self) -> Any:
        """The same, with the population's own for such a stratum."""
        return self._belief(namespace(self.rows).where(self._values > 0, self._by_entry, np.inf))

    @cached_property
    def _density(self) -> Density:
        return self._predictive(self._expected)

    def density(self, method: Method) -> Density:
        return self._density

    @cached_property
    def _for_draws(self) -> tuple[Belief, Density]:
        """The family's prior would keep strata within a row's worth of each other, however they differ.

        So in draws it counts only as one row of another stratum does.
        """
        belief = self._belief(self._by_entry, share_lent(0 * self._values + 1, self._by_entry))
        return belief, self._predictive(belief)

    # Rows

    def _slots_without(self, x: Array, taken: Float[Array, "rows 1"]) -> Int[Array, "rows blocks"]:
        """A stratum that loses its only value with the row becomes a new one."""
        slot = self.slots(x)[:, None]
        left = self._values[self.num_slots * np.arange(len(self.weight)) + slot] - taken
        return namespace(left).where(left > EMPTY * taken, slot, self.num_strata)

    def left_out_elsewhere(self, x: Array, taken: Float[Array, "rows classes"]) -> Array:
        xp, slots = namespace(taken, self.rows), self.slots(x)
        stays = self._slots_without(x, taken.sum(1, keepdims=True)) == slots[:, None]
        if xp is np and stays.all():
            return np.zeros((1, len(self.weight), 1))
        as_new = with_last_column(self.own_cells(x), xp.full(len(slots), -1))
        gain = self._density.by_block(as_new) - self._density.by_block(x)
        return xp.where(stays[..., None] | (taken[:, None] > 0), 0, gain)

    def conditioned(self, rng: Random, draws: int, weight: Array) -> Scorer:
        """A stratum's rows share their draws, which are moved to have the prediction for their mean."""
        seed, (belief, drawn_mean) = new_seed(rng), self._for_draws

        def of_stratum(slot: Array, rng: Random, x: Array, chosen: Array) -> Array:
            return self.family._conditioned(self._of_slot(belief, slot), rng, draws, weight)(x, chosen, rng)

        def of_row(slot: Array, x: Array, chosen: Array) -> Array:
            rng = Keys(jax.random.fold_in(jax.random.key(seed), slot), x.dtype)
            return of_stratum(slot, rng, x[None], chosen[None])[:, 0]

        def score(x: Array, chosen: Array, _: Random) -> Array:
            slots, cells = self.slots(x), self.own_cells(x)
            if in_jax(x):
                scores = jax.vmap(of_row, out_axes=1)(slots, cells, chosen)
            else:
                scores = np.zeros((len(self.rows), *chosen.shape))
                for slot in np.unique(slots):
                    own, rng = np.flatnonzero(slots == slot), np.random.default_rng([seed, slot])
                    scores[:, own] = of_stratum(slot, rng, cells[own], chosen[own])
            return scores + (weight @ (self._density.by_block(x) - drawn_mean.by_block(x))).T[..., None]

        return score

    def shared_errors(self, rng: Random, draws: int, weight: Array) -> Scorer:
        """The population's, as far as each stratum borrows from it. `conditioned` draws strata apart."""
        drawn, lent = self.population.conditioned(rng, draws, weight), self.rows_lent().sum(0)
        borrowed = divide(lent, lent + self._values).reshape(-1, self.num_slots).mean(0)

        def score(x: Array, chosen: Array, rng: Random) -> Array:
            scores = drawn(self.own_cells(x), chosen, rng)
            return borrowed[self.slots(x), None] * (scores - scores.mean(2, keepdims=True))

        return score
