"""The closed-form fit as a pytree: learning, evidence and uncertainty inside JAX."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.inference import arrays, conditioned, loo, uncertainty
from bayesnb.inference.fit import Fit
from bayesnb.methods import Method
from bayesnb.numerics.functions import Array, below_best
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Keys
from bayesnb.numerics.sharding import partitioned
from bayesnb.options import check_number, check_share, check_whole
from bayesnb.predictor import Encoded, Predictor


@pytree
class State:
    """A closed-form fit as a pytree of arrays. Get one from `Model.state` or `fit_state`.

    Its methods are pure, and work under `jit`, `vmap`, `grad` and `scan`. `x` is as for `Predictor`: one row
    or many. `y` holds positions of classes, with -1 for none, or has a further axis of soft labels.

    >>> import jax
    >>> model = bnb.fit(iris[::2], "species", method="posterior")
    >>> x, y = iris.iloc[1::2, :4].to_numpy(), model.classes.get_indexer(iris.species[1::2])
    >>> state, _ = jax.lax.scan(lambda state, row: (state.update(*row), None), model.state, (x, y))
    >>> model.with_state(state)
    Model: posterior fit of 'species' on 150 rows
    ...
    """

    _fit: Fit

    def __repr__(self) -> str:
        return f"State({self._fit.num_columns} columns, {np.shape(self._fit.class_counts)[-1]} classes)"

    def update(self, x: Any, y: Array, sample_weight: Array | None = None) -> "State":
        """The state after these rows too. It keeps its dtype, so it can be the carry of a loop."""
        return self.merge(_counted(self._fit, *arrays.read_rows(self._fit, x, y, sample_weight)))

    def merge(self, other: "State") -> "State":
        """The state of both sets of rows. Priors, and any calibrated weights, are this one's."""
        if not isinstance(other, State) or not self._fit.has_shape_of(other._fit):
            raise ValueError(
                f"merge takes a State of the same classes, columns, families and levels, not {other!r}. "
                "bayesnb.merge lines up models whose classes or levels differ."
            )
        return State(_fit=_added(self._fit, other._fit))

    def decay(self, factor: Array) -> "State":
        """The state had every row so far weighed `factor` times as much. 0 forgets them all."""
        check_number("factor", factor, least=0)
        return State(_fit=_decayed(self._fit, factor))

    def predictor(self) -> Predictor:
        """The fitted densities. To predict many times from one state, take them once."""
        return _predictor(self._fit)

    def log_evidence(self) -> Float[jax.Array, ""]:
        """The log marginal likelihood of the rows so far."""
        self._fit.require_posterior("log_evidence")
        return _log_evidence(self._fit)

    def loo(self, x: Any, y: Array, sample_weight: Array | None = None) -> Float[jax.Array, " *rows"]:
        """Leave-one-out log p(y given x) of rows that the state has counted, as `Model.loo` gives it.

        A row with soft labels gets their mean of the log probabilities, and one with no label gets 0.
        """
        self._fit.require_posterior("loo")
        return _loo(self._fit, *arrays.read_rows(self._fit, x, y, sample_weight))

    def sample_proba(
        self, key: jax.Array, x: Any, draws: int = 200
    ) -> Float[jax.Array, "draws *rows classes"]:
        """Probabilities under parameters drawn given the rows so far and that row. `draws` is static."""
        self._fit.require_posterior("sample_proba")
        check_whole("draws", draws)
        return _sample_proba(self._fit, key, self._fit.layout.split(x), draws)

    def uncertainty(
        self, key: jax.Array, x: Any, draws: int = 200, level: float = 0.9
    ) -> dict[str, jax.Array]:
        """`Model.uncertainty`'s columns up to `log_density`. `draws` and `level` are static."""
        self._fit.require_posterior("uncertainty")
        check_whole("draws", draws)
        check_share("level", level)
        return _uncertainty(self._fit, key, self._fit.layout.split(x), draws, float(level))


def fit_state(
    x: Array,
    y: Array,
    *,
    num_classes: int,
    families: Any = None,
    method: str | Method = "point",
    sample_weight: Array | None = None,
    class_prior: Any = None,
) -> State:
    """Fit arrays in closed form, under `jit`, `vmap`, `grad` or `scan` if need be.

    `x` is (rows, columns), as for `Predictor`; with no rows, the state is the prior. `y` is as for `State`.
    `families` is as for `fit`, with columns named 0, 1, ... and `Gaussian` by default. Shapes must be known
    beforehand, so declare `Categorical(levels=range(n))` and `Binned(edges=...)`. `class_prior` is as for
    `fit`, or an array of probabilities. It may be traced, and so may the numbers in a family or in `Point`.
    Values are checked only when they are NumPy arrays; in JAX arrays a cell outside its family's support
    counts as missing.

    >>> import jax
    >>> x, y = np.array([[0.0], [2], [3], [5]]), np.array([0, 0, 1, 1])
    >>> def evidence(strength):
    ...     family = bnb.Gaussian(loc_strength=strength)
    ...     return bnb.fit_state(x, y, num_classes=2, families=family, method="posterior").log_evidence()
    >>> print(jax.grad(evidence)(0.01) > 0)
    True
    """
    x = x if isinstance(x, jax.Array) else np.asarray(x)
    blank = arrays.blank_fit(x, num_classes, families, method, class_prior)
    return _counted(blank, *arrays.read_rows(blank, x, y, sample_weight))


def fit_arrays(
    x: Array,
    y: Array,
    *,
    num_classes: int,
    families: Any = None,
    method: str | Method = "point",
    sample_weight: Array | None = None,
    class_prior: Any = None,
) -> Predictor:
    """`fit_state(...).predictor()`, for at least one row.

    >>> predictor = bnb.fit_arrays(np.array([[0.0], [2], [3], [5]]), np.array([0, 0, 1, 1]), num_classes=2)
    >>> print(predictor.log_proba(np.array([1.0])).argmax())
    0
    """
    if np.shape(x)[:1] == (0,):
        raise ValueError(f"x must have at least one row, but it has shape {np.shape(x)}.")
    options = {
        "families": families,
        "method": method,
        "sample_weight": sample_weight,
        "class_prior": class_prior,
    }
    return fit_state(x, y, num_classes=num_classes, **options).predictor()


def _cast(tree: Any, fit: Fit) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, fit.class_counts.dtype), tree)


@jax.jit
def _counted(fit: Fit, x: Encoded, y: Array, weight: Array) -> State:
    """The same recipe with the statistics of these rows alone."""

    def count(fit: Fit, *rows: Any) -> Fit:
        batch = arrays.as_batch(fit, *rows)
        terms = (
            replace(t, statistics=t.count(batch.part(x))) for t, x in zip(fit.terms, batch.x, strict=True)
        )
        return _cast(replace(fit, class_counts=batch.class_counts, terms=tuple(terms)), fit)

    return State(_fit=partitioned(count, jax.tree.leaves(x)[0], kept_axes=0)(_cast(fit, fit), x, y, weight))


@jax.jit
def _added(fit: Fit, other: Fit) -> Fit:
    terms = tuple(ours + theirs for ours, theirs in zip(fit.terms, other.terms, strict=True))
    return _cast(replace(fit, class_counts=fit.class_counts + other.class_counts, terms=terms), fit)


@jax.jit
def _decayed(fit: Fit, factor: Array) -> Fit:
    return _cast(fit.reweighted(factor), fit)


@jax.jit
def _predictor(fit: Fit) -> Predictor:
    return _cast(fit.predictor, fit)


_log_evidence = jax.jit(Fit.log_evidence)


@jax.jit
def _loo(fit: Fit, x: Encoded, y: Array, weight: Array) -> jax.Array:
    return loo.traced(fit, arrays.as_batch(fit, x, y, weight)).reshape(x.shape)


def _draw(
    fit: Fit, key: jax.Array, x: Encoded, draws: int, row_by_row: bool
) -> tuple[Array, conditioned.Scores]:
    """The predictive, and the scores of each draw."""
    log_proba = _cast(fit.predictor.log_proba(x), fit).reshape(-1, fit.num_classes)
    rng, proba = Keys(key, log_proba.dtype), jnp.exp(log_proba)
    with jax.default_matmul_precision("highest"):
        scorer = conditioned.closed_form_scorer(fit, rng, draws, row_by_row)
        _, scores = scorer(arrays.dense_cells(fit, x), proba, rng)
    return proba, _cast(below_best(scores, log_proba.T[..., None])[0], fit)


@partial(jax.jit, static_argnums=3)
def _sample_proba(fit: Fit, key: jax.Array, x: Encoded, draws: int) -> jax.Array:
    _, scores = _draw(fit, key, x, draws, row_by_row=False)
    return jax.nn.softmax(scores, axis=0).T.reshape(draws, *x.shape, fit.num_classes)


@partial(jax.jit, static_argnums=(3, 4))
def _uncertainty(fit: Fit, key: jax.Array, x: Encoded, draws: int, level: float) -> dict[str, jax.Array]:
    proba, scores = _draw(fit, key, x, draws, row_by_row=True)
    with jax.default_matmul_precision("highest"):
        columns = uncertainty.of_draws(scores, proba, proba.argmax(1), level)
    columns |= {"prediction": proba.argmax(1), "log_density": fit.predictor.log_density(x)}
    return {name: column.reshape(x.shape) for name, column in columns.items()}
