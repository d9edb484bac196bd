"""The way from a model into JAX, and back."""

from dataclasses import replace
from operator import itemgetter
from typing import Any, cast

import jax
import numpy as np

from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training, positions_of, refuse_tracers
from bayesnb.data.merging import check_mergeable
from bayesnb.families.base import Family, options_of
from bayesnb.inference import centring
from bayesnb.inference.arrays import no_weights
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import weights_in, with_discount
from bayesnb.methods import Point, Posterior, Stacked
from bayesnb.pooling import online
from bayesnb.pooling.sample import sample_of_more
from bayesnb.state import State
from bayesnb.terms.term import Term
from bayesnb.terms.views.stack import Stack


def state_of(fit: Fit) -> State:
    check_mergeable(fit)
    weights = weights_in(fit) if fit.weights else no_weights(fit)
    fit = with_discount(fit, None)
    # Only a calibrated score reads the ranges, and keeping them up would slow a stream.
    terms = fit.terms if fit.calibration else tuple(replace(term, range=None) for term in fit.terms)
    numbers = replace(fit, method=fit.method if fit.is_point else Posterior(), terms=terms)
    return _on_host(State._of(numbers, weights, centring.centres_of(fit)))


def with_more_rows(before: Fit, after: Fit, training: Training) -> Fit:
    """A pooled fit that has counted more rows, with weights that know of them too."""
    fit = online.realigned(before, after, positions_of(after.schema.classes, before.schema.classes))
    fit = online.with_faded_misfit(fit, before.class_counts.sum(), fit.class_counts.sum())
    if not online.learns_weights(fit) or not len(training.y):
        return fit
    rows = training.among(fit.schema.classes, "").rows(Cells.of(fit.schema, training.table))
    return online.with_sample(fit, sample_of_more(fit, rows))


def _on_host(state: State) -> State:
    return jax.tree.map(lambda leaf: np.array(leaf, float), state)


def with_state(fit: Fit, state: Any) -> Fit:
    """The state's numbers under the fit's names."""
    check_mergeable(fit)
    refuse_tracers(state)
    if not isinstance(state, State):
        raise TypeError(
            f"with_state takes a State, such as model.state.update(x, y), not a {type(state).__name__}."
        )
    if not fit.has_shape_of(state._fit) or (fit.calibration is None) != (state._fit.calibration is None):
        raise ValueError(
            f"{state} does not suit this model: their classes, columns, families, levels or calibration "
            "differ. Start from this model's own state; of states that vmap has batched, take one."
        )
    state = _on_host(state._checked())
    new = centring.moved(state._total(), jax.tree.map(np.negative, state._centres))
    is_weighted = fit.weights is not None or (state._weights.squares != state._weights.rows).any()
    method = Posterior() if fit.is_point else fit.method
    if new.is_point:
        method = _with_numbers(fit.method if fit.is_point else Point(), options_of(new.method))
    return replace(
        fit,
        method=method,
        class_prior=new.class_prior,
        calibration=fit.calibration and replace(fit.calibration, offsets=new.offsets, posterior=new.pool),
        class_counts=new.class_counts,
        stack=_with_views_of(fit, new),
        discount=new.discount,
        weights=state._weights if is_weighted else None,
        terms=tuple(_with_labels(*pair) for pair in zip(fit.terms, new.terms, strict=True)),
    )


def _with_views_of(fit: Fit, new: Fit) -> Stack | None:
    if fit.stack is None or new.stack is None:
        return None
    if fit.stack.differs_from(new.stack):
        raise ValueError(
            "This state's joint views are those of another fit. Start from this model's own state."
        )
    has_cells = any(view.name in ("neighbours", "trees") for view in fit.stack.views)
    if has_cells and new.stack.fitted < 1 - 1e-6 and cast(Stacked, fit.method).least_rows > 1:
        raise ValueError(
            "After decay, a cluster or leaf may stand for fewer than least_rows rows, which no model holds. "
            "Predict from the state itself, or fit with Stacked(least_rows=1)."
        )
    return fit.stack.with_statistics(new.stack.statistics, new.stack.fitted).refreshed()


def _with_labels(ours: Term, theirs: Term) -> Term:
    numbers, blocks = {name: a for name, a in theirs.family._hyperparameters().items() if name != "parts"}, []
    for j, block in enumerate(ours.blocks):
        family = _with_numbers(
            block.family, numbers if ours.family.joint else jax.tree.map(itemgetter(j), numbers)
        )
        changed = {k: a for k, a in family._hyperparameters().items() if a != getattr(block.family, k)}
        given = (block.given or type(family)())._with_options(**changed) if changed else block.given
        blocks.append(replace(block, family=family, given=given))
    statistics = {name: theirs.statistics[name] for name in ours.statistics}
    return ours.with_blocks(
        blocks, statistics=statistics, range=theirs.range or ours.range, weight=theirs.weight
    )


def _with_numbers(options: Any, numbers: dict[str, Any]) -> Any:
    """The dataclass with these options. Those that JAX has merely rounded stay as they were written."""

    def is_same(ours: Any, theirs: Any) -> bool:
        if ours is None or theirs is None:
            return ours is theirs
        return np.shape(ours) in ((), np.shape(theirs)) and np.allclose(ours, theirs, rtol=2e-7, atol=0)

    def updated(ours: Any, theirs: Any) -> Any:
        if isinstance(theirs, Family):  # as in a hurdle
            return _with_numbers(ours, theirs._hyperparameters())
        return ours if is_same(ours, theirs) else theirs if theirs is None else theirs.tolist()

    pairs = ((name, getattr(options, name), theirs) for name, theirs in numbers.items())
    changed = {name: new for name, ours, theirs in pairs if (new := updated(ours, theirs)) is not ours}
    return replace(options, **changed) if changed else options
