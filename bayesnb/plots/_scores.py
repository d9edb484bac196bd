"""The tables of `compare`, `learning_curve` and `prior_sensitivity`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from bayesnb.evaluation.differences import means_over, summarise
from bayesnb.plots._canvas import axes, label_rows, legend, one_of, spell

_TITLES = {
    "log_loss": "log loss",
    "brier": "Brier score",
    "ece": "expected calibration error",
    "roc_auc": "area under the ROC curve",
    "average_precision": "average precision",
    "balanced_accuracy": "balanced accuracy",
    "log_loss_diff": "log loss, less the best method's",
    "accuracy_diff": "accuracy, less that of the method of lowest log loss",
    "changed": "share of predictions changed",
    "moved": "probability moved",
}
_SHARES = ("accuracy", "accuracy_diff", "balanced_accuracy", "changed")


def comparison(scores: pd.DataFrame, metric: str = "log_loss", *, ax: Axes | None = None) -> Axes:
    """One score from `compare` for each method, with a standard error to either side.

    >>> scores = bnb.compare(iris, "species", methods=["zero_r", "point"])
    >>> bnb.plots.comparison(scores, "brier").get_xlabel()
    'Brier score'
    """
    if not isinstance(scores, pd.DataFrame) or scores.index.names not in (["method"], ["method", "fold"]):
        raise ValueError(
            "plots.comparison needs a row of scores for each method. Pass what bnb.compare gives."
        )
    scores = summarise(scores) if "fold" in scores.index.names else scores
    mean, error = _metric(scores, metric)
    ax = axes(ax, len(scores))
    for y in range(len(scores)):
        ax.errorbar(mean[y], y, xerr=error[y], fmt="o", color=f"C{y}", capsize=3)
    label_rows(ax, [spell(name) for name in scores.index])
    ax.grid(axis="x", alpha=0.3)
    _label(ax.xaxis, metric)
    return ax


def learning_curve(curve: pd.DataFrame, metric: str = "log_loss", *, ax: Axes | None = None) -> Axes:
    """One score from `bayesnb.learning_curve` against training rows, in a band of one standard error.

    >>> curve = bnb.learning_curve(iris, "species", sizes=[20, 100], methods=["posterior"])
    >>> bnb.plots.learning_curve(curve, "accuracy").get_xlabel()
    'training rows'
    """
    return _curves(curve, "learning_curve", "rows", "training rows", metric, ax)


def prior_sensitivity(table: pd.DataFrame, metric: str = "log_loss", *, ax: Axes | None = None) -> Axes:
    """One column of `bayesnb.prior_sensitivity` against prior strength, in a band of one standard error.

    >>> table = bnb.prior_sensitivity(iris, "species", strengths=[1, 10], methods=["posterior"])
    >>> bnb.plots.prior_sensitivity(table, "moved").get_ylabel()
    'probability moved'
    """
    return _curves(table, "prior_sensitivity", "strength", "prior strength, as a multiple", metric, ax)


def _curves(table: Any, source: str, x: str, title: str, metric: str, ax: Axes | None) -> Axes:
    if not isinstance(table, pd.DataFrame) or not {"method", x} <= set(table) or table.empty:
        raise ValueError(
            f"plots.{source} needs the columns 'method' and {x!r}. Pass what bnb.{source} gives."
        )
    if "fold" in table:
        table = means_over(table.set_index(["method", x, "fold"])).reset_index()
    (mean, error), places = _metric(table, metric), table[x].to_numpy(float)
    ax, lines, (codes, names) = axes(ax), [], pd.factorize(table.method)
    for code in range(len(names)):
        own, colour = codes == code, f"C{code}"
        lines += ax.plot(places[own], mean[own], "o-", color=colour, markersize=4)
        ax.fill_between(places[own], (mean - error)[own], (mean + error)[own], color=colour, alpha=0.2, lw=0)
    ax.set(xscale="log", xlabel=title)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if places.max() <= 300 * places.min() else (1,)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    _label(ax.yaxis, metric)
    legend(ax, zip(names, lines, strict=True))
    return ax


def _metric(table: pd.DataFrame, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard errors. One fold has no error to draw."""
    one_of("metric", metric, [name for name in table if f"{name}_se" in table])
    return table[metric].to_numpy(float), table[f"{metric}_se"].fillna(0).to_numpy(float)


def _label(axis: Any, metric: str) -> None:
    axis.set_label_text(_TITLES.get(metric, metric))
    if metric in _SHARES:
        axis.set_major_formatter(PercentFormatter(1))
