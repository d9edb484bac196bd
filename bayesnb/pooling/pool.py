"""The log-linear pool of views, and the weights and offsets that minimise its loss.

score(class) = log p(class) + offset[class] + Σ weight[view] · score[view, class]
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg, optimize

from bayesnb.numerics.chunks import one_blas_thread, row_chunks
from bayesnb.numerics.functions import Array, namespace

Scores = Float[np.ndarray, "views classes rows"]
Pooled = Float[np.ndarray, "classes rows"]

MAX_STEPS = 50
TOLERANCE = 0.1  # nats over all rows; after a Newton step that gains so little, next to nothing is left
MAX_OFFSETS = 200  # since Newton's method is cubic in them; with more classes there are none
FIXED = 1e-9  # the scale of a parameter that stays at its prior's mean
LEAST_OFFSET = -100.0  # never reached; it lets one bounded solver treat offsets like weights


@dataclass(frozen=True, eq=False)
class Labels:
    """The classes that the pool should predict, and what is known of them before any view."""

    y: Array  # (rows,) positions of classes, or under a trace (rows, classes) shares
    weight: Float[np.ndarray, " rows"]
    log_prior: Float[Array, "classes rows"]
    one: Float[np.ndarray, " rows"] | float = 1.0  # the share of each row that is one observation
    earlier: Array = 0.0  # how many rows the pool has seen before these

    @cached_property
    def observed(self) -> Pooled:
        shares = self.y.T if self.y.ndim == 2 else np.arange(len(self.log_prior))[:, None] == self.y
        return shares * self.weight

    @property
    def smoothing(self) -> Array:
        return 1 / (self.earlier + self.weight.sum() + 1)

    @cached_property
    def targets(self) -> Pooled:
        """The weighted labels, with one row's worth spread over all classes.

        As in Platt's scaling, n rows without an error then justify odds of about n to 1, not certainty.
        """
        return (1 - self.smoothing) * self.observed + self.smoothing * self.weight / len(self.log_prior)

    def log_proba(self, pooled: Pooled) -> Pooled:
        joint = self.log_prior + pooled
        joint -= joint.max(0)
        xp = namespace(joint)
        return joint - xp.log(xp.exp(joint).sum(0))

    def loss(self, pooled: Pooled) -> float:
        return -float(np.vdot(self.targets, self.log_proba(pooled)))


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """Independent normals on the views' weights, followed by the classes' offsets."""

    loc: Float[np.ndarray, " views+classes"]
    scale: Float[np.ndarray, " views+classes"]

    @classmethod
    def of(cls, loc: np.ndarray, scale: np.ndarray, num_classes: int, offset_scale: float) -> Self:
        """From the weights' normals. With a scale of 0 there are no offsets."""
        xp, offsets = namespace(loc), np.zeros(num_classes, loc.dtype)
        return cls(xp.append(loc, offsets), xp.append(scale, offsets + offset_scale).clip(FIXED))


@dataclass(frozen=True, eq=False)
class Pool:
    """The posterior of weights and offsets, by Laplace's approximation about its mode."""

    scores: Scores  # each row's, from views that have not seen it
    labels: Labels
    prior: NormalPrior
    groups: Int[np.ndarray, " rows"] | None = None
    views: Sequence[Hashable] = ()  # where they are blocks, which each is

    @cached_property
    def mode(self) -> Float[np.ndarray, " views+classes"]:
        return _posterior_mode(self.scores, self.labels, self.prior)

    @property
    def weights(self) -> Float[np.ndarray, " views"]:
        return self.mode[: len(self.scores)]

    @property
    def offsets(self) -> Float[np.ndarray, " classes"]:
        return self.mode[len(self.scores) :] * self.free[len(self.scores) :]

    @cached_property
    def free(self) -> Bool[np.ndarray, " views+classes"]:
        """The parameters that are not held at 0."""
        offsets = self.prior.scale[len(self.scores) :]
        return np.append(self.weights > 0, (offsets > FIXED) & (len(offsets) <= MAX_OFFSETS))

    @cached_property
    def _proba(self) -> Pooled:
        return np.exp(self.labels.log_proba(combined(self.scores, self.mode)))

    @cached_property
    def covariance(self) -> Float[np.ndarray, "free free"]:
        if not self.free.any():
            return np.zeros((0, 0))
        return _inverse(_hessian(self.scores, self.labels, self.prior, self._proba, self.free))

    def precision(self, views: Int[np.ndarray, " some"], offsets: bool) -> np.ndarray:
        """That of these weights, and of the offsets if asked, with all else held."""
        chosen = np.append(np.isin(range(len(self.scores)), views), np.full(self.scores.shape[1], offsets))
        return _hessian(self.scores, self.labels, self.prior, self._proba, chosen)

    @cached_property
    def held_out_modes(self) -> Float[np.ndarray, "views+classes rows"]:
        """For each row, the mode had it been found without one observation of it, or without its group.

        To first order the mode moves by the covariance times their gradient.
        """
        labels, groups = self.labels, self.groups
        residual = self._proba - labels.observed / labels.weight
        residual *= labels.weight * (labels.one if groups is None else 1)
        gradients = np.vstack([np.einsum("vcr,cr->vr", self.scores, residual), residual])[self.free]
        if groups is not None:
            for own in gradients:
                own[:] = np.bincount(groups, own)[groups]
        modes = np.tile(self.mode[:, None], len(labels.y))
        modes[self.free] += self.covariance @ gradients
        return modes

    @property
    def held_out(self) -> Pooled:
        """Each row's pooled score under those."""
        weights, offsets = np.split(self.held_out_modes, [len(self.scores)])
        return np.einsum("vcr,vr->cr", self.scores, weights) + offsets


def combined(scores: Scores, parameters: Float[np.ndarray, " views+classes"]) -> Pooled:
    return np.tensordot(parameters[: len(scores)], scores, 1) + parameters[len(scores) :, None]


def temperature(pooled: Pooled, labels: Labels) -> tuple[float, float]:
    """The one factor t with the least loss under log t ~ Normal(0, 1), and that loss."""

    def objective(log_t: float) -> float:
        return labels.loss(np.exp(log_t) * pooled) + log_t**2 / 2

    best = optimize.minimize_scalar(objective, bounds=(-15, 5), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)), float(best.fun)


def _posterior_mode(
    scores: Scores, labels: Labels, prior: NormalPrior
) -> Float[np.ndarray, " views+classes"]:
    """The weights, none below 0, and the offsets. The problem is convex, and Newton's method solves it."""

    def evaluate(parameters: np.ndarray) -> tuple[float, Pooled]:
        log_proba = labels.log_proba(combined(scores, parameters))
        penalty = (((parameters - prior.loc) / prior.scale) ** 2).sum() / 2
        return penalty - np.vdot(labels.targets, log_proba), np.exp(log_proba)

    lower = np.repeat([0, LEAST_OFFSET], scores.shape[:2])
    parameters = np.maximum(prior.loc, lower)
    value, proba = evaluate(parameters)
    for _ in range(MAX_STEPS):
        residual = proba * labels.weight - labels.targets
        gradient = np.append(np.tensordot(scores, residual, 2), residual.sum(1))
        gradient += (parameters - prior.loc) / prior.scale**2
        free, step = (parameters > lower) | (gradient < 0), np.zeros_like(parameters)
        free[len(scores) :] = scores.shape[1] <= MAX_OFFSETS
        if not free.any():
            break
        hessian = _hessian(scores, labels, prior, proba, free)
        step[free] = _bounded_step(gradient[free], hessian, (lower - parameters)[free])
        for _ in range(MAX_STEPS):
            after, proba = evaluate(parameters + step)
            if after <= value + 1e-6:
                break
            step /= 2
        parameters, gain, value = parameters + step, value - after, after
        if gain < TOLERANCE:
            break
    return parameters


def contrasts(scores: Scores, proba: Pooled, weight: np.ndarray) -> Float[np.ndarray, "views classes-1 rows"]:
    """A square root of the views' covariance under each row's probabilities, times the row's weight.

    Reflecting √proba onto the first axis leaves one class fewer, which halves the work for two classes.
    """
    xp, first = namespace(scores), proba[0] ** 0.5
    centre = xp.vstack([proba[0] + first, proba[1:]]) / (1 + first)
    centred = scores[:, 1:] - xp.einsum("vcr,cr->vr", scores, centre)[:, None]
    centred *= (proba[1:] * weight) ** 0.5
    return centred


def _hessian(
    scores: Scores, labels: Labels, prior: NormalPrior, proba: Pooled, free: np.ndarray
) -> Float[np.ndarray, "free free"]:
    """The prior's precision, plus the covariance of the scores under each row's probabilities."""
    _, num_classes, num_rows = scores.shape
    views, expected = np.flatnonzero(free[: len(scores)]), proba * labels.weight
    among, mixed = np.zeros((len(views), len(views))), np.zeros((len(views), num_classes))
    for rows in row_chunks(num_rows, (len(views) + 1) * num_classes):
        own, p = scores[views, :, rows], proba[:, rows]
        flat = contrasts(own, p, labels.weight[rows]).reshape(len(views), p[1:].size)
        among += flat @ flat.T
        own -= np.einsum("vcr,cr->vr", own, p)[:, None]
        mixed += np.einsum("vcr,cr->vc", own, expected[:, rows])
    if not free[-1]:
        return among + np.diag(prior.scale[free] ** -2)
    classes = np.diag(expected.sum(1)) - expected @ proba.T
    return np.block([[among, mixed], [mixed.T, classes]]) + np.diag(prior.scale[free] ** -2)


@one_blas_thread()
def _bounded_step(gradient: np.ndarray, hessian: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The step, of at least `least`, that minimises the quadratic.

    The bounds' multipliers solve a non-negative least squares problem. Its solver takes a turn for each
    that is not 0, and those are far fewer than the weights.
    """
    root, scale = _factor(hessian)
    inverse, push = linalg.lapack.dtrtri(root)[0], -gradient / scale
    target = root @ (least * scale) - inverse.T @ push
    held = optimize.nnls(inverse.T, target, maxiter=30 * len(scale))[0]
    return np.where(held > 0, least, np.maximum(inverse @ (inverse.T @ (push + held)) / scale, least))


@one_blas_thread()
def _inverse(hessian: np.ndarray) -> np.ndarray:
    root, scale = _factor(hessian)
    return linalg.cho_solve((root, False), np.diag(1 / scale)) / scale[:, None]


def _factor(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of the Hessian scaled to a unit diagonal, and the scales."""
    scale = np.sqrt(np.diag(hessian))
    # The jitter keeps copies of a column solvable when their scores dwarf the prior.
    return linalg.cholesky(hessian / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))), scale
