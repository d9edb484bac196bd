"""The closed-form fit as a pytree: learning, evidence and uncertainty inside JAX."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.inference import arrays, centring, loo, uncertainty
from bayesnb.inference.centring import Centres
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import with_discount
from bayesnb.inference.weights import Weights
from bayesnb.messages import check_number, check_share, check_whole
from bayesnb.methods import Calibrated, Method, as_method
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.compiling import partitioned
from bayesnb.numerics.functions import Array, below_best, is_traced
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Keys
from bayesnb.pooling import online
from bayesnb.terms.predictor import Encoded, Predictor

SETTLING_SHARE = 2**-8


@pytree
class State:
    """A closed-form fit as a pytree of arrays. Get one from `Model.state` or `fit_state`.

    Its methods are pure, and work under `jit`, `vmap`, `grad` and `scan`. `x` is as for `Predictor`: one row
    or many. `y` holds positions of classes, with -1 for none, or has a further axis of soft labels.
    Any other label or a negative weight is an error. If it is traced, the state answers NaN from then on.

    >>> import jax
    >>> model = bnb.fit(iris[::2], "species", method="posterior")
    >>> x, y = iris.iloc[1::2, :4].to_numpy(), model.classes.get_indexer(iris.species[1::2])
    >>> state, _ = jax.lax.scan(lambda state, row: (state.update(*row), None), model.state, (x, y))
    >>> model.with_state(state)
    Model: posterior fit of 'species' on 150 rows
    ...
    """

    _fit: Fit  # of the cells less `_centres`, and in the user's weights
    _weights: Weights
    _centres: Centres
    # In float32, 1 added to 2²⁴ is lost. So new rows are summed apart, until they weigh `SETTLING_SHARE`
    # of those in `_fit`.
    _recent: Fit
    _faults: dict[str, Array]  # for each of `arrays.FAULTS`, above 0 once a traced value has had it

    @classmethod
    def _of(cls, fit: Fit, weights: Weights, centres: Centres) -> "State":
        fit = centring.moved(fit, centres)
        recent, faults = replace(fit.reweighted(0.0), calibration=None), dict.fromkeys(arrays.FAULTS, 0.0)
        return cls(_fit=fit, _weights=weights, _centres=centres, _recent=recent, _faults=faults)

    def _total(self) -> Fit:
        fit = with_discount(self._fit + self._recent, self._weights.discount(self._fit.method))
        return replace(fit, stack=fit.stack and fit.stack.refreshed())

    def _checked(self) -> "State":
        """Raise any fault as soon as it is no longer traced."""
        faults = {} if is_traced(self._faults) else jax.device_get(self._faults)
        for name in (name for name, own in faults.items() if own.any()):
            rule = arrays.FAULTS[name].format(last=np.shape(self._fit.class_counts)[-1] - 1)
            raise ValueError(f"{rule}, and this state was given something else.")
        return self

    def __repr__(self) -> str:
        return f"State({self._fit.num_columns} columns, {np.shape(self._fit.class_counts)[-1]} classes)"

    def update(self, x: Any, y: Array, sample_weight: Array | None = None) -> "State":
        """The state after these rows too, with any calibrated weights. It can be the carry of a loop."""
        return _updated(self, *arrays.read_rows(self._fit, x, y, sample_weight))._checked()

    def merge(self, other: "State") -> "State":
        """The state of both sets of rows. Priors, and any calibrated weights, are this one's."""
        if not isinstance(other, State) or not self._fit.has_shape_of(other._fit):
            raise ValueError(
                f"merge takes a State of the same classes, columns, families and levels, not {other!r}. "
                "bayesnb.merge lines up models whose classes or levels differ."
            )
        return _merged(self, other)._checked()

    def decay(self, factor: Array) -> "State":
        """The state had there been `factor` times as many of the rows so far. 0 forgets them all."""
        check_number("factor", factor, least=0)
        return _decayed(self, factor)._checked()

    def predictor(self) -> Predictor:
        """The fitted densities. To predict many times from one state, take them once."""
        return _predictor(self._checked())

    def log_evidence(self) -> Float[jax.Array, ""]:
        """The log marginal likelihood of the rows so far."""
        self._fit.require_posterior("log_evidence")
        return _log_evidence(self._checked())

    def loo(self, x: Any, y: Array, sample_weight: Array | None = None) -> Float[jax.Array, " *rows"]:
        """Leave-one-out log p(y given x) of rows that the state has counted, as `Model.loo` gives it.

        A calibrated state takes each row out of its weights too, to first order, where a model refits them.
        A row with soft labels gets their mean of the log probabilities, and one with no label gets 0.
        """
        self._fit.require_posterior("loo")
        if self._fit.stack and self._fit.stack.views:
            raise ValueError("A state cannot take a row out of its joint views. Use Model.loo, which refits.")
        scores, faults = _loo(self, *arrays.read_rows(self._fit, x, y, sample_weight))
        replace(self, _faults=faults)._checked()
        return scores

    def sample_proba(
        self, key: jax.Array, x: Any, draws: int = 200
    ) -> Float[jax.Array, "draws *rows classes"]:
        """Probabilities under parameters drawn given the rows so far and that row. `draws` is static."""
        self._fit.require_posterior("sample_proba")
        check_whole("draws", draws)
        return _sample_proba(self._checked(), key, self._fit.layout.split(x), draws)

    def uncertainty(
        self, key: jax.Array, x: Any, draws: int = 200, level: float = 0.9
    ) -> dict[str, jax.Array]:
        """`Model.uncertainty`'s columns up to `log_density`. `draws` and `level` are static."""
        self._fit.require_posterior("uncertainty")
        check_whole("draws", draws)
        check_share("level", level)
        return _uncertainty(self._checked(), key, self._fit.layout.split(x), draws, float(level))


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
    A cell outside its family's support counts as missing. `"calibrated"` learns a weight for each block.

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
    rows = arrays.read_rows(blank, x, y, sample_weight)
    return _fitted(
        isinstance(as_method(method), Calibrated), blank, arrays.no_weights(blank), *rows
    )._checked()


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


def _jit(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Any:
    """`jax.jit`, with all the digits of every matrix product: a GPU would round them, a family's own too."""
    return jax.jit(jax.default_matmul_precision("highest")(function), static_argnums=static)


def _cast(tree: Any, fit: Fit) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, fit.class_counts.dtype), tree)


# Learning


def _counted(
    fit: Fit, centres: Centres, x: Encoded, y: Array, weight: Array, ranged: bool = False
) -> tuple[Fit, Weights]:
    """The same recipe with the statistics of these rows alone."""

    def count(fit: Fit, *rows: Any) -> tuple[Fit, Weights]:
        batch = arrays.as_batch(fit, *rows)
        terms = (
            term.counted(batch.part(x))
            if term.range or ranged
            else replace(term, statistics=term.count(batch.part(x)))
            for term, x in zip(fit.terms, batch.x, strict=True)
        )
        stack = fit.stack and fit.stack.counted(batch.x, batch.shares * batch.weights[:, None])
        counted = replace(fit, class_counts=batch.class_counts, terms=tuple(terms), stack=stack)
        weights = Weights.of_ones(batch.class_counts) if weight is None else Weights.of(batch)
        return _cast((counted, weights), fit)

    return partitioned(count, jax.tree.leaves(x)[0], kept_axes=0)(_cast(fit, fit), centres, x, y, weight)


def _noting(state: State, faults: dict[str, Array]) -> State:
    noted = {name: jnp.maximum(own, state._faults[name]) for name, own in faults.items()}
    return _cast(replace(state, _faults=state._faults | noted), state._fit)


def _with_more(state: State, more: Fit, weights: Weights) -> State:
    fit, recent = state._fit, state._recent + more
    fit, recent = jax.lax.cond(
        recent.class_counts.sum() >= SETTLING_SHARE * fit.class_counts.sum(),
        lambda: _cast((fit + recent, recent.reweighted(0.0)), fit),
        lambda: _cast((fit, recent), fit),
    )
    return _cast(replace(state, _fit=fit, _weights=state._weights + weights, _recent=recent), state._fit)


def _with_pool(
    state: State, learn: Callable[[Fit, Batch], Fit], x: Encoded, y: Array, weight: Array
) -> State:
    """The state with the pool that `learn` gives from rows that it has counted."""

    def pool(state: State, *rows: Any) -> Any:
        learned = learn(total := state._total(), _left_out(state, total, *rows))
        return jnp.concatenate([term.weight for term in learned.terms]), learned.calibration

    weights, calibration = partitioned(pool, jax.tree.leaves(x)[0], kept_axes=0)(state, x, y, weight)
    fit = replace(state._fit.with_block_weights(weights), calibration=calibration)
    return _cast(replace(state, _fit=fit), state._fit)


def _left_out(state: State, total: Fit, x: Encoded, y: Array, weight: Array) -> Batch:
    """Rows in the fit's own weights, with how much of each is one observation."""
    batch = arrays.as_batch(total, state._centres, x, y, weight)
    unit = jnp.where(state._weights.are_counts, batch.weights.clip(max=1), batch.weights)
    return total.discounted(replace(batch, unit=unit))


@partial(_jit, static=(0,))
def _fitted(calibrated: bool, blank: Fit, none: Weights, x: Encoded, y: Array, weight: Array) -> State:
    centres = {k: jnp.zeros(term.width) for k, term in enumerate(blank.terms) if centring.can_move(term)}
    fit, weights = _counted(blank, {}, x, y, weight, ranged=calibrated)
    state = _noting(
        State._of(fit, none + weights, centres), arrays.faults_in(x, y, weight, blank.num_classes)
    )
    return _with_pool(state, online.with_first_weights, x, y, weight) if calibrated else state


@_jit
def _updated(state: State, x: Encoded, y: Array, weight: Array) -> State:
    earlier = state._weights.total.sum()
    state = _with_more(state, *_counted(state._fit, state._centres, x, y, weight))
    state = replace(state, _fit=online.with_faded_misfit(state._fit, earlier, state._weights.total.sum()))
    state = _noting(state, arrays.faults_in(x, y, weight, state._fit.num_classes))
    return _with_pool(state, online.with_batch, x, y, weight) if online.learns_weights(state._fit) else state


@_jit
def _merged(state: State, other: State) -> State:
    centres = jax.tree.map(lambda ours, theirs: jnp.where(ours, ours, theirs), state._centres, other._centres)
    ours, other = _about(state, centres), _about(other, centres)
    theirs = other._fit + other._recent
    edges = ([a for term in fit.terms for a in centring.edges_of(term.family)] for fit in (ours._fit, theirs))
    gaps = (jnp.abs(a - b) > 1e-6 * jnp.abs(a).sum(-1, keepdims=True) for a, b in zip(*edges, strict=True))
    ours = _noting(_noting(ours, other._faults), {"edges": sum(gap.sum() for gap in gaps)})
    if ours._fit.stack and theirs.stack:
        ours = _noting(ours, {"views": ours._fit.stack.differs_from(theirs.stack)})
    return _with_more(ours, theirs, other._weights)


def _about(state: State, centres: Centres) -> State:
    steps = jax.tree.map(jnp.subtract, centres, state._centres)
    fit, recent = centring.moved(state._fit, steps), centring.moved(state._recent, steps)
    return _cast(replace(state, _fit=fit, _recent=recent, _centres=centres), state._fit)


@_jit
def _decayed(state: State, factor: Array) -> State:
    fit, recent = _cast((state._fit.reweighted(factor), state._recent.reweighted(factor)), state._fit)
    state = replace(state, _fit=fit, _weights=state._weights.thinned(factor), _recent=recent)
    return _noting(state, {"factor": ~arrays.is_weight(factor)})


# Answers


def _unless_faulty(answer: Any, faults: dict[str, Array]) -> Any:
    """After any fault, every number is NaN and every class -1."""
    is_faulty = sum(faults.values()) > 0
    return jax.tree.map(
        lambda a: jnp.where(is_faulty, jnp.nan if jnp.issubdtype(a.dtype, jnp.floating) else -1, a), answer
    )


@_jit
def _predictor(state: State) -> Predictor:
    """A log prior that is NaN makes every answer so."""
    own = _cast(replace(state._total().predictor, _centres=state._centres), state._fit)
    log_prior, uncalibrated = _unless_faulty((own._log_prior, own._uncalibrated), state._faults)
    return replace(own, _log_prior=log_prior, _uncalibrated=uncalibrated)


@_jit
def _log_evidence(state: State) -> jax.Array:
    return _unless_faulty(state._total().log_evidence(), state._faults)


@_jit
def _loo(state: State, x: Encoded, y: Array, weight: Array) -> tuple[jax.Array, dict[str, Array]]:
    fit = state._total()
    batch = _left_out(state, fit, x, y, weight)
    scores = loo.traced(fit, batch, online.left_out(fit, batch)).reshape(x.shape)
    faults = _noting(state, arrays.faults_in(x, y, weight, fit.num_classes))._faults
    return _unless_faulty(scores, faults), faults


def _draw(
    state: State, key: jax.Array, x: Encoded, draws: int, purpose: uncertainty.Purpose
) -> tuple[Array, uncertainty.Scores]:
    """The predictive, and the scores of each draw."""
    fit = state._total()
    log_proba = _cast(_predictor(state).log_proba(x), fit).reshape(-1, fit.num_classes)
    rng, proba = Keys(key, log_proba.dtype), jnp.exp(log_proba)
    scorer = uncertainty.closed_form_scorer(fit, rng, draws, purpose)
    _, scores = scorer(arrays.dense_cells(fit, x, state._centres), proba, rng)
    scores = uncertainty.pool_scorer(fit, rng, draws, purpose)(scores, x.flat().parts, proba, rng)
    return proba, _cast(below_best(scores, log_proba.T[..., None])[0], fit)


@partial(_jit, static=(3,))
def _sample_proba(state: State, key: jax.Array, x: Encoded, draws: int) -> jax.Array:
    _, scores = _draw(state, key, x, draws, "rows")
    drawn = jax.nn.softmax(scores, axis=0).T.reshape(draws, *x.shape, len(scores))
    return _unless_faulty(drawn, state._faults)


@partial(_jit, static=(3, 4))
def _uncertainty(state: State, key: jax.Array, x: Encoded, draws: int, level: float) -> dict[str, jax.Array]:
    proba, scores = _draw(state, key, x, draws, "intervals")
    columns = uncertainty.of_draws(scores, proba, proba.argmax(1), level)
    columns |= {"prediction": proba.argmax(1), "log_density": _predictor(state).log_density(x)}
    return _unless_faulty({name: column.reshape(x.shape) for name, column in columns.items()}, state._faults)
