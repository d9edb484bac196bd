"""`bayesnb fit`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bayesnb.cli.inputs import describe_target, opened, say_what_was_read, spec_from
from bayesnb.cli.terminal import collected_warnings, progress_bar, say, say_notes
from bayesnb.families import Binned
from bayesnb.families.conjugate import Conjugate
from bayesnb.files.output import check_output
from bayesnb.files.wording import counted, find_name
from bayesnb.methods import METHODS, Point, Posterior, name_of
from bayesnb.model import Model
from bayesnb.spec import Roles


def run(file: Path, flags: Mapping[str, Any], method: str | None, output: Path) -> None:
    spec = spec_from(flags)
    if method is not None:
        chosen = METHODS[find_name(method, METHODS, "method")]
        spec = spec if isinstance(spec.method, chosen) else replace(spec, method=chosen())
    check_output(output, [file, flags["spec"]])
    with opened(file, spec.file, [spec.target or ""]) as source, progress_bar("Fitting") as on_progress:
        roles = Roles(spec, source.names)
        table = roles.table(source, on_progress)
        model, notes = table.scan(partial(_fit, roles))
    say_what_was_read(file, table, model.schema, describe_target(roles.target, len(model.classes)))
    say_notes(notes)
    model.save(output)
    say(f"Saved the {name_of(model.method)} fit to {output}.")


def _fit(roles: Roles, frames: Iterator[pd.DataFrame]) -> tuple[Model, list[str]]:
    """The model of all the chunks, and what there is to say about it."""
    if not _adds_up(roles):
        with collected_warnings() as notes:
            return roles.fit(pd.concat(frames)), notes
    model, notes, num_unlabelled = None, [], 0
    for frame in frames:
        counts = frame[roles.target].notna()
        num_unlabelled += int((~counts).sum())
        if roles.weight:
            counts &= frame[roles.weight] != 0
        if not counts.any():
            continue
        rows = frame if counts.all() else frame[counts]
        # A warning is about the model so far, such as a class with one row: only the last ones still hold.
        with collected_warnings() as notes:
            model = roles.fit(rows) if model is None else model.update(rows, roles.target, roles.weight)
    if model is None:
        raise ValueError("No row has both a label and a weight above 0.")
    return model, notes + [f"Left out {counted(num_unlabelled, 'row')} with no label."] * bool(num_unlabelled)


def _adds_up(roles: Roles) -> bool:
    """Whether fits of the chunks merge into exactly the fit of the whole."""
    return isinstance(roles.spec.method, Point | Posterior | None) and all(
        isinstance(family, Conjugate) and not (isinstance(family, Binned) and family.edges is None)
        for family in roles.families.values()
    )
