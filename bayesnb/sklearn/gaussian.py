"""The drop-in for real numbers."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bayesnb.families import Gaussian
from bayesnb.families.belief import Moments
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import divide, log
from bayesnb.sklearn.base import ARRAY, NONE, NOT_NEGATIVE, DropIn, Evidence, Rules, add_up, read_priors

NO_VARIANCE = 1e-100  # stands in for 0, at which a normal has no density


class GaussianNB(DropIn):
    """Normal columns, with the parameters and numbers of `sklearn.naive_bayes.GaussianNB`.

    Args:
        priors: The class probabilities, in the order of `classes_`. They default to the frequencies.
        var_smoothing: The share of the widest column's variance that is added to every variance.

    Attributes:
        classes_, class_count_, class_prior_: Each class's label, weight and probability.
        theta_, var_: Means and smoothed variances, as (classes, columns).
        epsilon_: What was added to the variances.

    >>> from bayesnb.sklearn import GaussianNB
    >>> GaussianNB().fit([[0], [2], [3], [5]], ["a", "a", "b", "b"]).predict_proba([[2]]).round(4)
    array([[0.8176, 0.1824]])
    """

    _allowed: ClassVar[Rules] = {
        "priors": [ARRAY, NONE],
        "var_smoothing": [NOT_NEGATIVE],
    }

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing

    def _learn(self, rows: Batch, first: bool) -> dict[str, Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            moments, unweighted = self._all_moments(rows, first)
        if not (finite := np.isfinite(unweighted.squares)).all():
            raise ValueError(
                f"Column {self._column(finite.argmin())} has values so large that their squares overflow. "
                "Rescale it."
            )
        counts = moments.count[:, 0]
        epsilon = self.var_smoothing * (unweighted.squares / unweighted.count).max()
        return {
            "class_count_": counts.copy(),
            "class_prior_": counts / counts.sum() if self.priors is None else self._priors(len(counts)),
            "theta_": np.where(moments.count > 0, moments.mean, 0),
            "var_": divide(moments.squares, moments.count) + epsilon,
            "epsilon_": epsilon,
            "_pooled": unweighted,
        }

    def _all_moments(self, rows: Batch, first: bool) -> tuple[Moments, Moments]:
        """By class, and pooled without the weights, which is how scikit-learn measures the widest column."""
        moments = _moments(rows)
        if rows.weight is None:
            unweighted = moments.pooled()
        else:
            unweighted = _moments(Batch(rows.x, np.zeros_like(rows.y), 1.0 * (rows.weight > 0), 1)).pooled()
        if first:
            return moments, unweighted
        earlier = self._earlier_moments()
        return earlier + moments, (vars(self).get("_pooled") or earlier.pooled()) + unweighted

    def _earlier_moments(self) -> Moments:
        mean = np.asarray(self.theta_, float)
        count = np.asarray(self.class_count_)[:, None] + np.zeros_like(mean)
        return Moments(
            count, mean, np.zeros_like(mean), np.subtract(self.var_, self.epsilon_).clip(0) * count
        )

    def _priors(self, num_classes: int) -> np.ndarray:
        priors = read_priors(self.priors, num_classes)
        if not np.isclose(priors.sum(), 1):
            raise ValueError(f"The sum of the priors should be 1. They are {quote(self.priors)}.")
        return priors

    def _log_prior(self) -> np.ndarray:
        return log(np.asarray(self.class_prior_, float))

    def _evidence(self, relative: bool) -> Evidence:
        loc, variance = np.asarray(self.theta_, float), np.asarray(self.var_, float)
        density = Gaussian()._point_density(
            {"loc": loc, "scale": np.sqrt(np.where(variance == 0, NO_VARIANCE, variance))}, loc.shape[1]
        )
        if relative:
            # A constant column cancels from the probabilities. Left in, its huge term drowns the others.
            possible = np.greater(self.class_prior_, 0)
            density = density.scaled(
                (np.ptp(loc[possible], axis=0) + np.ptp(variance[possible], axis=0)) != 0
            )
        return lambda x: density.on_host(np.ascontiguousarray(x, float))


def _moments(rows: Batch) -> Moments:
    def of_chunk(chunk: Batch) -> Moments:
        x = chunk.x.astype(float, copy=False)
        if chunk.weight is not None and not chunk.weight.all():
            x = np.where(chunk.weight[:, None] > 0, x, np.nan)  # no row, however wild its cells
        return Moments.of(replace(chunk, x=x))

    return add_up(of_chunk, rows, rows.num_classes * rows.x.shape[1])
