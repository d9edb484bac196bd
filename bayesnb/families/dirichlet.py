"""The Dirichlet mathematics that class probabilities, levels and words share. Levels are the last axis."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesnb.numerics.functions import Array, divide, log_gamma_draws, log_rising
from bayesnb.options import check_number


def as_concentration(concentration: Any) -> float | tuple[float, ...] | None:
    """The option checked: None, one number for all levels, or a tuple with a number for each."""
    if concentration is None:
        return None
    if isinstance(concentration, numbers.Real | str) or np.ndim(concentration) != 1:
        check_number("concentration", concentration, least=0)
        return concentration
    values = np.asarray(concentration, float)
    for extreme in (values.min(initial=0), values.max(initial=0)):
        check_number("concentration", extreme, least=0)
    return tuple(values.tolist())


def mean(concentration: Array) -> Array:
    """Shares of the total, or equal shares where there is no total."""
    return divide(concentration, concentration.sum(-1, keepdims=True), otherwise=1 / concentration.shape[-1])


def log_evidence(concentration: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log probability of a sequence with these counts."""
    return log_rising(concentration, counts).sum(-1) - log_rising(concentration.sum(-1), counts.sum(-1))


def draw(rng: np.random.Generator, concentration: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    probs = special.softmax(log_gamma_draws(rng, concentration, size), axis=-1)
    return np.maximum(probs, np.finfo(float).tiny)


def gamma_draws(rng: np.random.Generator, concentration: np.ndarray, draws: int) -> tuple[Array, Array]:
    """Logs of a Gamma draw for each level, (..., levels, draws), and of what one more row would add to one.

    A Dirichlet draw is Gamma draws over their sum, and a Gamma(a + 1) draw is Gamma(a) plus an Exponential.
    """
    gammas = log_gamma_draws(rng, concentration[..., None], (*concentration.shape, draws))
    return gammas, np.log(rng.standard_exponential((*concentration.shape[:-1], 1, draws)))


def marginals(concentration: np.ndarray) -> tuple[Array, Callable[[float], Array]]:
    """Each level's mean and quantile function: it is Beta against the rest."""
    rest = concentration.sum(-1, keepdims=True) - concentration
    return mean(concentration), lambda q: np.where(rest > 0, special.betaincinv(concentration, rest, q), 1.0)
