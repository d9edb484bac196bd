"""The report's section on what a fit has learned of each column."""

import calendar
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import plots
from bayesnb.cli.report.markup import Markup, plot, table, tag
from bayesnb.data.labels import Training
from bayesnb.model import Model
from bayesnb.plots._fitted import MOST_CLASSES, MOST_LEVELS, Column
from bayesnb.terms.term import Term, singles_of

MOST_PLOTS = 60


def columns_section(model: Model, method: Any, rows: Training) -> Markup:
    by_column: dict[int, list[Term]] = {}  # its own term, and then those of its bins and gaps
    for term in singles_of(model._fit.terms):
        by_column.setdefault(term.columns[0], []).append(term)
    heaviest = sorted(by_column.values(), key=lambda own: -_weight(own))
    text = f"“{method}”, fitted on all rows. Pale bars are the data, and curves and dots are the fit"
    text += "." if model._fit.is_point else ", with 90% credible bands."
    if model._fit.calibration is None:
        text += " This method gives every column the weight 1."
    else:
        text += (
            " A weight says how far the column's evidence counts: 1 is plain naive Bayes, and 0 ignores it. "
            "A number may also count through bins, which are not drawn. The heaviest columns come first."
        )
    if (stack := model._fit.stack) and stack.views:
        joint = ", ".join(f"{name} {weight:.2f}" for name, weight, _ in stack.listed()[1:] if weight)
        text += f" Columns also count together, through joint views with these weights: {joint}."
    articles = [_article(model, own, rows) for own in heaviest[:MOST_PLOTS]]
    rest = [
        [own[0].first.name, type(own[0].family).__name__, f"{_weight(own):.2f}"]
        for own in heaviest[MOST_PLOTS:]
    ]
    others = [tag("h3", "The other columns"), table(["column", "family", "weight"], rest, id="others")]
    return tag(
        "section",
        tag("h2", "Columns"),
        tag("p", text),
        tag("div", articles, class_="plots", id="columns"),
        others if rest else [],
    )


def strata_sections(model: Model) -> list[Markup]:
    """One, if the model has strata: how much they differ, and what pooling does to their class shares."""
    if (shares := model._fit.shares) is None:
        return []
    pooling = model.pooling().rename({model._fit.strata_name: "(class shares)"})
    rows = [
        [name, "all" if own.strength > 1000 else f"{own.strength:.3g}", f"{own.borrowed:.0%}"]
        for name, own in pooling.sort_values("strength", kind="stable").head(MOST_PLOTS).iterrows()
    ]
    text = (
        f"Each of the {shares.num_strata:,} values of “{model._fit.strata_name}” has its own fit, in which "
        "the others count for some rows: the fewer, the more they differ. The next section pools them all."
    )
    height = 1.5 + 0.2 * min(shares.num_strata, 30)
    return [
        tag(
            "section",
            tag("h2", "Strata"),
            tag("p", text),
            table(
                ["column", "rows that the others count for", "their share in a median stratum"],
                rows,
                id="strata",
            ),
            plot(partial(plots.pooling, model), "Each stratum's own and pooled class share", height),
        )
    ]


def _weight(terms: list[Term]) -> float:
    return sum(term.weight[0] for term in terms if not term.of_gaps)


def _article(model: Model, terms: list[Term], rows: Training) -> Markup:
    block, name = terms[0].first, model._schema.names[terms[0].columns[0]]
    column, family = Column.of(model, name), type(block.family).__name__
    title = block.name + f" and {len(block.columns) - 1:,} more" * (len(block.columns) > 1)
    note = f"{family}, weight {_weight(terms):.2f}"
    if binned := _weight([term for term in terms[1:] if term.first.is_cut]):
        note += f", of which {binned:.2f} through bins"
    if terms[0].reads_counts:
        body = _telling_words(model, name)
    elif block.family.reads == "dates":
        body = _usual_times(model, name)
    elif column.is_masked or rows.table.column(rows.table.names.get_loc(name)).isna().all():
        note, body = family, tag("p", "This column is constant or empty, so it carries no evidence.")
    else:
        labels = pd.Categorical.from_codes(rows.y, model.classes)
        draw = partial(plots.density, model, rows.table.data, labels, name, sample_weight=rows.weight)
        levels = min(len(block.level_labels or ()), MOST_LEVELS)
        height = np.clip(0.8 + 0.1 * levels * (min(len(model.classes), MOST_CLASSES) + 1), 2.8, 7)
        body = plot(draw, f"Each class's density of {name}", float(height))
    return tag("article", tag("h3", title), tag("p", note, class_="note"), body)


def _usual_times(model: Model, name: Any) -> Markup:
    summary = model.summary()
    own = summary[(summary.column == name) & summary.level.notna()]
    usual = own.level[own.groupby(["class", "parameter"], sort=False).estimate.idxmax()].to_numpy(int)
    rows = [
        [label, f"{hour:02}:00", calendar.day_name[weekday], calendar.month_name[month + 1]]
        for label, hour, weekday, month in zip(model.classes, *usual.reshape(3, -1), strict=True)
    ]
    return table(["class", "likeliest hour", "weekday", "month"], rows, class_="words")


def _telling_words(model: Model, name: Any) -> Markup:
    summary = model.summary()
    by_class = summary[summary.column == name].groupby("class", sort=False)["level"]
    rows = [[label, ", ".join(map(str, words))] for label, words in by_class]
    return table(["class", "most telling"], rows, class_="words")
