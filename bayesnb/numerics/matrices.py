"""Stacks of square matrices, in the library of their arguments."""

import jax.numpy as jnp
import numpy as np

from bayesnb.numerics.functions import Array, in_jax, namespace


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
