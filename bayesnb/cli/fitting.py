"""`bayesnb fit`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bayesnb.cli.held_out import MOST_CELLS, MOST_ROWS, held_out_lines
from bayesnb.cli.inputs import describe_target, opened, say_what_was_read, spec_from
from bayesnb.cli.output import check_output
from bayesnb.cli.sample import Sample
from bayesnb.cli.terminal import collected_warnings, progress_bar, say, say_notes
from bayesnb.data.advice import warn_of_better_families
from bayesnb.data.counting import first_count
from bayesnb.data.labels import check_classes, read_training, warn_of_unlabelled
from bayesnb.data.merging import add
from bayesnb.families.conjugate import Conjugate
from bayesnb.files.wording import find_name
from bayesnb.methods import METHODS, Point, Posterior, name_of
from bayesnb.model import Model
from bayesnb.model.fitting import complete
from bayesnb.spec import Roles, remembering
from bayesnb.terms.blocks import Block


def run(file: Path, flags: Mapping[str, Any], method: str | None, group: str | None, output: Path) -> None:
    spec = spec_from(flags)
    spec = replace(spec, groups=group or spec.groups)
    if method is not None:
        chosen = METHODS[find_name(method, METHODS, "method")]
        spec = spec if type(spec.method) is chosen else replace(spec, method=chosen())
    check_output(output, [file, flags["spec"]])
    with opened(file, spec.file, [spec.target or ""]) as source, progress_bar("Fitting") as on_progress:
        roles = Roles.in_file(spec, source)
        table = roles.table(source, on_progress)
        model, sample, notes = table.scan(partial(_fit, roles))
    say_what_was_read(file, table, model.schema, describe_target(roles.target, len(model.classes)))
    say_notes(notes)
    remembering(model, table).save(output)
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
        isinstance(family, Conjugate) and not Block("", (), family).waits_for_edges
        for family in roles.families.values()
    )


def _fit_by_chunk(roles: Roles, frames: Iterator[pd.DataFrame]) -> Model:
    """Sum the chunks' statistics. Only the sum is checked, since a chunk may hold one class or one row."""
    method, total, num_rows, num_labelled = roles.spec.method or Point(), None, 0, 0
    for frame in frames:
        given = roles.arguments(frame)
        rows = read_training(frame, roles.target, given["sample_weight"], given["classes"])
        labelled = rows.keep(rows.y >= 0)
        num_rows, num_labelled = num_rows + len(rows.y), num_labelled + len(labelled.y)
        if len(labelled.y):
            counted, batch = first_count(labelled, method, given["families"], missing=roles.spec.missing)
            if total is None:
                warn_of_better_families(counted, batch.x)
            total = counted if total is None else add(total, counted)
    if total is None:
        raise ValueError("No row has both a label and a weight above 0.")
    check_classes(total.schema.classes, num_labelled, declared=given["classes"] is not None)
    warn_of_unlabelled(num_rows - num_labelled, num_rows)
    return Model(complete(total, given["class_prior"]).checked())
