"""A bar for each column: how much it matters, and how far it has moved."""

import pandas as pd
from matplotlib.axes import Axes

from bayesnb.messages import check_whole, quote
from bayesnb.plots._canvas import GREY, axes, label_rows, spell

MOST_PSI = 3.0  # a longer bar would hide the others


def importance(table: pd.DataFrame, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The `top` columns of what `Model.importance` gives.

    >>> bnb.plots.importance(bnb.fit(iris, "species").importance(iris)).get_xlabel()
    'mean probability that the column moves'
    """
    shown = _largest(table, "importance", "importance", top)
    ax = axes(ax, len(shown))
    ax.barh(range(len(shown)), shown.importance, 0.7)
    label_rows(ax, [spell(name) for name in shown.index])
    ax.set_xlabel("mean probability that the column moves")
    return ax


def drift(table: pd.DataFrame, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The `top` columns of what `Model.drift` gives. Those that have drifted come first, in orange.

    >>> bnb.plots.drift(bnb.fit(iris[::2], "species").drift(iris[1::2])).get_xlabel()
    'population stability index'
    """
    shown = _largest(table, "drift", "psi", top, first="drifted")
    ax, colours = axes(ax, len(shown)), ["C1" if drifted else GREY for drifted in shown.drifted]
    bars = ax.barh(range(len(shown)), shown.psi.clip(upper=MOST_PSI), 0.7, color=colours)
    labels = [f"{psi:.2f} {change}" for psi, change in zip(shown.psi, shown.change, strict=True)]
    ax.bar_label(bars, labels, padding=3, fontsize="small")
    label_rows(ax, [spell(name) for name in shown.index])
    ax.set(xlabel="population stability index", xlim=(0, 1.5 * min(max(shown.psi.max(), 0.2), MOST_PSI)))
    return ax


def _largest(table: pd.DataFrame, member: str, size: str, top: int, first: str | None = None) -> pd.DataFrame:
    check_whole("top", top)
    if not isinstance(table, pd.DataFrame) or size not in table:
        raise TypeError(
            f"plots.{member} takes the table that model.{member}(data) gives, not {quote(table)}."
        )
    return table.sort_values([first, size] if first else size, ascending=False, kind="stable")[:top]
