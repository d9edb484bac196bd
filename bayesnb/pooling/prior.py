"""The prior on the pool's weights. It expects little of noise, and shares one weight among copies."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import Array, divide, in_jax, namespace
from bayesnb.pooling.pool import Labels, NormalPrior, Pooled, Scores, contrasts, temperature

WEIGHTS = tuple(0.4**k for k in range(7))  # at which a view is tried by itself
CHANCE_GAIN = 1.5  # nats that a column must gain before it is evidence against noise
ALL_NOISE = 0.2  # the prior probability that no column tells anything
SHRINKAGE = 2 / 3
OFFSET_SCALE = 0.5
MAX_TEMPERATURE = 2.0


@dataclass(frozen=True, eq=False)
class Screening:
    """What each view is worth as the only one."""

    weight: Float[np.ndarray, " views"]  # its best, at most 1
    gain: Float[np.ndarray, " views"]  # the log likelihood that it then adds to the class prior's
    inclusion: Float[np.ndarray, " views"]  # the probability that its column is not noise

    @classmethod
    def of(cls, gains: Float[np.ndarray, "views weights"], columns: Int[np.ndarray, " views"]) -> Self:
        """From the views' `marginal_gains`."""
        gain, column = gains.max(1), np.unique(columns, return_inverse=True)[1]
        inclusion = _inclusion(np.bincount(column, gain) / np.bincount(column) - CHANCE_GAIN)
        return cls(np.array(WEIGHTS)[gains.argmax(1)], gain, inclusion[column])

    @classmethod
    def of_single_views(cls, scores: Scores, labels: Labels) -> Self:
        """Under a trace, where each column has one view."""
        gains = _gains(scores, labels)
        return cls(
            namespace(gains).asarray(WEIGHTS)[gains.argmax(1)],
            gains.max(1),
            _inclusion(gains.max(1) - CHANCE_GAIN),
        )

    def take(self, views: Int[np.ndarray, " views"]) -> Self:
        return type(self)(self.weight[views], self.gain[views], self.inclusion[views])


def weight_prior(scores: Scores, labels: Labels, screening: Screening, offsets: bool) -> NormalPrior:
    """weight ~ ⅔ t Normal(share, √(share · inclusion)), where t is the shares' best temperature.

    Mean and variance are both linear in the share, so k copies at 1/k each have the prior of one. These rows
    chose the shares, so the luckiest noise looks telling again: hence the bound on t, and the narrow scale.
    """
    xp, inclusion = namespace(scores), screening.inclusion
    share = (screening.weight * inclusion).clip(1e-3) / _redundancy(scores, labels, inclusion)
    unit = SHRINKAGE * _bounded_temperature(xp.tensordot(share, scores, 1), labels)
    scale = unit * (share * inclusion.clip(1e-12)) ** 0.5
    return NormalPrior.of(unit * share, scale, scores.shape[1], OFFSET_SCALE * offsets)


def _bounded_temperature(pooled: Pooled, labels: Labels) -> Array:
    """Under a trace, the best of a grid."""
    if not in_jax(pooled):
        return min(temperature(pooled, labels)[0], MAX_TEMPERATURE)
    grid = MAX_TEMPERATURE * 0.8 ** jnp.arange(20, dtype=pooled.dtype)
    gains = jax.vmap(lambda t: (labels.targets * labels.log_proba(t * pooled)).sum())(grid)
    return grid[(gains - jnp.log(grid) ** 2 / 2).argmax()]


def marginal_gains(scores: Scores, labels: Labels) -> Float[np.ndarray, "views weights"]:
    chunks = row_chunks(len(scores), scores[0].size, 2**16)
    return np.concatenate(list(map_chunks(lambda views: _gains(scores[views], labels), chunks)))


def _gains(scores: Scores, labels: Labels) -> Float[np.ndarray, "views weights"]:
    xp = namespace(scores)
    prior, own = xp.exp(labels.log_prior), xp.tensordot(scores, labels.observed, 2)
    # Scores are at most 0 and each row has a 0, so the normaliser neither overflows nor vanishes.
    normalisers = (xp.einsum("vcr,cr->vr", xp.exp(weight * scores), prior) for weight in WEIGHTS)
    return own[:, None] * np.array(WEIGHTS) - xp.stack(
        [xp.log(total) @ labels.weight for total in normalisers], 1
    )


def _inclusion(gain: Float[np.ndarray, " columns"]) -> Float[np.ndarray, " columns"]:
    """Each column's probability of being useful, from its log Bayes factor against noise.

    The share of useful columns is uniform, but for a chance that it is 0. So the more noise there is, the
    more a column must gain (Scott and Berger, 2010).
    """
    log_odds = np.linspace(-12, 8, 81)  # of that share
    log_prior = special.log_softmax(special.log_expit(log_odds) + special.log_expit(-log_odds))
    each = log_odds[:, None] + gain
    xp, functions = namespace(gain), jax.scipy.special if in_jax(gain) else special
    log_factor = xp.logaddexp(0, each).sum(1) + len(gain) * special.log_expit(-log_odds)
    posterior = functions.softmax(xp.append(log_prior + log_factor, special.logit(ALL_NOISE)))
    return posterior[:-1] @ functions.expit(each)


def _redundancy(scores: Scores, labels: Labels, inclusion: np.ndarray) -> Float[np.ndarray, " views"]:
    """How many useful views say what each one says: the sum of its squared positive correlations."""
    centred = contrasts(scores, np.full(scores.shape[1:], 1 / scores.shape[1]), np.ones(1))
    centred -= divide(centred @ labels.weight, labels.weight.sum())[..., None]
    centred *= (labels.weight + 1e-30) ** 0.5
    flat = centred.reshape(len(scores), centred[0].size)
    covariance = flat @ flat.T
    spread = (
        covariance.diagonal() + 1e-12
    ) ** 0.5  # a view that is constant but for rounding is like no other
    return ((covariance / spread / spread[:, None]).clip(0) ** 2 @ inclusion).clip(1)
