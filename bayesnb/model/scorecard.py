"""A score as whole points for each column's steps or levels."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import special

from bayesnb.inference.fit import Fit
from bayesnb.messages import check_number, check_whole, quote
from bayesnb.model.columns import Column, additive_columns
from bayesnb.numerics.functions import divide

BASE, MISSING, UNSEEN = "(base)", "(missing)", "(unseen)"
NUM_DRAWN = 4000  # rows on which the rounding is measured
MOST_CLASSES = 100
THIN = 0.02  # the weight spread evenly over a column's range, since a family may make too little of a tail


def scorecard(fit: Fit, base: float, odds: float, double: float, steps: int) -> pd.DataFrame:
    check_number("base", base)
    check_number("odds", odds, above=0)
    check_number("double", double, above=0)
    check_whole("steps", steps)
    if not 2 <= fit.num_classes <= MOST_CLASSES:
        raise ValueError(f"scorecard takes 2 to {MOST_CLASSES} classes, and there are {fit.num_classes:,}.")
    columns, unit, rng = additive_columns(fit, "scorecard"), double / np.log(2), np.random.default_rng(0)
    start = base - unit * np.log(odds) + unit * _contrasts(fit.predictor._log_prior[None], "the class prior")
    lines = [
        pd.DataFrame({"column": BASE, "step": ""} | _points(fit, start.round(), abs(start - start.round())))
    ]
    y = rng.choice(fit.num_classes, NUM_DRAWN, p=fit.class_probs)
    exact, rounded = start.repeat(NUM_DRAWN, 0), start.round().repeat(NUM_DRAWN, 0)
    for column in columns:
        table, shares, curve, points = _of_column(column, unit, steps)
        lines.append(table)
        for label, own in enumerate(shares):
            drawn = rng.choice(len(own), np.count_nonzero(y == label), p=own)
            exact[y == label] += curve[drawn]
            rounded[y == label] += points[drawn]
    card = pd.concat(lines, ignore_index=True)
    card = card.reindex(columns=["column", "step", "lower", "upper", *lines[0].columns[2:]])
    before, after = (_proba((own - base) / unit + np.log(odds)) for own in (exact, rounded))
    moved = abs(after - before).max(1)
    card.attrs["scale"] = {"base": base, "odds": odds, "double": double}
    card.attrs["rounding"] = {"mean": float(moved.mean()), "99%": float(np.quantile(moved, 0.99))}
    return card


def describe_rounding(card: pd.DataFrame) -> str:
    mean, most = card.attrs["rounding"].values()
    return (
        f"In rows drawn from the model, steps and whole points move a probability by {mean:.3f} on average, "
        f"and by under {most:.3f} in 99 of 100."
    )


def _contrasts(scores: Float[np.ndarray, "cells classes"], where: str) -> Float[np.ndarray, "cells scores"]:
    """Of two classes, the second's log odds. Of more, each one's score less their mean."""
    if not np.isfinite(scores).all():
        raise ValueError(
            f"No number of points rules a class out, as {where} does. Smooth it, as with Point(alpha=1)."
        )
    return np.diff(scores) if scores.shape[1] == 2 else scores - scores.mean(1, keepdims=True)


def _proba(contrasts: Float[np.ndarray, "rows scores"]) -> np.ndarray:
    return special.expit(contrasts) if contrasts.shape[1] == 1 else special.softmax(contrasts, axis=1)


def _points(fit: Fit, points: Float[np.ndarray, "lines scores"], errors: np.ndarray) -> dict[str, np.ndarray]:
    names = ["points"] if fit.num_classes == 2 else [f"points_{label}" for label in fit.schema.classes]
    whole = points.clip(-(2**53), 2**53).astype(np.int64)
    return dict(zip(names, whole.T, strict=True)) | {"error": errors.max(1).round(1)}


def _of_column(column: Column, unit: float, steps: int) -> tuple[pd.DataFrame, Any, np.ndarray, np.ndarray]:
    """Its lines; and for its grid's cells, each class's shares, the model's points and the lines'."""
    (cells, shares, cuts), where = column.grid(), f"column {quote(column.name)}"
    present, missing = unit * _contrasts(column.gap_evidence, where)
    curve = present + unit * _contrasts(column.evidence(cells), where)
    if cuts is None:
        labels = list(column.term.first.level_labels or [UNSEEN])
        table, starts, points = pd.DataFrame({"step": pd.Series(labels, dtype=object)}), cells, curve.round()
    else:
        starts, points = _steps(curve, column.fit.class_probs @ shares + THIN / len(cells), steps)
        bounds = np.r_[-np.inf, cuts[starts[1:] - 1], np.inf]
        table = pd.DataFrame({"step": list(_intervals(bounds)), "lower": bounds[:-1], "upper": bounds[1:]})
    starts = starts.astype(int)
    by_cell = points.repeat(np.diff(starts, append=len(cells)), 0)
    table = table.assign(**_points(column.fit, points, np.maximum.reduceat(abs(curve - by_cell), starts)))
    others = {MISSING: missing} | ({UNSEEN: present} if cuts is None and present.round().any() else {})
    own = np.array(list(others.values()))
    gaps = pd.DataFrame({"step": list(others)} | _points(column.fit, own.round(), abs(own - own.round())))
    table = pd.concat([table, gaps], ignore_index=True)
    table["column"] = pd.Series([column.name] * len(table), dtype=object)
    return table, shares, curve, by_cell


def _steps(
    curve: Float[np.ndarray, "cells scores"], weight: Float[np.ndarray, " cells"], most: int
) -> tuple[Int[np.ndarray, " steps"], Float[np.ndarray, "steps scores"]]:
    """The first cell and the points of each step, with the least squared error: by dynamic programming."""
    bounded = np.arcsinh(curve / 100)  # once a class is all but ruled out, it matters little by how much
    total, sums = (np.insert(a.cumsum(0), 0, 0, 0) for a in (weight, weight[:, None] * bounded))
    gain = divide(sum((own - own[:, None]) ** 2 for own in sums.T), total - total[:, None], -np.inf)
    best, choices = gain[0], []
    for _ in range(min(most, len(curve)) - 1):
        choices.append((best[:, None] + gain).argmax(0))
        best = (best[:, None] + gain).max(0)
    ends = [len(curve)]
    for choice in reversed(choices):
        ends.append(choice[ends[-1]])
    starts = np.array([0, *ends[:0:-1]])
    means = np.add.reduceat(weight[:, None] * bounded, starts) / np.add.reduceat(weight, starts)[:, None]
    points = (100 * np.sinh(means)).round()
    differs = np.append(True, np.diff(points, axis=0).any(1))
    return starts[differs], points[differs]


def _intervals(bounds: np.ndarray) -> Iterator[str]:
    for low, high in pairwise(bounds):
        if np.isfinite(low):
            yield f"{low:.12g} to under {high:.12g}" if np.isfinite(high) else f"{low:.12g} or more"
        else:
            yield f"under {high:.12g}" if np.isfinite(high) else "any value"
