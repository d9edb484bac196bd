"""How columns depend on each other."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from bayesnb.messages import check_whole, quote
from bayesnb.model import Model
from bayesnb.plots._canvas import GREY, as_typed, axes, label_rows, spell
from bayesnb.plots._column import Column


def dependence(pairs: pd.DataFrame, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The table of `bayesnb.dependence` as a grid, in which columns that belong together form dark squares.

    It shows the `top` columns that depend most on some other.

    >>> bnb.plots.dependence(bnb.dependence(iris, "species")).get_title()
    'dependence within the classes'
    """
    check_whole("top", top, least=2)
    if (
        not isinstance(pairs, pd.DataFrame)
        or not len(pairs)
        or {"column", "other", "dependence"} - set(pairs)
    ):
        raise ValueError("plots.dependence needs pairs of columns. Pass what bnb.dependence gives.")
    pairs = pairs.sort_values("dependence", ascending=False, kind="stable")
    codes, names = pd.factorize(pairs[["column", "other"]].to_numpy(object).ravel())
    size, (first, second) = min(top, len(names)), codes.reshape(-1, 2).T
    shown, grid = (first < size) & (second < size), np.zeros((size, size))
    grid[first[shown], second[shown]] = grid[second[shown], first[shown]] = pairs.dependence[shown]
    order = hierarchy.leaves_list(hierarchy.linkage(1 - grid[np.triu_indices(size, 1)], "average"))
    np.fill_diagonal(grid, np.nan)

    ax, labels = axes(ax, size + 6), [spell(names[j]) for j in order]
    image = ax.imshow(grid[order][:, order], "Blues", vmin=0, vmax=1, interpolation="none")
    ax.set_facecolor("0.85")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    label_rows(ax, labels)
    ax.set_xticks(range(size), labels, rotation=90, **as_typed())
    ax.tick_params(length=0)
    ax.set_title(
        "dependence within the classes" + f" ({size} of {len(names):,} columns)" * (size < len(names))
    )
    return ax


def tree(model: Model, column: Any = None, *, ax: Axes | None = None) -> Axes:
    """The tree of a `TreeAugmented` block as an outline, with each column indented under its parent.

    Of several such blocks, it draws the one with `column`, or else the first.

    >>> model = bnb.fit(tennis, "play", families=bnb.TreeAugmented())
    >>> [label.get_text() for label in bnb.plots.tree(model).texts]
    ['outlook', 'wind']
    """
    terms = model._fit.generative_terms if column is None else [Column.of(model, column).term]
    trees = ((term, term.fitted._tree) for term in terms if term.conjugate)
    term, parents = next((pair for pair in trees if pair[1] is not None), (terms[0], None))
    if parents is None:
        whose = "This model" if column is None else f"The block of column {quote(column)}"
        raise ValueError(f"{whose} has no tree. Fit with families=bayesnb.TreeAugmented().")

    places: dict[int, tuple[int, int]] = {}  # each column's depth and line
    waiting = [(int(np.argmax(parents == np.arange(len(parents)))), 0)]
    while waiting:
        j, depth = waiting.pop()
        places[j] = depth, len(places)
        waiting += [(child, depth + 1) for child in np.flatnonzero(parents == j)[::-1] if child != j]

    ax = axes(ax, len(places) - 3)
    for j, (x, y) in places.items():
        start, above = places[parents[j]]
        ax.plot([start, start, x], [above, y, y], color=GREY, linewidth=1)
        name = spell(model._schema.names[term.columns[j]])
        ax.annotate(name, (x, y), (7, 0), textcoords="offset points", va="center", **as_typed())
    ax.plot(*zip(*places.values(), strict=True), "o", color="C0", markersize=5)
    ax.set(xlim=(-0.5, max(1.5 * max(places.values())[0], 16)), ylim=(len(places) - 0.5, -0.5))
    ax.set_axis_off()
    return ax
