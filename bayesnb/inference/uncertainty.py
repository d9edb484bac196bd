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
        result[:, rows] = special.softmax(scores, axis=0).T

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
    xp, draws, rows = namespace(scores), scores.shape[2], np.arange(len(proba))
    scores = scores.clip(
        0.85 * float(np.log(np.finfo(scores.dtype).tiny))
    )  # so that 0 log 0 is no special case
    odds = xp.exp(scores)
    total = odds.sum(0)
    own = xp.sort(odds[predicted, rows] / total, axis=1)
    mean_entropy = (xp.log(total) - xp.einsum("crd,crd->rd", odds, scores) / total).mean(1)
    # Measured against the draws' own mean, this mutual information is never negative.
    information = _entropy(xp.einsum("crd,rd->rc", odds, 1 / total) / draws) - mean_entropy
    entropy = _entropy(proba)
    epistemic = information.clip(0, entropy)
    return {
        "probability": proba[rows, predicted],
        "lower": _quantile(own, (1 - level) / 2),
        "upper": _quantile(own, (1 + level) / 2),
        "entropy": entropy,
        "aleatoric": entropy - epistemic,
        "epistemic": epistemic,
    }


def _entropy(proba: Float[Array, "rows classes"]) -> Float[Array, " rows"]:
    return 0 - weigh(proba, log(proba)).sum(1)


def _quantile(ordered: Float[Array, "rows draws"], share: float) -> Float[Array, " rows"]:
    """With Weibull's plotting positions, an interval from however few draws holds its share of more."""
    last = ordered.shape[1] - 1
    below, part = divmod(min(max(share * (last + 2) - 1, 0), last), 1)
    low, high = ordered[:, int(below)], ordered[:, min(int(below) + 1, last)]
    return low + part * (high - low)
