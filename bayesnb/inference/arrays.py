"""Arrays that may be traced, read and checked for a `State`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesnb.families import Conjugate, Gaussian, LogNormal
from bayesnb.families.levels.dirichlet import read_class_prior
from bayesnb.inference.centring import Centres
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import weights_in
from bayesnb.inference.weights import Weights
from bayesnb.messages import check_whole, quote
from bayesnb.methods import Calibrated, Method, Point, Posterior, as_method, name_of
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import SparseRows, plain
from bayesnb.numerics.functions import Array, in_jax
from bayesnb.terms.blocks import Block, assign_families, compact
from bayesnb.terms.predictor import Encoded
from bayesnb.terms.term import terms_of

MOST_DENSE_CELLS = 2**25
DECLARATIONS = {"levels": "Categorical(levels=range(n))", "edges": "Binned(edges=[...])"}
FAULTS = {
    "labels": "y must hold classes 0 to {last}, as positions in `classes`, or -1 for none",
    "soft labels": "Soft labels must be finite and at least 0",
    "weights": "sample_weight must be finite and at least 0",
    "factor": "The factor of decay must be finite and at least 0",
    "views": "Stacked states that are merged must come from one fit",
    "edges": "States that are merged must have the same edges for their bins",
}


def blank_fit(x: Array, num_classes: int, families: Any, method: str | Method, class_prior: Any) -> Fit:
    """The recipe for columns like those of `x`, and in its dtype, with nothing counted."""
    method = as_method(method)
    if type(method) not in (Point, Posterior, Calibrated):
        raise ValueError(
            f"Arrays are fitted by 'point', 'posterior' or 'calibrated', not {name_of(method)!r}. "
            "Use bayesnb.fit."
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


def no_weights(fit: Fit) -> Weights:
    """What the families say of weights to come, in place of a look at the cells."""
    continuous = any(term.is_located or isinstance(term.family, LogNormal) for term in fit.terms)
    return replace(weights_in(fit), continuous=1.0 * continuous)


def _block(columns: Any, family: Any, method: Method) -> Block:
    if not isinstance(family, Conjugate) or family.reads == "text":
        raise ValueError(
            f"Arrays have no closed form for {quote(family)} in column {columns[0]}. Use bayesnb.fit."
        )
    block = Block(str(columns[0]), columns, family, family).with_parts(lambda _: Gaussian())
    for part in block.parts:
        if option := part.undeclared_option:
            raise ValueError(
                f"A fit of arrays needs the {option} of column {part.columns[0]}: write "
                f"{DECLARATIONS.get(option, option + '=...')}."
            )
    block.check_options(method)
    return replace(block, sparse=family._reads_counts)


def read_rows(fit: Fit, x: Any, y: Any, weight: Any) -> tuple[Encoded, Array, Array | None]:
    """Shapes are always checked, and values where they are on the host. `faults_in` sees the others."""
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
    for fault, (values, is_valid) in _checks(encoded, y, weight, num_classes).items():
        if not in_jax(values) and not (valid := is_valid(values)).all():
            rule = FAULTS[fault].format(last=num_classes - 1)
            raise ValueError(f"{rule}, not {quote(values[~valid][0])}.")
    return encoded, y, weight


def faults_in(x: Encoded, y: Array, weight: Array | None, num_classes: int) -> dict[str, Array]:
    """Which of `FAULTS` these rows have. A trace cannot raise, so a state remembers them."""
    return {fault: ~is_valid(a).all() for fault, (a, is_valid) in _checks(x, y, weight, num_classes).items()}


def _checks(
    x: Encoded, y: Array, weight: Array | None, num_classes: int
) -> dict[str, tuple[Array, Callable[[Array], Array]]]:
    def is_class(y: Array) -> Array:
        y = y.astype(float)
        return (y >= -1) & (y < num_classes) & (y == y.round())

    labels = {"labels": (y, is_class)} if y.shape == x.shape else {"soft labels": (y, is_weight)}
    return labels | ({} if weight is None else {"weights": (weight, is_weight)})


def is_weight(values: Array) -> Array:
    return (values >= 0) & (values < np.inf)


def _as_numbers(name: str, given: Any) -> Array:
    array = jnp.asarray(given) if in_jax(*jax.tree.leaves(given)) else np.asarray(given)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(
            f"{name} must hold numbers, not {array.dtype}. For labels and tables, use bayesnb.fit."
        )
    return array


def dense_cells(fit: Fit, x: Encoded, centres: Centres) -> list[Array]:
    """Each term's cells as (rows, columns), less their centres and in the fit's dtype."""
    rows = math.prod(x.shape)
    for term in (t for t, part in zip(fit.terms, x.parts, strict=True) if isinstance(part, SparseRows)):
        if isinstance(rows, int) and rows > (most := max(MOST_DENSE_CELLS // term.width, 1)):
            raise ValueError(
                f"A State reads counts as dense, and {rows:,} rows of {term.width:,} would take "
                f"{rows * term.width * fit.class_counts.dtype.itemsize / 1e9:.2g} GB for each copy. "
                f"Pass at most {most:,} rows at a time, or use the Model, which keeps them sparse."
            )
    cells = (plain(part).astype(fit.class_counts.dtype) for part in x.flat().less(centres).parts)
    return [jnp.where(jnp.isinf(part), jnp.nan, part) for part in cells]


def as_batch(fit: Fit, centres: Centres, x: Encoded, y: Array, weight: Array | None) -> Batch:
    """Its `x` holds each term's cells."""
    cells, dtype = dense_cells(fit, x, centres), fit.class_counts.dtype
    y = (
        y.reshape(-1).astype(jnp.int32)
        if y.shape == x.shape
        else y.reshape(-1, fit.num_classes).astype(dtype)
    )
    weight = jnp.ones_like(cells[0][:, 0]) if weight is None else weight.reshape(-1).astype(dtype)
    batch = Batch(cells, y, weight, fit.num_classes)
    if len(y):
        return batch
    *cells, y, weight = (jnp.zeros((1, *a.shape[1:]), a.dtype) for a in (*cells, y, weight))
    return Batch(cells, y, weight, fit.num_classes)  # no rows count as one row of no weight
