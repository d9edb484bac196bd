"""What `Categorical`, `Bernoulli` and `Binned` share: counts of levels under a Dirichlet prior."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.sparse
from jaxtyping import Float

from bayesnb.densities.lookup import Lookup, level_codes
from bayesnb.families import dirichlet
from bayesnb.families.base import Support
from bayesnb.families.conjugate import Scorer
from bayesnb.families.cumulants import Cumulants, of_log_gamma, powers_of
from bayesnb.families.dirichlet import Dirichlet, DirichletFamily
from bayesnb.families.likelihood import Parameters
from bayesnb.families.statistics import Statistics
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch, index_type, sums_at
from bayesnb.numerics.functions import Array, divide, in_jax, joins, log, log_sum_exp, namespace
from bayesnb.numerics.random import Random

CONCENTRATIONS = 2.0 ** np.arange(-4, 9)  # the means among which the calibrated method chooses
TABULATED = 2**18  # the most probabilities whose cumulants are worked out beforehand


class Discrete(DirichletFamily):
    axes: ClassVar = {"counts": ("levels",)}

    @property
    def _num_levels(self) -> int:
        return len(self.level_labels or "?")  # a column with no values still needs a valid Dirichlet

    @property
    def has_tails(self) -> bool:
        return False

    @property
    def _edges(self) -> Array | None:
        return None

    def _size(self, width: int) -> int:
        return self._num_levels

    def _codes(self, x: Array) -> Array:
        return level_codes(x, self._num_levels, self._edges)

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Categorical(probs=parameters["probs"])

    def cell_support(self, num_columns: int) -> Support | None:
        return None

    def as_observed(self, x: Array) -> Array:
        codes = self._codes(x)
        return namespace(codes).where(codes >= 0, codes, np.nan)

    def class_statistics(self, batch: Batch) -> Statistics:
        x, num_levels = batch.x, self._num_levels
        if scipy.sparse.issparse(x):
            zeros = batch.class_counts[:, None] - batch.by_entry(x.data != 0)
            return {"counts": np.stack([np.maximum(zeros, 0), batch.by_entry(x.data == 1)], -1)}
        checked = not in_jax(x) and x.dtype.kind in "iu" and self._edges is None
        codes = x if checked else self._codes(x)  # of which -1 and -2 count for nothing
        if in_jax(codes):
            counts = jax.lax.map(lambda level: batch.by_class(codes == level), jnp.arange(num_levels))
            return {"counts": jnp.moveaxis(counts, 0, -1)}
        shape = (batch.num_classes, codes.shape[1], num_levels + 2)
        size = math.prod(shape)
        cells = np.arange(2, size, shape[2], dtype=index_type(size)).reshape(shape[:2]).take(batch.y, axis=0)
        cells += codes.astype(cells.dtype, copy=False)
        weight = 1 if batch.weight is None else np.repeat(batch.weight, shape[1])
        return {"counts": sums_at(cells.ravel(), weight, shape)[..., 2:].copy()}

    def point_density(self, parameters: Parameters, width: int) -> Lookup:
        return Lookup.of(self._belief.from_site(parameters["probs"]), self._edges)

    def predictive(self, posterior: Dirichlet, width: int) -> Lookup:
        return Lookup.of(dirichlet.mean(posterior.concentration), self._edges)

    def leave_out(self, posterior: Dirichlet, x: Array, y: Array, taken: Array) -> Array:
        codes = self._codes(x)
        own = posterior.concentration[y[:, None], np.arange(codes.shape[1]), codes] - taken
        return log(divide(own, (posterior.concentration.sum(-1)[y] - taken) * (codes >= 0), otherwise=1))

    def _point_leave_out(self, statistics: Statistics, method: Point) -> Callable[..., Array]:
        counts, prior = statistics["counts"], self.prior(self.combine(statistics), method.alpha).concentration
        totals, strength, columns = counts.sum(-1), prior.sum(-1), np.arange(len(prior))

        def leave_out(x: Array, y: Array, taken: Array) -> Array:
            codes = self._codes(x)
            own = (counts[y[:, None], columns, codes] - taken).clip(0) + prior[columns, codes]
            shares = divide(own, (totals[y] - taken).clip(0) + strength, otherwise=1 / self._num_levels)
            return np.where(codes >= 0, log(shares), 0)

        return leave_out

    def conditioned(self, posterior: Dirichlet, rng: Random, draws: int, weight: Array) -> Scorer:
        num_classes, num_columns, num_levels = posterior.concentration.shape
        gammas, extra = posterior.gamma_draws(rng, draws)
        xp, total = namespace(gammas), log_sum_exp(gammas, 2)
        without, with_row = (
            table.transpose(1, 2, 0, 3).reshape(num_columns * num_levels, -1)
            for table in (gammas - total, xp.logaddexp(gammas, extra) - xp.logaddexp(total, extra))
        )

        def score(x: Array, chosen: Array, _: Random) -> Array:
            one_hot, shape = _one_hot(self._codes(x), num_levels, weight), (len(chosen), num_classes, draws)
            terms = [(one_hot @ table).reshape(shape).swapaxes(0, 1) for table in (with_row, without)]
            return xp.where(joins(chosen, num_classes), *terms)

        return score

    def cumulants(self, posterior: Dirichlet, weight: Array) -> Callable[[Array], Cumulants]:
        # A level's probability is Beta against the rest: its log is that of one Gamma less that of their sum.
        own, xp = posterior.concentration, namespace(posterior.concentration)
        total, weights = own.sum(-1, keepdims=True), powers_of(weight)[:, None, :, None]

        def of_levels(own: Array) -> Float[Array, "2 3 classes columns levels"]:
            return xp.stack([weights * (of_log_gamma(own + n) - of_log_gamma(total + n)) for n in (0, 1)])

        def of_cells(x: Array) -> Cumulants:
            codes = self._codes(x).T
            return (of_levels(own[:, np.arange(len(codes))[:, None], codes]) * (codes >= 0)).sum(3)

        @cache
        def table() -> Lookup:
            by_level = of_levels(own).reshape(-1, *own.shape[1:])
            return Lookup.of_scores(by_level, self._edges)

        if in_jax(own) or own.size > TABULATED:
            return of_cells
        return lambda x: table().on_host(x).T.reshape(2, 3, len(own), -1)

    def learned_options(self, statistics: Statistics, num_blocks: int) -> list[list[dict[str, Any]]]:
        """Centre each block's Dirichlet on its pooled frequencies, and choose its strength by the evidence.

        The log of the mean concentration is Normal(0, 1). A column that says nothing of the class gets a
        strong prior, under which all classes look alike.
        """
        if self.concentration is not None:
            return []
        num_classes, _, num_levels = statistics["counts"].shape
        by_block = statistics["counts"].reshape(num_classes, num_blocks, -1, num_levels)
        shape = num_levels * dirichlet.mean(by_block.sum((0, 2)) + 1)
        log_posterior = [
            dirichlet.log_evidence(mean * shape[:, None], by_block).sum((0, 2)) - np.log(mean) ** 2 / 2
            for mean in CONCENTRATIONS
        ]
        best = CONCENTRATIONS[np.argmax(log_posterior, axis=0), None] * shape
        return [[{"concentration": tuple(own)} for own in best.tolist()]]


def _one_hot(codes: Array, num_levels: int, weight: Array) -> Array:
    """(rows, columns · levels), with a column's weight at its level; sparse on the host."""
    if in_jax(codes):
        return ((codes[..., None] == jnp.arange(num_levels)) * weight[:, None]).reshape(len(codes), -1)
    rows, columns = np.nonzero(codes >= 0)
    entries = (weight[columns], (rows, columns * num_levels + codes[rows, columns]))
    return scipy.sparse.csr_array(entries, (len(codes), codes.shape[1] * num_levels))
