"""The page that `bayesnb compare --report` writes: a comparison, from its verdict down to single rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import __version__, plots
from bayesnb.cli.report.columns import columns_section, strata_sections
from bayesnb.cli.report.markup import Markup, page, plot, table, tag
from bayesnb.cli.report.review import importance_section, scorecard_section
from bayesnb.data.identifiers import has_weight
from bayesnb.data.table import Table
from bayesnb.evaluation.cross_validation import CrossValidation, EachWarningOnce
from bayesnb.evaluation.differences import summarise
from bayesnb.evaluation.estimators import NaiveBayes, ZeroR, read_methods
from bayesnb.evaluation.folds import Fold, Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.files.wording import counted
from bayesnb.methods import Calibrated
from bayesnb.model import Model
from bayesnb.model.importance import can_leave_out
from bayesnb.plots._probabilities import (
    default_classes,
    draw_precision_recall,
    draw_referral,
    draw_reliability,
    draw_roc,
)

MOST_CLASSES, MOST_ROWS, MOST_NAMES = 30, 10, 60
_SCORES = {
    "accuracy": ("accuracy", ".1%"),
    "log_loss": ("log loss", ".3f"),
    "brier": ("Brier", ".3f"),
    "ece": ("ECE", ".3f"),
    "log_loss_diff": ("log loss above the best", ".3f"),
}
_BY_CLASS = {
    "balanced_accuracy": ("balanced accuracy", ".1%"),
    "roc_auc": ("ROC AUC", ".3f"),
    "average_precision": ("average precision", ".3f"),
}


def render_report(
    data: pd.DataFrame,
    target: Any,
    *,
    title: str,
    left_out: Iterable[Any] = (),
    methods: Any = None,
    folds: Any = 5,
    shuffle: bool = True,
    seed: int = 0,
    repeats: int = 1,
    **options: Any,
) -> tuple[pd.DataFrame, str]:
    """What `compare` gives for these arguments, and one page of HTML that needs no other file.

    `left_out` names the file's columns that `data` lacks.
    """
    chosen = read_methods(methods, strata=options.get("strata"))
    run = CrossValidation.of(data, target, chosen, Folding(folds, shuffle, seed, repeats), **options)
    with EachWarningOnce():
        by_fold = list(run.predictions())
        scores = summarise(run.scores(by_fold))
        ranked = scores.log_loss.sort_values(kind="stable").index.tolist()
        fitted = [name for name in ranked if not isinstance(chosen[name], ZeroR)]
        columns = _columns(run, ranked)
    # A row that is tested again in a later repeat is shown once.
    tested, first = np.unique(np.concatenate([fold.test for fold in run.folds]), return_index=True)
    held_out = {name: Predictions.joined([fold[name] for fold in by_fold]).take(first) for name in chosen}
    best, classes = (fitted or ranked)[0], run.training.classes
    positions = np.flatnonzero(has_weight(Table.of(data), options.get("sample_weight")))[tested]
    return scores, page(
        f"{title}: naive Bayes report",
        _heading(title, run, scores, [name for name in chosen if name not in fitted], list(left_out)),
        _comparison(scores, len(run.folds)),
        _calibration(held_out),
        _ranking(best, held_out, classes, scores),
        _confusion(best, held_out[best], classes),
        columns,
        _rows(best, held_out[best], classes, positions),
        tag("p", f"Made by bayesnb {__version__}.", class_="note"),
    )


def _columns(run: CrossValidation, ranked: list[Any]) -> list[Markup]:
    """The section on columns, from a fit on all rows. Only a calibrated one has weights to show."""
    ours = {name: method for name in ranked if isinstance(method := run.methods[name], NaiveBayes)}
    own = {name: method for name, method in ours.items() if not (method.arguments or method.takes_unlabelled)}
    if not own:
        return []
    shown = max(own, key=lambda name: isinstance(own[name].method, Calibrated))
    whole = run.split(Fold(run.labelled, run.labelled))
    model = Model(own[shown].fit(whole))
    rows = whole.train
    labels = pd.Categorical.from_codes(rows.y, model.classes) if can_leave_out(model._fit) else None
    importance = model.importance(rows.table.data, labels, rows.weight)
    return [
        importance_section(importance, f"the rows on which “{shown}” is fitted"),
        *strata_sections(model),
        columns_section(model, shown, rows),
        scorecard_section(model),
    ]


def _design(run: CrossValidation) -> str:
    """How the rows were tested."""
    if len(run.folds) == 1 and np.array_equal(*run.folds[0]):
        return "All scores are on the training rows, which flatters."
    times = np.bincount(np.concatenate([fold.test for fold in run.folds]))
    tested = np.count_nonzero(times)
    rows = "Each row" if tested == len(run.labelled) else f"Each of {tested:,} rows"
    unseen, folds = "it" if run.groups is None else "its group", counted(len(run.folds), "fold")
    again = " Curves and tables of rows show a row's first test only." if times.max() > 1 else ""
    return f"{rows} is predicted by a fit that has not seen {unseen}, in {folds}.{again}"


def _named(labels: Sequence[Any]) -> str:
    rest = f" and {len(labels) - MOST_NAMES:,} more" * (len(labels) > MOST_NAMES)
    return ", ".join(f"“{label}”" for label in labels[:MOST_NAMES]) + rest


def _heading(
    title: str, run: CrossValidation, scores: pd.DataFrame, baselines: list[Any], left_out: list[Any]
) -> Markup:
    rows, best = run.training, scores.log_loss.idxmin()
    facts = f"Predicting “{rows.target}”, with {len(rows.classes):,} classes, in {len(run.labelled):,} rows."
    unused = [name for name in (*left_out, *rows.set_aside) if name != rows.target]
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
        tag("p", facts, " ", _design(run), class_="note"),
        [tag("p", f"Columns left out of the evidence: {_named(unused)}.", class_="note")] if unused else [],
        tag("p", verdict, class_="verdict"),
    )


def _score_table(scores: pd.DataFrame, shown: Mapping[str, tuple[str, str]], name: str) -> Markup:
    def cell(row: pd.Series, metric: str, form: str) -> str:
        return " ± ".join(f"{value:{form}}" for value in row[[metric, f"{metric}_se"]].dropna())

    rows = [
        [method, *(cell(row, k, form) for k, (_, form) in shown.items())] for method, row in scores.iterrows()
    ]
    return table(["method", *(title for title, _ in shown.values())], rows, id=name)


def _comparison(scores: pd.DataFrame, folds: int) -> Markup:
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
        _score_table(scores, _SCORES, "scores"),
        tag("div", figures, class_="plots"),
    )


def _article(name: str, draw: Callable[..., Any], note: str) -> Markup:
    return tag("article", tag("h3", name), tag("p", note, class_="note"), plot(draw, name, 3.4))


def _calibration(held_out: Mapping[Any, Predictions]) -> Markup:
    reliability, referral = partial(draw_reliability, held_out), partial(draw_referral, held_out)
    articles = [
        _article("Reliability", reliability, "Below the diagonal is too sure. Larger dots hold more rows."),
        _article("Referral", referral, "The accuracy that is left if a person takes the least sure rows."),
    ]
    heading = tag("h2", "How far the probabilities can be trusted")
    return tag("section", heading, tag("div", articles, class_="plots"))


def _ranking(
    best: Any, held_out: Mapping[Any, Predictions], classes: tuple[Any, ...], scores: pd.DataFrame
) -> list[Markup]:
    own = held_out[best]
    if not len(own.ranked_classes):
        return []
    if len(classes) == 2:
        # Precision says most about the rarer class.
        rarer = 1 - int(np.bincount(own.y, own.weight).argmax())
        curves = {(name, classes[rarer]): each.ranking(rarer) for name, each in held_out.items()}
        text = f"The table's average precision is for “{classes[1]}”. The curves are for the rarer class"
    else:
        curves = {(None, classes[c]): own.ranking(c) for c in default_classes(own)}
        text = (
            f"The table has means over the classes, each against the rest. The curves are those of “{best}”"
        )
    roc, precision = partial(draw_roc, curves), partial(draw_precision_recall, curves)
    articles = [
        _article("ROC", roc, "What a lower threshold finds, against the false alarms that it raises."),
        _article(
            "Precision and recall", precision, "How often an alarm is right, as more of a class is found."
        ),
    ]
    section = tag(
        "section",
        tag("h2", "How well the classes are told apart"),
        tag("p", f"Higher is better. {text}, with all folds pooled."),
        _score_table(scores, _BY_CLASS, "ranking"),
        tag("div", articles, class_="plots"),
    )
    return [section]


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
    never = [classes[c] for c in np.flatnonzero((totals > 0) & (counts.sum(0) == 0))]
    remark = (
        f"“{method}” never predicts {_named(never)}. Its probabilities may still rank those rows well: "
        "to act on a rare class, give `bayesnb predict` a table of costs."
    )
    return tag(
        "section",
        tag("h2", "Confusion matrix"),
        tag("p", f"True classes run down, and the predictions of “{method}” across.{some}"),
        [tag("p", remark, class_="verdict", id="never")] if never else [],
        table(["true class", *names, "all"], rows, id="confusion", class_="upright" * crowded),
    )


def _rows(method: Any, own: Predictions, classes: tuple[Any, ...], positions: np.ndarray) -> Markup:
    """The page is made to be passed on, so a row has its position, and neither its cells nor its index."""

    def line(row: int) -> list[Any]:
        predicted, marked = own.predicted[row], {} if own.correct[row] else {"class_": "wrong"}
        return [
            positions[row] + 1,
            classes[own.y[row]],
            tag("td", classes[predicted], **marked),
            f"{own.confidence[row]:.1%}",
            f"{own.of_truth[row]:.1%}",
        ]

    header = ["row", "true class", "prediction", "its probability", "the true class's"]
    doubtful = np.argsort(own.confidence, kind="stable")[:MOST_ROWS]
    wrong = np.flatnonzero(~own.correct)
    worst = wrong[np.argsort(own.of_truth[wrong], kind="stable")[:MOST_ROWS]]
    mistakes = [
        tag("h3", "The worst mistakes"),
        tag("p", "The true class got least probability here. Check these rows' labels.", class_="note"),
        table(header, map(line, worst), id="mistakes"),
    ]
    return tag(
        "section",
        tag("h2", "The most doubtful rows"),
        tag("p", f"The rows of which “{method}” is least sure. The first row of data is row 1."),
        table(header, map(line, doubtful), id="doubtful"),
        mistakes if len(worst) else [],
    )
