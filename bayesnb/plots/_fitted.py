"""What a model has learned: a column's density and parameters, and how columns depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy

from bayesnb.families import Binned, TreeAugmented
from bayesnb.families.base import cell_support, example
from bayesnb.families.belief import Parameters
from bayesnb.inference.fit import Fit
from bayesnb.messages import check_share, check_whole, no_such_column, quote
from bayesnb.model import Model, requirements
from bayesnb.model.summary import summarise
from bayesnb.numerics.cells import plain
from bayesnb.plots._canvas import GREY, as_typed, axes, label_rows, legend, one_of, spell
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import over_draws
from bayesnb.terms.term import Term

DRAWS, MOST_NUMBERS = 400, 2**23  # a large block gets fewer draws

MOST_CLASSES, MOST_LEVELS, POINTS = 10, 12, 200
ByClass = Float[np.ndarray, "points classes"]


@dataclass(frozen=True, eq=False)
class Column:
    """A column under its own family: neither weighted nor in any further view of a calibrated fit."""

    name: Any
    fit: Fit
    term: Term
    place: int  # among the term's columns

    @classmethod
    def of(cls, model: Model, name: Any) -> Self:
        names = model._schema.names.tolist()
        if name not in names:
            raise no_such_column(name, names, "to plot; the model must use it")
        position, fit = names.index(name), model._fit.population
        term = next(term for term in fit.generative_terms if position in term.columns)
        return cls(name, fit, term, list(term.columns).index(position))

    @property
    def family(self) -> Any:
        return self.term.families[self.place]

    @property
    def _stands_alone(self) -> bool:
        """Whether it needs none of the other columns in its term."""
        return self.term.conjugate and not self.term.is_joint

    @cached_property
    def _alone(self) -> Term:
        return self.term.column(self.place)

    @property
    def is_masked(self) -> bool:
        return not self.term.informative_for(self.fit.is_point)[self.place]

    @property
    def is_counted(self) -> bool:
        """Whether its values are whole numbers."""
        shapes = self.term.fitted, self.term.width, 0.0, self.fit.num_classes
        return jax.eval_shape(lambda: example(*shapes)).support.is_discrete

    def check_has_density(self) -> None:
        if self.term.is_joint and (self.term.reads_counts or not self.term.marginalises):
            raise ValueError(
                f"Column {quote(self.name)} is in a {type(self.term.family).__name__} block, "
                "which has no density for one cell. Use plots.parameters."
            )
        if self.is_masked:
            raise ValueError(
                f"Column {quote(self.name)} was constant or empty in training, so it has no density. "
                "Choose another."
            )

    def cells(self, batch: Rows) -> Float[np.ndarray, " rows"]:
        """Numbers, or the codes of levels and bins, with NaN for missing."""
        term, place = (self._alone, 0) if self._stands_alone else (self.term, self.place)
        return np.asarray(term.as_observed(plain(batch.x.cells(term))), float)[:, place]

    def supported(self, x: np.ndarray) -> np.ndarray:
        """The values that the family takes."""
        support = cell_support(self._alone.family if self._stands_alone else self.family, 1)
        return x if support is None else x[support.holds(x[:, None])[:, 0]]

    def density(
        self, x: np.ndarray, classes: list[int], level: float, seed: int
    ) -> tuple[ByClass, np.ndarray | None]:
        """p(x given class) as predictions use it, and a band of (2, points, classes) if there are draws."""
        fit, term = self.fit, self._alone if self._stands_alone else self.term
        if fit.is_drawn(term):
            drawn = self._at_draws(fit.drawn_parameters(self.term), x, classes, self.place)
            mean = drawn.mean(0)
        else:
            cells = x[:, None] if self._stands_alone else self._in_rows(x)
            mean = np.exp(replace(fit, terms=(term,)).densities[0].by_block(cells)[:, 0, classes])
            if fit.is_point:
                return mean, None
            draws = min(DRAWS, max(MOST_NUMBERS // max(a.size for a in term.statistics.values()), 20))
            size = draws, *term.belief_shape(fit.num_classes)
            drawn = self._at_draws(term.posterior.draw(np.random.default_rng(seed), size), x, classes, 0)
        return mean, np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], 0) if len(drawn) > 1 else None

    def _in_rows(self, x: np.ndarray) -> Float[np.ndarray, "points columns"]:
        """With the term's other cells missing, so that they add nothing."""
        return np.where(np.arange(self.term.width) == self.place, x[:, None], np.nan)

    def _at_draws(
        self, drawn: Parameters, x: np.ndarray, classes: list[int], place: int
    ) -> Float[np.ndarray, "draws points classes"]:
        """`place` is the column's among the parameters, if it stands alone."""
        drawn = {name: a[:, classes] for name, a in drawn.items()}
        if not self._stands_alone:
            return np.exp(over_draws(self.term, drawn).by_draw(self._in_rows(x)).sum(2))
        # Each pair of a draw and a class passes for a class, so that nothing is compiled.
        flat = {name: a[:, :, [place]].reshape(-1, 1, *a.shape[3:]) for name, a in drawn.items()}
        terms = self._alone.density_at(flat).by_block(x[:, None])
        return np.exp(terms).reshape(len(x), -1, len(classes)).swapaxes(0, 1)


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
    if len(values) < 2:  # stray values go, unless they are all that varies
        values = np.unique(cells)
    step = 1.0 if counted or len(values) == 1 else np.diff(values).min()
    span = np.ptp(values) + step
    width = step * np.ceil(round(span / np.clip(2 * len(cells) ** 0.5, 10, 40) / step, 6))
    return values[0] - step / 2 + width * np.arange(np.ceil(round(span / width, 6)) + 1)


def _draw_levels(
    ax: Axes | None, column: Column, cells: np.ndarray, shares: dict[int, np.ndarray], level: float, seed: int
) -> tuple[Axes, list[Any]]:
    labels = column.family._level_labels
    seen = np.stack([np.bincount(cells.astype(int), share, len(labels)) for share in shares.values()])
    if isinstance(column.family, Binned):
        codes, x = np.arange(len(labels)), np.append(-np.finfo(float).max, column.family._edges)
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


def dependence(pairs: pd.DataFrame, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The table of `bayesnb.dependence` as a grid, in which columns that belong together form dark squares.

    It shows the `top` columns that depend most on some other.

    >>> bnb.plots.dependence(bnb.dependence(iris, "species")).get_title()
    'dependence within the classes'
    """
    check_whole("top", top, least=2)
    if not isinstance(pairs, pd.DataFrame) or pairs.empty or {"column", "other", "dependence"} - set(pairs):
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
    term = next((term for term in terms if isinstance(term.family, TreeAugmented)), None)
    if term is None:
        whose = "This model" if column is None else f"The block of column {quote(column)}"
        raise ValueError(f"{whose} has no tree. Fit with families=bayesnb.TreeAugmented().")

    parents = term.fitted.parents[0].astype(int)
    places: dict[int, tuple[int, int]] = {}  # each column's depth and line
    waiting = [(int(np.argmax(parents == np.arange(len(parents)))), 0)]
    while waiting:
        j, depth = waiting.pop()
        places[j] = depth, len(places)
        waiting += [(child, depth + 1) for child in np.flatnonzero(parents == j)[::-1].tolist() if child != j]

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
