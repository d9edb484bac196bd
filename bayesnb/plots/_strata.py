"""What partial pooling does to each stratum's estimate."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesnb.messages import check_whole
from bayesnb.model import Model
from bayesnb.plots._canvas import GREY, as_typed, axes, label_rows, legend, one_of, spell


def pooling(
    model: Model,
    column: Any = None,
    parameter: str | None = None,
    *,
    label: Any = None,
    level: Any = None,
    top: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Each stratum's own estimate beside its pooled one, from the smallest stratum to the largest.

    It shows a `parameter` of a `column`, or by default the class shares, in the class `label` and at a
    `level`. Both default to the last. Of more than `top` strata, some of every size are shown.

    >>> model = bnb.fit(tennis, "play", method="posterior", strata="outlook")
    >>> bnb.plots.pooling(model).get_xlabel()
    'share of class yes'
    """
    check_whole("top", top)
    strata = model.pooling().index[0]
    table = model.pooling(strata if column is None else column)
    parameter = table.parameter.iloc[0] if parameter is None else parameter
    one_of("parameter", parameter, table.parameter.unique())
    position = -1 if label is None else one_of("label", label, model.classes)
    label = model.classes[position]
    table = table[(table.parameter == parameter) & np.array([own == label for own in table["class"]])]
    title = f"{parameter} of {spell(column)}"
    if level is not None or table.level.notna().any():
        level = table.level.iloc[-1] if level is None else level
        one_of("level", level, table.level.unique())
        table, title = table[[own == level for own in table.level]], f"{title}: {spell(level)}"
    title = "share of" if column in (None, strata) else f"{title}, in"
    table = table.sort_values("rows", kind="stable")
    shown = table.iloc[np.unique(np.linspace(0, len(table) - 1, top).round().astype(int))]

    ax, y = axes(ax, len(shown)), np.arange(len(shown))
    ax.hlines(y, shown.own, shown.pooled, color="C0", alpha=0.4)
    entries = [
        ("its own rows", ax.plot(shown.own, y, "o", color="C0", markerfacecolor="white")[0]),
        ("pooled", ax.plot(shown.pooled, y, "o", color="C0")[0]),
        ("population", ax.axvline(shown.population.iloc[0], color=GREY, linewidth=1, zorder=0)),
    ]
    label_rows(
        ax, [f"{spell(own)} ({rows:,.0f})" for own, rows in zip(shown.stratum, shown.rows, strict=True)]
    )
    some = f", {len(shown)} of {len(table):,}" if len(shown) < len(table) else ""
    ax.set_ylabel(f"{spell(strata)} (rows){some}", **as_typed())
    ax.set_xlabel(f"{title} class {spell(label)}", **as_typed())
    legend(ax, entries)
    return ax
