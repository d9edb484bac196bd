"""Compilation for code that runs too briefly to repay the optimiser, and for code that only JAX can run."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np

from bayesnb.numerics.functions import in_jax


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
