"""Random numbers, from NumPy on the host and from a key in JAX."""

from typing import Any, TypeAlias

import jax
import numpy as np

from bayesnb.numerics.functions import Array, namespace


class Keys:
    """A JAX key with the methods of NumPy's generator, so that a formula for draws is written once."""

    def __init__(self, key: jax.Array, dtype: Any = float) -> None:
        self._key, self._dtype = key, dtype

    def _next(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key

    def integers(self, high: int) -> jax.Array:
        return jax.random.randint(self._next(), (), 0, high)

    def permutation(self, count: int) -> jax.Array:
        return jax.random.permutation(self._next(), count)

    def random(self, count: int) -> jax.Array:
        return jax.random.uniform(self._next(), (count,), self._dtype)

    def standard_normal(self, size: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(self._next(), size, self._dtype)

    def standard_exponential(self, size: tuple[int, ...]) -> jax.Array:
        return jax.random.exponential(self._next(), size, self._dtype)

    def standard_gamma(self, shape: Array, size: tuple[int, ...]) -> jax.Array:
        return jax.random.gamma(self._next(), shape, size, self._dtype)


Random: TypeAlias = np.random.Generator | Keys


def new_seed(rng: Random) -> Array:
    return rng.integers(2**31 - 1)


def log_gamma_draws(rng: Random, shape: Array, size: tuple[int, ...]) -> Array:
    """Logs of Gamma(shape, 1) draws. They stay finite where the draws themselves would underflow."""
    larger = rng.standard_gamma(shape + 1, size)
    return namespace(larger).log(larger) - rng.standard_exponential(size) / shape
