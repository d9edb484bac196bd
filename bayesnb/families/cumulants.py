"""Draws of a class's score from its first three cumulants, at a cost that does not grow with the columns.

Under a belief, a cell's log likelihood L has the cumulant generating function log E[exp(t L)]. That is the
evidence of the cell at weight t, so the cumulants are its derivatives at t = 0. Over columns they add.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special
from jaxtyping import Float, Int

from bayesnb.numerics.functions import Array, in_jax, joins, namespace
from bayesnb.numerics.random import Random

# Mean, variance and third central moment: first without the row, and then with it added to the class.
Cumulants = Float[Array, "2 3 classes rows"]
MOST_SKEW = 8**0.5  # that of one squared normal, which no sum of these log likelihoods exceeds
ROOM = 2**23  # for the draws of all parameters; where they would take more, cumulants stand in
FARTHEST = 1e30  # a score that float32 can still add to others


def of_log_gamma(shape: Array) -> Float[Array, "3 ..."]:
    """The cumulants of the log of a Gamma(shape, 1) draw."""
    special = (jax.scipy if in_jax(shape) else scipy).special
    shape = shape.clip(1e-12)  # the third is -2 / shape³, and must fit float32
    polygammas = special.digamma(shape), special.zeta(2.0, shape), -2 * special.zeta(3.0, shape)
    return namespace(shape).stack(polygammas)


def powers_of(weight: Float[Array, " columns"]) -> Float[Array, "3 columns"]:
    """What a weight on the score multiplies each cumulant by."""
    return namespace(weight).stack([weight, weight**2, weight**3])


def single_precision(x: Array) -> Array:
    """On the host, in float32: that halves the time of a pass, and errs far less than the draws do."""
    return x if in_jax(x) else x.astype(np.float32)


def drawing(
    rng: Random, log_prior: Float[Array, "2 classes draws"]
) -> Callable[[Cumulants, Int[Array, "rows draws"]], Any]:
    """From cumulants, and the class that each row joins in each draw, to (classes, rows, draws) of scores.

    They are the log prior plus a shifted gamma variable, by Wilson and Hilferty's cube of a normal draw,
    and less the row's best mean. All rows share the normal draws, so each row's draws are right, but they
    say nothing of how rows move together.
    """
    normal = rng.standard_normal(log_prior.shape[1:]) + np.zeros((2, 1, 1), np.float32)
    xp = namespace(normal, log_prior)
    basis = single_precision(
        xp.stack([normal**0, normal, normal**2, normal**3, log_prior.clip(-FARTHEST)], 2)
    )

    def draw(cumulants: Cumulants, chosen: Array) -> Array:
        mean, variance, third = cumulants.swapaxes(0, 1)
        without, with_row = single_precision(_coefficients(mean - mean[1].max(0), variance, third)) @ basis
        if in_jax(without):
            return xp.where(joins(chosen, len(without)), with_row, without)
        places = chosen.ravel() * np.intp(chosen.size) + np.arange(chosen.size)
        without.reshape(-1)[places] = with_row.take(places)
        return without

    return draw


def _coefficients(mean: Array, variance: Array, third: Array) -> Float[Array, "... 5"]:
    """mean + sd · (w + s w² + s² w³ / 3) as a polynomial in z, where w = z - s and s = skewness / 6."""
    xp = namespace(mean)
    variance = variance.clip(float(np.finfo(variance.dtype).tiny) ** 0.5)
    sd = variance**0.5
    s = (third / variance / sd).clip(-MOST_SKEW, MOST_SKEW) / 6
    linear, square, cube = (1 - s**2) ** 2, s * (1 - s**2), s**2 / 3
    sd = sd / ((linear + 3 * cube) ** 2 + 2 * square**2 + 6 * cube**2) ** 0.5  # so that the variance is exact
    mean, sd = mean.clip(-FARTHEST, FARTHEST), sd.clip(max=FARTHEST / 1000)
    return xp.stack([mean - sd * square, sd * linear, sd * square, sd * cube, xp.ones_like(mean)], -1)
