"""What a reviewer reads of a model: the columns that matter, its scorecard, and a check on new rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from bayesnb import __version__, plots
from bayesnb.cli.report.markup import Markup, page, plot, table, tag
from bayesnb.evaluation.metrics import Predictions
from bayesnb.model import Model
from bayesnb.model.scorecard import describe_rounding
from bayesnb.plots._probabilities import draw_reliability

MOST_BARS, MOST_LINES = 20, 600


def as_text(frame: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """A table's header and cells, for a page or a terminal."""

    def cell(value: Any) -> str:
        if pd.isna(value) is True:
            return ""
        return f"{value:z.3f}" if isinstance(value, float) else str(value)

    steps = {"step": frame.step.map(str)} if "step" in frame else {}  # a level keeps all its digits
    return list(frame.columns), [
        list(map(cell, row)) for row in frame.assign(**steps).itertuples(index=False)
    ]


def _bars(draw: Any, frame: pd.DataFrame, description: str) -> Markup:
    return plot(partial(draw, frame, top=MOST_BARS), description, 0.8 + 0.25 * min(len(frame), MOST_BARS))


def importance_section(importance: pd.DataFrame, rows: str) -> Markup:
    text = f"The probability that moves, on average in {rows}, when a column's evidence is taken away."
    text += " Its log loss is how much worse the predictions then are." * ("log_loss" in importance)
    return tag(
        "section",
        tag("h2", "The columns that matter"),
        tag("p", text),
        _bars(plots.importance, importance, "Each column's importance"),
        table(*as_text(importance[:MOST_BARS].reset_index()), id="importance"),
    )


def describe_points(model: Model, card: pd.DataFrame) -> str:
    base, odds, double = card.attrs["scale"].values()
    meaning = (
        f"{base:g} points are odds of {odds:g} to 1 for “{model.classes[-1]}”, and {double:g} more double"
    )
    if len(model.classes) > 2:
        meaning = f"The class with most points is the likeliest, and {double:g} more than another's double"
    return f"Add the base and one line of each column. {meaning} the odds. {describe_rounding(card)}"


def scorecard_section(model: Model, **scale: Any) -> Markup:
    heading = tag("h2", "Scorecard")
    too_long = tag("p", "It is too long for this page: see `bayesnb show --scorecard --csv`.", class_="note")
    if 2 * len(model.schema) > MOST_LINES:
        return tag("section", heading, too_long)
    try:
        card = model.scorecard(**scale)
    except ValueError as error:
        return tag("section", heading, tag("p", f"There is none: {error}", class_="note"))
    if card.size > 6 * MOST_LINES:
        return tag("section", heading, too_long)
    lines = table(*as_text(card.drop(columns=["lower", "upper", "error"])), id="scorecard")
    return tag("section", heading, tag("p", describe_points(model, card)), lines)


def drift_section(drift: pd.DataFrame, verdict: Sequence[str]) -> Markup:
    text = (
        "A column has drifted where its change is both beyond chance and large. A population stability index "
        "of 0.1 is commonly read as a moderate change, and one of 0.25 as a great one."
    )
    ranked = drift.sort_values(["drifted", "psi"], ascending=False, kind="stable")[:MOST_LINES]
    return tag(
        "section",
        [tag("p", line, class_="verdict") for line in verdict],
        tag("h2", "Drift"),
        tag("p", text),
        _bars(plots.drift, drift, "Each column's population stability index"),
        table(*as_text(ranked.reset_index()), id="drift", class_="words"),
    )


def scores_section(scores: pd.DataFrame, sample: Predictions) -> Markup:
    text = (
        "ECE is the mean gap between confidence and accuracy, and cover is how often a set of classes holds "
        f"the true one. The plot is of {len(sample.y):,} random rows: below the diagonal is too sure."
    )
    return tag(
        "section",
        tag("h2", "Scores"),
        tag("p", text),
        table(*as_text(scores), id="scores"),
        plot(partial(draw_reliability, {None: sample}), "Reliability", 3.4),
    )


def review_page(title: str, model: Model, *sections: Markup) -> bytes:
    facts = (
        f"A model of “{model.target}”, with {len(model.classes):,} classes and {len(model.schema):,} columns."
    )
    header = tag("header", tag("h1", title), tag("p", facts, class_="note"))
    footer = tag("p", f"Made by bayesnb {__version__}.", class_="note")
    return page(title, header, *sections, footer).encode()
