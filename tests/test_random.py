"""Gamma draws from a JAX key."""

import jax
import numpy as np
from scipy import special, stats

from bayesnb.numerics.random import Keys, log_gamma_draws

SHAPES = np.array([0.05, 1, 3.5, 400, 1e7])


def draw(shapes):
    return log_gamma_draws(Keys(jax.random.key(0)), shapes, (20_000, len(shapes)))


def test_they_have_scipys_distribution():
    for shape, drawn in zip(SHAPES, np.asarray(jax.jit(draw)(SHAPES), float).T, strict=True):
        assert stats.kstest(drawn, stats.loggamma(shape).cdf).pvalue > 0.001


def test_the_slope_of_their_mean_is_the_trigamma_function():
    slope = jax.jit(jax.grad(lambda shapes: draw(shapes).mean(0).sum()))(SHAPES[:4])
    np.testing.assert_allclose(slope, special.polygamma(1, SHAPES[:4]), rtol=0.03)
