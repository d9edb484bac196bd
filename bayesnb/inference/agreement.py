"""Refuse a user's program whose own class probabilities are not those that predictions would give.

Predictions read only `class_probs` and each column's sites. Under one draw, the program's density tells
what it makes of a training row: change that row's label, and see how the density moves.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpyro.infer.util import log_density
from scipy import special

from bayesnb.inference.fit import Fit, Samples
from bayesnb.inference.user_program import own_sites
from bayesnb.messages import listing
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.numerics.reusing import run_once
from bayesnb.predictor import Predictor

Scores = Float[np.ndarray, "rows classes"]

LEAST_ROWS, ROWS_PER_CLASS = 24, 4
TOLERANCE = 0.02  # of probability, in the mean row


def check_agreement(fit: Fit, program: partial[Any]) -> None:
    """`program` is `bind_program`'s, and the fit has its draws."""
    assert fit.samples is not None
    (x, y), rng = program.args, np.random.default_rng(0)
    draw = {name: draws[-1] for name, draws in fit.samples.flat.items()}
    predictor = replace(fit, samples=Samples({k: a[None, None] for k, a in draw.items()}, {})).predictor
    sampled = {name: value for name, value in draw.items() if name not in fit.samples.derived}
    unweighted = {"sample_weight": None if program.keywords["sample_weight"] is None else np.ones(len(y))}

    def density(labels: np.ndarray) -> Array:
        return log_density(program.func, (x, labels), unweighted, sampled)[0]

    # Most programs pass at once: with all labels drawn anew, their density moves as the predictions' does.
    rows, other = np.flatnonzero(y >= 0), np.where(y >= 0, rng.integers(fit.num_classes, size=len(y)), y)
    with jax.enable_x64(True):
        joint, change = jax.device_get(
            run_once(lambda: (Predictor.joint_log_proba(predictor, x), density(other) - density(y)))
        )
    if np.isclose(change, (joint[rows, other[rows]] - joint[rows, y[rows]]).sum(), rtol=1e-9, atol=1e-6):
        return
    rows = rng.permutation(rows)[: max(LEAST_ROWS, ROWS_PER_CLASS * fit.num_classes)]
    if (gap := _disagreement(_by_label(density, y, rows, fit.num_classes), joint[rows])) > TOLERANCE:
        extra = f" Its other sites are {listing(own)}." if (own := own_sites(fit)) else ""
        raise ValueError(
            "The program has structure that predictions would ignore: on its training rows, its own class "
            f"probabilities differ from theirs by {gap:.2f} on average. Predictions come only from "
            f"`class_probs` and each column's sites, through that column's family.{extra} Express a group's "
            "effect as the `probs` of a Categorical column, fit each group apart, or give `families` the "
            "program's likelihood."
        )


def _by_label(density: Callable[..., Array], y: np.ndarray, rows: np.ndarray, num_classes: int) -> Scores:
    """The labels stay NumPy arrays, as in the fit, since a program may index or branch by them."""
    with jax.enable_x64(True), numpyro_alone():
        return np.array(
            [[density(np.where(np.arange(len(y)) == i, c, y)) for c in range(num_classes)] for i in rows]
        )


def _disagreement(program: Scores, predicted: Scores) -> float:
    """The mean total variation, after what a program may do to all rows alike.

    It may take labels for noisy copies of the classes, or temper its likelihood and leave out the shares.
    """
    logs = [special.log_softmax(scores.clip(-1e300), 1).clip(-700) for scores in (program, predicted)]
    theirs, ours = np.exp(logs)
    confused = ours @ np.linalg.lstsq(ours, theirs, rcond=1e-2)[0]
    their_odds, our_odds = (own - own.mean(1, keepdims=True) for own in logs)
    spread = our_odds - our_odds.mean(0)
    power = (spread * their_odds).sum() / max((spread**2).sum(), 1e-12)
    tempered = special.softmax(power * spread + their_odds.mean(0), 1)
    return min(np.abs(theirs - own).sum(1).mean() / 2 for own in (ours, confused, tempered))
