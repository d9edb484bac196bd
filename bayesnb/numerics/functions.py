"""Functions that answer in the library of their arguments.

Formulas are written once. Given NumPy arrays they run at once, in float64; given JAX arrays they trace.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

Array: TypeAlias = Any  # a NumPy array, a JAX array or a tracer
_HOST_TYPES = frozenset([np.ndarray, np.float64, float, int, type(None)])


def in_jax(*arrays: Array) -> bool:
    # The test for `jax.Array` is slow, and small fits make thousands.
    return not _HOST_TYPES.issuperset(map(type, arrays)) and any(isinstance(a, jax.Array) for a in arrays)


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any argument belongs to JAX, else `numpy`."""
    return jnp if in_jax(*arrays) else np


def gammaln(x: Array) -> Array:
    return (jax.scipy if in_jax(x) else scipy).special.gammaln(x)


def log_sum_exp(x: Array, axis: int) -> Array:
    """It keeps the axis."""
    return (jax.scipy if in_jax(x) else scipy).special.logsumexp(x, axis, keepdims=True)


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


def leading(factor: Array, array: Array) -> Array:
    """The factor, shaped to go with the array's first axes."""
    missing = np.ndim(array) - np.ndim(factor)
    return factor.reshape(factor.shape + (1,) * missing) if np.ndim(factor) else factor


def at_greatest(key: Array, values: Array) -> Array:
    """Along the first axis, a value where the key is greatest. Compiled, it is cheaper than a gather."""
    return namespace(key, values).where(key == key.max(0), values, -np.inf).max(0)


def joins(chosen: Array, num_classes: int) -> Array:
    """For each class, on a new first axis: where it is the chosen one."""
    return chosen == np.arange(num_classes, dtype=np.int32).reshape(-1, *[1] * chosen.ndim)


def below_best(scores: Array, log_prior: Array, axis: int = 0) -> tuple[Array, Array]:
    """Scores less the greatest along their class axis, and where no class is possible: there, the prior's.

    NumPy is slow to reduce a short last axis, so on the host classes go first. `scores` may be overwritten.
    """
    xp, best = namespace(scores), scores.max(axis, keepdims=True)
    impossible = ~(best > -xp.inf)
    if in_jax(scores) or not np.isfinite(best).all():
        certain = xp.where(scores == xp.inf, 0, -xp.inf).astype(scores.dtype)
        scores = xp.where(impossible, log_prior, xp.where(best == xp.inf, certain, scores))
        best = scores.max(axis, keepdims=True)
    scores -= best
    return scores, impossible


def normalise(scores: Array, log_prior: Array, axis: int = 0) -> tuple[Array, Array]:
    """`below_best`, as log probabilities."""
    xp, (scores, impossible) = namespace(scores), below_best(scores, log_prior, axis)
    return scores - xp.log(xp.exp(scores).sum(axis, keepdims=True)), impossible


def weighted_quantiles(values: np.ndarray, weight: np.ndarray | None, shares: Array) -> np.ndarray:
    """Quantiles that are values of the data, so that weight 2 is exactly the row twice."""
    return np.quantile(values, shares, weights=weight, method="inverted_cdf")


def fold(step: Callable[[Any, Array], Any], state: Any, items: Array) -> Any:
    """`state = step(state, item)` for each item."""
    if not in_jax(items, *jax.tree.leaves(state)):
        return reduce(step, items, state)
    return jax.lax.scan(lambda state, item: (step(state, item), None), state, items)[0]


def add_at(array: Array, position: Array, value: Array) -> Array:
    """The array with `value` added at a position of its first axis. A NumPy array is overwritten."""
    if in_jax(array, position, value):
        return jnp.asarray(array).at[position].add(value)
    array[position] += value
    return array


def product(a: Array, b: Array) -> Array:
    """`a @ b`, with all its digits on a GPU too."""
    return jnp.matmul(a, b, precision="highest") if in_jax(a, b) else a @ b


def diagonal(matrix: Array) -> Array:
    return matrix.diagonal(0, -2, -1)


def identity_like(matrix: Array) -> Array:
    return namespace(matrix).eye(matrix.shape[-1], dtype=matrix.dtype)


def cholesky(matrix: Array) -> Array:
    return namespace(matrix).linalg.cholesky(matrix)


def inverse_root(root: Array) -> Array:
    """The inverse of a lower triangle. Its rows are scaled first, so that their units do not matter."""
    xp, size = namespace(root), diagonal(root)
    return xp.tril(xp.linalg.inv(root / size[..., None])) / size[..., None, :]


def positive_definite(correlation: Array) -> Array:
    """Correlations from different rows may contradict each other. They then shrink toward 0.

    A least eigenvalue of -e shows how large their errors are, and becomes about +e.
    """
    xp, rounding = namespace(correlation), 4 * correlation.shape[-1] * np.finfo(correlation.dtype).eps
    least = xp.linalg.eigvalsh(correlation)[..., :1, None]
    ridge = xp.maximum(xp.maximum(-2 * least, rounding - least), 0)
    return (correlation + ridge * identity_like(correlation)) / (1 + ridge)
