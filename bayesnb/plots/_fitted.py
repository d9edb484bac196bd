"""What a model has learned of one column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesnb.messages import check_share, check_whole, quote
from bayesnb.model import Model, requirements
from bayesnb.model.summary import summarise
from bayesnb.plots._canvas import as_typed, axes, label_rows, legend, one_of, spell
from bayesnb.plots._column import Column

MOST_CLASSES, MOST_LEVELS, POINTS = 10, 12, 200


def density(
    model: Model,
    data: Any,
    target: Any,
    column: Any,
    *,
    classes: Sequence[Any] | None = None,
    level: float = 0.9,
    sample_weight: Any = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each class's fitted density of a column, over the data; a posterior adds a `level` credible band.

    Numbers get curves over histograms. Levels and bins get dots over bars; of a `Categorical`, the 12
    commonest levels are shown. `classes` defaults to the 10 largest.

    >>> model = bnb.fit(iris, "species", method="posterior")
    >>> bnb.plots.density(model, iris, "species", "petal_width").get_xlabel()
    'petal_width'
    """
    check_share("level", level)
    check_whole("seed", seed, least=0)
    fitted = Column.of(model, column)
    fitted.check_has_density()
    shown = _classes_to_show(model, classes)
    rows, _ = requirements.labelled_rows(model._fit, data, target, sample_weight)
    cells = fitted.cells(rows)
    present = ~np.isnan(cells) & np.isin(rows.y, shown)
    weight = (np.ones(len(cells)) if rows.weight is None else rows.weight)[present]
    cells, y = cells[present], rows.y[present]
    if not len(cells):
        raise ValueError(
            f"Column {quote(column)} has no values in these rows and classes. Give rows that have some."
        )
    share = weight / np.bincount(y, weight)[y]
    shares = {c: np.where(y == c, share, 0) for c in shown}
    draw = _draw_levels if fitted.family._level_labels is not None else _draw_numbers
    ax, artists = draw(ax, fitted, cells, shares, level, seed)
    title = f"{len(shown)} of {len(model.classes):,} classes" if len(shown) < len(model.classes) else None
    legend(ax, zip(model.classes[shown], artists, strict=True), title)
    return ax


def _classes_to_show(model: Model, classes: Sequence[Any] | None) -> list[int]:
    if classes is None:
        return sorted(np.argsort(-model._fit.class_counts, kind="stable")[:MOST_CLASSES].tolist())
    labels = dict.fromkeys([classes] if np.isscalar(classes) else classes)
    return [one_of("One of classes", label, model.classes) for label in labels]


def _draw_numbers(
    ax: Axes | None, column: Column, cells: np.ndarray, shares: dict[int, np.ndarray], level: float, seed: int
) -> tuple[Axes, list[Any]]:
    ax, counted = axes(ax), column.is_counted
    edges = _histogram_edges(cells, counted)
    margin = (edges[-1] - edges[0]) / 12
    # The classes' means are among the points, so that a very narrow density is not stepped over.
    means = np.clip([cells @ share for share in shares.values() if share.any()], edges[0], edges[-1])
    x = np.append(np.linspace(edges[0] - margin, edges[-1] + margin, POINTS), means)
    x = column.supported(np.unique(x.round() if counted else x))
    mean, band = column.density(x, list(shares), level, seed)
    lines, tallest = [], 0.0
    for colour, share in enumerate(shares.values()):
        heights = np.histogram(cells, edges, weights=share)[0] / np.diff(edges)
        tallest = max(tallest, heights.max())
        ax.stairs(heights, edges, fill=True, color=f"C{colour}", alpha=0.14, linewidth=0)
        ax.stairs(heights, edges, color=f"C{colour}", alpha=0.5, linewidth=0.6)
        if band is not None:
            ax.fill_between(x, *band[..., colour], color=f"C{colour}", alpha=0.3, linewidth=0)
        lines += ax.plot(
            x, mean[:, colour], color=f"C{colour}", marker="." if counted and len(x) < 50 else ""
        )
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * tallest))  # a spike must not flatten the data
    ax.set_xlabel(spell(column.name), **as_typed())
    ax.set_ylabel("probability" if counted else "density")
    if counted:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax, lines


def _histogram_edges(cells: np.ndarray, counted: bool) -> np.ndarray:
    """Equal bins. Values on a grid, such as tenths, get whole steps, so that no bin is empty by accident."""
    low, high = np.quantile(cells, [0.005, 0.995], method="nearest")
    values = np.unique(cells[(cells >= low - (high - low)) & (cells <= high + (high - low))])
    values = (
        values if len(values) > 1 else np.unique(cells)
    )  # stray values go, unless they are all that varies
    step = 1.0 if counted or len(values) == 1 else np.diff(values).min()
    span = np.ptp(values) + step
    width = step * np.ceil(round(span / np.clip(2 * len(cells) ** 0.5, 10, 40) / step, 6))
    return values[0] - step / 2 + width * np.arange(np.ceil(round(span / width, 6)) + 1)


def _draw_levels(
    ax: Axes | None, column: Column, cells: np.ndarray, shares: dict[int, np.ndarray], level: float, seed: int
) -> tuple[Axes, list[Any]]:
    labels = column.family._level_labels
    seen = np.stack([np.bincount(cells.astype(int), share, len(labels)) for share in shares.values()])
    if column.family._option_from_data == "edges":
        codes, x = np.arange(len(labels)), np.append(-np.finfo(float).max, column.family.edges)
    else:
        codes = np.sort(np.argsort(-seen.sum(0), kind="stable")[:MOST_LEVELS])
        x = codes.astype(float)
    mean, band = column.density(x, list(shares), level, seed)
    ax, height, dots = axes(ax, min(len(codes) * max(len(shares) / 2, 1) + 2, 30)), 0.8 / len(shares), []
    for colour in range(len(shares)):
        y = np.arange(len(codes)) - 0.4 + height * (colour + 0.5)
        ax.barh(y, seen[colour, codes], height, color=f"C{colour}", alpha=0.25, linewidth=0)
        if band is not None:
            ax.hlines(y, *band[..., colour], color=f"C{colour}")
        dots += ax.plot(mean[:, colour], y, "o", color=f"C{colour}", markersize=4, clip_on=False)
    label_rows(ax, [spell(labels[code]) for code in codes])
    some = f" ({len(codes)} of {len(labels):,} levels)" if len(codes) < len(labels) else ""
    ax.set_ylabel(spell(column.name) + some, **as_typed())
    ax.set_xlabel("probability within the class")
    return ax, dots


def parameters(
    model: Model,
    column: Any,
    parameter: str | None = None,
    *,
    level: float = 0.9,
    top: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """A parameter of one column in each class: its posterior mean and interval, against the point estimate.

    `parameter` is named as in `Model.summary`, and defaults to the family's first. Of more than `top`
    values, those on which the two estimates differ most are shown.

    >>> model = bnb.fit(iris, "species", method="posterior")
    >>> bnb.plots.parameters(model, "petal_width", "scale").get_xlabel()
    'scale of petal_width'
    """
    model._fit.require_posterior("plots.parameters")
    check_share("level", level)
    check_whole("top", top)
    fitted, schema = Column.of(model, column), model._schema
    tokens = max(top // len(schema.classes), 1)
    table = summarise(replace(fitted.fit, terms=(fitted.term,)), level, tokens)
    table = table[table.family.notna()]
    # A block with one set of parameters for all its columns is listed under its first.
    own = np.array([name == column for name in table.column])
    table = table[own] if own.any() else table
    parameter = table.parameter.iloc[0] if parameter is None else parameter
    one_of("parameter", parameter, table.parameter.unique())
    table = table[table.parameter == parameter]
    shown = table.loc[abs(table.estimate - table.point).fillna(0).nlargest(top).index.sort_values()]

    ax, y = axes(ax, len(shown)), np.arange(len(shown))
    ax.hlines(y, shown.lower, shown.upper, color="C0")
    entries = [(f"posterior, {level * 100:g}% interval", ax.plot(shown.estimate, y, "o", color="C0")[0])]
    if shown.point.notna().any():
        entries.append(("point", ax.plot(shown.point, y, "x", color="C1", markeredgewidth=1.5)[0]))
    pairs = zip(shown["class"], shown.level, strict=True)
    label_rows(ax, [spell(label) + ("" if of is None else f": {spell(of)}") for label, of in pairs])
    some = f" ({len(shown)} of {len(table):,} values)" if len(shown) < len(table) else ""
    ax.set_xlabel(f"{parameter} of {spell(column)}{some}", **as_typed())
    legend(ax, entries)
    return ax
