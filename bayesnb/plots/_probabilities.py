"""Held-out probabilities: whether their confidence can be trusted, and how well they rank rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesnb.data.labels import read_training
from bayesnb.evaluation.metrics import Predictions, Ranking
from bayesnb.messages import check_whole, quote
from bayesnb.plots._canvas import GREY, as_typed, axes, legend, one_of, spell

_REMEDY = "Fit with all of them in `classes`."

MOST_CURVES = 10
Rankings = Mapping[tuple[Any, Any], Ranking]  # by (name, class)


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


def roc(
    proba: pd.DataFrame | Mapping[Any, pd.DataFrame],
    labels: Any,
    *,
    classes: Sequence[Any] | None = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of a class that is found, against the share of other rows that are taken for it.

    Each of `classes` gets a curve against the rest, with its area in the legend. The default is the second of
    two classes, or else the 10 largest. The other arguments are those of `reliability`.

    >>> proba = bnb.fit(iris[::2], "species").predict_proba(iris[1::2])
    >>> bnb.plots.roc(proba, iris.species[1::2]).get_xlabel()
    'false positive rate'
    """
    return draw_roc(_rankings(proba, labels, classes, sample_weight), ax)


def draw_roc(rankings: Rankings, ax: Axes | None = None) -> Axes:
    ax, lines = axes(ax), []
    for colour, own in enumerate(rankings.values()):
        lines += ax.plot(np.r_[0, own.false_positive_rate], np.r_[0, own.recall], color=f"C{colour}")
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return _finish_curves(
        ax, rankings, lines, [own.roc_auc for own in rankings.values()], "area", "lower right"
    )


def precision_recall(
    proba: pd.DataFrame | Mapping[Any, pd.DataFrame],
    labels: Any,
    *,
    classes: Sequence[Any] | None = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How many of the rows taken for a class belong to it, against the share of the class that is found.

    The legend gives the average precision, which is the area under the steps. The arguments are `roc`'s.

    >>> proba = bnb.fit(iris[::2], "species").predict_proba(iris[1::2])
    >>> bnb.plots.precision_recall(proba, iris.species[1::2], classes=["virginica"]).get_ylabel()
    'precision'
    """
    return draw_precision_recall(_rankings(proba, labels, classes, sample_weight), ax)


def draw_precision_recall(rankings: Rankings, ax: Axes | None = None) -> Axes:
    ax, lines = axes(ax), []
    for colour, own in enumerate(rankings.values()):
        precision = np.r_[own.precision[0], own.precision]
        lines += ax.plot(np.r_[0, own.recall], precision, drawstyle="steps-pre", color=f"C{colour}")
    ax.set(xlabel="recall", ylabel="precision")
    areas = [own.average_precision for own in rankings.values()]
    return _finish_curves(ax, rankings, lines, areas, "average precision", "best")


def _finish_curves(
    ax: Axes, rankings: Rankings, lines: list[Any], areas: list[float], title: str, loc: str
) -> Axes:
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    classes = {label for _, label in rankings}
    if len(classes) == 1:
        ax.set_title(f"“{spell(*classes)}” against the rest", fontsize="medium", **as_typed())

    def entry(name: Any, label: Any, area: float) -> str:
        parts = [label] if name is None else [name] if len(classes) == 1 else [name, label]
        return f"{area:.3f} for {', '.join(map(str, parts))}"  # first, where a long name cannot push it out

    entries = [entry(*key, area) for key, area in zip(rankings, areas, strict=True)]
    legend(ax, zip(entries, lines, strict=True), title, loc)
    return ax


def default_classes(own: Predictions) -> list[int]:
    """The largest of those that are scored, as many as a plot has colours for."""
    sizes = np.bincount(own.y, own.weight)[own.ranked_classes]
    return sorted(own.ranked_classes[np.argsort(-sizes, kind="stable")[:MOST_CURVES]].tolist())


def _rankings(proba: Any, labels: Any, classes: Any, sample_weight: Any) -> Rankings:
    rankings = {}
    for name, own in read_predictions(proba, labels, sample_weight).items():
        known = (proba[name] if isinstance(proba, Mapping) else proba).columns.tolist()
        if not len(own.ranked_classes):
            raise ValueError("A curve needs rows of two classes, but all these rows have the same label.")
        if classes is None:
            chosen = default_classes(own)
        else:
            asked = classes if pd.api.types.is_list_like(classes) else [classes]
            chosen = [one_of("One of classes", label, known) for label in asked]
        if not chosen:
            raise ValueError("classes is empty. Name at least one.")
        for positive in chosen:
            if positive not in own.y:
                raise ValueError(f"No row has the label {quote(known[positive])}, so it has no curve.")
            rankings[name, known[positive]] = own.ranking(positive)
    return rankings
