"""`bayesnb fit`, and its held-out score: that of `compare`, on no more rows than it takes to tell."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bayesnb.cli.flags import FileFlags, ModelFlags
from bayesnb.cli.inputs import Sample, describe_target, opened, read_spec, say_what_was_read, under_flags
from bayesnb.cli.output import check_output
from bayesnb.cli.terminal import collected_warnings, progress_bar, say, say_notes
from bayesnb.data.advice import warn_of_better_families
from bayesnb.data.counting import first_count
from bayesnb.data.labels import check_classes, read_training, warn_of_unlabelled
from bayesnb.data.merging import add
from bayesnb.data.strata import check_counted_strata
from bayesnb.evaluation.cross_validation import CrossValidation
from bayesnb.evaluation.estimators import ZERO_R, read_methods
from bayesnb.evaluation.folds import Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.families import Conjugate, Family
from bayesnb.files.spec import Roles, families_for_identifiers, with_notation
from bayesnb.files.wording import counted, find_name
from bayesnb.messages import listing
from bayesnb.methods import METHODS, NUTS, SVI, Method, Point, Posterior, name_of
from bayesnb.model import Model
from bayesnb.model.fitting import complete
from bayesnb.terms.blocks import Block

MOST_ROWS, MOST_CELLS = 5000, 500_000
FOLDS = 5
ENOUGH_TESTED = 500  # rows, on which an accuracy has a standard error of at most 2.2 points


def run(
    file: Path,
    flags: ModelFlags,
    reading: FileFlags,
    method: str | None,
    group: str | None,
    output: Path,
    least_rows: int | None,
) -> None:
    spec = under_flags(read_spec(flags.spec, reading), flags)
    spec = replace(spec, groups=group or spec.groups)
    if method is not None:
        chosen = METHODS[find_name(method, METHODS, "method")]
        spec = spec if type(spec.method) is chosen else replace(spec, method=chosen())
    check_output(output, [file, flags.spec])
    with opened(file, spec.file, [spec.target or ""]) as source, progress_bar("Fitting") as on_progress:
        roles = Roles.in_file(spec, source)
        table = roles.table(source, on_progress)
        model, sample, notes = table.scan(partial(_fit, roles))
    say_what_was_read(file, table, model.schema, describe_target(roles.target, len(model.classes)))
    say_notes(notes)
    with_notation(model, table).save(output, least_rows=least_rows)
    say(f"Saved the {name_of(model.method)} fit to {output}.")
    with progress_bar("Scoring"):
        lines = held_out_lines(model, roles, sample)
    for line in lines:
        say(line)


def _fit(roles: Roles, frames: Iterator[pd.DataFrame]) -> tuple[Model, Sample, list[str]]:
    """The model of all the chunks, some of their labelled rows, and what there is to say about it."""
    sample = Sample(MOST_ROWS, MOST_CELLS)

    def sampled(frame: pd.DataFrame) -> pd.DataFrame:
        sample.add(frame, frame[roles.target].notna().to_numpy())
        return frame

    frames = map(sampled, frames)
    with collected_warnings() as notes:
        model = _fit_by_chunk(roles, frames) if _adds_up(roles) else roles.fit(pd.concat(frames))
    return model, sample, notes


def _adds_up(roles: Roles) -> bool:
    """Whether the chunks' statistics sum to exactly those of the whole."""
    if roles.group or roles.spec.unlabelled == "learn":
        return False
    return isinstance(roles.spec.method, Point | Posterior | None) and all(
        isinstance(family, Conjugate) and not any(map(_waits_for_edges, family._readers))
        for family in roles.families.values()
    )


def _waits_for_edges(reader: Family | None) -> bool:
    """Whether it may take bins from its first rows, so that other first rows would give other bins."""
    return reader is None or Block("", (), reader).undeclared_option == "edges"


def _fit_by_chunk(roles: Roles, frames: Iterator[pd.DataFrame]) -> Model:
    """Sum the chunks' statistics. Only the sum is checked, since a chunk may hold one class or one row."""
    method, total, num_rows, num_labelled = roles.spec.method or Point(), None, 0, 0
    for frame in frames:
        given = roles.arguments(frame)
        rows = read_training(frame, roles.target, given["sample_weight"], given["classes"])
        labelled = rows.keep(rows.y >= 0)
        num_rows, num_labelled = num_rows + len(rows.y), num_labelled + len(labelled.y)
        if len(labelled.y):
            counted, batch = first_count(
                labelled, method, given["families"], missing=roles.spec.missing, strata=roles.strata
            )
            if total is None:
                warn_of_better_families(counted, batch.x)
            total = counted if total is None else add(total, counted)
    if total is None:
        raise ValueError("No row has both a label and a weight above 0.")
    check_classes(total.schema.classes, num_labelled, declared=given["classes"] is not None)
    check_counted_strata(total, num_labelled)
    warn_of_unlabelled(num_rows - num_labelled, num_rows)
    return Model(complete(total, given["class_prior"]).checked())


def held_out_lines(model: Model, roles: Roles, sample: Sample) -> list[str]:
    """What there is to say of how well the model predicts. It is saved, so this does not fail."""
    # A sampler would run again for each fold, so closed forms stand in for it.
    method = Posterior() if isinstance(model.method, NUTS | SVI) else model.method
    drawn = [names for names, family in roles.families.items() if not isinstance(family, Conjugate)]
    try:
        with collected_warnings():  # the fit has given them already
            arguments = _arguments(model, roles, sample.rows)
            own, baseline = _predictions(sample.rows, roles.target, method, arguments)
    except (ValueError, TypeError, MemoryError) as error:
        return [f"There is no held-out score. {error}"]
    ours, theirs = own.scores(), baseline.scores()
    how = [f"by {name_of(method)} fits"] if method != model.method else []
    if drawn:
        how.append(f"with the default family for {listing(name for names in drawn for name in names)}")
    if roles.spec.unlabelled == "learn":
        how.append("without the unlabelled rows")
    if len(sample.rows) < sample.num_offered:
        how.append(f"within a sample of {len(sample.rows):,}")
    lines = [
        f"Held out ({', '.join([counted(len(own.y), 'row'), *how])}): "
        f"log loss {ours['log_loss']:.3f}, accuracy {ours['accuracy']:.1%}. "
        f"Zero-R, which reads no column: {theirs['log_loss']:.3f}, {theirs['accuracy']:.1%}."
    ]
    return lines + _verdict(ours, theirs)


def _arguments(model: Model, roles: Roles, rows: pd.DataFrame) -> dict[str, Any]:
    """The model's own classes and columns, though in a sample a column of many levels hardly repeats."""
    arguments = roles.arguments(rows)
    given = {
        key: own for key, own in (arguments["families"] or {}).items() if isinstance(own, Conjugate | None)
    }
    taken = {name for names, own in roles.families.items() if isinstance(own, Conjugate) for name in names}
    kept = families_for_identifiers(rows, (name for name in model.schema if name not in taken))
    return arguments | {"families": kept | given, "classes": model.classes.tolist()}


def _predictions(rows: pd.DataFrame, target: str, method: Method, arguments: Any) -> list[Predictions]:
    """The method's and Zero-R's, for the same rows."""
    units = rows[arguments["groups"]].nunique() if "groups" in arguments else len(rows)
    if units < 2:
        raise ValueError("It takes two rows, or two groups of them.")
    methods = read_methods({"own": method, ZERO_R: ZERO_R})
    run = CrossValidation.of(rows, target, methods, Folding(min(FOLDS, units)), **arguments)
    needed = math.ceil(ENOUGH_TESTED * len(run.folds) / len(rows))
    by_fold = list(replace(run, folds=run.folds[:needed]).predictions())
    return [Predictions.joined([fold[name] for fold in by_fold]) for name in methods]


def _verdict(ours: dict[str, float], theirs: dict[str, float]) -> list[str]:
    if ours["log_loss"] >= theirs["log_loss"] and ours["accuracy"] > theirs["accuracy"]:
        return ["Its probabilities are worse than Zero-R's. `bayesnb compare` scores other methods."]
    if ours["log_loss"] >= theirs["log_loss"]:
        return ["It predicts no better than Zero-R."]
    if 1 - ours["accuracy"] < (1 - theirs["accuracy"]) / 100:
        return ["It is hardly ever wrong. Check that no column gives the target away."]
    return []
