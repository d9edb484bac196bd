"""Partial pooling: each stratum is fitted to its own rows, and to the other strata's at a lower weight.

In each class, the other strata's n rows count as n · strength / (n + strength): a stratum that differs from
the population by as much as the mean of `strength` rows does can learn no more from it than that. Statistics
are kept by stratum, and all else is derived from them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.families import Conjugate
from bayesnb.families.belief import Belief, Parameters, Statistics
from bayesnb.families.conjugate import Broadcasting, Scorer, leave_out
from bayesnb.families.density import Density, rows_of
from bayesnb.families.levels import dirichlet
from bayesnb.families.levels.categorical import Lookup, is_monotone, level_codes
from bayesnb.messages import quote
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, divide, in_jax, joins, log, namespace
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.numerics.random import Keys, Random, log_gamma_draws, new_seed
from bayesnb.numerics.ranges import Range
from bayesnb.terms.blocks import Block
from bayesnb.terms.term import Term

STRENGTHS = np.append(np.inf, 2.0 ** np.arange(12, -4, -1))  # equally likely beforehand
MOST_STRATA = 300  # the largest so many tell a column's strength
ROWS = "stratum_rows"  # the statistic that counts a column's values, which a family need not do
EMPTY = 1e-6  # the share of a row's weight that rounding may leave of its stratum


@dataclass(frozen=True, eq=False)
class Strata:
    """The column that names each row's stratum, as a block knows it."""

    column: int
    labels: tuple[Any, ...]
    is_own: bool = False  # whether the block is that of this very column

    def term(self, **options: Any) -> Term:
        kind = Shares if self.is_own else Stratified
        return kind(stratum=self.column, num_strata=max(len(self.labels), 1), **options)

    def around(self, block: Block) -> Block:
        """The block within these strata. Whether cells are missing stays the population's evidence."""
        _check_block(block)
        is_own = tuple(block.columns) == (self.column,)
        return block if block.family.reads == "gaps" else replace(block, strata=replace(self, is_own=is_own))


def in_strata(blocks: Sequence[Block], column: int) -> list[Block]:
    """The blocks, each within the levels of the one that reads this column."""
    labels = next(block.labels for block in blocks if block.columns[0] == column)
    return list(map(Strata(column, labels or ()).around, blocks))


def _check_block(block: Block) -> None:
    family = block.family
    if not isinstance(family, Conjugate):
        cause = "has no sufficient statistics for strata to share"
    elif family.joint or block.sparse:
        cause = "describes several columns or words at once, and strata are pooled a dense column at a time"
    elif is_monotone(family):
        cause = "has monotone log odds, which leave no evidence from which to learn how much strata differ"
    else:
        return
    raise ValueError(
        f"Column {quote(block.name)}, {type(family).__name__}, {cause}. Give it a conjugate family of single "
        "columns, such as Gaussian(), Poisson() or Categorical(), or fit without strata."
    )


def share_lent(others: Array, strength: Array) -> Array:
    """What one of so many rows of other strata counts for."""
    return 1 / (1 + others.clip(0) / strength)


def _expected_strength(log_evidence: Float[Array, "strengths columns"]) -> Float[Array, " columns"]:
    """That at the posterior mean of 1 / (1 + strength). The mode would make intervals too narrow."""
    xp = namespace(log_evidence)
    log_evidence = xp.nan_to_num(log_evidence, nan=np.finfo(log_evidence.dtype).min)
    odds = xp.exp(log_evidence - log_evidence.max(0))
    difference = (odds / (1 + STRENGTHS[:, None]).astype(odds.dtype)).sum(0) / odds.sum(0)
    return divide(1 - difference, difference, otherwise=np.inf)


def _largest(rows: Float[Array, "columns strata"]) -> Int[Array, "columns largest"]:
    return namespace(rows).argsort(-rows.round(6), axis=1, stable=True)[:, :MOST_STRATA]


def slots_of(x: Array, num_strata: int) -> Int[Array, " rows"]:
    """Each row's stratum, from its last cell. Rows of none, or of a new one, have a slot after the others."""
    codes = level_codes(jax.tree.map(lambda leaf: leaf[:, -1], x), num_strata)
    return namespace(codes).where(codes < 0, num_strata, codes)


def _cells(x: Array) -> Array:
    return jax.tree.map(lambda leaf: leaf[:, :-1], x)


@pytree
class ByStratum(Density):
    """A density with a column for each column and stratum, of which a row reads those of its stratum."""

    density: Density

    @property
    def compiles_from(self) -> float:  # type: ignore[override]
        return self.density.compiles_from if self.density.compiles_from == 0 else np.inf

    def by_block(self, x: Array) -> Array:
        width, slots = len(self.weight), len(self.density.weight) // len(self.weight)
        columns = slots_of(x, slots - 1)[:, None] + slots * np.arange(width)
        cells = jax.tree.map(lambda leaf: leaf.reshape(1, -1), _cells(x))
        scores = self.density.take(columns.reshape(-1)).by_block(cells)
        return self.weight * scores.reshape(*columns.shape, scores.shape[-1])

    def on_host(self, x: Array) -> np.ndarray:
        per_cell = sum(map(np.size, jax.tree.leaves(self.density))) / len(self.density.weight)
        chunks = row_chunks(len(x), per_cell * len(self.weight))
        return np.concatenate([self.by_block(x[rows]).sum(1) for rows in chunks])


@pytree
class Others:
    """For each class, column and slot, the rows of all other strata."""

    together: Statistics
    apart: Statistics  # without any spread between their strata
    rows: Array
    strata: Array  # how many have some

    def lent(self, family: Conjugate, strength: Array) -> Statistics:
        """What they count for. Of the spread between strata, only the share that chance explains is lent."""
        chance = share_lent(divide(self.rows, self.strata), strength)
        within = {k: a + (self.together[k] - a) * _leading(chance, a) for k, a in self.apart.items()}
        return _scaled(family, within, share_lent(self.rows, strength) * (self.rows > 0))


@pytree
class WithinStrata(Term):
    """Its statistics are (classes, columns, slots, ...), and a row's last cell is its stratum."""

    num_strata: int = static()

    @property
    def num_slots(self) -> int:
        return self.num_strata + 1

    def _as_plain(self, statistics: Statistics | None) -> Term:
        shared: dict[str, Any] = {own.name: getattr(self, own.name) for own in fields(Term)}
        blocks = tuple(replace(block, strata=None) for block in self.blocks)
        return replace(Term(**shared), blocks=blocks, statistics=statistics, stratum=None)

    def check_fit(self, method: Method, names: Sequence[Any], classes: Sequence[Any]) -> None:
        self.population.check_fit(method, names, classes)

    def cumulants(self, weight: Array) -> None:
        return None


@pytree
class Stratified(WithinStrata):
    """Columns whose parameters differ between strata.

    To the family, strata pass for classes as rows are counted, and for columns from then on.
    Where a stratum has no values in a column, it has the population's density.
    """

    @property
    def cell_columns(self) -> Sequence[int]:
        return (*self.columns, self.stratum)  # type: ignore[arg-type]

    @property
    def encoding(self) -> Hashable:
        return self._as_plain({}).encoding, self.stratum

    # Statistics

    def count(self, batch: Batch) -> Statistics:
        slot, slots, x = slots_of(batch.x, self.num_strata), self.num_slots, _cells(batch.x)
        if batch.y.ndim == 1:
            y = namespace(batch.y).where(batch.y < 0, -1, batch.y * slots + slot)
        else:
            y = (batch.y[..., None] * joins(slot, slots).T[:, None]).reshape(len(slot), -1)
        within = Batch(x, y, batch.weight, batch.num_classes * slots)
        statistics = Term.count(self, within)
        if isinstance(self.family, Broadcasting) and {"count", "counts"} & statistics.keys():
            rows: Array = self.family._num_values(statistics, self.width)
        else:
            rows = within.by_class(1.0 * ~namespace(x).isnan(self.family._as_observed(1.0 * x)))
        return {
            name: a.reshape(batch.num_classes, slots, *a.shape[1:]).swapaxes(1, 2)
            for name, a in (statistics | {ROWS: rows}).items()
        }

    def range_of(self, x: Array) -> Range | None:
        return Term.range_of(self, _cells(x))

    def total(self, parts: Sequence[Statistics]) -> Statistics:
        return Term.total(self, list(map(_of_family, parts))) | {ROWS: sum(part[ROWS] for part in parts)}

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        return self.family.reweight(_of_family(statistics), factor) | {ROWS: statistics[ROWS] * factor}

    @cached_property
    def population(self) -> Term:
        if self.statistics is None:
            return self._as_plain(self.statistics)
        own = _of_family(self.statistics)
        pooled = self.family.combine({name: namespace(a).moveaxis(a, 2, 0) for name, a in own.items()})
        return self._as_plain(pooled)

    @property
    def rows(self) -> Float[Array, "classes columns slots"]:
        return self.statistics[ROWS]

    # What the population answers

    def as_observed(self, x: Array) -> Array:
        return self.family._as_observed(_cells(x))

    def as_if_new(self, x: Array, taken: np.ndarray) -> Array:
        return np.column_stack([self.population.as_if_new(_cells(x), taken), x[:, -1]])

    def informative_for(self, point: bool) -> Bool[Array, " columns"]:
        return self.population.informative_for(point)

    @cached_property
    def num_values(self) -> Float[Array, "classes columns"] | None:
        return self.population.num_values

    # Beliefs

    @cached_property
    def _own_rows(self) -> Float[Array, "classes columns*slots"]:
        """Rows with no stratum are only the population's."""
        return (self.rows * (np.arange(self.num_slots) < self.num_strata)).reshape(len(self.rows), -1)

    @cached_property
    def _values(self) -> Float[Array, " columns*slots"]:
        return self._own_rows.sum(0)

    @cached_property
    def _sums(self) -> tuple[Statistics, Array, Array]:
        """Over strata: their statistics less any centres, their rows, and how many have some."""
        statistics = _of_family(self.statistics)
        centres = self.family.reweight(statistics, 0.0)
        apart = {name: (a - centres[name]).sum(2) for name, a in statistics.items()}
        return apart, self.rows.sum(2), (self.rows > 0).sum(2)

    def _own(self, at: Int[Array, " entries"]) -> tuple[Conjugate, Statistics]:
        """The family and the strata's own statistics, at these places among columns · slots."""
        column, slot = at // self.num_slots, at % self.num_slots
        own = {name: a[:, column, slot] for name, a in self.statistics.items()}
        family = jax.tree.map(lambda leaf: rows_of(leaf, column), self.family)
        return family, _scaled(family, own, 0 * own[ROWS] + (slot < self.num_strata))

    def _others(self, at: Int[Array, " entries"], own: Statistics) -> Others:
        family, own_rows = self.family, self._own_rows[:, at]
        whole, (apart, rows, strata) = jax.tree.map(
            lambda a: a[:, at // self.num_slots], (self.population.statistics, self._sums)
        )
        together = Term.total(self, [whole, family.reweight(own, -1.0)])
        centres, own_centres = family.reweight(together, 0.0), family.reweight(own, 0.0)
        return Others(
            together=together,
            apart={name: centres[name] + apart[name] - (own[name] - own_centres[name]) for name in together},
            rows=namespace(rows).where(rows - own_rows > EMPTY * rows, rows - own_rows, 0),
            strata=strata - (own_rows > 0),
        )

    def _in_chunks(self, work: Callable[[Array], Any], at: Array, copies: int = 1) -> Any:
        """The results for these entries, end to end on their second axis. On the host, a few at a time."""
        if in_jax(self.rows):
            return work(at)
        per_entry = copies * sum(a[:, 0, 0].size for a in self.statistics.values())
        parts = (work(at[chunk]) for chunk in row_chunks(len(at), per_entry))
        return jax.tree.map(lambda *each: np.concatenate(each, 1), *parts)

    @cached_property
    def strength(self) -> Float[Array, " columns"]:
        """By how well the other strata, at each strength, foretell each stratum's rows."""

        def log_evidence(at: Array) -> Float[Array, "strengths entries"]:
            """Strengths too pass for columns."""
            family, own = self._own(at)
            own, others = _repeated((own, self._others(at, own)), len(STRENGTHS), axis=1)
            family = _repeated(family, len(STRENGTHS))
            lent = others.lent(family, np.tile(STRENGTHS, len(at)).astype(self.rows.dtype))
            evidence = family._across(_evidence_given, (family._prior_of(lent),), (lent, own))
            return evidence.sum(0).reshape(len(at), -1).T

        at = self.num_slots * np.arange(self.width)[:, None] + _largest(self.rows[..., :-1].sum(0))
        evidence = self._in_chunks(log_evidence, at.reshape(-1), len(STRENGTHS))
        learned = _expected_strength(evidence.reshape(-1, *at.shape).sum(2))
        return namespace(learned).where(self.informative, learned, np.inf)

    @property
    def _all(self) -> Int[np.ndarray, " columns*slots"]:
        return np.arange(self.width * self.num_slots)

    def _belief(self, strength: Float[Array, " columns*slots"]) -> Belief:
        """The posterior of a plain fit to each stratum's rows and to those that the others lend it."""

        def of_entries(at: Array) -> Belief:
            family, own = self._own(at)
            mixed = Term.total(self, [self._others(at, own).lent(family, strength[at]), own])
            informative = self.informative[at // self.num_slots] + 0 * self._own_rows[:, at]
            return family._updated(family._prior_of(mixed), _scaled(family, mixed, informative))

        return self._in_chunks(of_entries, self._all)

    @cached_property
    def posterior(self) -> Any:
        """A `Belief` of (classes, columns · slots, ...). That of a stratum with no values is wide."""
        return self._belief(self.strength.repeat(self.num_slots))

    @cached_property
    def _expected(self) -> Any:
        """The same, with the population's own for such a stratum."""
        return self._belief(
            namespace(self.rows).where(self._values > 0, self.strength.repeat(self.num_slots), np.inf)
        )

    def prior_of_strata(self) -> Belief:
        """What each stratum believes before its own rows."""
        family, own = self._own(self._all)
        taken = _scaled(family, own, 0 * self._own_rows - self.informative.repeat(self.num_slots))
        return family._across(_updated, (), (self.posterior, taken))

    def rows_lent(self) -> Float[Array, "classes columns*slots"]:
        """How many rows the other strata count for."""
        others = self.rows.sum(2).repeat(self.num_slots, 1) - self._own_rows
        return others * share_lent(others, self.strength.repeat(self.num_slots))

    def point_estimates(self, method: Point) -> tuple[Parameters, Parameters, Parameters]:
        """From each stratum's own rows by this method, from its posterior, and from the population's."""
        family, own = self._own(self._all)
        pooled = family._across(_point, (), (self._expected,))
        population = self.family._across(_point, (), (self.population.posterior,))
        return family._point_estimate(own, method), pooled, population

    def _predictive(self, belief: Belief) -> Density:
        density = _repeated(self.family, self.num_slots)._predictive(belief, self.width * self.num_slots)
        return ByStratum(density=density, weight=np.ones((self.width, 1))).masked(self.informative)

    @cached_property
    def _density(self) -> Density:
        return self._predictive(self._expected)

    def density(self, method: Method) -> Density:
        return self._density

    # Rows

    def _stays(self, x: Array, taken: Float[Array, "rows 1"]) -> Bool[Array, "rows columns"]:
        """Where the row's stratum has values without it. One that loses its only value becomes a new one."""
        at = self.num_slots * np.arange(self.width) + slots_of(x, self.num_strata)[:, None]
        return self._values[at] - taken > EMPTY * taken

    def left_out_elsewhere(self, x: Array, taken: Float[Array, "rows classes"]) -> Array:
        xp, stays = namespace(x, taken), self._stays(x, taken.sum(1, keepdims=True))
        if xp is np and stays.all():
            return Term.left_out_elsewhere(self, x, taken)
        as_new = xp.concatenate([_cells(x), xp.full_like(x[:, :1], -1)], 1)
        gain = self._density.by_block(as_new) - self._density.by_block(x)
        return xp.where(stays[..., None] | (taken[:, None] > 0), 0, gain)

    def leave_out(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows blocks"]:
        xp, slot = namespace(y, self.rows), slots_of(x, self.num_strata)[:, None]
        at = self.num_slots * np.arange(self.width) + xp.where(self._stays(x, taken), slot, self.num_strata)
        own, rows = jax.tree.map(lambda a: a[y[:, None], at], self._expected), xp.arange(len(y))
        kernel = partial(leave_out, self.family) if in_jax(rows) else self.family._leave_out
        return xp.where(self.informative, kernel(own, _cells(x), rows, taken), 0)

    def conditioned(self, rng: Random, draws: int, weight: Array) -> Scorer:
        """A stratum's rows share their draws. A new stratum's are moved to have the population's mean."""
        seed, first = new_seed(rng), self.num_slots * np.arange(self.width)
        posterior, wide, expected = self.posterior, self._predictive(self.posterior), self._density

        def of_stratum(slot: Array, rng: Random, x: Array, chosen: Array) -> Array:
            belief = jax.tree.map(lambda a: a[:, first + slot], posterior)
            return self.family._conditioned(belief, rng, draws, weight)(x, chosen, rng)

        def of_row(slot: Array, x: Array, chosen: Array) -> Array:
            rng = Keys(jax.random.fold_in(jax.random.key(seed), slot), x.dtype)
            return of_stratum(slot, rng, x[None], chosen[None])[:, 0]

        def score(x: Array, chosen: Array, _: Random) -> Array:
            slots, cells = slots_of(x, self.num_strata), _cells(x)
            if in_jax(x):
                scores = jax.vmap(of_row, out_axes=1)(slots, cells, chosen)
            else:
                scores = np.zeros((len(self.rows), *chosen.shape))
                for slot in np.unique(slots):
                    own, rng = np.flatnonzero(slots == slot), np.random.default_rng([seed, slot])
                    scores[:, own] = of_stratum(slot, rng, cells[own], chosen[own])
            return scores + (weight @ (expected.by_block(x) - wide.by_block(x))).T[..., None]

        return score


def _of_family(statistics: Statistics) -> Statistics:
    return {name: a for name, a in statistics.items() if name != ROWS}


def _repeated(tree: Any, times: int, axis: int = 0) -> Any:
    return jax.tree.map(lambda leaf: leaf.repeat(times, axis), tree)


def _scaled(family: Conjugate, statistics: Statistics, factor: Array) -> Statistics:
    """`reweight`, with a factor for each entry of the leading axes."""
    statistics = _of_family(statistics)
    fixed = family.reweight(statistics, 0.0)
    return {name: fixed[name] + (a - fixed[name]) * _leading(factor, a) for name, a in statistics.items()}


def _leading(factor: Array, array: Array) -> Array:
    return factor.reshape(factor.shape + (1,) * (array.ndim - factor.ndim))


def _updated(family: Conjugate, belief: Belief, statistics: Statistics) -> Belief:
    return belief.update(statistics)


def _point(family: Conjugate, belief: Belief) -> Parameters:
    return belief.point()


def _evidence_given(family: Conjugate, prior: Belief, lent: Statistics, own: Statistics) -> Array:
    return family.log_evidence(prior.update(lent), own)


@pytree
class Shares(WithinStrata):
    """The strata's own column, whose evidence is log p(class | stratum) - log p(class).

    So it applies to any class prior. The population has one more row of each class, as under the default.
    """

    def count(self, batch: Batch) -> Statistics:
        slots = self.family._with_options(levels=range(self.num_slots))
        within = replace(self, family=slots)
        return Term.count(within, batch.part(slots_of(batch.x, self.num_strata)[:, None]))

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
        own = self._own[_largest(self._own.sum(1)[None])[0]]
        lent = self._lent(own, STRENGTHS[:, None, None].astype(own.dtype))
        return _expected_strength(dirichlet.log_evidence(lent, own).sum(1, keepdims=True))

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
        slot, taken = slots_of(x, self.num_strata), taken[:, 0]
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
            slots = slots_of(plain(x), self.num_strata)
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
