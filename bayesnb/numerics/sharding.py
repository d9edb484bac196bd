"""Rows that are sharded over the explicit axes of a mesh."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from bayesnb.numerics.functions import Array


def partitioned(function: Callable[..., Any], rows: Array, kept_axes: int) -> Callable[..., Any]:
    """`function`, with its result sharded as the first `kept_axes` of `rows`, and the rest left to XLA.

    On explicit axes JAX would have every gather and every sum over rows spell out its sharding.
    """
    sharding = jax.typeof(rows).sharding
    if not sharding.mesh.explicit_axes:
        return function
    result = NamedSharding(sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:kept_axes]))
    return jax.jit(jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=result))
