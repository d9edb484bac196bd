"""Loops and updates that are written once: NumPy arrays take Python's, and JAX arrays compile one turn."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from bayesnb.numerics.functions import Array, in_jax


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
