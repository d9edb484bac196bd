"""How sure each prediction is."""

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.inference.conditioned import Probabilities, map_conditioned
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Source


def sample_proba(
    fit: Fit, source: Source, proba: np.ndarray, draws: int, seed: int
) -> Float[np.ndarray, "draws rows classes"]:
    result = np.empty((draws, *proba.shape))

    def keep(rows: slice, drawn: Probabilities) -> None:
        result[:, rows] = drawn.T

    map_conditioned(keep, fit, source, proba, draws, seed)
    return result


def spread(
    fit: Fit, source: Source, proba: np.ndarray, predicted: np.ndarray, level: float, draws: int, seed: int
) -> dict[str, Float[np.ndarray, " rows"]]:
    """The predicted class's interval, and the entropy split in two."""

    def summarise(rows: slice, drawn: Probabilities) -> np.ndarray:
        own = np.sort(drawn[predicted[rows], np.arange(drawn.shape[1])], axis=1)
        # With these plotting positions the interval holds `level` of further draws, however few it is from.
        bounds = np.quantile(own, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")
        mean_entropy = -np.einsum("crd,crd->r", drawn, np.log(np.maximum(drawn, 1e-300))) / draws
        # Measured against the draws' own mean, this mutual information is never negative.
        return np.vstack([bounds, special.entr(drawn.mean(2)).sum(0) - mean_entropy])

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
