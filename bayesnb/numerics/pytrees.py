"""Frozen dataclasses that JAX can see through."""

import pickle
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that belongs to the tree's structure, not to its leaves."""
    return field(metadata={"role": "meta_fields"}, **options)


def label(*, default: Any) -> Any:
    """A field that stays on the host: in whatever JAX makes of the tree, it has its default."""
    return field(metadata={"role": "drop_fields"}, default=default)


def exportable(cls: type[T]) -> type[T]:
    """Let `jax.export` serialise functions of this registered node. Its static fields are pickled."""
    with suppress(ValueError):  # a notebook may define a class again
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=f"{cls.__module__}.{cls.__qualname__}",
            serialize_auxdata=pickle.dumps,
            deserialize_auxdata=pickle.loads,
        )
    return cls


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static, label))
def pytree(cls: type[T]) -> type[T]:
    # JAX flattens registered dataclasses in C++, which is much of the time of a one-row prediction.
    made: Any = dataclass(cls, frozen=True, eq=False, kw_only=True, repr=False)
    roles: dict[str, Any] = {"data_fields": [], "meta_fields": [], "drop_fields": []}
    for own in fields(made):
        roles[own.metadata.get("role", "data_fields")].append(own.name)
    return exportable(jax.tree_util.register_dataclass(made, **roles))


def register_fields(cls: type[Any]) -> None:
    """Make every field of a dataclass a leaf. Its constructor, which may check them, is bypassed."""

    def rebuild(_: None, values: Any) -> Any:
        made = object.__new__(cls)
        vars(made).update(zip((own.name for own in fields(cls)), values, strict=True))
        return made

    jax.tree_util.register_pytree_node(
        cls, lambda it: ([getattr(it, f.name) for f in fields(it)], None), rebuild
    )
    exportable(cls)


class ByValue:
    """An object as part of a tree's structure. It equals any of its type with equal attributes.

    If it were compared by identity, every fit would be a new type, and `jit` would compile again.
    """

    def __init__(self, value: Any) -> None:
        leaves, structure = jax.tree.flatten([[name, own] for name, own in vars(value).items()])
        self.value, self._key = value, (type(value), structure, *map(_identity, leaves))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return type(self.value).__name__


def _identity(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray | jax.Array):
        return leaf.shape, leaf.dtype, np.asarray(leaf).tobytes()
    return (type(leaf), leaf) if isinstance(leaf, Hashable) else id(leaf)
