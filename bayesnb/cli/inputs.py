"""Opening a command's table, and saying what was read."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesnb.cli.flags import read_options
from bayesnb.cli.terminal import describe_families, say, say_notes
from bayesnb.families import Categorical, Text, Timestamp
from bayesnb.files.formats import display_name, open_source
from bayesnb.files.options import ReadOptions
from bayesnb.files.source import RawTable
from bayesnb.files.table import TableReader
from bayesnb.files.wording import counted, folded
from bayesnb.spec import Spec, load_spec

_FAMILY_FLAGS = {"text": Text, "categorical": Categorical, "date": Timestamp}


@contextmanager
def opened(path: Path, options: ReadOptions, expected: Collection[str]) -> Iterator[RawTable]:
    """The open file. An error inside comes after any note that may explain it."""
    with open_source(path, options, expected) as source:
        try:
            yield source
        except ValueError:
            say_notes(source.notes)
            raise


def spec_from(flags: Mapping[str, Any]) -> Spec:
    """The spec file, if there is one, under the other flags."""
    spec = load_spec(flags["spec"]) if flags["spec"] else Spec()
    ignore, numeric = flags["ignore"] or [], flags["numeric"] or []
    typed = [(name, family()) for flag, family in _FAMILY_FLAGS.items() for name in flags[flag] or []]
    flagged = {folded(name) for name in (*ignore, *numeric, *dict(typed))}

    def unflagged(names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in names if folded(name) not in flagged)

    families = {unflagged(names): family for names, family in spec.families.items() if unflagged(names)}
    families |= {(name,): family for name, family in typed}
    return replace(
        spec,
        target=flags["target"] or spec.target,
        sample_weight=flags["weight"] or spec.sample_weight,
        ignore=(*unflagged(spec.ignore), *ignore),
        numeric=(*unflagged(spec.numeric), *numeric),
        families=families,
        unlabelled=flags["unlabelled"] or spec.unlabelled,
        missing="evidence" if flags["missing_evidence"] else spec.missing,
        file=read_options(flags, spec.file),
    )


def say_what_was_read(path: Path, table: TableReader, families: Mapping[Any, Any], ending: str = "") -> None:
    size = f"{counted(table.num_rows, 'row')}, {counted(len(table.source.names), 'column')}"
    say(f"Read {display_name(path)}: {size}, {counted(table.num_missing, 'missing cell')}.{ending}")
    say(describe_families(families))
    say_notes(table.notes)


def describe_target(name: object, num_classes: int) -> str:
    return f" Target {name!r} has {counted(num_classes, 'class', 'classes')}."
