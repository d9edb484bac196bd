"""A class balance that has moved while each class's rows look as they did: applied, and estimated."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy import optimize, sparse, special

from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.calibration import Calibration
from bayesnb.inference.fit import Fit, Samples
from bayesnb.inference.held_out import HeldOut
from bayesnb.messages import warn
from bayesnb.numerics.functions import log

MAX_CLASSES = 200  # every draw solves a system with an equation for each
NUM_DRAWS = 400
NUM_BLOCKS = 200  # of rows, which the bootstrap weights together
MAX_STEPS = 100


def with_class_prior(fit: Fit, prior: ClassPrior | None) -> Fit:
    """The same densities under another prior. Sets are then cut for rows that come in its proportions."""
    moved = replace(fit, class_prior=prior)
    if fit.is_sampled and fit.samples is not None:
        moved = replace(moved, samples=_with_class_draws(fit.samples, moved.posterior_on_classes))
    if fit.calibration is None:
        return moved
    if (rows := fit.calibration.held_out) is None:
        warn(
            "This model was saved without its scores for each class, so its sets stay cut for the old "
            "balance. Fit it again, or give predict_set calibration=(rows, labels) of the new balance."
        )
        return moved
    return with_held_out(moved, rows, moved.class_probs)


def with_held_out(fit: Fit, rows: HeldOut, shares: Float[np.ndarray, " classes"]) -> Fit:
    """A calibrated fit whose sets are cut from these rows, for classes that come in these shares."""
    scores, weights = rows.under(fit.class_probs).scores, rows.weights_at(shares)
    calibration = replace(
        cast(Calibration, fit.calibration), scores=scores, score_weights=weights, held_out=rows
    )
    return replace(fit, calibration=calibration)


def _with_class_draws(samples: Samples, classes: ClassPrior) -> Samples:
    """Given the labels, class probabilities are independent of all else, so exact draws can be put in."""
    draws = classes.draw(np.random.default_rng(0), math.prod(samples.shape))
    return replace(samples, sites=samples.sites | {"class_probs": draws.reshape(*samples.shape, -1)})


def draw_shares(
    evidence: Float[np.ndarray, "rows classes"], known: HeldOut, rng: np.random.Generator
) -> Float[np.ndarray, "draws classes"]:
    """Draws of the classes' shares among rows with no label. Every class has some `known` rows.

    The rows' mean probabilities are those of each class's known rows, mixed in these shares. That holds
    however wrong the probabilities are. A Bayesian bootstrap of both kinds of row gives the doubt.
    """
    # Probabilities at about the right balance make the equations as telling as the likelihood.
    balance = _most_likely_shares(evidence)
    new = _Blocks(special.softmax(evidence + log(balance), axis=1), np.ones(len(evidence)), rng)
    proba = np.exp(known.under(balance).evidence)
    each = [_Blocks(proba[known.y == c], known.weight[known.y == c], rng) for c in range(len(balance))]
    scale = np.sqrt(balance)[:, None] ** -1

    def draw() -> np.ndarray:
        mixed, parts = new.draw_mean(), np.stack([own.draw_mean() for own in each], 1)
        # With the mixture subtracted, least squares up to a common factor is least squares on the simplex.
        system = np.vstack([scale * (parts - mixed[:, None]), np.ones(len(mixed))])
        shares = optimize.nnls(system, np.append(0 * mixed, 1), maxiter=30 * len(mixed))[0]
        return (len(evidence) * shares / shares.sum() + 0.5) / (len(evidence) + len(mixed) / 2)

    return np.stack([draw() for _ in range(NUM_DRAWS)])


def as_if_calibrated(evidence: Float[np.ndarray, "rows classes"], class_counts: np.ndarray) -> HeldOut:
    """For want of known rows: these ones, in each class as far as the model believes it.

    Each class weighs as much as its training rows, from which that belief comes.
    """
    shares, step = _most_likely_shares(evidence), len(evidence) * evidence.shape[1] ** 2 // 2**24 + 1
    evidence = evidence[::step]
    belief = special.softmax(evidence + log(shares), axis=1) + 1e-12
    weight = belief / belief.sum(0) * class_counts
    rows, y = np.indices(weight.shape).reshape(2, -1)
    return HeldOut(evidence[rows], y, weight.ravel())


def _most_likely_shares(evidence: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, " classes"]:
    """By expectation-maximisation (Saerens, Latinne and Decaestecker 2002), a hundredth spread evenly."""
    likelihood, num_classes = special.softmax(evidence, axis=1), evidence.shape[1]
    shares = np.full(num_classes, 1 / num_classes)
    for _ in range(MAX_STEPS):
        shares = (
            0.99 * shares * ((1 / (likelihood @ shares)) @ likelihood) / len(evidence) + 0.01 / num_classes
        )
    return shares


class _Blocks:
    """Rows' probabilities, dealt at random into a bounded number of blocks."""

    def __init__(self, proba: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> None:
        blocks = rng.permutation(len(proba)) % NUM_BLOCKS
        sums = sparse.csr_array((weight, (blocks, np.arange(len(proba))))) @ proba
        sums, even = sums[sums.sum(1) > 0], np.eye(proba.shape[1]) / proba.shape[1]
        # One more row, shared among the classes, stands for the mistakes that these rows do not show.
        self.rng, self.sums = rng, np.vstack([sums, even])
        # The mean of k rows varies k times less than a row does, so its weight must vary k times more.
        self.shape = np.append(sums.sum(1) / max(len(proba) / NUM_BLOCKS, 1), even.sum(1))

    def draw_mean(self) -> Float[np.ndarray, " classes"]:
        total = self.rng.gamma(self.shape) / self.shape @ self.sums
        return total / total.sum()
