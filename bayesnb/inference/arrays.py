"""Arrays that may be traced, read and checked for a `State`."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesnb.blocks import Block, assign_families, compact, with_parts
from bayesnb.families import Conjugate, Gaussian
from bayesnb.families.class_prior import read_class_prior
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.methods import Method, Point, Posterior, as_method, name_of
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import SparseRows, plain
from bayesnb.numerics.functions import Array, in_jax
from bayesnb.options import check_whole
from bayesnb.predictor import Encoded
from bayesnb.terms import terms_of

MOST_DENSE_CELLS = 2**25
DECLARATIONS = {"levels": "Categorical(levels=range(n))", "edges": "Binned(edges=[...])"}


def blank_fit(x: Array, num_classes: int, families: Any, method: str | Method, class_prior: Any) -> Fit:
    """The recipe for columns like those of `x`, and in its dtype, with nothing counted."""
    method = as_method(method)
    if not isinstance(method, Point | Posterior):
        raise ValueError(
            f"Arrays are fitted by 'point' or 'posterior', not {name_of(method)!r}. Use bayesnb.fit."
        )
    check_whole("num_classes", num_classes)
    if x.ndim != 2:
        raise ValueError(f"x must have shape (rows, columns), but it has shape {x.shape}.")
    _as_numbers("x", x)
    used, assigned = assign_families(range(x.shape[1]), families)
    blocks = [
        _block(compact([used[j] for j in columns]), family or Gaussian(), method)
        for columns, family in assigned
    ]
    if np.ndim(class_prior) == 1:
        class_prior = dict(enumerate(class_prior))
    return Fit(
        method=method if isinstance(method, Point) else Posterior(),
        class_prior=read_class_prior(class_prior, range(num_classes)),
        class_counts=np.zeros(num_classes, jnp.promote_types(jnp.result_type(float, x), jnp.float32)),
        terms=terms_of(blocks),
        num_columns=x.shape[1],
    )


def _block(columns: Any, family: Any, method: Method) -> Block:
    if not isinstance(family, Conjugate) or family.reads == "text":
        raise ValueError(
            f"Arrays have no closed form for {quote(family)} in column {columns[0]}. Use bayesnb.fit."
        )
    block = with_parts(Block(str(columns[0]), columns, family, family), lambda _: Gaussian())
    for part in block.parts:
        if part.family.is_undeclared:
            option = part.family.option_from_data
            raise ValueError(
                f"A fit of arrays needs the {option} of column {part.columns[0]}: write "
                f"{DECLARATIONS.get(option, option + '=...')}."
            )
    family.check_options(block.name, block.width, method)
    return replace(block, sparse=block.family.reads == "counts")


def read_rows(fit: Fit, x: Any, y: Any, weight: Any) -> tuple[Encoded, Array, Array | None]:
    """Shapes are always checked, and values where they are on the host."""
    encoded, y, num_classes = fit.layout.split(x), _as_numbers("y", y), np.shape(fit.class_counts)[-1]
    rows, weight = encoded.shape, None if weight is None else _as_numbers("sample_weight", weight)
    if y.shape not in (rows, (*rows, num_classes)):
        raise ValueError(
            f"y must have shape {rows}, a value for each row, or {(*rows, num_classes)} for soft "
            f"labels, not {y.shape}."
        )
    if weight is not None and weight.shape != rows:
        raise ValueError(f"sample_weight must have shape {rows}, a value for each row, not {weight.shape}.")
    if isinstance(x, np.ndarray) and (infinite := np.isinf(x.reshape(-1, x.shape[-1])).any(0)).any():
        raise ValueError(f"Column {infinite.argmax()} holds infinity. Use NaN for a missing cell.")
    if not in_jax(y) and y.shape == rows and (bad := ~np.isin(y, range(-1, num_classes))).any():
        raise ValueError(
            f"y must hold classes 0 to {num_classes - 1}, or -1 for none, not {quote(y[bad][0])}."
        )
    for name, shares in {"Soft labels": None if y.shape == rows else y, "sample_weight": weight}.items():
        if isinstance(shares, np.ndarray) and (bad := ~(np.isfinite(shares) & (shares >= 0))).any():
            raise ValueError(f"{name} must be finite and at least 0, not {quote(shares[bad][0])}.")
    return encoded, y, weight


def _as_numbers(name: str, given: Any) -> Array:
    array = jnp.asarray(given) if in_jax(*jax.tree.leaves(given)) else np.asarray(given)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(
            f"{name} must hold numbers, not {array.dtype}. For labels and tables, use bayesnb.fit."
        )
    return array


def dense_cells(fit: Fit, x: Encoded) -> list[Array]:
    """Each term's cells as (rows, columns), in the fit's dtype."""
    rows = math.prod(x.shape)
    for term in (t for t, part in zip(fit.terms, x.parts, strict=True) if isinstance(part, SparseRows)):
        if isinstance(rows, int) and rows > (most := max(MOST_DENSE_CELLS // term.width, 1)):
            raise ValueError(
                f"A State reads counts as dense, and {rows:,} rows of {term.width:,} would take "
                f"{rows * term.width * fit.class_counts.dtype.itemsize / 1e9:.2g} GB for each copy. "
                f"Pass at most {most:,} rows at a time, or use the Model, which keeps them sparse."
            )
    cells = (plain(part).astype(fit.class_counts.dtype) for part in x.flat().parts)
    return [jnp.where(jnp.isinf(part), jnp.nan, part) for part in cells]


def as_batch(fit: Fit, x: Encoded, y: Array, weight: Array | None) -> Batch:
    """Its `x` holds each term's cells."""
    cells, dtype = dense_cells(fit, x), fit.class_counts.dtype
    y = (
        y.reshape(-1).astype(jnp.int32)
        if y.shape == x.shape
        else y.reshape(-1, fit.num_classes).astype(dtype)
    )
    weight = jnp.ones_like(cells[0][:, 0]) if weight is None else weight.reshape(-1).astype(dtype)
    batch = Batch(cells, y, jnp.where(weight >= 0, weight, 0), fit.num_classes)
    if len(y):
        return batch
    *cells, y, weight = (jnp.zeros((1, *a.shape[1:]), a.dtype) for a in (*cells, y, weight))
    return Batch(cells, y, weight, fit.num_classes)  # no rows count as one row of no weight
