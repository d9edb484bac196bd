"""How sure each prediction is."""

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.inference.conditioned import Scores, map_conditioned
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Source


def sample_proba(
    fit: Fit, source: Source, proba: np.ndarray, draws: int, seed: int
) -> Float[np.ndarray, "draws rows classes"]:
    result = np.empty((draws, *proba.shape))

    def keep(rows: slice, scores: Scores) -> None:
        result[:, rows] = special.softmax(scores, axis=0).T

    map_conditioned(keep, fit, source, proba, draws, seed)
    return result


def spread(
    fit: Fit, source: Source, proba: np.ndarray, predicted: np.ndarray, level: float, draws: int, seed: int
) -> dict[str, Float[np.ndarray, " rows"]]:
    """The predicted class's interval, and the entropy split in two."""

    def summarise(rows: slice, scores: Scores) -> np.ndarray:
        odds = np.exp(np.maximum(scores, -600, out=scores))  # so that 0 log 0 is no special case
        total = odds.sum(0)
        own = np.sort(odds[predicted[rows], np.arange(len(total))] / total, axis=1)
        # With these plotting positions the interval holds `level` of further draws, however few it is from.
        bounds = np.quantile(own, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")
        mean_entropy = (np.log(total) - np.einsum("crd,crd->rd", odds, scores) / total).mean(1)
        mean = np.einsum("crd,rd->cr", odds, 1 / total) / draws
        # Measured against the draws' own mean, this mutual information is never negative.
        return np.vstack([bounds, special.entr(mean).sum(0) - mean_entropy])

    lower, upper, information = np.hstack(map_conditioned(summarise, fit, source, proba, draws, seed))
    entropy = special.entr(proba).sum(1)
    epistemic = information.clip(0, entropy)
    return {
        "lower": lower,
        "upper": upper,
        "entropy": entropy,
        "aleatoric": entropy - epistemic,
        "epistemic": epistemic,
    }
