"""Single columns within strata. Strata pass for further columns, so that all are computed at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from bayesnb.families.belief import Belief, Parameters, Statistics
from bayesnb.families.conjugate import Broadcasting, Conjugate, leave_out, point_of, updated
from bayesnb.families.density import Density, rows_of
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import first_columns
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.strata.base import Others, Stratified, expected_strength, largest, scaled, slots_of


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
        cells = jax.tree.map(lambda leaf: leaf.reshape(1, -1), first_columns(x, width))
        scores = self.density.take(columns.reshape(-1)).by_block(cells)
        return self.weight * scores.reshape(*columns.shape, scores.shape[-1])

    def on_host(self, x: Array) -> np.ndarray:
        per_cell = sum(map(np.size, jax.tree.leaves(self.density))) / len(self.density.weight)
        chunks = row_chunks(len(x), per_cell * len(self.weight))
        return np.concatenate([self.by_block(x[rows]).sum(1) for rows in chunks])


@pytree
class StratifiedColumns(Stratified):
    def _num_rows(self, statistics: Statistics, batch: Batch) -> Array:
        if isinstance(self.family, Broadcasting) and {"count", "counts"} & statistics.keys():
            return self.family._num_values(statistics, self.width)
        return batch.by_class(1.0 * ~namespace(batch.x).isnan(self.family._as_observed(1.0 * batch.x)))

    def _family_at(self, at: Int[Array, " entries"]) -> Conjugate:
        return jax.tree.map(lambda leaf: rows_of(leaf, at // self.num_slots), self.family)

    def _in_chunks(self, work: Callable[[Array], Any], at: Array, copies: int = 1) -> Any:
        """The results for these entries, end to end on their second axis. On the host, a few at a time."""
        if in_jax(self.rows):
            return work(at)
        per_entry = copies * sum(a[:, 0, 0].size for a in self.statistics.values())
        parts = (work(at[chunk]) for chunk in row_chunks(len(at), per_entry))
        return jax.tree.map(lambda *each: np.concatenate(each, 1), *parts)

    def _strength(self) -> Float[Array, " columns"]:
        def of_entries(strengths: Array, at: Array) -> Float[Array, "strengths entries"]:
            own, family = self._own(at), self._family_at(at)
            evidence = partial(_log_evidence, family, own, self._others(at, own))
            if in_jax(self.rows):  # one at a time, since a trace has no chunks
                return jax.lax.map(lambda strength: evidence(strength[None])[0], strengths)
            return evidence(strengths)

        def log_evidence(strengths: Array) -> Float[Array, "strengths columns"]:
            at = self.num_slots * np.arange(self.width)[:, None] + largest(self.rows[..., :-1].sum(0))
            evidence = self._in_chunks(partial(of_entries, strengths), at.reshape(-1), len(strengths))
            return evidence.reshape(-1, *at.shape).sum(2)

        learned = expected_strength(log_evidence, self.rows.dtype)
        return namespace(learned).where(self.informative, learned, np.inf)

    def _belief(self, strength: Array, prior_share: Array = None) -> Belief:
        def of_entries(at: Array) -> Belief:
            family, both = self._family_at(at), self._with_lent(at, strength[at])
            family = family if prior_share is None else family._stronger(prior_share[at], 1.0)
            informative = self.informative[at // self.num_slots] + 0 * self._own_rows[:, at]
            return family._updated(family._prior_of(both), scaled(family, both, informative))

        return self._in_chunks(of_entries, self._entries)

    def _predictive(self, belief: Belief) -> Density:
        density = _repeated(self.family, self.num_slots)._predictive(belief, self.width * self.num_slots)
        return ByStratum(density=density, weight=np.ones((self.width, 1))).masked(self.informative)

    def _of_slot(self, belief: Belief, slot: Array) -> Belief:
        return jax.tree.map(lambda a: a[:, self.num_slots * np.arange(self.width) + slot], belief)

    def prior_of_strata(self) -> Belief:
        family, informative = self._family_at(self._entries), self.informative.repeat(self.num_slots)
        taken = scaled(family, self._own(self._entries), 0 * self._own_rows - informative)
        return family._across(updated, (), (self.posterior, taken))

    def draw_sites(self, belief: Belief, rng: np.random.Generator, draws: int) -> Parameters:
        return belief.draw(rng, (draws, len(self.rows), self.num_slots))

    def point_estimates(self) -> tuple[Parameters, Parameters, Parameters]:
        own = self._family_at(self._entries)._point_estimate(self._own(self._entries), Point(alpha=0, ddof=0))
        return own, self._pooled_estimate(), self.population.initial_values()

    def _pooled_estimate(self) -> Parameters:
        return self._family_at(self._entries)._across(point_of, (), (self._expected,))

    def initial_values(self) -> Parameters:
        """(classes · slots, columns, ...)."""

        def by_set(a: Array) -> Array:
            by_column = a.reshape(len(a), self.width, self.num_slots, *a.shape[2:])
            return by_column.swapaxes(1, 2).reshape(-1, self.width, *a.shape[2:])

        return jax.tree.map(by_set, self._pooled_estimate())

    def leave_out(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows blocks"]:
        xp = namespace(y, self.rows)
        at = self.num_slots * np.arange(self.width) + self._slots_without(x, taken)
        own, rows = jax.tree.map(lambda a: a[y[:, None], at], self._expected), xp.arange(len(y))
        kernel = partial(leave_out, self.family) if in_jax(rows) else self.family._leave_out
        return xp.where(self.informative, kernel(own, self.own_cells(x), rows, taken), 0)


def _repeated(tree: Any, times: int, axis: int = 0) -> Any:
    return jax.tree.map(lambda leaf: leaf.repeat(times, axis), tree)


def _log_evidence(
    family: Conjugate, own: Statistics, others: Others, strengths: Array
) -> Float[Array, "strengths entries"]:
    """Strengths too pass for columns."""
    size = others.rows.shape[1]
    family, (own, others) = (
        _repeated(family, len(strengths)),
        _repeated((own, others), len(strengths), axis=1),
    )
    lent = others.lent(family, namespace(strengths).tile(strengths, size))
    evidence = family._across(_evidence_given, (family._prior_of(lent),), (lent, own))
    return evidence.sum(0).reshape(size, -1).T


def _evidence_given(family: Conjugate, prior: Belief, lent: Statistics, own: Statistics) -> Array:
    return family.log_evidence(prior.update(lent), own)
