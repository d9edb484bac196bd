"""Whether confidence can be trusted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesnb.data.labels import read_training
from bayesnb.evaluation.metrics import Predictions
from bayesnb.messages import check_whole, quote
from bayesnb.plots._canvas import GREY, axes, legend

_REMEDY = "Fit with all of them in `classes`."


def reliability(
    proba: pd.DataFrame | Mapping[Any, pd.DataFrame],
    labels: Any,
    *,
    bins: int = 10,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Accuracy against confidence, in equal `bins` of the top probability. Below the diagonal is too sure.

    `proba` is `predict_proba` of rows that the fit has not seen, or `{name: such a table}`; `labels` are
    their true classes. A dot's area grows with its share of the rows.

    >>> proba = bnb.fit(iris[::2], "species").predict_proba(iris[1::2])
    >>> bnb.plots.reliability(proba, iris.species[1::2]).get_ylabel()
    'accuracy'
    """
    check_whole("bins", bins)
    return draw_reliability(read_predictions(proba, labels, sample_weight), bins, ax)


def draw_reliability(named: Mapping[Any, Predictions], bins: int = 10, ax: Axes | None = None) -> Axes:
    ax, lines = axes(ax), []
    for colour, own in enumerate(named.values()):
        table = own.reliability(bins)
        lines += ax.plot(table.confidence, table.accuracy, color=f"C{colour}", linewidth=1)
        areas = 8 + 200 * table.weight / table.weight.sum()
        ax.scatter(table.confidence, table.accuracy, areas, color=f"C{colour}", alpha=0.7, linewidth=0)
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xlabel="probability of the prediction", ylabel="accuracy")
    return _finish(ax, named, lines)


def referral(
    proba: pd.DataFrame | Mapping[Any, pd.DataFrame],
    labels: Any,
    *,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Accuracy on the rows that are kept, when the least sure are referred to a person.

    The arguments are those of `reliability`. Rows that are equally sure are referred in proportion.

    >>> proba = bnb.fit(iris[::2], "species").predict_proba(iris[1::2])
    >>> bnb.plots.referral(proba, iris.species[1::2]).get_xlabel()
    'share of rows referred'
    """
    return draw_referral(read_predictions(proba, labels, sample_weight), ax)


def draw_referral(named: Mapping[Any, Predictions], ax: Axes | None = None) -> Axes:
    ax, lines, referred = axes(ax), [], np.arange(91) / 100
    for colour, own in enumerate(named.values()):
        lines += ax.plot(referred, own.accuracy_after_referring(referred), color=f"C{colour}")
    ax.set(xlabel="share of rows referred", ylabel="accuracy on the rest")
    ax.set_ylim(top=min(ax.get_ylim()[1], 1.005))
    return _finish(ax, named, lines)


def _finish(ax: Axes, named: Mapping[Any, Predictions], lines: list[Any]) -> Axes:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if list(named) != [None]:
        legend(ax, zip(named, lines, strict=True))
    return ax


def true_classes(data: Any, target: Any, classes: Sequence[Any]) -> np.ndarray:
    """Each row's position in `classes`, or -1 for no label."""
    return read_training(data, target).among(classes, _REMEDY).y


def read_predictions(proba: Any, labels: Any, sample_weight: Any) -> dict[Any, Predictions]:
    """Predictions by name, which is None for a lone table."""
    named = {}
    for name, table in (proba if isinstance(proba, Mapping) and proba else {None: proba}).items():
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"proba takes a DataFrame with a column for each class, not {quote(table)}. "
                "Pass what predict_proba gives, or {name: that}."
            )
        rows = read_training(table, labels, sample_weight).labelled().among(table.columns.tolist(), _REMEDY)
        values = rows.table.data.to_numpy(float)
        if not (len(values) and (values >= 0).all() and np.allclose(values.sum(1), 1, atol=1e-3)):
            raise ValueError(
                "proba must have labelled rows, each summing to 1. Pass what predict_proba gives."
            )
        named[name] = Predictions(
            values, rows.y, np.ones(len(values)) if rows.weight is None else rows.weight
        )
    return named
