"""A command's input: its spec, its open table, a sample of its rows, and saying what was read."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.cli.flags import FileFlags, ModelFlags
from bayesnb.cli.terminal import describe_families, say, say_notes
from bayesnb.families import Categorical, Text, Timestamp
from bayesnb.files.formats import display_name, open_source
from bayesnb.files.options import ReadOptions
from bayesnb.files.source import RawTable
from bayesnb.files.spec import Spec, load_spec
from bayesnb.files.table import TableReader
from bayesnb.files.wording import counted, folded

_LEAST_ROWS = 200  # however wide they are


@contextmanager
def opened(path: Path, options: ReadOptions, expected: Collection[str]) -> Iterator[RawTable]:
    """The open file. An error inside comes after any note that may explain it."""
    with open_source(path, options, expected) as source:
        try:
            yield source
        except ValueError:
            say_notes(source.notes)
            raise


def read_spec(path: Path | None, reading: FileFlags) -> Spec:
    """The spec file, if there is one, under the file flags that were given."""
    spec = load_spec(path) if path else Spec()
    given = {name: value for name, value in reading._asdict().items() if value not in (None, [])}
    if "names" in given:
        given["names"] = given["names"].split(",")
    given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    return replace(spec, file=replace(spec.file, **given))


def under_flags(spec: Spec, flags: ModelFlags) -> Spec:
    """A flag that names a column takes it from whatever part the spec gave it."""
    ignore, numeric = flags.ignore or [], flags.numeric or []
    named = {Text: flags.text, Categorical: flags.categorical, Timestamp: flags.date}
    typed = [(name, family()) for family, names in named.items() for name in names or []]
    flagged = {folded(name) for name in (*ignore, *numeric, *dict(typed))}

    def unflagged(names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in names if folded(name) not in flagged)

    families = {unflagged(names): family for names, family in spec.families.items() if unflagged(names)}
    families |= {(name,): family for name, family in typed}
    return replace(
        spec,
        target=flags.target or spec.target,
        sample_weight=flags.weight or spec.sample_weight,
        strata=flags.strata or spec.strata,
        ignore=(*unflagged(spec.ignore), *ignore),
        numeric=(*unflagged(spec.numeric), *numeric),
        families=families,
        unlabelled=flags.unlabelled or spec.unlabelled,
        missing="evidence" if flags.missing_evidence else spec.missing,
    )


def say_what_was_read(path: Path, table: TableReader, families: Mapping[Any, Any], ending: str = "") -> None:
    size = f"{counted(table.num_rows, 'row')}, {counted(len(table.source.names), 'column')}"
    say(f"Read {display_name(path)}: {size}, {counted(table.num_missing, 'missing cell')}.{ending}")
    say(describe_families(families))
    say_notes(table.notes)


def describe_target(name: object, num_classes: int) -> str:
    return f" Target {name!r} has {counted(num_classes, 'class', 'classes')}."


class Sample:
    """Rows from the whole file, which may be sorted: those that draw the least random numbers."""

    def __init__(self, most_rows: int, most_cells: float = np.inf, seed: int = 0) -> None:
        self.rows = pd.DataFrame()
        self.num_offered = 0
        self._most = most_rows, most_cells
        self._keys = np.empty(0)
        self._rng = np.random.default_rng(seed)

    def add(self, frame: pd.DataFrame, eligible: np.ndarray | None = None) -> None:
        most_rows, most_cells = self._most
        size = int(min(most_rows, max(most_cells / frame.shape[1], _LEAST_ROWS)))
        offered = np.arange(len(frame)) if eligible is None else np.flatnonzero(eligible)
        keys = np.append(self._keys, self._rng.random(len(offered)))
        least = np.sort(np.argsort(keys)[:size])
        old, new = np.split(least, [np.searchsorted(least, len(self._keys))])
        taken = frame.iloc[offered[new - len(self._keys)]]
        self.rows = pd.concat([self.rows.iloc[old], taken]) if len(old) else taken
        self._keys, self.num_offered = keys[least], self.num_offered + len(offered)
