"""How good some predictions are.

The scores equal scikit-learn's. Its functions check their input again for each class, which makes them 10 to
15 times as slow on a small fold or on many classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayesnb.model.decisions import best

# 1 where more is better, and -1 where less is.
METRICS = {
    "accuracy": 1,
    "log_loss": -1,
    "brier": -1,
    "ece": -1,
    "roc_auc": 1,
    "average_precision": 1,
    "balanced_accuracy": 1,
}
LEAST_PROBABILITY = 1e-15


class Ranking(NamedTuple):
    """The weight of a class's rows, and of the others, that reach each threshold, from the highest down."""

    hits: Float[np.ndarray, " thresholds"]
    false_alarms: Float[np.ndarray, " thresholds"]

    @property
    def recall(self) -> Float[np.ndarray, " thresholds"]:
        return self.hits / self.hits[-1]

    @property
    def precision(self) -> Float[np.ndarray, " thresholds"]:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def false_positive_rate(self) -> Float[np.ndarray, " thresholds"]:
        return self.false_alarms / self.false_alarms[-1]

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, self.false_positive_rate]))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Class probabilities beside the truth."""

    proba: Float[np.ndarray, "rows classes"]
    y: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    ties: str = "first"

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        proba, y, weight = zip(*((own.proba, own.y, own.weight) for own in parts), strict=True)
        return cls(np.concatenate(proba), np.concatenate(y), np.concatenate(weight), parts[0].ties)

    def take(self, rows: np.ndarray) -> "Predictions":
        return Predictions(self.proba[rows], self.y[rows], self.weight[rows], self.ties)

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
        areas = [(own.roc_auc, own.average_precision) for own in map(self.ranking, self.ranked_classes)]
        roc_auc, average_precision = np.mean(areas or [(np.nan, np.nan)], 0).tolist()
        totals, right = np.bincount(self.y, self.weight), np.bincount(self.y, self.weight * self.correct)
        return {
            "accuracy": self.mean(self.correct),
            "log_loss": self.mean(0 - np.log(np.maximum(self.of_truth, LEAST_PROBABILITY))),
            "brier": self.mean(
                np.vecdot(self.proba, self.proba) - self.of_truth**2 + (1 - self.of_truth) ** 2
            ),
            "ece": float(np.average(abs(bins.accuracy - bins.confidence), weights=bins.weight)),
            "roc_auc": roc_auc,
            "average_precision": average_precision,
            "balanced_accuracy": float(np.mean(right[totals > 0] / totals[totals > 0])),
        }

    @property
    def ranked_classes(self) -> Int[np.ndarray, " classes"]:
        """Those that can be told from the rest: all that occur here, or the second of only two."""
        present = np.unique(self.y)
        return present[1:] if len(present) == 1 or self.proba.shape[1] == 2 else present

    def ranking(self, positive: int) -> Ranking:
        """One class against the rest, by its probability."""
        rank, own = np.unique(-self.proba[:, positive], return_inverse=True)[1], self.y == positive
        return Ranking(*(np.bincount(rank, self.weight * side).cumsum() for side in (own, ~own)))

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
