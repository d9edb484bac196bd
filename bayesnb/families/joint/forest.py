"""Levels that depend on one other column's, besides the class: `TreeAugmented` and `OneDependence`."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int

from bayesnb.families import cumulants
from bayesnb.families.base import Family, site
from bayesnb.families.belief import BroadcastingBelief, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Broadcasting, Entries, Scorer
from bayesnb.families.joint.trees import (
    Codes,
    Flat,
    Forest,
    ForestDensity,
    LevelEncoder,
    Levels,
    Tables,
    depths,
    flat_logs,
    information,
    maximum_spanning_tree,
    pair_counts,
)
from bayesnb.families.levels.categorical import Binned, Categorical, is_monotone, quantile_edges
from bayesnb.families.levels.dirichlet import Dirichlet
from bayesnb.families.marginals import Marginalising
from bayesnb.messages import check_number, quote
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import TwoFloats
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import (
    Array,
    diagonal,
    divide,
    fold,
    gammaln,
    in_jax,
    log,
    log_rising,
    log_sum_exp,
    namespace,
    weigh,
)
from bayesnb.numerics.random import Keys, Random, log_gamma_draws, new_seed

CONCENTRATIONS = 2.0 ** np.arange(-4, 4)  # among which the calibrated method chooses
MOST_COUNTS = 2**26
NO_EDGE = float(np.finfo(np.float32).max)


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
        of_totals = log_rising(self.levels.sums(own), self.levels.sums(counts))
        return log_rising(own, counts).sum() - of_totals.sum()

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
        cdf = self._tree_cdf(codes, places)
        rows, trees, classes = map(np.arange, (len(codes), len(forest.parents), cdf.shape[2]))

        def of_draw(rng: Random, y: Array) -> Float[Array, "classes rows"]:
            gammas = self._gammas(rng, ())
            totals, tree = self.levels.totals(gammas), (cdf[rows, :, y] <= rng.random(1)).sum(1)
            at = y[:, None], places[rows, tree]
            extra = rng.standard_exponential((codes.shape[1],)) * (at[1] >= 0)
            own, total = (xp.log1p(extra / a.reshape(len(a), -1)[at]).sum(1) for a in (gammas, totals))
            joined = (tree[:, None] == trees)[..., None] & (y[:, None, None] == classes)
            gain = joined * (own - total)[:, None, None]
            by_tree = forest.by_tree(flat_logs(gammas / totals), codes, places) + gain
            return forest.mean(by_tree, codes).T

        if not in_jax(cdf):
            return np.stack([of_draw(rng, y) for y in chosen.T], -1)
        keys = jax.random.split(jax.random.key(new_seed(rng)), chosen.shape[1])
        scores = jax.lax.map(lambda draw: of_draw(Keys(draw[0], cdf.dtype), draw[1]), (keys, chosen.T))
        return jnp.moveaxis(scores, 0, -1)

    def _tree_cdf(self, codes: Codes, places: Array) -> Float[Array, "rows trees-1 classes"]:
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
            tree = (self._tree_cdf(codes, places)[np.arange(rows)[:, None], :, chosen] <= picks).sum(2)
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
    each = cumulants.single_precision(np.concatenate([cumulants.of_log_gamma(distinct + n) for n in (0, 1)]))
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
            cdf = levels.padded(probs[tree]).cumsum(-1)

            def step(codes: Array, j: Array) -> Array:  # a root finds its own code still 0
                own = cdf[codes[parents[j]], j]
                return codes.at[j].set((own < uniform[j] * own[-1]).sum(dtype=jnp.int32))

            return fold(step, jnp.zeros_like(parents), jnp.argsort(depths(parents)))

        first, second = jax.random.split(key)
        trees = jax.random.randint(first, shape, 0, self.probs.shape[-3])
        uniform = 1 - jax.random.uniform(second, (*shape, *self.event_shape))
        return jnp.vectorize(of_row, signature="(t,c,l),(),(j)->(j)")(self.probs, trees, uniform)


class CoarseBinned(Binned):
    """Rows must fill a table of two columns' bins, so it takes fewer; unless each value can have its own."""

    def _with_cells(self, x: np.ndarray, weight: np.ndarray | None) -> Any:
        edges, present = quantile_edges(x, weight), ~np.isnan(x)
        if len(edges) + 1 < len(np.unique(x[present])):
            rows = present.sum() if weight is None else weight[present].sum()
            edges = quantile_edges(x, weight, int(np.clip(round(rows**0.25), 4, 32)))
        return Binned(edges=edges.tolist())


@dataclass(frozen=True, kw_only=True, repr=False)
class ForestFamily(Broadcasting):
    """The statistic `counts` of every two levels, from which each tree takes those of its edges."""

    concentration: float | None = None
    parts: Sequence[Family] | Family | None = None
    parents: Any = field(default=None, init=False, compare=False)  # in the fitted family, (trees, columns)

    reads, joint = "parts", True
    axes: ClassVar = {"counts": ("levels", "levels")}
    strengths = ("concentration",)

    def __post_init__(self) -> None:
        if self.concentration is not None:
            check_number("concentration", self.concentration, least=0)
        if self.parts is not None:
            vars(self).update(
                parts=tuple(self.parts) if isinstance(self.parts, list | tuple) else (self.parts,)
            )
            for part in self._parts or [self.parts]:
                if is_monotone(part):
                    raise ValueError(
                        "A part cannot be monotone, since its log odds depend on its parent column. "
                        "Take that column out of the block."
                    )
                if type(part) not in (Categorical, Binned) or part.concentration is not None:
                    raise ValueError(
                        f"parts must be Categorical or Binned families with no concentration of their own, "
                        f"not {quote(part)}. Give one for each column, or one for all."
                    )

    @abstractmethod
    def trees(self, counts: Float[Array, "classes levels levels"]) -> Int[Array, "trees columns"]:
        """In each tree, each column's parent. A root is its own."""

    def _hyperparameters(self) -> dict[str, Any]:
        return super()._hyperparameters() | ({} if self.parents is None else {"parents": self.parents})

    def _check_options(self, name: str, width: int, method: Method) -> None:
        if not isinstance(method, Point) and not in_jax(self.concentration) and self.concentration == 0:
            raise ValueError(
                f"Column {quote(name)} has concentration 0, which is no prior. "
                "Raise it, or use method='point'."
            )

    def _learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        return [[{"concentration": own}] for own in CONCENTRATIONS.tolist() if self.concentration is None]

    # The cells

    @property
    def _readers(self) -> Sequence[Family | None]:
        return self._parts or [None]

    def _with_readers(self, name: str, columns: Sequence[int], default: Callable[[int], Family]) -> Self:
        """For the block of this name, with a part for each column."""
        usual = {"levels": Categorical(), "numbers": CoarseBinned()}
        parts = self._parts or tuple(usual.get(default(j).reads) for j in columns)
        parts *= len(columns) if len(parts) == 1 else 1
        if None in parts:
            raise ValueError(
                f"{type(self).__name__} takes levels and numbers, but column {parts.index(None) + 1} of the "
                f"block of {quote(name)} holds neither. Name the block's columns in a tuple without it."
            )
        if len(parts) != len(columns):
            raise ValueError(
                f"{type(self).__name__} has {len(parts)} parts for {len(columns)} columns. "
                "Give one for each, or one for all."
            )
        return self._with_options(parts=parts)

    @property
    def _parts(self) -> Any:
        return self.parts

    @property
    def _edges(self) -> list[Array]:
        """For each column. A level's code counts as a number."""
        return [
            namespace(part.edges).ravel(part.edges)
            if part.reads == "numbers"
            else np.arange(1, len(part.levels))
            for part in self._parts
        ]

    @property
    def _levels(self) -> Levels:
        return Levels(tuple(len(edges) + 1 for edges in self._edges))

    @property
    def _encoder(self) -> LevelEncoder:
        edges, levels = self._edges, self._levels
        xp, most = namespace(*edges), max(levels.sizes)
        padded = xp.stack([xp.concatenate([own, np.full(most - len(own), NO_EDGE)]) for own in edges])
        return LevelEncoder(
            edges=TwoFloats.of(padded),
            is_cut=tuple(part.reads == "numbers" for part in self._parts),
            levels=levels,
        )

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return ForestDistribution(from_sites(parameters), Forest(parents=self.parents, levels=self._levels))

    def _marginalises(self, num_columns: int) -> bool:
        return True

    def _as_observed(self, x: Array) -> Array:
        codes = self._encoder(x)
        return namespace(codes).where(codes >= 0, codes, np.nan)

    def _class_statistics(self, batch: Batch) -> Statistics:
        levels = self._levels
        if batch.num_classes * len(levels.sizes) * max(levels.sizes) * sum(levels.sizes) > MOST_COUNTS:
            raise ValueError(
                f"{type(self).__name__} counts every two levels, and {len(levels.sizes):,} columns of up to "
                f"{max(levels.sizes):,} levels in {batch.num_classes:,} classes are too many. Give it fewer "
                "columns, and none of identifiers."
            )
        return {"counts": pair_counts(replace(batch, x=self._encoder(batch.x)), levels)}

    def _num_values(self, statistics: Statistics, width: int) -> Array:
        return self._levels.sums(diagonal(statistics["counts"]))

    # The posterior

    def _fitted_to(self, statistics: Statistics) -> Self:
        return self._with_options(parents=self.trees(statistics["counts"]).astype(statistics["counts"].dtype))

    def prior(self, pooled: Statistics) -> ForestBelief:
        return self._prior_of({"counts": pooled["counts"][None]})

    def _prior_of(self, statistics: Statistics, alpha: Array = 1.0) -> ForestBelief:
        """The trees belong to the prior, and are derived from the counts whenever it is asked for."""
        parents, levels = self._fitted_to(statistics).parents, self._levels
        given = alpha if self.concentration is None else self.concentration
        zeros = namespace(parents, given).zeros(
            (len(parents), max(levels.sizes), sum(levels.sizes)), parents.dtype
        )
        return ForestBelief(zeros + given, parents, levels)

    def _point_estimate(self, statistics: Statistics, method: Point) -> Parameters:
        return self._prior_of(statistics, method.alpha).update(statistics).point()

    def _density(self, probs: Tables, forest: Forest) -> ForestDensity:
        return ForestDensity(
            logs=flat_logs(probs), forest=forest, encoder=self._encoder, weight=np.ones((1, 1))
        )

    def _point_density(self, parameters: Parameters, width: int) -> ForestDensity:
        return self._density(from_sites(parameters), Forest(parents=self.parents, levels=self._levels))

    def _predictive(self, posterior: ForestBelief, width: int) -> ForestDensity:
        return self._density(posterior.mean, posterior.forest)

    def log_predictive(self, belief: Any, x: Array) -> Array:
        return belief.forest.log_prob(flat_logs(belief.mean[None]), self._encoder(x[None]))[0, 0]

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array:
        counts = self._prior_of(statistics).forest.tabulate(statistics["counts"])
        return weigh(counts, log(from_sites(parameters))).sum()

    def _leave_out(self, posterior: ForestBelief, x: Array, y: Array, taken: Array) -> Array:
        codes, chunks = self._encoder(x), posterior.forest.chunks(len(y), len(posterior.parents))
        return np.concatenate([posterior.left_out(codes[rows], y[rows], taken[rows]) for rows in chunks])

    def _conditioned(self, posterior: ForestBelief, rng: Random, draws: int, weight: Array) -> Scorer:
        return lambda x, chosen, rng: weight[0] * posterior.conditioned(self._encoder(x), chosen, rng)

    # Its summary

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        return {"probs": shown(from_sites(parameters), self._levels)}

    def _entries(self, parameter: str, parts: Sequence[Family], names: Sequence[Any]) -> Entries:
        levels = self._levels
        labels = np.fromiter((label for part in parts for label in part._level_labels or [None]), object)
        if len(self.parents) > 1:
            return Entries(levels.columns[None], labels)
        parents, codes = self.parents[0].astype(int)[levels.columns], np.arange(max(levels.sizes))[:, None]
        exist, has_parent = Forest(parents=self.parents, levels=levels).entries[0], parents != levels.columns
        return Entries(
            column=np.where(exist, levels.columns, -1),
            level=labels,
            parent=np.where(has_parent, np.fromiter(names, object)[parents], None),
            parent_level=np.where(has_parent, labels[(levels.starts[parents] + codes) * exist], None),
        )


class TreeAugmented(ForestFamily, name="TreeAugmented"):
    """Each column's level depends on the class and on its parent in a tree (Friedman and others, 1997).

    The tree has the greatest mutual information within the classes, and the block's first column for its
    root. For each level of the parent, the column's probabilities are Dirichlet(concentration), as in
    `Categorical`. `parts` says how to read the columns: a `Categorical` or a `Binned` for each, or one for
    all. By default n numbers are cut at quantiles into about n^(1/4) bins, from 4 to 32, unless there are
    so few values that `Binned` would give each its own.

    >>> table = bnb.fit(tennis, "play", families=bnb.TreeAugmented()).summary()
    >>> table[["column", "class", "level", "parent", "parent_level", "estimate"]].tail(1)
       column class level   parent parent_level  estimate
    19   wind   yes  weak  outlook        sunny       0.5
    """

    def trees(self, counts: Array) -> Array:
        rows = diagonal(counts).sum() / len(self._parts)
        rounding = 16 * np.finfo(counts.dtype).eps * rows * (1 + abs(log(rows).clip(-1e3)))
        return maximum_spanning_tree(information(counts, self._levels, self._levels), rounding)[None]

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        return belief.log_evidence(statistics)


class OneDependence(ForestFamily, name="OneDependence"):
    """The mean of the models in which one column is the parent of all others (AODE; Webb and others, 2005).

    Each of these models learns from all rows. The options are those of `TreeAugmented`.

    >>> bnb.fit(tennis, "play", families=bnb.OneDependence()).predict(tennis)[2]
    'yes'
    """

    def trees(self, counts: Array) -> Array:
        columns = namespace(counts).arange(len(self._parts))
        return columns[:, None] + 0 * columns

    def _conditioned(self, posterior: ForestBelief, rng: Random, draws: int, weight: Array) -> Scorer:
        own = posterior.concentration
        if in_jax(own) or len(self._parts) == 1 or own.size * draws <= cumulants.ROOM:
            return super()._conditioned(posterior, rng, draws, weight)
        score = posterior.by_cumulants(rng, draws)
        return lambda x, chosen, _: weight[0] * score(self._encoder(x), chosen)

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        raise ValueError(
            "OneDependence has no log_evidence: it averages models that have each learned from all rows. "
            "Compare by `loo`."
        )
