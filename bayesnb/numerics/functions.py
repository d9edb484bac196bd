"""Functions that answer in the library of their arguments.

Formulas are written once. Given NumPy arrays they run at once, in float64; given JAX arrays they trace.
"""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.special

Array: TypeAlias = Any  # a NumPy array, a JAX array or a tracer


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any argument belongs to JAX, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def gammaln(x: Array) -> Array:
    return jax.scipy.special.gammaln(x) if isinstance(x, jax.Array) else scipy.special.gammaln(x)


def log(x: Array) -> Array:
    """The logarithm, with log 0 = -inf, no warning and no NaN in its gradient."""
    xp = namespace(x)
    return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), -xp.inf)


def divide(numerator: Array, denominator: Array, otherwise: Array = 0) -> Array:
    """The quotient, or `otherwise` where the denominator is not positive."""
    xp = namespace(numerator, denominator, otherwise)
    return xp.where(denominator > 0, numerator / xp.where(denominator > 0, denominator, 1), otherwise)


def weigh(weight: Array, log_density: Array) -> Array:
    """The product, with 0 log 0 = 0."""
    return weight * namespace(weight, log_density).where(weight != 0, log_density, 0)


def log_rising(a: Array, x: Array) -> Array:
    """log Γ(a + x) - log Γ(a), for a > 0 and x ≥ 0.

    Subtracting two `gammaln` loses a whole nat in float32 when `a` is a million. This subtracts
    Stirling's series term by term instead, eight steps up, where it is exact to 1e-13.
    """
    xp = namespace(a, x)

    def tail(z: Array) -> Array:
        r = 1 / (z * z)
        return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / z

    def four_steps(z: Array) -> Array:
        return xp.log((1 + x / z) * (1 + x / (z + 1)) * (1 + x / (z + 2)) * (1 + x / (z + 3)))

    b = a + 8
    stirling = (b - 0.5) * xp.log1p(x / b) + x * (xp.log(b + x) - 1) + (tail(b + x) - tail(b))
    return stirling - four_steps(a) - four_steps(a + 4)


def sum_by_class(values: Array, y: Array, weight: Array | None, num_classes: int) -> Array:
    """Each class's weighted sum of the rows of `values`: (rows, columns) to (classes, columns)."""
    if namespace(values, y, weight) is jnp:
        members = (jnp.arange(num_classes)[:, None] == y) * (1.0 if weight is None else weight)
        dtype = jnp.result_type(members, values)
        return jnp.matmul(members.astype(dtype), values.astype(dtype), precision="highest")
    entries = np.ones(len(y)) if weight is None else weight
    return scipy.sparse.csc_array((entries, y, np.arange(len(y) + 1)), (num_classes, len(y))) @ values


def shift_to_best(scores: np.ndarray, log_prior: np.ndarray) -> int:
    """Make each row's greatest score 0, in place, in an array of (classes, rows).

    Rows that no class can explain get the prior, and their number is returned.
    """
    best = scores.max(0)
    impossible, certain = np.isneginf(best), np.isposinf(best)
    if impossible.any() or certain.any():
        scores[:, impossible] = log_prior
        scores[:, certain] = np.where(np.isposinf(scores[:, certain]), 0, -np.inf)
        best = scores.max(0)
    scores -= best
    return int(impossible.sum())


def log_gamma_draws(rng: np.random.Generator, shape: Array, size: tuple[int, ...]) -> np.ndarray:
    """Logs of Gamma(shape, 1) draws. They stay finite where the draws themselves would underflow."""
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape


def weighted_quantiles(values: np.ndarray, weight: np.ndarray | None, shares: Array) -> np.ndarray:
    """Quantiles that are values of the data, so that weight 2 is exactly the row twice."""
    return np.quantile(values, shares, weights=weight, method="inverted_cdf")
