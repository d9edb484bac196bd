"""How much the strata differ, and each one's own estimates beside its pooled ones."""

import math
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import as_index
from bayesnb.families.levels import dirichlet
from bayesnb.inference.fit import Fit
from bayesnb.inference.strata import blocks_of
from bayesnb.messages import no_such_column
from bayesnb.model.explanations import token_names
from bayesnb.terms.strata.base import Stratified
from bayesnb.terms.strata.shares import Shares
from bayesnb.terms.term import Term


def pooling(fit: Fit, column: Any) -> pd.DataFrame:
    if (shares := fit.shares) is None:
        raise ValueError("This model has no strata to pool. Fit with strata=, the name of a column.")
    terms: list[Shares | Stratified] = [shares, *sorted(blocks_of(fit), key=lambda term: term.columns[0])]
    names = [fit.schema.names[term.columns[0]] for term in terms]
    if column is None:
        strength = np.concatenate([term.strength for term in terms])
        figures = {"strength": strength, "difference": 1 / (1 + strength)}
        figures["borrowed"] = np.array([_borrowed(term) for term in terms])
        return pd.DataFrame(figures, as_index(names, "column"))
    if column not in (used := fit.schema.names.tolist()):
        raise no_such_column(column, used, "to pool; the model must use it")
    term = next(term for term in terms if used.index(column) in term.columns)
    estimates = _of_shares(term) if isinstance(term, Shares) else _of_column(term)
    tables = [_table(fit, term, used.index(column), name, *figures) for name, figures in estimates.items()]
    return pd.concat(tables, ignore_index=True)


def _borrowed(term: Shares | Stratified) -> float:
    """In the median stratum, the share of the rows behind its estimates that are other strata's."""
    own, lent = term.rows[:, 0, :-1].sum(0), term.rows_lent()[:, :-1].sum(0)
    return float(np.median(lent[own > 0] / (lent + own)[own > 0])) if own.any() else np.nan


def _of_shares(term: Shares) -> dict[str, tuple[np.ndarray, ...]]:
    """For each parameter: each stratum's own and pooled estimates, and the population's."""
    own, pooled = dirichlet.mean(term.rows[:, 0].T).T, dirichlet.mean(term.posterior.concentration).T
    return {"class_probs": (own, pooled, term.population_shares[:, None])}


def _of_column(term: Stratified) -> dict[str, tuple[np.ndarray, ...]]:
    own, pooled, population = term.point_estimates()
    return {name: (own[name], pooled[name], population[name]) for name in pooled}


def _levels(fit: Fit, term: Term, column: int, parameter: str, shape: tuple[int, ...]) -> dict[int, Any]:
    """Which entries of one class's parameter are about this column, and what each is called."""
    names, size, place = fit.schema.names, math.prod(shape), term.columns.index(column)
    if term.reads_counts:
        return dict(enumerate(token_names(term.first, np.arange(size), names)))
    if entries := term.fitted._entries(parameter, term.families, names[list(term.columns)]):
        each = zip(*(np.broadcast_to(own, shape).flat for own in entries), strict=True)
        return {
            k: level if parent is None else f"{level} given {parent} = {parent_level}"
            for k, (about, level, parent, parent_level) in enumerate(each)
            if about == place
        }
    if term.family.joint and shape == (term.width,):
        return {place: None}
    labels = None if isinstance(term, Shares) else term.first.level_labels
    if labels is None or len(labels) != size:
        labels = range(size) if size > 1 else [None]
    return dict(enumerate(labels))


def _table(
    fit: Fit, term: Shares | Stratified, column: int, parameter: str, *estimates: np.ndarray
) -> pd.DataFrame:
    """The estimates are of (classes, slots, ...)."""
    levels = _levels(fit, term, column, parameter, estimates[0].shape[2:])
    shape, flat = (
        (fit.num_classes, term.num_slots, len(levels)),
        (a.reshape(*a.shape[:2], -1) for a in estimates),
    )
    own, pooled, population = (np.broadcast_to(a[..., list(levels)], shape) for a in flat)
    rows = term.rows[:, 0, :, None]
    rows = np.broadcast_to(rows.sum(0) if isinstance(term, Shares) else rows, shape)
    figures = {
        "rows": rows,
        "own": np.where(rows > 0, own, np.nan),
        "pooled": pooled,
        "population": population,
    }
    if not term.informative[term.columns.index(column)]:
        figures |= dict.fromkeys(["own", "pooled", "population"], np.full(shape, np.nan))
    stratum, label, level = np.indices((term.num_strata, shape[0], shape[2])).reshape(3, -1)
    index = {
        "stratum": np.fromiter(term.first.strata.labels, object)[stratum],
        "class": np.fromiter(fit.schema.classes, object)[label],
        "parameter": np.full(len(level), parameter, object),
        "level": np.fromiter(levels.values(), object)[level],
    }
    table = pd.DataFrame({name: a[label, stratum, level] for name, a in figures.items()})
    return pd.concat([pd.DataFrame(index, dtype=object).infer_objects(), table], axis=1)
