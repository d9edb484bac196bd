"""What a model says of labelled rows that it has not learned from, whatever its class prior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from bayesnb.numerics.functions import divide, log

IMPOSSIBLE = -50.0  # stands for log 0, with which nothing could be learned
MOST_POINTS = 1000  # for each class, in a summary
MOST_KNOTS = 100
LEAST_POOLED = 4  # rows, for one number of a summary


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

    def summarised(self) -> Self:
        """Made-up rows with about the same distribution in each class, so that a fit keeps no real one."""
        order = np.argsort(self.y, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(self.y[order])) + 1)
        parts = [_summary(self.evidence[rows], self.y[rows[0]], self.weight[rows]) for rows in members]
        return type(self)(*map(np.concatenate, zip(*parts, strict=True)))

    def with_classes(self, place: Int[np.ndarray, " classes"]) -> Self:
        """For classes that were at `place`, or at -1 if they are new."""
        evidence = np.where(place < 0, IMPOSSIBLE, self.evidence[:, place])
        return replace(self, evidence=evidence, y=np.argsort(place)[(place < 0).sum() :][self.y])


def _summary(
    evidence: Float[np.ndarray, "rows classes"], label: int, weight: Float[np.ndarray, " rows"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One class's evidence, labels and weights, at even steps of a smoothed quantile function of its odds.

    The other classes share the rest as they do, on average, in rows where the same one of them is likeliest.
    """
    size = min(max(round(weight.sum()), 1), MOST_POINTS)
    labels, weights = np.full(size, label), np.full(size, weight.sum() / size)
    if evidence.shape[1] == 1:
        return np.zeros((size, 1)), labels, weights
    of_others = np.delete(evidence, label, 1).clip(IMPOSSIBLE)
    against = special.logsumexp(of_others, axis=1)
    odds = evidence[:, label].clip(IMPOSSIBLE) - against
    order = np.argsort(odds, kind="stable")
    ends, points = weight[order].cumsum() / weight.sum(), (np.arange(size) + 0.5) / size
    # Each knot lies between two rows, and the outermost are rounded.
    knots = np.linspace(0, 1, min(max(size // LEAST_POOLED, 1), MOST_KNOTS) + 1)
    middles = np.interp(knots, ends - weight[order] / weight.sum() / 2, odds[order])
    step = 2 ** np.floor(np.log2(np.clip(np.ptp(middles) / 64, 1e-12, 1 / 16)))
    # On the normal's scale, since a straight line would put too many points far out in a tail.
    at, rounded = special.ndtri(knots.clip(points[0], points[-1])), (middles / step).round() * step
    own = np.interp(special.ndtri(points), at, rounded)

    likeliest = of_others.argmax(1)
    likeliest[np.bincount(likeliest)[likeliest] < LEAST_POOLED] = -1
    kind = np.unique(likeliest, return_inverse=True)[1]
    shares = np.zeros((kind.max() + 1, of_others.shape[1]))
    np.add.at(shares, kind, weight[:, None] * np.exp(of_others))
    log_shares = special.log_softmax((4 * np.log(shares / shares.max(1, keepdims=True))).round() / 4, axis=1)
    others = log_shares[kind[order[np.searchsorted(ends, points)]]]
    return special.log_softmax(np.insert(others, label, own, 1), axis=1), labels, weights
