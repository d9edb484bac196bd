"""Levels that depend on one other column's, besides the class: `TreeAugmented` and `OneDependence`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int

from bayesnb.families import cumulants
from bayesnb.families.base import Family
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.conjugate import Broadcasting, Entries, Scorer
from bayesnb.families.joint.forest_belief import ForestBelief, ForestDistribution, from_sites, shown
from bayesnb.families.joint.forest_density import Coder, Forest, ForestDensity, Tables, flat_logs
from bayesnb.families.joint.trees import Levels, heaviest_tree, information, pair_counts
from bayesnb.families.levels.categorical import Binned, Categorical, quantile_edges
from bayesnb.messages import check_number, quote
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import TwoFloats
from bayesnb.numerics.functions import Array, diagonal, in_jax, log, namespace, weigh
from bayesnb.numerics.random import Random

CONCENTRATIONS = 2.0 ** np.arange(-4, 4)  # among which the calibrated method chooses
MOST_COUNTS = 2**26
NO_EDGE = float(np.finfo(np.float32).max)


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

    def _part_for(self, default: Any) -> Family | None:
        return {"levels": Categorical(), "numbers": CoarseBinned()}.get(default.reads)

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
    def _coder(self) -> Coder:
        edges, levels = self._edges, self._levels
        xp, most = namespace(*edges), max(levels.sizes)
        padded = xp.stack([xp.concatenate([own, np.full(most - len(own), NO_EDGE)]) for own in edges])
        return Coder(
            edges=TwoFloats.of(padded),
            is_cut=tuple(part.reads == "numbers" for part in self._parts),
            levels=levels,
        )

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return ForestDistribution(from_sites(parameters), Forest(parents=self.parents, levels=self._levels))

    def _marginalises(self, num_columns: int) -> bool:
        return True

    def _as_observed(self, x: Array) -> Array:
        codes = self._coder(x)
        return namespace(codes).where(codes >= 0, codes, np.nan)

    def _class_statistics(self, batch: Batch) -> Statistics:
        levels = self._levels
        if batch.num_classes * len(levels.sizes) * max(levels.sizes) * sum(levels.sizes) > MOST_COUNTS:
            raise ValueError(
                f"{type(self).__name__} counts every two levels, and {len(levels.sizes):,} columns of up to "
                f"{max(levels.sizes):,} levels in {batch.num_classes:,} classes are too many. Give it fewer "
                "columns, and none of identifiers."
            )
        return {"counts": pair_counts(replace(batch, x=self._coder(batch.x)), levels)}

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
        return ForestDensity(logs=flat_logs(probs), forest=forest, coder=self._coder, weight=np.ones((1, 1)))

    def _point_density(self, parameters: Parameters, width: int) -> ForestDensity:
        return self._density(from_sites(parameters), Forest(parents=self.parents, levels=self._levels))

    def _predictive(self, posterior: ForestBelief, width: int) -> ForestDensity:
        return self._density(posterior.mean, posterior.forest)

    def log_predictive(self, belief: Any, x: Array) -> Array:
        return belief.forest.log_prob(flat_logs(belief.mean[None]), self._coder(x[None]))[0, 0]

    def _log_likelihood_of(self, parameters: Parameters, statistics: Statistics) -> Array:
        counts = self._prior_of(statistics).forest.tabulate(statistics["counts"])
        return weigh(counts, log(from_sites(parameters))).sum()

    def _leave_out(self, posterior: ForestBelief, x: Array, y: Array, taken: Array) -> Array:
        codes, chunks = self._coder(x), posterior.forest.chunks(len(y), len(posterior.parents))
        return np.concatenate([posterior.left_out(codes[rows], y[rows], taken[rows]) for rows in chunks])

    def _conditioned(self, posterior: ForestBelief, rng: Random, draws: int, weight: Array) -> Scorer:
        return lambda x, chosen, rng: weight[0] * posterior.conditioned(self._coder(x), chosen, rng)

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

    @property
    def _tree(self) -> np.ndarray:
        return self.parents[0].astype(int)

    def trees(self, counts: Array) -> Array:
        rows = diagonal(counts).sum() / len(self._parts)
        rounding = 16 * np.finfo(counts.dtype).eps * rows * (1 + abs(log(rows).clip(-1e3)))
        return heaviest_tree(information(counts, self._levels, self._levels), rounding)[None]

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
        return lambda x, chosen, _: weight[0] * score(self._coder(x), chosen)

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        raise ValueError(
            "OneDependence has no log_evidence: it averages models that have each learned from all rows. "
            "Compare by `loo`."
        )
