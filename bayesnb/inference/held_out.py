"""What a model says of labelled rows that it has not learned from, whatever its class prior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.numerics.functions import divide, log

IMPOSSIBLE = -50.0  # stands for log 0, with which nothing could be learned


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Sets by class, and a new class balance, are cut and estimated from these."""

    evidence: Float[np.ndarray, "rows classes"]  # log probabilities; a fit keeps those of equal classes
    y: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]  # a class's total is how many independent rows speak for it

    @property
    def class_counts(self) -> Float[np.ndarray, " classes"]:
        return np.bincount(self.y, self.weight, self.evidence.shape[1])

    @property
    def scores(self) -> Float[np.ndarray, " rows"]:
        """The evidence for each row's own class."""
        return self.evidence[np.arange(len(self.y)), self.y]

    def under(self, class_probs: Float[np.ndarray, " classes"]) -> Self:
        """With the log probabilities under this prior for evidence."""
        return replace(self, evidence=special.log_softmax(self.evidence + log(class_probs), axis=1))

    def weights_at(self, class_probs: Float[np.ndarray, " classes"]) -> Float[np.ndarray, " rows"]:
        """Weights that give the classes these shares, and add up to Kish's effective number of rows."""
        each = divide(class_probs, self.class_counts)
        return self.weight * (each * divide(each @ self.class_counts, each @ class_probs))[self.y]

    def with_classes(self, place: Int[np.ndarray, " classes"]) -> Self:
        """For classes that were at `place`, or at -1 if they are new."""
        evidence = np.where(place < 0, IMPOSSIBLE, self.evidence[:, place])
        return replace(self, evidence=evidence, y=np.argsort(place)[(place < 0).sum() :][self.y])
