"""Frozen dataclasses that JAX can see through."""

from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that belongs to the tree's structure, not to its leaves."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    # JAX flattens registered dataclasses in C++, which is much of the time of a one-row prediction.
    return jax.tree_util.register_dataclass(dataclass(cls, frozen=True, eq=False, kw_only=True, repr=False))
