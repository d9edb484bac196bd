"""A fit as a pure pytree, for use inside JAX."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.families.density import Density, log_mean_exp
from bayesnb.numerics.cells import SparseRows, TwoFloats, subtract
from bayesnb.numerics.compiling import partitioned
from bayesnb.numerics.functions import Array, normalise
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.terms.blocks import selector
from bayesnb.terms.term import Term
from bayesnb.terms.views.stack import Stack

Scoring = Callable[["Predictor", Sequence[Any]], Array]


@pytree
class Encoded:
    """Rows as `Model.encode` gives them: the cells of each term."""

    parts: tuple[Any, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the rows, which may lie along any number of axes."""
        return jax.tree.leaves(self.parts)[0].shape[:-1]

    def flat(self) -> "Encoded":
        """With the rows along one axis."""
        return jax.tree.map(lambda leaf: leaf.reshape(math.prod(self.shape), leaf.shape[-1]), self)

    def less(self, centres: dict[int, Array]) -> "Encoded":
        """With the cells of some terms, by position, measured from these centres."""

        def less(x: Any, centre: Array) -> Array:  # a last cell may be the row's stratum
            more = not isinstance(x, SparseRows) and jax.tree.leaves(x)[0].shape[-1] > len(centre)
            return subtract(x, TwoFloats.of(jnp.append(centre, 0) if more else centre))

        parts = (less(x, centres[k]) if k in centres else x for k, x in enumerate(self.parts))
        return Encoded(parts=tuple(parts))


@pytree
class Layout:
    """Which columns of a plain array each term reads. None stands for a text, which no array holds."""

    columns: tuple[Sequence[int] | None, ...] = static()
    num_columns: int = static()
    # For the terms, by position, that read levels as something else: each column's cell for each level.
    cells_of_levels: dict[int, tuple[Float[Array, " levels"] | None, ...]]

    @classmethod
    def of(cls, terms: Sequence[Term], num_columns: int, cells_of_levels: dict[int, Any]) -> Self:
        """A plain array holds codes of levels, which a view of them as dates can read only by a table."""
        coded = {j for term in terms if term.family.reads == "levels" for j in term.columns}

        def is_held(k: int, term: Term) -> bool:
            if term.family.reads == "dates" and coded & set(term.columns):
                return k in cells_of_levels
            return term.family.reads != "text"

        columns = tuple(term.cell_columns if is_held(k, term) else None for k, term in enumerate(terms))
        return cls(columns=columns, num_columns=num_columns, cells_of_levels=cells_of_levels)

    def split(self, x: Any) -> Encoded:
        if isinstance(x, Encoded):
            if len(x.parts) != len(self.columns):
                raise ValueError("These rows were encoded by another model. Encode them with this one.")
            return x
        if scipy.sparse.issparse(x) or hasattr(x, "columns") or None in self.columns:
            raise TypeError("Tables, sparse matrices and texts need encoding first: pass model.encode(data).")
        x = jnp.asarray(x)
        if x.shape[-1:] != (self.num_columns,):
            raise ValueError(
                f"x must have shape (..., {self.num_columns}), with the columns in the order of the "
                f"model's schema, but it has shape {x.shape}."
            )
        x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
        parts = [x[..., selector(columns or ())] for columns in self.columns]
        for term, tables in self.cells_of_levels.items():
            parts[term] = jnp.stack([_cells_of(parts[term][..., j], own) for j, own in enumerate(tables)], -1)
        return Encoded(parts=tuple(parts))


def _cells_of(codes: Array, cells: Float[Array, " levels"] | None) -> Array:
    if cells is None:  # the column holds dates already
        return codes
    known = (codes >= 0) & (codes < len(cells)) & (codes % 1 == 0)
    return jnp.where(known, jnp.asarray(cells, float)[jnp.where(known, codes, 0).astype(int)], jnp.nan)


@pytree
class Predictor:
    """A fitted model as a pytree of arrays. Get one from `Model.predictor` or `fit_arrays`.

    Its methods take what `Model.encode` gives, or a plain `x[..., columns]` in schema order and the
    data's own units: level codes for categorical columns, NaN for missing. They follow the float dtype
    of `x`, and work under `jit`, `vmap`, `grad` and `scan`.

    >>> import jax
    >>> model = bnb.fit(iris, "species")
    >>> jax.jit(lambda predictor, x: predictor.log_proba(x))(model.predictor, model.encode(iris)).shape
    (150, 3)
    """

    # With a user's own program, blocks may depend on each other, and this has a row for each draw.
    _log_prior: Float[Array, "*draws classes"]
    _densities: tuple[Density, ...]
    # In a calibrated model, the log prior and the densities' weights of the generative model.
    _uncalibrated: tuple[Array, tuple[Array, ...]] | None
    _layout: Layout
    _stack: Stack | None = None
    _centres: dict[int, Array] | None = None  # from which a state's densities measure their cells

    def log_proba(self, x: Any) -> Float[jax.Array, "*rows classes"]:
        """log p(class given x). A row that is impossible in every class gets the class prior."""
        return self._apply(lambda own, parts: own._normalise(own._joint(parts))[0], x)

    def joint_log_proba(self, x: Any) -> Float[jax.Array, "*rows classes"]:
        """log p(class, x); in a calibrated model, the weighted score."""
        return self._apply(Predictor._joint, x)

    def log_density(self, x: Any) -> Float[jax.Array, " *rows"]:
        """log p(x) of the cells that are present, with no calibration."""
        return self._apply(Predictor._log_density, x)

    def __repr__(self) -> str:
        return f"Predictor({self._layout.num_columns} columns, {np.shape(self._log_prior)[-1]} classes)"

    def _apply(self, function: Scoring, x: Any) -> jax.Array:
        parts = jax.tree.map(jnp.asarray, self._layout.split(x).parts)
        first = jax.tree.leaves(parts)[0]
        return partitioned(partial(Predictor._on_flat_rows, function=function), first, first.ndim - 1)(
            self, parts
        )

    def _on_flat_rows(self, parts: Sequence[Any], function: Scoring) -> jax.Array:
        """Run `function` on rows along one axis, with everything in one dtype."""
        rows, dtype = Encoded(parts=tuple(parts)), jnp.result_type(float, *jax.tree.leaves(parts))
        working = jnp.promote_types(dtype, jnp.float32)

        def cast(leaf: jax.Array) -> jax.Array:
            return leaf.astype(working) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        with np.errstate(over="ignore"):
            own = jax.tree.map(lambda leaf: jnp.asarray(leaf, working), self)
        with jax.default_matmul_precision("highest"):
            result = function(own, jax.tree.map(cast, rows.flat()).less(own._centres or {}).parts)
        return result.reshape(rows.shape + result.shape[1:]).astype(dtype)

    def _joint(self, parts: Sequence[Any]) -> Array:
        if self._log_prior.ndim == 2:
            return log_mean_exp(*self._joint_by_draw(parts))
        joint = sum((d.total(x) for d, x in zip(self._densities, parts, strict=True)), self._log_prior)
        return self._with_views(joint, parts)

    def _with_views(self, joint: Array, parts: Sequence[Any]) -> Float[Array, "rows classes"]:
        return joint if self._stack is None else self._stack.total(joint, self._log_prior, parts)

    def _log_density(self, parts: Sequence[Any]) -> Array:
        joint = self._generative()._joint(parts)
        # The fused logsumexp of JAX 0.10 on a CPU turns NaN into a number.
        return jnp.where(jnp.isnan(joint).any(-1), jnp.nan, jax.nn.logsumexp(joint, -1))

    def _joint_by_draw(self, parts: Sequence[Any]) -> tuple[Callable[[Any], Array], Any]:
        """The joint as a function of one draw, and the draws."""
        pairs: list[tuple[Any, Any]] = list(zip(self._densities, parts, strict=True))
        varying = [(d, x) for d, x in pairs if d.num_draws > 1]
        constant = sum(d.total(x) for d, x in pairs if d.num_draws == 1)

        def joint(draw: Any) -> Array:
            terms = (d.at(parameters, x).sum(1) for (d, x), parameters in zip(varying, draw[1], strict=True))
            return sum(terms, draw[0] + constant)

        return joint, (self._log_prior, [density.parameters for density, _ in varying])

    def _effective_draws(self, parts: Sequence[Any]) -> Float[Array, " rows"]:
        """How many draws count once they are weighted by p(x given parameters)."""
        joint, draws = self._joint_by_draw(parts)
        moments = log_mean_exp(lambda d: jax.nn.logsumexp(joint(d), -1)[:, None] * jnp.arange(1, 3), draws)
        return len(self._log_prior) * jnp.exp(2 * moments[:, 0] - moments[:, 1])

    def _normalise(self, joint: Array) -> tuple[Array, Array]:
        """Log probabilities, and which rows are impossible."""
        prior = self._log_prior if self._log_prior.ndim == 1 else jax.nn.logsumexp(self._log_prior, 0)
        return normalise(joint, prior, axis=-1)

    def _generative(self) -> "Predictor":
        if self._uncalibrated is None:
            return self
        log_prior, weights = self._uncalibrated
        pairs = zip(self._densities, weights, strict=True)
        densities = tuple(replace(density.generative(), weight=weight) for density, weight in pairs)
        return replace(self, _log_prior=log_prior, _densities=densities, _uncalibrated=None, _stack=None)
