"""A fit in words, and its parameters as one tidy table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.families.belief import Spread
from bayesnb.families.conjugate import Entries
from bayesnb.families.levels import dirichlet
from bayesnb.inference.fit import Fit
from bayesnb.inference.sampling.user_program import own_sites
from bayesnb.messages import listing, quote
from bayesnb.methods import Point, name_of
from bayesnb.model.explanations import token_names
from bayesnb.numerics.functions import Array
from bayesnb.terms.schema import Schema
from bayesnb.terms.term import Term, singles_of
from bayesnb.terms.views.stack import Stack

Figures = dict[str, Array]  # estimate, lower, ...: each of (classes, columns, levels), or broadcast to that
DRAWS = 4000  # for a belief that has no formula for its quantiles
KEYS = ["column", "family", "class", "parameter", "level"]
PARENTS = ["parent", "parent_level"]  # shown if a block has a tree


def summarise(fit: Fit, level: float, top: int) -> pd.DataFrame:
    fit = fit.population
    tails, classes = ((1 - level) / 2, (1 + level) / 2), fit.schema.classes
    prior = {"place": -1, "column": None, "family": None, "view": 0, "class": np.arange(len(classes))}
    parts = [prior | {"parameter": "class_probs", "level": None} | _class_figures(fit, tails)]
    counters: dict[int, Iterator[int]] = defaultdict(lambda: count(1))
    for term in fit.terms:
        # 0 for a block of the program, and 1, 2, ... for a calibrated model's further views of its column.
        view = np.array([0 if term.generative else next(counters[block.columns[0]]) for block in term.blocks])
        common = {"family": type(term.family).__name__, "class": np.arange(fit.num_classes)[:, None]}
        telling = term.family._telling_columns(term.statistics, top)
        own = _columns(fit, term, tails) if telling is None else _tokens(fit, term, tails, telling)
        parts += [part | common | {"view": view[:, None, None]} for part in own]
    table = pd.concat([_frame(part) for part in parts]).sort_values(["place", "view"], kind="stable")
    table = table[(table.family != "Gaps") | table.estimate.notna()]  # a column with no gaps
    table["class"] = np.fromiter(classes, object)[table["class"]]
    table = pd.concat([table, *(_of_site(name, draws, tails) for name, draws in own_sites(fit).items())])
    shown = KEYS + (["estimate"] if fit.is_point else ["estimate", "lower", "upper", "point", "prior_share"])
    if "parent" in table:
        table[PARENTS] = table[PARENTS].astype(object).where(table[PARENTS].notna(), None)
        shown[len(KEYS) : len(KEYS)] = PARENTS
    if fit.calibration is not None:
        shown = [*shown[:2], "view", *shown[2:], "weight", "offset"]
    if fit.stack is not None:
        table = pd.concat([_views(fit.stack), table.assign(note="")])
        shown.insert(shown.index("estimate"), "note")
    return table.reindex(columns=shown).reset_index(drop=True)


def _views(stack: Stack) -> pd.DataFrame:
    """A line for the calibrated score and for each joint view that was asked for, used or not."""
    names, weights, notes = zip(*stack.listed(), strict=True)
    blank = dict.fromkeys(["column", "class", "level"])
    figures = {"estimate": weights, "weight": weights, "note": notes}
    return _frame(blank | {"family": names, "view": 0, "parameter": "view_weight"} | figures).assign(**blank)


def _frame(part: dict[str, Any]) -> pd.DataFrame:
    arrays = dict(zip(part, np.broadcast_arrays(*part.values()), strict=True))
    keys = {*KEYS, *PARENTS} - {"class"}
    return pd.DataFrame(
        {k: pd.Series(a.ravel(), dtype=object if k in keys else None) for k, a in arrays.items()}
    )


def _over_draws(draws: np.ndarray, tails: tuple[float, float]) -> Figures:
    lower, upper = np.quantile(draws, tails, axis=0)
    return {"estimate": draws.mean(0), "lower": lower, "upper": upper}


def _of_site(name: str, draws: np.ndarray, tails: tuple[float, float]) -> pd.DataFrame:
    """A site that only the user's program has. Its `level` is the position in the site's array."""
    shape, figures = draws.shape[1:], _over_draws(1.0 * draws.reshape(len(draws), -1), tails)
    places = [at if at[1:] else next(iter(at), None) for at in np.ndindex(shape)]
    keys = dict.fromkeys(KEYS) | {"parameter": name, "level": np.fromiter(places, object)}
    return _frame(keys | figures)


def _class_figures(fit: Fit, tails: tuple[float, float]) -> Figures:
    prior, posterior = fit.prior_on_classes, fit.posterior_on_classes
    spread = dirichlet.Dirichlet(posterior.values).spreads()["probs"]
    lower, upper = (prior.values if prior.fixed else spread.quantile(q, *spread.arrays) for q in tails)
    figures = {"estimate": fit.class_probs, "lower": lower, "upper": upper, "offset": fit.offsets}
    figures |= {
        "point": replace(fit, method=Point()).class_probs,
        "prior_share": prior.values.sum() / posterior.values.sum(),
    }
    if fit.user_program is not None:
        figures["prior_share"] = np.nan
    return figures if fit.class_draws is None else figures | _over_draws(fit.class_draws, tails)


def _figures(fit: Fit, term: Term, tails: tuple[float, float], at: Any = ...) -> dict[str, Figures]:
    """For each parameter, and of each only the entries `at` this index."""
    family, method = term.family, fit.method if isinstance(fit.method, Point) else Point()
    point = (
        family._shown_parameters(family._point_estimate(term.statistics, method)) if term.conjugate else {}
    )
    if fit.is_point and term.conjugate:
        return {name: {"estimate": a[at]} for name, a in point.items()}
    if not fit.is_drawn(term) and (spreads := term.posterior.spreads()):
        figures = {name: _of_spread(spread, tails, at) for name, spread in spreads.items()}
    else:
        drawn = family._shown_parameters(
            fit.drawn_parameters(term) if fit.is_drawn(term) else _draws(fit, term)
        )
        figures = {name: _over_draws(draws[:, *np.index_exp[at]], tails) for name, draws in drawn.items()}
    for name, estimate in point.items():
        share = (
            np.nan if fit.user_program else term.prior_by_class.strength(name) / term.posterior.strength(name)
        )
        figures[name] |= {"point": estimate[at], "prior_share": np.broadcast_to(share, estimate.shape)[at]}
    return figures


def _of_spread(spread: Spread, tails: tuple[float, float], at: Any) -> Figures:
    lower, upper = (spread.quantile(q, *(a[at] for a in spread.arrays)) for q in tails)
    return {"estimate": spread.mean[at], "lower": lower, "upper": upper}


def _draws(fit: Fit, term: Term) -> dict[str, np.ndarray]:
    return term.posterior.draw(np.random.default_rng(0), (DRAWS, *term.belief_shape(fit.num_classes)))


def _columns(fit: Fit, term: Term, tails: tuple[float, float]) -> Iterator[dict[str, Any]]:
    names = fit.schema.names[list(term.columns)]
    for parameter, figures in _figures(fit, term, tails).items():
        if term.conjugate and (entries := term.fitted._entries(parameter, term.families, names)):
            yield _entries(fit, term, figures, entries) | {"parameter": parameter}
            continue
        width = term.width if figures["estimate"].shape[1:2] == (term.width,) else 1
        used = term.informative_for(fit.is_point)[
            :width, None, None
        ]  # a masked column's figures mean nothing
        by_level = {
            k: np.where(used, a.reshape(len(a), width, -1).swapaxes(0, 1), np.nan) for k, a in figures.items()
        }
        num_levels, labels = (
            by_level["estimate"].shape[2],
            [own._level_labels for own in term.families[:width]],
        )
        levels: Any = np.arange(num_levels) if num_levels > 1 else None
        if all(own is not None and len(own or "?") == num_levels for own in labels):
            levels = np.stack([np.fromiter(own or [None], object) for own in labels])[:, None]
        columns = np.array(term.columns[:width])[:, None, None]
        yield by_level | {
            "place": columns,
            "column": np.fromiter((fit.schema.names[j] for j in columns.flat), object).reshape(columns.shape),
            "parameter": parameter,
            "level": levels,
            "weight": term.weight[:, None, None] * used,
        }


def _entries(fit: Fit, term: Term, figures: Figures, entries: Entries) -> dict[str, Any]:
    """A joint parameter, which its family labels."""
    shape = figures["estimate"].shape[1:]
    listed = np.broadcast_to(entries.column >= 0, shape)
    labels = {k: np.broadcast_to(a, shape)[listed] for k, a in entries._asdict().items() if a is not None}
    used, places = (
        term.informative_for(fit.is_point)[labels["column"]],
        np.array(term.columns)[labels["column"]],
    )
    about = {
        "place": places,
        "column": np.fromiter(fit.schema.names, object)[places],
        "weight": term.weight * used,
    }
    return labels | about | {k: np.where(used, a[:, listed], np.nan) for k, a in figures.items()}


def _tokens(fit: Fit, term: Term, tails: tuple[float, float], words: np.ndarray) -> Iterator[dict[str, Any]]:
    """Only each class's most telling tokens."""
    names, words = fit.schema.names, words[:, :0] if term.first.labels == () else words
    for parameter, figures in _figures(
        fit, term, tails, (np.arange(fit.num_classes)[:, None], words)
    ).items():
        yield figures | {
            "place": term.columns[0],
            "column": np.fromiter([names[term.columns[0]]], object),
            "parameter": parameter,
            "level": token_names(term.first, words.ravel(), names).reshape(words.shape),
            "weight": term.weight[0],
        }


MOST_CLASSES = 8


def describe(fit: Fit) -> str:
    schema = fit.schema
    given = fit.class_counts if fit.discount is None else fit.class_counts / fit.discount
    counts = [f"{quote(label)} ({count:,.10g})" for label, count in zip(schema.classes, given, strict=True)]
    more = f" and {len(counts) - MOST_CLASSES:,} more" if len(counts) > MOST_CLASSES else ""
    columns: dict[str, list[Any]] = {}
    for block in singles_of(term for term in fit.generative_terms if term is not fit.shares):
        columns.setdefault(type(block.family).__name__, []).extend(schema.names[list(block.columns)].tolist())
    lines = {"classes": ", ".join(counts[:MOST_CLASSES]) + more} | {
        k: listing(v, 6) for k, v in columns.items()
    }
    if fit.shares is not None:
        lines["strata"] = f"{fit.shares.num_strata:,} in {quote(fit.strata_name)}"
    if gapped := [
        schema.names[j] for term in fit.gap_terms for j in np.array(term.columns)[term.informative]
    ]:
        lines["Gaps"] = listing(gapped, 6)
    if fit.stack is not None and fit.stack.views:
        lines["joint views"] = ", ".join(dict.fromkeys(view.name for view in fit.stack.views))
    target = "" if schema.target is None else f" of {quote(schema.target)}"
    title = f"Model: {name_of(fit.method)} fit{target} on {given.sum():,.10g} rows"
    if fit.discount is not None:
        title += f", which count as {fit.class_counts.sum():,.0f}"
    return "\n".join([title, *(f"  {name:{max(map(len, lines))}}  {text}" for name, text in lines.items())])


def label_column(schema: Schema) -> Any:
    """The target's name, or one that no column has."""
    name = "class" if schema.target is None else schema.target
    while name in schema.names:
        name = f"{name}_"
    return name


def unsorted_index(levels: dict[str, Any]) -> pd.MultiIndex:
    """A MultiIndex of labels that need not compare with each other."""
    factors = [pd.factorize(values, use_na_sentinel=False) for values in levels.values()]
    uniques = [pd.Index(values, tupleize_cols=False) for _, values in factors]
    return pd.MultiIndex(uniques, [np.asarray(codes) for codes, _ in factors], names=list(levels))
