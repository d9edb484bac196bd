"""A fit's parameters as one tidy table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesnb.analysis.explanations import token_names
from bayesnb.blocks import Block, Group
from bayesnb.families import Binned, Categorical, KernelDensity, Text, dirichlet
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit
from bayesnb.methods import Point
from bayesnb.numerics.functions import Array, divide, log

Figures = dict[str, Array]  # estimate, lower, ...: each of (classes, columns, levels), or broadcast to that
KEYS = ["column", "family", "class", "parameter", "level"]


def summarise(fit: Fit, names: Sequence[Any], classes: Sequence[Any], level: float, top: int) -> pd.DataFrame:
    tails = ((1 - level) / 2, (1 + level) / 2)
    prior = {"place": -1, "column": None, "family": None, "view": 0, "class": np.arange(len(classes))}
    parts = [prior | {"parameter": "class_probs", "level": None} | _class_figures(fit, tails)]
    views = _views(fit)
    for group in fit.groups:
        view = np.array([views[block] for block in group.blocks])
        if isinstance(group.family, TokenFamily):
            parts.append(_tokens(fit, group, names, tails, top) | {"view": view})
        else:
            parts += [part | {"view": view[:, None, None]} for part in _columns(fit, group, names, tails)]
    table = pd.concat([_frame(part) for part in parts]).sort_values(["place", "view"], kind="stable")
    table["class"] = np.fromiter(classes, object)[table["class"]]
    shown = KEYS + (["estimate"] if fit.is_point else ["estimate", "lower", "upper", "point", "prior_share"])
    if fit.calibration is not None:
        shown = [*shown[:2], "view", *shown[2:], "weight", "offset"]
    return table.reindex(columns=shown).reset_index(drop=True)


def _views(fit: Fit) -> dict[Block, int]:
    """0 for a block of the program, and 1, 2, ... for a calibrated model's further views of its column."""
    counters: dict[int, Iterator[int]] = defaultdict(lambda: count(1))
    blocks = (block for group in fit.groups for block in group.blocks)
    return {block: 0 if block.generative else next(counters[block.columns[0]]) for block in blocks}


def _frame(part: dict[str, Any]) -> pd.DataFrame:
    arrays = dict(zip(part, np.broadcast_arrays(*part.values()), strict=True))
    keys = set(KEYS) - {"class"}
    return pd.DataFrame(
        {k: pd.Series(a.ravel(), dtype=object if k in keys else None) for k, a in arrays.items()}
    )


def _over_draws(draws: np.ndarray, tails: tuple[float, float]) -> Figures:
    lower, upper = np.quantile(draws, tails, axis=0)
    return {"estimate": draws.mean(0), "lower": lower, "upper": upper}


def _class_figures(fit: Fit, tails: tuple[float, float]) -> Figures:
    prior, posterior = fit.prior_on_classes, fit.posterior_on_classes
    lower, upper = (
        prior.values if prior.fixed else dirichlet.marginals(posterior.values)[1](q) for q in tails
    )
    figures = {"estimate": fit.class_probs, "lower": lower, "upper": upper, "offset": fit.offsets}
    figures |= {
        "point": fit.point_class_probs(Point()),
        "prior_share": prior.values.sum() / posterior.values.sum(),
    }
    if fit.user_program is not None:
        figures["prior_share"] = np.nan
    return figures if fit.class_draws is None else figures | _over_draws(fit.class_draws, tails)


def _figures(fit: Fit, group: Group, tails: tuple[float, float]) -> dict[str, Figures]:
    """For each parameter."""
    if fit.is_drawn(group):
        drawn = fit.drawn_parameters(group)
        drawn = {"bandwidth": drawn["scale"]} if isinstance(group.family, KernelDensity) else drawn
        figures = {name: _over_draws(draws, tails) for name, draws in drawn.items()}
    elif isinstance(fit.method, Point):
        return {
            name: {"estimate": a} for name, a in group.family._point(group.statistics, fit.method).items()
        }
    else:
        marginals = group.posterior._marginals().items()
        figures = {
            k: {"estimate": mean, "lower": at(tails[0]), "upper": at(tails[1])} for k, (mean, at) in marginals
        }
    if group.conjugate:
        for name, point in group.family._point(group.statistics, Point()).items():
            figures[name]["point"] = point
            if fit.user_program is None:
                figures[name]["prior_share"] = group.prior._strength(name) / group.posterior._strength(name)
    return figures


def _columns(
    fit: Fit, group: Group, names: Sequence[Any], tails: tuple[float, float]
) -> Iterator[dict[str, Any]]:
    informative = group.informative
    if fit.is_point and group.conjugate:
        informative = np.broadcast_to(group.family._point_informative(group.statistics), (1, group.width))[0]
    for parameter, figures in _figures(fit, group, tails).items():
        width = group.width if figures["estimate"].shape[1] == group.width else 1
        by_level = {name: a.reshape(fit.num_classes, width, -1).swapaxes(0, 1) for name, a in figures.items()}
        used = informative[:width, None, None]  # the figures of a masked column are mere placeholders
        by_level = {name: np.where(used, a, np.nan) for name, a in by_level.items()}
        num_levels = by_level["estimate"].shape[2]
        levels: Any = np.arange(num_levels) if num_levels > 1 else None
        if isinstance(group.family, Categorical | Binned):
            labels = [block.family._labels or (None,) for block in group.blocks]  # type: ignore[attr-defined]
            levels = np.stack([np.fromiter(own, object) for own in labels])[:, None]
        columns = np.array(group.columns[:width])[:, None, None]
        yield by_level | {
            "place": columns,
            "column": np.fromiter((names[j] for j in columns.flat), object).reshape(columns.shape),
            "family": type(group.family).__name__,
            "class": np.arange(fit.num_classes)[:, None],
            "parameter": parameter,
            "level": levels,
            "weight": group.weights[:, None, None] * used,
        }


def _tokens(
    fit: Fit, group: Group, names: Sequence[Any], tails: tuple[float, float], top: int
) -> dict[str, Any]:
    """Each class's `top` tokens, by the lower end of their log odds against the other classes."""
    counts = group.statistics.counts + 1
    others = counts.sum(0) - counts + (fit.num_classes == 1)
    odds = log(dirichlet.mean(counts)) - log(dirichlet.mean(others)) - 2 * np.sqrt(1 / counts + 1 / others)
    wordless = isinstance(group.family, Text) and not (group.family.vocabulary or group.family.num_features)
    words = np.argsort(-odds, axis=1, kind="stable")[:, : 0 if wordless else top]
    classes = np.arange(fit.num_classes)[:, None]
    method = fit.method if isinstance(fit.method, Point) else Point()
    point = group.family._point(group.statistics, method)["probs"][classes, words]
    if fit.is_drawn(group):
        figures = _over_draws(fit.drawn_parameters(group)["probs"][:, classes, words], tails)
    else:
        own, total = group.posterior.concentration[classes, words], group.posterior._strength("probs")
        lower, upper = (np.where(total > own, special.betaincinv(own, total - own, q), 1.0) for q in tails)
        figures = {"estimate": point if fit.is_point else divide(own, total), "lower": lower, "upper": upper}
    return figures | {
        "place": group.columns[0],
        "column": np.fromiter([names[group.columns[0]]], object),
        "family": type(group.family).__name__,
        "class": classes,
        "parameter": "probs",
        "level": token_names(group.first, words.ravel(), names).reshape(words.shape),
        "point": point,
        "prior_share": divide(group.prior._strength("probs"), group.posterior._strength("probs")),
        "weight": group.first.weight,
    }
