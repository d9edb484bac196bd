"""Families that are conjugate once one parameter is known. They sum over a grid of its values, exactly.

Their formulas broadcast, with the grid on a last axis. On the host they run once for each distinct cell.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int

from bayesnb.families.belief import BroadcastingBelief, Parameters, Statistics
from bayesnb.families.conjugate import Broadcasting, Scorer
from bayesnb.families.density import Density, columns_of, rows_of
from bayesnb.messages import quote
from bayesnb.methods import NUTS, SVI, Method, name_of
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, divide, in_jax, joins, log_sum_exp, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Random


class MixtureBelief(BroadcastingBelief):
    """A mixture of conjugate beliefs, one for each value of the grid."""

    @staticmethod
    @abstractmethod
    def of_cells(x: Array) -> Statistics:
        """Each cell's own statistics."""

    @abstractmethod
    def log_terms(self) -> Float[Array, "... grid"]:
        """Each component's part of the normaliser."""

    @abstractmethod
    def log_predictive(self, x: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def log_likelihood(parameters: Parameters, x: Array) -> Array: ...

    def log_normalizer(self) -> Array:
        return log_sum_exp(self.log_terms(), -1)[..., 0]

    def log_shares(self) -> Float[Array, "... grid"]:
        terms = self.log_terms()
        terms = terms - terms.max(-1, keepdims=True)
        return terms - log_sum_exp(terms, -1)

    def average(self, values: Float[Array, "... grid"]) -> Array:
        log_shares = self.log_shares()
        return (namespace(log_shares).exp(log_shares) * values).sum(-1)

    def pick(self, rng: Random, size: tuple[int, ...]) -> Int[Array, "..."]:
        """Draws of the component."""
        log_shares = self.log_shares()
        xp = namespace(log_shares)
        uniform = xp.exp(-rng.standard_exponential(size))
        return (xp.exp(log_shares).cumsum(-1)[..., :-1] <= uniform[..., None]).sum(-1)

    def with_cells(self, x: Array, weight: Array = 1.0) -> Self:
        """For each cell, the belief after that cell alone."""
        return self.update(scaled(self.of_cells(x), weight + 0 * x))


def scaled(statistics: Statistics, factor: Array) -> Statistics:
    """`factor` broadcasts with the count of rows. Other statistics may have a grid or levels after that."""
    axes = statistics["count"].ndim if "count" in statistics else -1
    last = factor[..., None] if np.ndim(factor) else factor
    return {name: a * (factor if a.ndim == axes else last) for name, a in statistics.items()}


def pseudo_statistics(pooled: Statistics, strength: Array) -> Statistics:
    """The statistics of `strength` rows that are spread as the whole column is."""
    return scaled(pooled, divide(strength, pooled["count"]))


class Mixture(Broadcasting):
    """Its kernels all follow from the formulas of its belief, which is `MixtureBelief`."""

    @property
    @abstractmethod
    def _belief(self) -> type[MixtureBelief]: ...

    @property
    def _unit(self) -> Array:
        """What the cells are multiplied by, before the belief sees them."""
        return 1.0

    def _cells(self, x: Array) -> Array:
        return self._as_observed(1.0 * plain(x)) * self._unit

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        return scaled(statistics, factor)

    def _class_statistics(self, batch: Batch) -> Statistics:
        x = self._cells(batch.x)
        if in_jax(x, batch.y, batch.weight):
            rows = scaled(self._belief.of_cells(jnp.nan_to_num(x)), ~jnp.isnan(x))
            sums = {name: batch.by_class(a.reshape(len(x), -1)) for name, a in rows.items()}
            return {name: a.reshape(-1, *rows[name].shape[1:]) for name, a in sums.items()}
        columns = []
        for values, at in _distinct(x):
            size = (batch.num_classes, len(values) + 1)
            counts = np.bincount(batch.y * size[1] + at, batch.weight, np.prod(size)).reshape(size)[:, :-1]
            columns.append({name: counts @ a for name, a in self._belief.of_cells(values).items()})
        return {name: np.stack([own[name] for own in columns], 1) for name in columns[0]}

    def log_base(self, statistics: Statistics) -> Array:
        return statistics["count"] * namespace(self._unit).log(self._unit)

    def _point_density(self, parameters: Parameters, width: int) -> Density:
        return MixtureDensity(family=self, by_class=parameters, weight=np.ones((width, 1)))

    def _predictive(self, posterior: MixtureBelief, width: int) -> Density:
        return MixtureDensity(family=self, by_class=posterior, weight=np.ones((width, 1)))

    def _leave_out(self, posterior: MixtureBelief, x: Array, y: Array, taken: Array) -> Array:
        x, (weights, weight_at) = self._cells(x), np.unique(taken[:, 0], return_inverse=True)
        terms, size = np.zeros(x.shape), _numbers_in(posterior)
        for j, (values, at) in enumerate(_distinct(x)):
            present, shape = at < len(values), (len(weights), len(values), y.max(initial=0) + 1)
            keys = np.ravel_multi_index((weight_at[present], at[present], y[present]), shape)
            cases, case_at = np.unique(keys, return_inverse=True)
            own = np.empty(len(cases))
            for some in row_chunks(len(cases), size, 2**18):
                w, v, c = np.unravel_index(cases[some], shape)
                own[some] = _at(posterior, c, j).with_cells(values[v], -weights[w]).log_predictive(values[v])
            terms[present, j] = own[case_at]
        return terms + ~np.isnan(x) * np.log(self._unit)

    def _conditioned(self, posterior: MixtureBelief, rng: Random, draws: int, weight: Array) -> Scorer:
        leaves = jax.tree.leaves(posterior)
        if in_jax(*leaves):
            return super()._conditioned(posterior, rng, draws, weight)
        num_classes, num_columns = leaves[0].shape[:2]
        shared = posterior.draw(rng, (draws, 1, num_classes, num_columns))

        def score(x: Array, chosen: np.ndarray, rng: Random) -> np.ndarray:
            scores, joined = np.zeros((num_classes, *chosen.shape)), joins(chosen, num_classes)
            for j, (values, at) in enumerate(_distinct(self._cells(x))):
                cells, belief = values[:, None], _at(posterior, slice(None), j)
                with_row = belief.with_cells(cells).draw(rng, (draws, len(values), num_classes))
                without = {name: a[:, :, :, j] for name, a in shared.items()}
                tables = (_and_missing(belief.log_likelihood(own, cells).T, 1) for own in (with_row, without))
                scores += weight[j] * np.where(joined, *(table[:, at] for table in tables))
            return scores

        return score

    def _check_options(self, name: str, width: int, method: Method) -> None:
        if isinstance(method, NUTS | SVI):
            raise ValueError(
                f"Column {quote(name)} has a family that sums over a grid, which method={name_of(method)!r} "
                "cannot move on. Use method='posterior': it is exact there, and samples any other families."
            )


def _distinct(x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each column's values, and its cells' positions among them. A missing cell's is one past the last."""
    for column in x.T:
        values, at = np.unique(column, return_inverse=True)
        yield values[~np.isnan(values)], at


def _and_missing(table: np.ndarray, axis: int) -> np.ndarray:
    return np.pad(table, [(0, int(own == axis)) for own in range(table.ndim)])


def _at(tree: Any, classes: Any, column: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[classes, column], tree)


def _numbers_in(tree: Any) -> int:
    """About how many a formula holds for one cell and class."""
    return max(64, *(leaf[0, 0].size for leaf in jax.tree.leaves(tree)))


@pytree
class MixtureDensity(Density):
    """On the host, it is worked out once for each distinct cell."""

    family: Mixture
    by_class: Any  # parameters, or a belief to average over, of (classes, columns, ...)

    def formula(self, column: Any, x: Float[Array, "rows 1"]) -> Float[Array, "rows classes"]:
        if isinstance(column, MixtureBelief):
            return column.log_predictive(x)
        return self.family._belief.log_likelihood(column, x)

    def take(self, columns: Array) -> Self:
        family, weight = jax.tree.map(lambda leaf: rows_of(leaf, columns), (self.family, self.weight))
        return type(self)(family=family, by_class=columns_of(self.by_class, columns), weight=weight)

    def by_block(self, x: Array) -> Array:
        x = self.family._cells(x)
        if x.shape[0] == 1:  # which may have a great many columns
            terms = self.formula(self.by_class, namespace(x).nan_to_num(x)).T[None]
        elif in_jax(x):
            columns = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), self.by_class), jnp.nan_to_num(x).T
            terms = jax.lax.map(lambda own: self.formula(own[0], own[1][:, None]), columns).swapaxes(0, 1)
        else:
            terms = np.stack(
                [self._of_values(j, values)[at] for j, (values, at) in enumerate(_distinct(x))], 1
            )
        xp = namespace(x)
        in_units = terms + (xp.log(self.family._unit) + xp.zeros_like(x))[..., None]
        return self.weight * xp.where(xp.isnan(x)[..., None], 0, in_units)

    def _of_values(self, j: int, values: np.ndarray) -> Float[np.ndarray, "values+1 classes"]:
        column, num_classes = _at(self.by_class, slice(None), j), len(jax.tree.leaves(self.by_class)[0])
        table = np.zeros((len(values) + 1, num_classes))
        for some in row_chunks(len(values), num_classes * _numbers_in(self.by_class), 2**18):
            table[some] = self.formula(column, values[some, None])
        return table


class OnGrid(dist.Distribution):
    """One of the positive `values`, with these log probabilities."""

    support = dist.constraints.positive  # type: ignore[assignment]
    pytree_data_fields = ("values", "log_shares")

    def __init__(self, values: Array, log_shares: Array) -> None:
        self.values, self.log_shares = jnp.asarray(values), jnp.asarray(log_shares)
        super().__init__(jnp.shape(log_shares)[:-1], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.values[
            jax.random.categorical(key, self.log_shares, shape=sample_shape + self.batch_shape)
        ]

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        nearest = abs(jnp.log(value[..., None] / self.values)).argmin(-1)
        return jnp.where(nearest[..., None] == jnp.arange(len(self.values)), self.log_shares, 0).sum(-1)
