"""The prior on the pool's weights. It expects little of noise, and shares one weight among copies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.numerics.functions import divide
from bayesnb.pooling.pool import Labels, NormalPrior, Scores, contrasts, temperature

SOLO_WEIGHTS = 0.4 ** np.arange(7)
CHANCE_GAIN = 1.5  # nats that a column must gain before it is evidence against noise
ALL_NOISE = 0.2  # the prior probability that no column tells anything
LOC, SCALE = 0.6, 0.7  # of a weight, in units of the common temperature
OFFSET_SCALE = 0.5
MOST_RAISED = 2.0  # the greatest common temperature


@dataclass(frozen=True, eq=False)
class Merit:
    """What each view is worth on its own."""

    weight: Float[np.ndarray, " views"]  # its best weight as the only view, at most 1
    gain: Float[np.ndarray, " views"]  # the log likelihood that it then adds to the class prior's
    relevance: Float[np.ndarray, " views"]  # the probability that its column is not noise

    @classmethod
    def of(cls, gains: Float[np.ndarray, "views weights"], columns: Int[np.ndarray, " views"]) -> Self:
        """From the views' `solo_gains`."""
        best = np.argmax(gains - (SOLO_WEIGHTS - 1) ** 2 / 2, axis=1)  # under Normal(1, 1)
        gain, column = gains[np.arange(len(best)), best], np.unique(columns, return_inverse=True)[1]
        return cls(
            SOLO_WEIGHTS[best], gain, _relevance(np.bincount(column, gain) / np.bincount(column))[column]
        )

    def take(self, views: Int[np.ndarray, " views"]) -> Self:
        return type(self)(self.weight[views], self.gain[views], self.relevance[views])


def weight_prior(scores: Scores, labels: Labels, merit: Merit, offsets: bool) -> NormalPrior:
    """weight ~ Normal(0.6 t share, 0.7 t √(share · relevance)), where t is the shares' best temperature.

    Mean and variance are both linear in the share, so k copies at 1/k each have the prior of one. These rows
    chose the shares, so the luckiest noise looks telling again: hence the bound on t, and the narrow scale.
    """
    share = np.maximum(merit.weight * merit.relevance, 1e-3) / _redundancy(scores, labels, merit.relevance)
    t = min(temperature(np.tensordot(share, scores, 1), labels)[0], MOST_RAISED)
    num_classes = scores.shape[1]
    return NormalPrior(
        loc=np.append(LOC * t * share, np.zeros(num_classes)),
        scale=np.append(
            SCALE * t * np.sqrt(share * merit.relevance.clip(1e-12)),
            np.full(num_classes, OFFSET_SCALE if offsets else 1e-9),
        ),
    )


def solo_gains(scores: Scores, labels: Labels) -> Float[np.ndarray, "views weights"]:
    chunks = row_chunks(len(scores), scores[0].size, 2**16)
    return np.concatenate(list(map_chunks(lambda views: _solo_gains(scores[views], labels), chunks)))


def _solo_gains(scores: Scores, labels: Labels) -> Float[np.ndarray, "views weights"]:
    prior, own = np.exp(labels.log_prior), np.tensordot(scores, labels.observed, 2)
    # Scores are at most 0 and each row has a 0, so the normaliser neither overflows nor vanishes.
    normalisers = (np.einsum("vcr,cr->vr", np.exp(weight * scores), prior) for weight in SOLO_WEIGHTS)
    return own[:, None] * SOLO_WEIGHTS - np.stack([np.log(total) @ labels.weight for total in normalisers], 1)


def _relevance(gain: Float[np.ndarray, " columns"]) -> Float[np.ndarray, " columns"]:
    """Each column's probability of being useful, with its gain as a log Bayes factor against noise.

    The share of useful columns is uniform, but for a chance that it is 0. So the more noise there is, the
    more a column must gain (Scott and Berger, 2010).
    """
    log_odds = np.linspace(-12, 8, 81)  # of that share
    log_prior = special.log_softmax(special.log_expit(log_odds) + special.log_expit(-log_odds))
    each = log_odds[:, None] + gain - CHANCE_GAIN
    log_factor = np.logaddexp(0, each).sum(1) + len(gain) * special.log_expit(-log_odds)
    posterior = special.softmax(np.append(log_prior + log_factor, special.logit(ALL_NOISE)))
    return posterior[:-1] @ special.expit(each)


def _redundancy(scores: Scores, labels: Labels, relevance: np.ndarray) -> Float[np.ndarray, " views"]:
    """How many relevant views say what each one says: the sum of its squared positive correlations."""
    centred = contrasts(scores, np.full(scores.shape[1:], 1 / scores.shape[1]), np.ones(1))
    centred -= (centred @ labels.weight / labels.weight.sum())[..., None]
    centred *= np.sqrt(labels.weight)
    flat = centred.reshape(len(scores), -1)
    covariance = flat @ flat.T
    spread = np.sqrt(np.diag(covariance) + 1e-12)  # a view that is constant but for rounding is like no other
    return np.maximum(divide(covariance, np.outer(spread, spread)).clip(0) ** 2 @ relevance, 1)
