"""How well probabilities rank a class's rows above the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesnb.evaluation.metrics import Predictions, Ranking
from bayesnb.messages import quote
from bayesnb.plots._canvas import GREY, as_typed, axes, legend, one_of, spell
from bayesnb.plots._confidence import read_predictions

MOST_CURVES = 10
Rankings = Mapping[tuple[Any, Any], Ranking]  # by (name, class)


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
    return _finish(ax, rankings, lines, [own.roc_auc for own in rankings.values()], "area", "lower right")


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
    return _finish(ax, rankings, lines, areas, "average precision", "best")


def _finish(ax: Axes, rankings: Rankings, lines: list[Any], areas: list[float], title: str, loc: str) -> Axes:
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
