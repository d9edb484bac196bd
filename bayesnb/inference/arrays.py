"""The closed-form fit as a function that JAX can trace."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesnb.blocks import Block, assign_families, group_blocks, selector
from bayesnb.families import Binned, Categorical, Family, Gaussian, Multinomial, Text
from bayesnb.families.conjugate import Conjugate
from bayesnb.families.statistics import Labelled
from bayesnb.inference.checks import check_concentration
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.methods import Method, Point, Posterior, as_method, name_of
from bayesnb.numerics.functions import Array
from bayesnb.numerics.sharding import partitioned
from bayesnb.options import check_whole
from bayesnb.predictor import Predictor


def fit_arrays(
    x: Array,
    y: Array,
    *,
    num_classes: int,
    families: Any = None,
    method: str | Method = "point",
    sample_weight: Array | None = None,
) -> Predictor:
    """Fit arrays in closed form, under `jit`, `vmap`, `grad` or `scan` if need be.

    `x` is (rows, columns), as for `Predictor`, and `y` holds positions of classes; a row with -1 is left
    out. `families` is as for `fit`, with columns named 0, 1, ... and `Gaussian` by default. Shapes must be
    known beforehand, so declare `Categorical(levels=range(n))` and `Binned(edges=...)`. Values are checked
    only when they are NumPy arrays; in JAX arrays a cell outside its family's support counts as missing.

    >>> predictor = bnb.fit_arrays(np.array([[0.0], [2], [3], [5]]), np.array([0, 0, 1, 1]), num_classes=2)
    >>> print(predictor.log_proba(np.array([1.0])).argmax())
    0
    """
    method = as_method(method)
    if not isinstance(method, Point | Posterior):
        raise ValueError(
            f"fit_arrays takes 'point' or 'posterior', not {name_of(method)!r}. Use bayesnb.fit."
        )
    check_whole("num_classes", num_classes)
    x, y, weight = (
        a if a is None or isinstance(a, jax.Array) else np.asarray(a) for a in (x, y, sample_weight)
    )
    _check_shapes(x, y, weight)
    _check_values(x, y, weight, num_classes)
    used, assigned = assign_families(range(x.shape[1]), families)  # type: ignore[union-attr]
    layout = tuple(
        (tuple(used[j] for j in columns), _declared(f, used[columns[0]])) for columns, f in assigned
    )
    return _compiled(layout, int(num_classes), method, x, y, weight)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _compiled(layout: Any, num_classes: int, method: Method, x: Array, *by_row: Array) -> Predictor:
    return partitioned(partial(_fit, layout, num_classes, method), x, kept_axes=0)(x, *by_row)


def _fit(layout: Any, num_classes: int, method: Method, x: Array, y: Array, weight: Array) -> Predictor:
    x = x.astype(jnp.promote_types(jnp.result_type(float, x), jnp.float32))
    x = jnp.where(jnp.isinf(x), jnp.nan, x)
    weight = jnp.ones_like(x[:, 0]) if weight is None else jnp.maximum(weight, 0).astype(x.dtype)
    rows = Labelled(x, y.astype(jnp.int32), weight, num_classes)
    blocks = [Block(str(c[0]), c, family, sparse=isinstance(family, Multinomial)) for c, family in layout]
    for block in blocks:
        check_concentration(block, method)
    groups = tuple(
        replace(group, statistics=group.family._statistics(replace(rows, x=x[:, selector(group.columns)])))
        for group in group_blocks(blocks)
    )
    predictor = Fit(method, None, rows.by_class(jnp.ones_like(x[:, :1]))[:, 0], groups, x.shape[1]).predictor
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), predictor)


def _declared(family: Family | None, column: int) -> Family:
    if family is None:
        return Gaussian()
    if not isinstance(family, Conjugate) or isinstance(family, Text):
        raise ValueError(
            f"fit_arrays has no closed form for {quote(family)} in column {column}. Use bayesnb.fit."
        )
    if isinstance(family, Categorical) and family.levels is None:
        raise ValueError(
            f"fit_arrays needs the levels of column {column}: write Categorical(levels=range(n))."
        )
    if isinstance(family, Binned) and family.edges is None:
        raise ValueError(f"fit_arrays needs the edges of column {column}: write Binned(edges=[...]).")
    return family


def _check_shapes(x: Array, y: Array, weight: Array | None) -> None:
    if x.ndim != 2 or not len(x):
        raise ValueError(
            f"x must have shape (rows, columns) and at least one row, but it has shape {x.shape}."
        )
    for name, array in {"x": x, "y": y, "sample_weight": weight}.items():
        if array is not None and not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
            raise TypeError(
                f"{name} must hold numbers, not {array.dtype}. For labels and tables, use bayesnb.fit."
            )
        if array is not None and name != "x" and array.shape != x.shape[:1]:
            raise ValueError(
                f"{name} must have shape {x.shape[:1]}, a value for each row, not {array.shape}."
            )


def _check_values(x: Array, y: Array, weight: Array | None, num_classes: int) -> None:
    if isinstance(x, np.ndarray) and (infinite := np.isinf(x).any(0)).any():
        raise ValueError(f"Column {infinite.argmax()} holds infinity. Use NaN for a missing cell.")
    if isinstance(y, np.ndarray) and (bad := ~np.isin(y, range(-1, num_classes))).any():
        raise ValueError(
            f"y must hold classes 0 to {num_classes - 1}, or -1 for none, not {quote(y[bad][0])}."
        )
    if isinstance(weight, np.ndarray) and (bad := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise ValueError(f"sample_weight must be finite and at least 0, not {quote(weight[bad][0])}.")
