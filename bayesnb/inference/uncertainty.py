"""How sure each prediction is."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.inference.conditioned import Scores, map_conditioned
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import Source
from bayesnb.numerics.functions import Array, log, namespace, weigh


def sample_proba(
    fit: Fit, source: Source, proba: np.ndarray, draws: int, seed: int
) -> Float[np.ndarray, "draws rows classes"]:
    result = np.empty((draws, *proba.shape))

    def keep(rows: slice, scores: Scores) -> None:
        result[:, rows] = special.softmax(scores.astype(float, copy=False), axis=0).T

    map_conditioned(keep, fit, source, proba, draws, seed, row_by_row=False)
    return result


def of_table(
    fit: Fit, source: Source, proba: np.ndarray, predicted: np.ndarray, level: float, draws: int, seed: int
) -> dict[str, Float[np.ndarray, " rows"]]:
    def of_chunk(rows: slice, scores: Scores) -> dict[str, Array]:
        return of_draws(scores, proba[rows], predicted[rows], level)

    chunks = map_conditioned(of_chunk, fit, source, proba, draws, seed, row_by_row=True)
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def of_draws(scores: Scores, proba: Array, predicted: Int[Array, " rows"], level: float) -> dict[str, Array]:
    """The predicted class's probability and interval, and the entropy split in two."""
    xp, (num_classes, num_rows, draws) = namespace(scores), scores.shape
    rows, is_rival = np.arange(num_rows), predicted[:, None] != np.arange(num_classes)
    least = 0.85 * float(np.log(np.finfo(scores.dtype).tiny))  # so that 0 log 0 is no special case
    scores = scores.clip(least, 0)
    odds = xp.exp(scores)
    # The odds against the prediction keep the digits that a probability near 1 loses.
    own, rivals = odds[predicted, rows], (is_rival[:, None].astype(odds.dtype) @ odds.swapaxes(0, 1))[:, 0]
    against, total = xp.sort(rivals / own, axis=1), rivals + own
    odds *= 1 / total
    mean_entropy = xp.log(total).mean(1) - xp.vecdot(odds, scores).sum(0) / draws
    # Measured against the draws' own mean, this mutual information is never negative.
    information = _entropy((odds @ xp.ones(draws, odds.dtype)).T / draws) - mean_entropy
    entropy = _entropy(proba)
    epistemic = information.clip(0, entropy)
    # The probability is the draws' mean, which a few far ones can pull outside the central quantiles.
    probability = proba[rows, predicted]
    return {
        "probability": probability,
        "lower": xp.minimum(_quantile(against, (1 + level) / 2, proba.dtype), probability),
        "upper": xp.maximum(_quantile(against, (1 - level) / 2, proba.dtype), probability),
        "entropy": entropy,
        "aleatoric": entropy - epistemic,
        "epistemic": epistemic,
    }


def _entropy(proba: Float[Array, "rows classes"]) -> Float[Array, " rows"]:
    return 0 - weigh(proba, log(proba)).sum(1)


def _quantile(against: Float[Array, "rows draws"], share: float, dtype: np.dtype) -> Float[Array, " rows"]:
    """The probability that so large a share of the draws exceed, from their ordered odds against.

    With Weibull's plotting positions, an interval from however few draws holds its share of more.
    """
    last = against.shape[1] - 1
    below, part = divmod(min(max(share * (last + 2) - 1, 0), last), 1)
    first, second = (1 / (1 + against[:, min(int(below) + k, last)].astype(dtype)) for k in (0, 1))
    return first + part * (second - first)
