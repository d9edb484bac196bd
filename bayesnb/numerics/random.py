"""Random numbers, from NumPy on the host and from a key in JAX."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bayesnb.numerics.functions import Array, namespace

SPLIT = 16


class Keys:
    """A JAX key with the methods of NumPy's generator, so that a formula for draws is written once."""

    def __init__(self, key: jax.Array, dtype: Any = float) -> None:
        self._key, self._dtype, self._ready = key, dtype, iter(list[jax.Array]())

    def _next(self) -> jax.Array:
        """Every split is a loop to compile, so one makes many keys."""
        if (key := next(self._ready, None)) is None:
            keys = jax.random.split(self._key, 2 + SPLIT)
            self._key, key, self._ready = keys[0], keys[1], (keys[2 + k] for k in range(SPLIT))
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
        """For shapes of at least 1."""
        return _gamma(self._next(), jnp.broadcast_to(jnp.asarray(shape, self._dtype), size))


@jax.custom_jvp
@jax.jit
def _gamma(key: jax.Array, shape: jax.Array) -> jax.Array:
    """Marsaglia and Tsang's rejection method, for all elements at once. JAX's own has a loop for each."""
    d = shape - 1 / 3

    def propose(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, drawn, done = carry
        key, own = jax.random.split(key)
        uniform = jax.random.uniform(own, (2, *d.shape), d.dtype, jnp.finfo(d.dtype).tiny)
        z = jax.scipy.special.ndtri(uniform[0])
        t = z / jnp.sqrt(9 * d)
        # The log of the ratio is 3 d (log(1 + t) - t + t²/2 - t³/3), whose terms cancel where t is small.
        series = -(t**4) * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t / 7)))
        excess = jnp.where(jnp.abs(t) < 0.02, series, jnp.log1p(t) - t + t**2 / 2 - t**3 / 3)
        accepted = (t > -1) & (jnp.log(uniform[1]) < 3 * d * excess)
        return key, jnp.where(accepted & ~done, d * (1 + t) ** 3, drawn), done | accepted

    start = key, shape, ~((shape >= 1) & (shape < jnp.inf))
    return jax.lax.while_loop(lambda carry: ~carry[2].all(), propose, start)[1]


@_gamma.defjvp
def _gamma_slope(arguments: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    drawn = _gamma(*arguments)
    return drawn, tangents[1] * jax.lax.random_gamma_grad(arguments[1], drawn)


Random: TypeAlias = np.random.Generator | Keys


def new_seed(rng: Random) -> Array:
    return rng.integers(2**31 - 1)


def log_gamma_draws(rng: Random, shape: Array, size: tuple[int, ...]) -> Array:
    """Logs of Gamma(shape, 1) draws. They stay finite where the draws themselves would underflow."""
    larger = rng.standard_gamma(shape + 1, size)
    return namespace(larger).log(larger) - rng.standard_exponential(size) / shape
