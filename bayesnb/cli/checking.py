"""`bayesnb check`."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesnb as bnb
from bayesnb.cli.flags import CheckFlags, FileFlags
from bayesnb.cli.inputs import Sample, opened, read_spec, say_what_was_read
from bayesnb.cli.output import check_output
from bayesnb.cli.predicting import by_schema, read_labelled, readers
from bayesnb.cli.report import review
from bayesnb.cli.terminal import collected_warnings, print_table, printable, progress_bar, say, say_notes
from bayesnb.data.spellings import match_levels
from bayesnb.evaluation.metrics import LEAST_PROBABILITY, Predictions
from bayesnb.families import Categorical, Family, Gaussian
from bayesnb.files.formats import display_name
from bayesnb.files.wording import counted, find_name
from bayesnb.messages import check_share, listing, quote
from bayesnb.methods import Calibrated
from bayesnb.model import Model
from bayesnb.model.drift import Drift
from bayesnb.numerics.chunks import row_chunks
from bayesnb.storage.atomic import replacing

DRIFTED = 3  # the exit status: 1 and 2 are mistakes
MOST_GROUPS, SAMPLED_ROWS, SAMPLED_CELLS = 1000, 5000, 10**6


def run(model_path: Path, file: Path, reading: FileFlags, request: CheckFlags) -> int:
    check_share("--coverage", request.coverage)
    if request.report is not None:
        check_output(request.report, [model_path, file, request.calibration, request.spec])
    model = bnb.load(model_path)
    options = read_spec(request.spec, reading).file.after(model._schema.notation)
    calibration = read_labelled(request.calibration, options, model) if request.calibration else None
    with (
        opened(file, options, [str(name) for name in model.schema]) as source,
        progress_bar("Checking") as on_progress,
        collected_warnings() as notes,
    ):
        drift, schema = Drift(model._fit, request.threshold, 0.95), dict[Hashable, Family](readers(model))
        by, weight = (name and find_name(name, source.names) for name in (request.by, request.weight))
        if len(source.names) > len(schema) and model.target is not None:
            with suppress(ValueError):
                find_name(str(model.target), source.names)
                schema[model.target] = Categorical(levels=model.classes.tolist())
            options = options if options.header is not False else replace(options, names=tuple(source.names))
        if by and model.target not in schema:
            raise ValueError(
                f"--by splits the scores, which need the labels in a column {quote(model.target)}."
            )
        schema |= {weight: Gaussian()} if weight and weight not in schema else {}
        table, names = by_schema(source, options, model, schema, on_progress)
        table.infer_types()
        scores = Scores(model, request.coverage, calibration, notes) if model.target in schema else None
        sample = Sample(SAMPLED_ROWS, SAMPLED_CELLS)
        for frame, cells in table.chunks():
            rows = frame.rename(columns=names)
            weights = rows[weight].to_numpy() if weight else None
            drift.add(rows, weights)
            sample.add(rows)
            if scores:
                scores.add(rows, weights, np.asarray(cells[by].as_typed(), object) if by else None)
            notes[:] = list(dict.fromkeys(notes))[:100]
        found, scored = drift.table(), scores.table(by) if scores else None
        if request.report is not None:
            sections = [review.drift_section(found, _verdict(found))]
            sections += _of_sample(model, sample.rows, weight, scored)
            with replacing(request.report) as stream:
                title = f"{model_path.name} on {display_name(file)}"
                stream.write(review.review_page(title, model, *sections, review.scorecard_section(model)))
    say_what_was_read(file, table, model.schema)
    _print(found, scored)
    say_notes(notes, most=5)
    if request.report is not None:
        say(f"Wrote the report to {request.report}.")
    return DRIFTED * (request.fail_on_drift and bool(found.drifted.any()))


class Scores:
    """Sums over the labelled rows, by group and by bin of confidence."""

    def __init__(self, model: Model, coverage: float, calibration: Any, notes: list[str]) -> None:
        self.model, self.notes, self.sums, self.has_failed = model, notes, pd.DataFrame(), False
        self.sets = {"coverage": coverage, "calibration": calibration}
        if calibration is None and not isinstance(model.method, Calibrated):
            self.sets = {}
            notes.append("The cover of sets needs --calibration FILE, or a fit with --method calibrated.")

    def add(self, rows: pd.DataFrame, weights: np.ndarray | None, groups: np.ndarray | None) -> None:
        y = _classes(self.model, rows)
        if len(others := rows[self.model.target][y < 0].dropna().unique()):
            self.notes.append(
                f"Rows with the labels {listing(others)}, which the model lacks, are not scored."
            )
        known, weights = np.flatnonzero(y >= 0), np.ones(len(y)) if weights is None else weights
        for some in row_chunks(len(known), len(self.model.classes), 2**20) if len(known) else ():
            at = known[some]
            try:
                sums = self._of_rows(rows.iloc[at], y[at], weights[at])
            except ValueError as error:  # what has drifted may be outside a family's support
                self.notes += [] if self.has_failed else [f"There are no scores. {error}"]
                self.has_failed = True
                return
            sums["group"] = "" if groups is None else pd.Series(groups[at]).fillna("").astype(str)
            both = pd.concat([self.sums, sums]) if len(self.sums) else sums
            self.sums = both.groupby(["group", "bin"], as_index=False).sum()
        if len(self.sums) and self.sums.group.nunique() > MOST_GROUPS:
            raise ValueError(f"--by takes a column of at most {MOST_GROUPS:,} values. Choose a coarser one.")

    def _of_rows(self, rows: pd.DataFrame, y: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
        own = Predictions(self.model.predict_proba(rows).to_numpy(), y, weights)
        each = {
            "weight": np.ones(len(y)),
            "accuracy": own.correct,
            "confidence": own.confidence,
            "log_loss": -np.log(own.of_truth.clip(LEAST_PROBABILITY)),
        }
        if self.sets:
            sets = self.model.predict_set(rows, **self.sets).to_numpy()
            each |= {"cover": sets[np.arange(len(y)), y], "set_size": sets.sum(1)}
        weighted = pd.DataFrame(each, dtype=float).mul(weights, axis=0)
        return weighted.assign(rows=1, bin=np.ceil((own.confidence * 10).round(9)))

    def table(self, by: str | None) -> pd.DataFrame | None:
        if self.has_failed or self.sums.empty:
            return None

        def means(sums: pd.DataFrame) -> pd.DataFrame:
            bins = sums.groupby(["group", "bin"]).sum()
            total = bins.assign(ece=abs(bins.accuracy - bins.confidence)).groupby("group").sum()
            result = total.drop(columns=["rows", "weight"]).div(total.weight, axis=0)
            return pd.concat([total.rows, result], axis=1)

        groups = [means(self.sums).rename(lambda value: f"{by} = {value or '(missing)'}")] if by else []
        return pd.concat([means(self.sums.assign(group="all")), *groups]).reset_index()


def _classes(model: Model, rows: pd.DataFrame) -> np.ndarray:
    """Each row's position among the classes, or -1."""
    codes, labels = pd.factorize(rows[model.target])
    return np.append(match_levels(labels.tolist(), model.classes.tolist()), -1)[codes]


def _of_sample(
    model: Model, rows: pd.DataFrame, weight: str | None, scores: pd.DataFrame | None
) -> list[Any]:
    """The report's sections that need rows."""
    rows = rows if scores is None else rows[_classes(model, rows) >= 0]
    weights, sections = rows[weight].to_numpy() if weight else np.ones(len(rows)), []
    with suppress(ValueError):  # the notes say why these rows cannot be scored
        if scores is not None:
            sample = Predictions(model.predict_proba(rows).to_numpy(), _classes(model, rows), weights)
            sections.append(review.scores_section(scores, sample))
        importance = model.importance(rows, None if scores is None else model.target, weights)
        sections.append(review.importance_section(importance, f"{len(rows):,} random rows of the file"))
    return sections


def _verdict(found: pd.DataFrame) -> list[str]:
    drifted = found.index[found.drifted]
    lines = [f"Drifted: {counted(len(drifted), 'column')} of {len(found):,}, {listing(drifted, 10)}."]
    lines = lines if len(drifted) else ["No column has drifted."]
    if balance := found.attrs["class_balance"]:
        moves = sorted(
            balance["now"], key=lambda label: -abs(balance["now"][label] - balance["before"][label])
        )
        each = (
            f"{quote(c)} from {balance['before'][c]:.1%} to about {balance['now'][c]:.1%}" for c in moves[:5]
        )
        lines.append(f"The class balance has moved: {', '.join(each)}. See `bayesnb predict --class-prior`.")
    return lines


def _print(found: pd.DataFrame, scores: pd.DataFrame | None) -> None:
    print(*map(printable, _verdict(found)), sep="\n", end="\n\n")
    ranked = found.sort_values(["drifted", "psi"], ascending=False, kind="stable").reset_index()
    shown = ranked[: max(found.drifted.sum(), review.MOST_BARS)]
    print_table(*review.as_text(shown[["column", "drifted", "change", "detail", "psi"]]), num_labels=4)
    if scores is not None:
        print()
        print_table(*review.as_text(scores), num_labels=1)
