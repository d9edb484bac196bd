"""What `Multinomial` and `Text` share: a row is a sequence of tokens, and its cells count them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse
from numpyro.distributions import constraints
from scipy import special

from bayesnb.densities.sparse import DirichletTokens, Tokens
from bayesnb.families import dirichlet
from bayesnb.families.base import Parameters, Support
from bayesnb.families.conjugate import Conjugate, Scorer, joins
from bayesnb.families.statistics import Labelled, TokenCounts
from bayesnb.methods import Point
from bayesnb.numerics.cells import entry_rows, sum_entries
from bayesnb.numerics.functions import Array, divide, log, log_gamma_draws, log_rising, namespace, weigh


class TokenSequence(dist.Distribution):
    """A multinomial without its coefficient, for counts of any total. Only `sample` uses `length`."""

    arg_constraints: ClassVar[dict[str, Any]] = {"probs": constraints.simplex}  # type: ignore[misc]
    support = constraints.independent(constraints.nonnegative, 1)
    pytree_aux_fields = ("length",)

    def __init__(self, probs: Array, length: int) -> None:
        self.probs, self.length = probs, length
        super().__init__(batch_shape=probs.shape[:-1], event_shape=probs.shape[-1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        # Not `shape=`, which has the token axis in some versions of JAX and lacks it in others.
        probs = jnp.broadcast_to(self.probs, self.shape(sample_shape))
        return jax.random.multinomial(key, self.length, probs)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return weigh(jnp.asarray(value), log(self.probs)).sum(-1)


@dataclass(frozen=True, kw_only=True, repr=False)
class TokenFamily(Conjugate):
    """Once fitted, `concentration` is an array of (classes or 1, columns)."""

    concentration: Any = None
    _length: Any = field(default=1, init=False, compare=False)  # the mean number of tokens in a row

    _hyperparameters = ("concentration",)

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        return {
            "probs": numpyro.sample(
                "probs", dist.Dirichlet(self.concentration).expand([num_classes]).to_event()
            )
        }

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return TokenSequence(parameters["probs"], max(round(float(self._length)), 1))

    def _is_joint(self, num_columns: int) -> bool:
        return True

    def _support(self, num_columns: int) -> Support:
        return Support(lambda x: x >= 0, "counts of at least 0")

    def _cells(self, x: Array) -> Array:
        return namespace(x).where(x > 0, x, 0)  # a missing count is tokens that were not seen

    def _statistics(self, rows: Labelled) -> TokenCounts:
        if scipy.sparse.issparse(rows.x):
            return TokenCounts(rows.by_entry(rows.x.data), rows.class_weights())
        return TokenCounts(rows.by_class(self._cells(rows.x)), rows.by_class(jnp.ones_like(rows.x[:, :1])))

    def _prior(self, statistics: TokenCounts, alpha: float = 1.0) -> Self:
        given = np.asarray(alpha if self.concentration is None else self.concentration, float)
        length = divide(statistics.counts.sum(), statistics.rows.sum())
        return self._with(
            concentration=np.broadcast_to(given, (1, statistics.counts.shape[1])), _length=length
        )

    def _update(self, statistics: TokenCounts) -> Self:
        counts = statistics.counts
        return self._with(concentration=counts + self.concentration.astype(counts.dtype))

    def _start(self, statistics: TokenCounts) -> Parameters:
        return {"probs": dirichlet.mean(self._update(statistics).concentration)}

    def _point(self, statistics: TokenCounts, method: Point) -> Parameters:
        return self._prior(statistics, method.alpha)._start(statistics)

    def _density(self, parameters: Parameters) -> Tokens:
        return Tokens(log_probs=log(parameters["probs"]).T.copy(), weight=np.ones((1, 1)))

    def _log_likelihood_of(self, parameters: Parameters, statistics: TokenCounts) -> Array:
        return weigh(statistics.counts, log(parameters["probs"])).sum()

    def _log_evidence(self, statistics: TokenCounts) -> Array:
        return dirichlet.log_evidence(self.concentration, statistics.counts)[:, None]

    def _predictive(self) -> DirichletTokens:
        return DirichletTokens(
            log_concentration=log(self.concentration).T.copy(),
            total_concentration=self.concentration.sum(1),
            weight=np.ones((1, 1)),
        )

    def _leave_out(self, x: Array, y: Array, taken: Array) -> Array:
        rows, lengths = entry_rows(x), x.sum(1)[:, None]
        whole = self.concentration[y[rows], x.indices]
        left = np.maximum(whole - taken[rows, 0] * x.data, whole * 1e-16)
        total = self.concentration.sum(1)[y, None] - taken * lengths
        return sum_entries(x, log_rising(left, x.data)[:, None]) - log_rising(total, lengths)

    def _draw(self, rng: np.random.Generator, draws: int, shape: tuple[int, int]) -> Parameters:
        return {"probs": dirichlet.draw(rng, self.concentration, (draws, *shape))}

    def _conditioned(self, rng: np.random.Generator, draws: int, weight: np.ndarray) -> Scorer:
        totals = self.concentration.sum(1, keepdims=True)

        def score(x: Array, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            # Only the words in these rows are drawn; all others together are one more Gamma draw.
            words, positions = np.unique(x.indices, return_inverse=True)
            used = self.concentration[:, words]
            shapes = np.hstack([used, np.maximum(totals - used.sum(1, keepdims=True), 1e-300)])
            gammas = log_gamma_draws(rng, shapes[..., None], (*shapes.shape, draws))
            total, lengths = special.logsumexp(gammas, axis=1), x.sum(1)[:, None]
            counts = scipy.sparse.csr_array((x.data, positions, x.indptr), (x.shape[0], shapes.shape[1]))
            without = np.stack([counts @ g - lengths * t for g, t in zip(gammas, total, strict=True)])
            # The row's own counts add a Gamma draw to each of its words, and so to the total.
            each, own = np.arange(draws), x.data[:, None]
            extra = log_gamma_draws(rng, np.maximum(own, 1e-300), (x.nnz, draws))
            grown = np.logaddexp(gammas[chosen[entry_rows(x)], positions[:, None], each], extra)
            grown_total = np.logaddexp(total[chosen, each], log(sum_entries(x, np.exp(extra))))
            joined = sum_entries(x, own * grown) - lengths * grown_total
            return weight[0] * np.where(joins(chosen, len(totals)), joined, without)

        return score

    def _marginals(self) -> dict[str, tuple[Array, Callable[[float], Array]]]:
        return {"probs": dirichlet.marginals(self.concentration)}

    def _strength(self, parameter: str) -> Array:
        return self.concentration.sum(1, keepdims=True)
