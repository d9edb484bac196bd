"""Compiling: briefly run code without the optimiser, closures only once, and rows that are sharded."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.sharding import NamedSharding, PartitionSpec

from bayesnb.numerics.functions import Array, in_jax
from bayesnb.numerics.locking import numpyro_alone


def quick_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the machine code left unoptimised, which compiles two to five times sooner."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)


def on_host_too(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let a function of JAX arrays take NumPy ones, and then answer at once in NumPy's float64."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function, static_argnames=static)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            if in_jax(*jax.tree.leaves(arguments)):
                return compiled(*arguments)
            with jax.core.eval_context(), jax.enable_x64(True):  # outside any trace: results are cached
                return jax.tree.map(np.array, compiled(*arguments))

        return call

    return decorate


# Compilation of closures, which `jax.jit` would compile anew each time that one is made. A closure is
# traced, the arrays that it holds become arguments, and like computations share their code. Since it is
# traced every time, a change in anything that it reads is never missed. JAX's own key would be
# the lowered code, and lowering makes a second fit of a `StudentT` column three or four times as slow.


@dataclass(frozen=True)
class _Computation:
    outline: Hashable
    jaxpr: Jaxpr = field(compare=False)


@lru_cache(32)
def _compiled(computation: _Computation, quick: bool) -> Callable[..., Any]:
    return (quick_jit if quick else jax.jit)(partial(jax.core.eval_jaxpr, computation.jaxpr))


def reusing_jit(function: Callable[..., Any], *example: Any, quick: bool = False) -> Callable[..., Any]:
    """`jax.jit`, or `quick_jit`, for arguments of the same shapes and dtypes as the `example`."""
    with numpyro_alone():
        closed, result = jax.make_jaxpr(function, return_shape=True)(*example)
    run = _compiled(_Computation(_outline(closed.jaxpr), closed.jaxpr), quick)
    held = jax.device_put(closed.consts)
    structure = jax.tree.structure(result)
    return lambda *arguments: jax.tree.unflatten(structure, run(held, *jax.tree.leaves(arguments)))


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    return reusing_jit(function, *arguments, quick=True)(*arguments)


def _outline(jaxpr: Jaxpr) -> Hashable:
    """All that decides what it computes."""
    numbers: dict[Any, int] = {}

    def atoms(variables: Any) -> Hashable:
        return tuple(
            (
                v.aval,
                _value(np.asarray(v.val)) if isinstance(v, Literal) else numbers.setdefault(v, len(numbers)),
            )
            for v in variables
        )

    def step(equation: Any) -> Hashable:
        options = equation.params
        if equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):  # their rules are never run
            options = {"call_jaxpr": options["call_jaxpr"]}
        return (
            equation.primitive,
            atoms(equation.invars),
            atoms(equation.outvars),
            _value(tuple(options.items())),
        )

    return atoms(jaxpr.constvars), atoms(jaxpr.invars), tuple(map(step, jaxpr.eqns)), atoms(jaxpr.outvars)


def _value(option: Any) -> Hashable:
    if isinstance(option, ClosedJaxpr):
        return _outline(option.jaxpr), _value([np.asarray(held) for held in option.consts])
    if isinstance(option, Jaxpr):
        return _outline(option)
    if isinstance(option, tuple | list):
        return tuple(map(_value, option))
    if isinstance(option, np.ndarray):
        return option.shape, option.dtype, option.tobytes()
    return option if isinstance(option, Hashable) else id(option)


def partitioned(function: Callable[..., Any], rows: Array, kept_axes: int) -> Callable[..., Any]:
    """`function`, with its result sharded as the first `kept_axes` of `rows`, and the rest left to XLA.

    On explicit axes JAX would have every gather and every sum over rows spell out its sharding.
    """
    sharding = jax.typeof(rows).sharding
    if not sharding.mesh.explicit_axes:
        return function
    result = NamedSharding(sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:kept_axes]))
    return jax.jit(jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=result))
