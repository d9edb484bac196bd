"""Dirichlet beliefs about the tables of some trees, and the likelihood that such tables give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int

from bayesnb.families import cumulants
from bayesnb.families.base import site
from bayesnb.families.belief import BroadcastingBelief, Parameters, Spread, Statistics
from bayesnb.families.joint.forest_density import Codes, Flat, Forest, Tables, flat_logs
from bayesnb.families.joint.trees import Levels, depths
from bayesnb.families.levels.dirichlet import Dirichlet
from bayesnb.families.marginals import Marginalising
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import (
    Array,
    divide,
    fold,
    gammaln,
    in_jax,
    log,
    log_rising,
    log_sum_exp,
    namespace,
)
from bayesnb.numerics.random import Keys, Random, log_gamma_draws, new_seed


def as_sites(tables: Tables, levels: Levels) -> Parameters:
    return {f"probs_{j}": table for j, table in enumerate(levels.split(tables))}


def from_sites(parameters: Parameters) -> Tables:
    tables = [parameters[f"probs_{j}"] for j in range(len(parameters))]
    return namespace(*tables).concatenate(tables, -1)


def shown(tables: Tables, levels: Levels) -> Float[Array, "... codes levels"]:
    """What `summary` lists: one tree's tables; or of a star for each column, only the roots'."""
    if tables.shape[-3] == 1:
        return tables[..., 0, :, :]
    return tables[..., levels.columns, 0, np.arange(tables.shape[-1])][..., None, :]


@dataclass(frozen=True, eq=False)
class ForestBelief(BroadcastingBelief):
    """A Dirichlet over a column's levels for each tree and each code of its parent there."""

    concentration: Tables
    parents: Float[Array, "*classes trees columns"]  # the same in every class
    levels: Levels

    @cached_property
    def forest(self) -> Forest:
        return Forest(parents=self.parents.reshape(-1, *self.parents.shape[-2:])[0], levels=self.levels)

    @cached_property
    def totals(self) -> Tables:
        return self.levels.totals(self.concentration)

    @cached_property
    def mean(self) -> Tables:
        even = 1 / np.array(self.levels.sizes, self.concentration.dtype)[self.levels.columns]
        return divide(self.concentration, self.totals, otherwise=even)

    @cached_property
    def logs(self) -> Flat:
        """Of the mean, where it has classes on its first axis."""
        return flat_logs(self.mean)

    def update(self, statistics: Statistics) -> Self:
        concentration = self.concentration + self.forest.tabulate(statistics["counts"])
        parents = self.parents + 0 * concentration[..., 0, :1]
        return replace(self, concentration=concentration, parents=parents)

    def log_normalizer(self) -> Array:
        own, totals = self.concentration, self.levels.sums(self.concentration)
        return gammaln(own).sum((-3, -2, -1)) - gammaln(totals).sum((-3, -2, -1))

    def log_evidence(self, statistics: Statistics) -> Array:
        """The gain in `log_normalizer`, with all its digits."""
        own, counts = self.concentration, self.forest.tabulate(statistics["counts"])
        return (
            log_rising(own, counts).sum() - log_rising(self.levels.sums(own), self.levels.sums(counts)).sum()
        )

    def point(self) -> Parameters:
        return as_sites(self.mean, self.levels)

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        tables = as_sites(self.concentration, self.levels).items()
        return {name: site(name, dist.Dirichlet(a), (*shape, *a.shape[-3:-1])) for name, a in tables}

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        gammas = self._gammas(rng, size)
        return as_sites(gammas / self.levels.totals(gammas), self.levels)

    def _gammas(self, rng: Random, size: tuple[int, ...]) -> Tables:
        shape = np.broadcast_shapes((*size, 1, 1, 1), self.concentration.shape)
        logs = log_gamma_draws(rng, self.concentration, shape)
        return namespace(logs).exp(logs.clip(0.85 * float(np.log(np.finfo(logs.dtype).tiny))))

    def spreads(self) -> dict[str, Spread]:
        """Each level is Beta against the rest."""
        own = shown(self.concentration, self.levels)
        spread = Dirichlet(np.stack([own, self.strength("probs") - own], -1)).spreads()["probs"]
        return {
            "probs": Spread(spread.mean[..., 0], spread.quantile, tuple(a[..., 0] for a in spread.arrays))
        }

    def strength(self, parameter: str) -> Array:
        return shown(self.totals, self.levels)

    # Rows, for a belief with classes on its first axis

    def left_out(self, codes: Codes, y: Array, taken: Array) -> Float[np.ndarray, "rows 1"]:
        """A row changes only the entries that it has with their parents, and these are factors of the sum."""
        forest, rows, places = self.forest, np.arange(len(y)), self.forest.places(codes)
        own, totals = (
            a.reshape(len(a), -1)[y[:, None, None], places] for a in (self.concentration, self.totals)
        )
        taken = taken[..., None] * (places >= 0)
        change = log(1 - taken / own) - log(1 - taken / totals)
        by_tree = forest.by_tree(self.logs, codes, places)[rows, :, y] + change.sum(2)
        return forest.mean(by_tree[..., None], codes)

    def conditioned(
        self, codes: Codes, chosen: Int[Array, "rows draws"], rng: Random
    ) -> Float[Array, "classes rows draws"]:
        """A row joins one tree of its class, chosen by its predictive: Gamma(a + 1) is Gamma(a) + Exp(1)."""
        forest, places, xp = self.forest, self.forest.places(codes), namespace(codes, self.concentration)
        ladder = self._ladder(codes, places)
        rows, trees, classes = map(np.arange, (len(codes), len(forest.parents), ladder.shape[2]))

        def of_draw(rng: Random, y: Array) -> Float[Array, "classes rows"]:
            gammas = self._gammas(rng, ())
            totals, tree = self.levels.totals(gammas), (ladder[rows, :, y] <= rng.random(1)).sum(1)
            at = y[:, None], places[rows, tree]
            extra = rng.standard_exponential((codes.shape[1],)) * (at[1] >= 0)
            own, total = (xp.log1p(extra / a.reshape(len(a), -1)[at]).sum(1) for a in (gammas, totals))
            joined = (tree[:, None] == trees)[..., None] & (y[:, None, None] == classes)
            gain = joined * (own - total)[:, None, None]
            by_tree = forest.by_tree(flat_logs(gammas / totals), codes, places) + gain
            return forest.mean(by_tree, codes).T

        if not in_jax(ladder):
            return np.stack([of_draw(rng, y) for y in chosen.T], -1)
        keys = jax.random.split(jax.random.key(new_seed(rng)), chosen.shape[1])
        scores = jax.lax.map(lambda draw: of_draw(Keys(draw[0], ladder.dtype), draw[1]), (keys, chosen.T))
        return jnp.moveaxis(scores, 0, -1)

    def _ladder(self, codes: Codes, places: Array) -> Float[Array, "rows trees-1 classes"]:
        """The distribution function of the tree that a row joins."""
        forest = self.forest
        predictive = forest.by_tree(self.logs, codes, places) + forest.log_shares(codes, self.mean.dtype)
        return namespace(predictive).exp(predictive - log_sum_exp(predictive, 1)).cumsum(1)[:, :-1]

    def by_cumulants(self, rng: Random, draws: int) -> Callable[[Codes, Array], np.ndarray]:
        """`conditioned` for stars on the host, with a draw for each tree's score and none for its tables."""
        forest, (num_classes, num_trees) = self.forest, self.concentration.shape[:2]
        table = _of_log_gammas(self.concentration)
        table -= _of_log_gammas(self.totals)
        draw = cumulants.drawing(rng, np.zeros((2, num_trees * num_classes, draws)))
        picks = rng.random(draws)[:, None]

        def of_chunk(codes: Codes, chosen: Array) -> Float[np.ndarray, "rows classes*draws"]:
            places, rows = forest.places(codes), len(codes)
            tree = (self._ladder(codes, places)[np.arange(rows)[:, None], :, chosen] <= picks).sum(2)
            sums = forest.by_tree(table, codes, places).reshape(rows, num_trees, 2, 3, num_classes)
            scores = draw(sums.transpose(2, 3, 1, 4, 0).reshape(2, 3, -1, rows), tree * num_classes + chosen)
            return forest.mean(scores.swapaxes(0, 1).reshape(rows, num_trees, -1), codes)

        def score(codes: Codes, chosen: Array) -> Float[np.ndarray, "classes rows draws"]:
            chunks = row_chunks(len(codes), num_trees * (num_trees + num_classes * draws), 2**20)
            scores = np.empty((len(codes), num_classes * draws))
            for rows in chunks if len(codes) else ():
                scores[rows] = of_chunk(codes[rows], chosen[rows])
            return scores.reshape(-1, num_classes, draws).swapaxes(0, 1)

        return score


def _of_log_gammas(shapes: Tables) -> Float[np.ndarray, "entries+1 2*3*classes"]:
    """Their cumulants, without a row and with it, laid out like `Flat`. Few counts are distinct."""
    distinct, places = np.unique(shapes.reshape(len(shapes), -1).T, return_inverse=True)
    each = cumulants.rough(np.concatenate([cumulants.of_log_gamma(distinct + n) for n in (0, 1)]))
    by_entry = each.T[places.reshape(-1, len(shapes))].swapaxes(1, 2)
    return np.pad(by_entry, ((0, 1), (0, 0), (0, 0))).reshape(len(by_entry) + 1, -1)


class ForestDistribution(Marginalising):
    """A row's codes come from one of the trees, picked evenly."""

    pytree_data_fields = ("probs", "forest")

    def __init__(self, probs: Tables, forest: Forest) -> None:
        self.probs, self.forest = probs, forest
        super().__init__(probs.shape[:-3], (len(forest.levels.sizes),), validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        codes = dist.constraints.integer_interval(0, np.array(self.forest.levels.sizes) - 1)
        return dist.constraints.independent(codes, 1)

    def log_prob_of(self, value: Array, present: Array) -> Array:
        def of_row(probs: Tables, codes: Array) -> Array:
            return self.forest.log_prob(flat_logs(probs[None]), codes[None])[0, 0]

        codes = jnp.where(present, value, -1).astype(jnp.int32)
        return jnp.vectorize(of_row, signature="(t,c,l),(j)->()")(self.probs, codes)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        levels, shape = self.forest.levels, (*sample_shape, *self.batch_shape)

        def of_row(probs: Tables, tree: Array, uniform: Array) -> Array:
            parents = jnp.asarray(self.forest.parents, jnp.int32)[tree]
            ladder = levels.padded(probs[tree]).cumsum(-1)

            def step(codes: Array, j: Array) -> Array:  # a root finds its own code still 0
                rungs = ladder[codes[parents[j]], j]
                return codes.at[j].set((rungs < uniform[j] * rungs[-1]).sum(dtype=jnp.int32))

            return fold(step, jnp.zeros_like(parents), jnp.argsort(depths(parents)))

        first, second = jax.random.split(key)
        trees = jax.random.randint(first, shape, 0, self.probs.shape[-3])
        uniform = 1 - jax.random.uniform(second, (*shape, *self.event_shape))
        return jnp.vectorize(of_row, signature="(t,c,l),(),(j)->(j)")(self.probs, trees, uniform)
