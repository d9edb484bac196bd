"""How good some predictions are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayesnb.analysis.decisions import best

METRICS = ("accuracy", "log_loss", "brier", "ece")
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class Predictions:
    """Class probabilities beside the truth."""

    proba: Float[np.ndarray, "rows classes"]
    y: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    ties: str = "first"

    @cached_property
    def predicted(self) -> Int[np.ndarray, " rows"]:
        return best(self.proba, self.ties)

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.y

    @property
    def confidence(self) -> Float[np.ndarray, " rows"]:
        return self.proba.max(1)

    @property
    def of_truth(self) -> Float[np.ndarray, " rows"]:
        """The probability that each row's own class got."""
        return self.proba[np.arange(len(self.y)), self.y]

    def mean(self, by_row: np.ndarray) -> float:
        return float(np.average(by_row, weights=self.weight))

    def scores(self) -> dict[str, float]:
        bins = self.reliability()
        return {
            "accuracy": self.mean(self.correct),
            "log_loss": self.mean(0 - np.log(np.maximum(self.of_truth, LEAST_PROBABILITY))),
            "brier": self.mean((self.proba**2).sum(1) - self.of_truth**2 + (1 - self.of_truth) ** 2),
            "ece": float(np.average(abs(bins.accuracy - bins.confidence), weights=bins.weight)),
        }

    def reliability(self, bins: int = 10) -> pd.DataFrame:
        """The weight, mean confidence and accuracy in each bin (low, high] of confidence that has rows."""
        # Rounding keeps a share such as 0.7 in one bin, however it was computed.
        bin_of = np.ceil((self.confidence * bins).round(9)).astype(int)
        weight = np.bincount(bin_of, self.weight)
        means = {
            name: np.bincount(bin_of, self.weight * by_row)[weight > 0] / weight[weight > 0]
            for name, by_row in {"confidence": self.confidence, "accuracy": self.correct}.items()
        }
        return pd.DataFrame({"weight": weight[weight > 0], **means})

    def accuracy_after_referring(self, shares: np.ndarray) -> np.ndarray:
        """Accuracy without these shares of the least confident rows. Of tied rows, a proportion goes."""
        rank = np.unique(-self.confidence, return_inverse=True)[1] + 1
        weight, right = (np.bincount(rank, own).cumsum() for own in (self.weight, self.weight * self.correct))
        kept = (1 - shares) * weight[-1]
        return np.interp(kept, weight, right) / kept

    def confusion(self) -> Float[np.ndarray, "classes classes"]:
        """The weight of rows, true class by predicted class."""
        size = self.proba.shape[1]
        return np.bincount(self.y * size + self.predicted, self.weight, size**2).reshape(size, size)


def over_folds(by_fold: pd.DataFrame) -> pd.DataFrame:
    """Each column's mean over the index level "fold", with `<column>_se` = sd / √folds beside it."""
    groups = by_fold.groupby([name for name in by_fold.index.names if name != "fold"], sort=False)
    both = groups.mean().join(groups.sem().add_suffix("_se"))
    return both[[name + suffix for name in by_fold.columns for suffix in ("", "_se")]]
