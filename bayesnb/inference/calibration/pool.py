"""The log-linear pool of views, and the weights and offsets that minimise its loss.

score(class) = log p(class) + offset[class] + Σ weight[view] · score[view, class]
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, optimize

from bayesnb.numerics.chunks import row_chunks

Scores = Float[np.ndarray, "views classes rows"]
Pooled = Float[np.ndarray, "classes rows"]

MAX_STEPS = 50
TOLERANCE = 0.1  # nats over all rows; after a Newton step that gains so little, next to nothing is left
LEAST_OFFSET = -100.0  # never reached; it lets one bounded solver treat offsets like weights


@dataclass(frozen=True, eq=False)
class Labels:
    """The classes that the pool should predict, and what is known of them before any view."""

    y: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    log_prior: Pooled

    @cached_property
    def observed(self) -> Pooled:
        return (np.arange(len(self.log_prior))[:, None] == self.y) * self.weight

    @cached_property
    def targets(self) -> Pooled:
        """The weighted labels, with one row's worth spread over all classes.

        As in Platt's scaling, n rows without an error then justify odds of about n to 1, not certainty.
        """
        doubt = 1 / (self.weight.sum() + 1)
        return (1 - doubt) * self.observed + doubt * self.weight / len(self.log_prior)

    def log_proba(self, pooled: Pooled) -> Pooled:
        joint = self.log_prior + pooled
        joint -= joint.max(0)
        return joint - np.log(np.exp(joint).sum(0))

    def loss(self, pooled: Pooled) -> float:
        return -float(np.vdot(self.targets, self.log_proba(pooled)))


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """Independent normals on the views' weights, followed by the classes' offsets."""

    loc: Float[np.ndarray, " views+classes"]
    scale: Float[np.ndarray, " views+classes"]


def pool(scores: Scores, parameters: Float[np.ndarray, " views+classes"]) -> Pooled:
    return np.tensordot(parameters[: len(scores)], scores, 1) + parameters[len(scores) :, None]


def temperature(pooled: Pooled, labels: Labels) -> tuple[float, float]:
    """The one factor t with the least loss under log t ~ Normal(0, 1), and that loss."""

    def objective(log_t: float) -> float:
        return labels.loss(np.exp(log_t) * pooled) + log_t**2 / 2

    best = optimize.minimize_scalar(objective, bounds=(-15, 5), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)), float(best.fun)


def posterior_mode(scores: Scores, labels: Labels, prior: NormalPrior) -> Float[np.ndarray, " views+classes"]:
    """The weights, none below 0, and the offsets. The problem is convex, and Newton's method solves it."""

    def objective(parameters: np.ndarray) -> float:
        return (
            labels.loss(pool(scores, parameters)) + (((parameters - prior.loc) / prior.scale) ** 2).sum() / 2
        )

    lower = np.repeat([0, LEAST_OFFSET], scores.shape[:2])
    parameters, value = prior.loc, objective(prior.loc)
    for _ in range(MAX_STEPS):
        gradient, hessian = _derivatives(scores, labels, parameters)
        gradient += (parameters - prior.loc) / prior.scale**2
        step = _bounded_step(gradient, hessian + np.diag(prior.scale**-2), lower - parameters)
        while (after := objective(parameters + step)) > value + 1e-6:
            step /= 2
        parameters, gain, value = parameters + step, value - after, after
        if gain < TOLERANCE:
            break
    return parameters


def optimism(
    scores: Scores, labels: Labels, prior: NormalPrior, mode: np.ndarray
) -> Float[np.ndarray, " rows"]:
    """How much lower each row's log p(y given x) would be, had the mode been found without the row.

    To first order it is g' H⁻¹ g, for the row's gradient g in the parameters that are not held at 0.
    """
    free = np.append(mode[: len(scores)] > 0, np.ones(scores.shape[1], bool))
    scores, mode = scores[free[: len(scores)]], mode[free]
    residual = np.exp(labels.log_proba(pool(scores, mode))) - labels.observed / labels.weight
    gradients = np.vstack([np.einsum("vcr,cr->vr", scores, residual), residual])
    root, scale = _factor(_derivatives(scores, labels, mode)[1] + np.diag(prior.scale[free] ** -2))
    return (linalg.solve_triangular(root, gradients / scale[:, None], trans="T") ** 2).sum(0)


def _derivatives(scores: Scores, labels: Labels, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss's gradient, and its Hessian: the covariance of the scores under each row's probabilities."""
    num_views, num_classes, num_rows = scores.shape
    proba = np.exp(labels.log_proba(pool(scores, parameters)))
    expected = proba * labels.weight
    residual = expected - labels.targets
    views, mixed = np.zeros((num_views, num_views)), np.zeros((num_views, num_classes))
    for rows in row_chunks(num_rows, (num_views + 1) * num_classes):
        root = np.sqrt(expected[:, rows])
        centred = scores[..., rows] - np.einsum("vcr,cr->vr", scores[..., rows], proba[:, rows])[:, None]
        centred *= root
        flat = centred.reshape(num_views, root.size)
        views += flat @ flat.T
        mixed += np.einsum("vcr,cr->vc", centred, root)
    classes = np.diag(expected.sum(1)) - expected @ proba.T
    gradient = np.append(np.tensordot(scores, residual, 2), residual.sum(1))
    return gradient, np.block([[views, mixed], [mixed.T, classes]])


def _bounded_step(gradient: np.ndarray, hessian: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The step, of at least `least`, that minimises the quadratic: a non-negative least squares problem."""
    root, scale = _factor(hessian)
    target = -linalg.solve_triangular(root, gradient / scale, trans="T") - root @ (least * scale)
    return least + optimize.nnls(root, target, maxiter=30 * len(scale))[0] / scale


def _factor(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of the Hessian scaled to a unit diagonal, and the scales."""
    scale = np.sqrt(np.diag(hessian))
    # The jitter keeps copies of a column solvable when their scores dwarf the prior.
    return linalg.cholesky(hessian / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))), scale
