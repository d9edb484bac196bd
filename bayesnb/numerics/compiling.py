"""Compilation for code that runs too briefly to repay the optimiser."""

from collections.abc import Callable
from typing import Any

import jax


def quick_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the machine code left unoptimised, which compiles two to five times sooner."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)
