"""A comparison, told from its verdict down to single rows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import __version__, plots
from bayesnb.evaluation.comparison import DEFAULT_METHODS, score_folds, summarise
from bayesnb.evaluation.experiment import EachWarningOnce, Experiment, read_methods
from bayesnb.evaluation.folds import Fold
from bayesnb.evaluation.metrics import Predictions
from bayesnb.methods import Calibrated
from bayesnb.model import Model
from bayesnb.plots._canvas import spell
from bayesnb.plots._confidence import draw_referral, draw_reliability
from bayesnb.report.columns import columns_section
from bayesnb.report.markup import Markup, page, plot, table, tag

MOST_CLASSES, MOST_ROWS, MOST_CELLS = 30, 10, 6
_SCORES = {
    "accuracy": ("accuracy", ".1%"),
    "log_loss": ("log loss", ".3f"),
    "brier": ("Brier", ".3f"),
    "ece": ("ECE", ".3f"),
    "log_loss_diff": ("log loss above the best", ".3f"),
}


def render_report(
    data: pd.DataFrame, target: Any, *, title: str, methods: Any = None, **options: Any
) -> tuple[pd.DataFrame, str]:
    """What `compare` gives for these arguments, and one page of HTML that needs no other file."""
    chosen, run = read_methods(methods, DEFAULT_METHODS), Experiment.of(data, target, **options)
    with EachWarningOnce():
        folds = list(run.predictions(chosen))
        scores = summarise(score_folds(folds))
        ranked = scores.log_loss.sort_values(kind="stable").index.tolist()
        fitted = [name for name in ranked if chosen[name] is not None]
        # Only the calibrated method has weights to show.
        shown = next((name for name in fitted if isinstance(chosen[name], Calibrated)), (fitted or ranked)[0])
        columns, everything = [], np.arange(len(run.training.y))
        if (method := chosen[shown]) is not None:
            model = Model(run.trial(Fold(everything, everything)).fit(method))
            columns = [columns_section(model, shown, run.training)]
    held_out = {name: _in_row_order([fold[name] for fold in folds], run.folds) for name in chosen}
    best = (fitted or ranked)[0]
    return scores, page(
        f"{title}: naive Bayes report",
        _heading(title, run, scores, [name for name in chosen if name not in fitted]),
        _comparison(scores, len(folds)),
        _trust(held_out),
        _confusion(best, held_out[best], run.training.classes),
        columns,
        _rows(best, held_out[best], run),
        tag("p", f"Made by bayesnb {__version__}.", class_="note"),
    )


def _in_row_order(parts: list[Predictions], folds: list[Fold]) -> Predictions:
    order = np.argsort(np.concatenate([fold.test for fold in folds]))
    proba, y, weight = (
        np.concatenate(own)[order] for own in zip(*((p.proba, p.y, p.weight) for p in parts), strict=True)
    )
    return Predictions(proba, y, weight, parts[0].ties)


def _heading(title: str, run: Experiment, scores: pd.DataFrame, baselines: list[Any]) -> Markup:
    rows, best = run.training, scores.log_loss.idxmin()
    facts = f"Predicting “{rows.target}”, with {len(rows.classes):,} classes, in {len(rows.y):,} rows."
    if len(run.folds) == 1:
        tested = "All scores are on the training rows, which flatters."
    else:
        tested = f"Each row is predicted by a fit that has not seen it, in {len(run.folds)} folds."
    verdict = [
        tag("strong", best),
        f" has the lowest log loss, and is right on {scores.accuracy[best]:.1%} of rows.",
    ]
    if best in baselines:
        verdict.append(" It ignores every column, and always names the commonest class.")
    elif baselines:
        verdict.append(f" Always naming the commonest class is right on {scores.accuracy[baselines[0]]:.1%}.")
    close = scores.index[(scores.log_loss_diff <= 2 * scores.log_loss_diff_se) & (scores.index != best)]
    if len(close):
        verdict.append(f" Within two standard errors of its log loss: {', '.join(map(str, close))}.")
    return tag(
        "header",
        tag("h1", title),
        tag("p", facts, " ", tested, class_="note"),
        tag("p", verdict, class_="verdict"),
    )


def _comparison(scores: pd.DataFrame, folds: int) -> Markup:
    def cell(row: pd.Series, metric: str, form: str) -> str:
        return f"{row[metric]:{form}}" + (f" ± {row[f'{metric}_se']:{form}}" if folds > 1 else "")

    rows = [
        [name, *(cell(row, k, form) for k, (_, form) in _SCORES.items())] for name, row in scores.iterrows()
    ]
    figures = [
        plot(partial(plots.comparison, scores, k), f"{_SCORES[k][0]} by method", 0.8 + 0.25 * len(scores))
        for k in ("log_loss", "accuracy")
    ]
    return tag(
        "section",
        tag("h2", "Methods compared"),
        tag(
            "p",
            "Means over the folds, with standard errors. " * (folds > 1),
            "Log loss and Brier judge the probabilities, and ECE is the mean gap between confidence and "
            "accuracy: for all three, lower is better.",
        ),
        table(["method", *(title for title, _ in _SCORES.values())], rows, id="scores"),
        tag("div", figures, class_="plots"),
    )


def _trust(held_out: Mapping[Any, Predictions]) -> Markup:
    def article(name: str, draw: Callable[..., Any], note: str) -> Markup:
        figure = plot(partial(draw, held_out), name, 3.4)
        return tag("article", tag("h3", name), tag("p", note, class_="note"), figure)

    articles = [
        article(
            "Reliability", draw_reliability, "Below the diagonal is too sure. Larger dots hold more rows."
        ),
        article(
            "Referral", draw_referral, "The accuracy that is left if a person takes the least sure rows."
        ),
    ]
    heading = tag("h2", "How far the probabilities can be trusted")
    return tag("section", heading, tag("div", articles, class_="plots"))


def _confusion(method: Any, own: Predictions, classes: tuple[Any, ...]) -> Markup:
    counts = own.confusion()
    totals = counts.sum(1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])

    def cell(truth: int, predicted: int) -> Markup:
        count, colour = counts[truth, predicted], "31 119 180" if truth == predicted else "230 100 30"
        shade = (
            {"style": f"background: rgb({colour} / {0.08 + 0.45 * count / totals[truth]:.2f})"}
            if count
            else {}
        )
        return tag("td", f"{round(count, 2):,.12g}", **shade)

    rows = [[classes[t], *(cell(t, p) for p in shown), f"{round(totals[t], 2):,.12g}"] for t in shown]
    names = [str(classes[p]) for p in shown]
    crowded = sum(len(name) + 3 for name in names) > 100
    some = f" These are the {len(shown)} largest of {len(classes):,} classes." * (len(shown) < len(classes))
    return tag(
        "section",
        tag("h2", "Confusion matrix"),
        tag("p", f"True classes run down, and the predictions of “{method}” across.{some}"),
        table(["true class", *names, "all"], rows, id="confusion", class_="upright" * crowded),
    )


def _rows(method: Any, own: Predictions, run: Experiment) -> Markup:
    classes, cells = run.training.classes, run.training.table
    columns = [cells.column(j) for j in range(min(len(cells.names), MOST_CELLS))]

    def line(row: int) -> list[Any]:
        predicted, marked = own.predicted[row], {} if own.correct[row] else {"class_": "wrong"}
        return [
            cells.index[row],
            classes[own.y[row]],
            tag("td", classes[predicted], **marked),
            f"{own.confidence[row]:.1%}",
            f"{own.of_truth[row]:.1%}",
            *("" if pd.isna(value := column.iloc[row]) else _cell(value) for column in columns),
        ]

    header = [
        "row",
        "true class",
        "prediction",
        "its probability",
        "the true class's",
        *cells.names[:MOST_CELLS],
    ]
    doubtful = np.argsort(own.confidence, kind="stable")[:MOST_ROWS]
    wrong = np.flatnonzero(~own.correct)
    worst = wrong[np.argsort(own.of_truth[wrong], kind="stable")[:MOST_ROWS]]
    mistakes = [
        tag("h3", "The worst mistakes"),
        tag("p", "The true class got least probability here. Check these rows' labels.", class_="note"),
        table(header, map(line, worst), id="mistakes"),
    ]
    some = f", with the first {MOST_CELLS} columns" * (len(cells.names) > MOST_CELLS)
    return tag(
        "section",
        tag("h2", "The most doubtful rows"),
        tag("p", f"The rows of which “{method}” is least sure{some}."),
        table(header, map(line, doubtful), id="doubtful"),
        mistakes if len(worst) else [],
    )


def _cell(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else spell(value)
