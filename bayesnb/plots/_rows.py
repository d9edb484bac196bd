"""Predictions for some rows, and the reasons for one of them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesnb.data.table import Table
from bayesnb.messages import check_whole, quote
from bayesnb.model import Model
from bayesnb.model.explanations import PRIOR
from bayesnb.plots._canvas import GREY, as_typed, axes, label_rows, legend, one_of, spell
from bayesnb.plots._probabilities import true_classes

MOST_NAMED_ROWS, MOST_COLOURS = 30, 10


def predictions(
    model: Model,
    data: Any,
    target: Any = None,
    *,
    level: float = 0.9,
    draws: int = 200,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The probability of each row's prediction, with its interval from `Model.uncertainty`, least sure first.

    Up to 30 rows are named by their index. Given the `target`, wrong predictions are crossed.

    >>> model = bnb.fit(iris, "species", method="posterior")
    >>> bnb.plots.predictions(model, iris[::10], "species").get_xlabel()
    'probability of the prediction, with its 90% interval'
    """
    table = model.uncertainty(data, level, draws, seed)
    if table.empty:
        raise ValueError("There are no rows to plot. Give at least one.")
    predicted, place = model.classes.get_indexer(table.prediction), np.empty(len(table), int)
    order = np.argsort(table.probability.to_numpy(), kind="stable")
    place[order] = np.arange(len(table))
    named = len(table) <= MOST_NAMED_ROWS
    ax, size = axes(ax, len(table) if named else None), 5 if named else 2.5
    groups = {label: predicted == c for c, label in enumerate(model.classes)}
    groups = groups if len(groups) <= MOST_COLOURS else {"any class": predicted >= 0}
    entries = []
    for c, (label, own) in enumerate(groups.items()):
        if own.any():
            ax.hlines(place[own], table.lower[own], table.upper[own], f"C{c}", alpha=0.6, linewidth=size / 3)
            entries.append((label, ax.plot(table.probability[own], place[own], f"C{c}o", ms=size)[0]))
    if target is not None:
        truth = true_classes(data, target, model.classes.tolist())
        wrong = (truth >= 0) & (truth != predicted)
        entries.append(
            ("wrong", ax.plot(table.probability[wrong], place[wrong], "kx", markersize=size + 3)[0])
        )
    if named:
        label_rows(ax, [spell(name) for name in table.index[order]])
    else:
        ax.invert_yaxis()
    ax.set(xlim=(-0.02, 1.02), ylabel="row" if named else "rows, least sure first")
    ax.set_xlabel(f"probability of the prediction, with its {level * 100:g}% interval", **as_typed())
    legend(ax, entries, "prediction", "lower left")
    return ax


def evidence(
    model: Model, row: Any, *, between: tuple[Any, Any] | None = None, top: int = 15, ax: Axes | None = None
) -> Axes:
    """What each column, or word, adds to one row's log odds of one class against another.

    `row` is a table of one row, or a Series. `between` names the two classes, by default the two most
    probable. The bars add up to the log odds: the prior, the `top` strongest terms, and all the rest.

    >>> bnb.plots.evidence(bnb.fit(iris, "species"), iris.loc[70]).get_title()
    'virginica against versicolor: log odds 1.65'
    """
    check_whole("top", top)
    row = row.to_frame().T.infer_objects() if isinstance(row, pd.Series) else row
    table = Table.of(row)
    if len(table) != 1:
        raise ValueError(
            f"plots.evidence takes one row, not {len(table):,}. Pass one, such as data.iloc[[0]]."
        )
    terms = model.explain(row, top=top)
    first, second = _two_classes(model, between, terms.to_numpy().sum(0))
    with np.errstate(invalid="ignore"):  # what rules out both classes favours neither
        odds = terms.iloc[:, first].to_numpy() - terms.iloc[:, second].to_numpy()
        odds[np.isnan(odds)] = 0
        strongest = 1 + np.argsort(-abs(odds[1:]), kind="stable")
        kept, rest = strongest[:top], strongest[top:]
        labels = [PRIOR, *(_name_term(table, *terms.index[k][1:]) for k in kept)]
        values = np.append(odds[0], odds[kept])
        if len(rest):
            labels, values = [*labels, f"({len(rest):,} more)"], np.append(values, odds[rest].sum())
        total = values.sum()

    ax, reach = axes(ax, len(labels)), 1.2 * abs(values[np.isfinite(values)]).max(initial=0.1)
    colours = np.where(values > 0, "C0", "C1").tolist()
    bars = ax.barh(range(len(values)), np.nan_to_num(values).clip(-reach, reach), 0.7, color=colours)
    ax.bar_label(bars, [_figure(value) for value in values], padding=3, fontsize="small")
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_xlim(-1.25 * reach, 1.25 * reach)
    label_rows(ax, labels)
    one, other = spell(model.classes[first]), spell(model.classes[second])
    ax.set_xlabel(f"← {other}      log odds      {one} →", **as_typed())
    ax.set_title(f"{one} against {other}: log odds {_figure(total)}", size="medium", **as_typed())
    return ax


def _two_classes(model: Model, between: Any, joint: np.ndarray) -> list[int]:
    if len(joint) < 2:
        raise ValueError("Evidence is for one class against another, and this model has one. Fit with more.")
    if between is None:
        return np.argsort(-joint, kind="stable")[:2].tolist()
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise ValueError(f"between takes two classes, not {quote(between)}. Give a pair of labels.")
    return [one_of("A class in between", label, model.classes) for label in between]


def _name_term(table: Table, block: Any, term: Any) -> str:
    if term != "":
        return f"{spell(block)}: {spell(term)}"
    names = table.names.tolist()
    if block not in names:
        return spell(block)
    value = table.column(names.index(block)).iloc[0]
    if pd.isna(value):
        return f"{spell(block)} (missing)"
    return f"{spell(block)} = {spell(f'{value:.6g}' if isinstance(value, float | np.floating) else value)}"


def _figure(value: float) -> str:
    if np.isnan(value):
        return "undefined"
    return f"{value + 0:.3g}".replace("inf", "∞").replace("-", "\N{MINUS SIGN}")
