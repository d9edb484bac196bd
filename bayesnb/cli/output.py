"""Writing results: CSV that is safe to open in a spreadsheet, and never over an input."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.cli.terminal import say_notes
from bayesnb.files.source import parts_in
from bayesnb.files.wording import counted
from bayesnb.storage.atomic import replacing

_FORMULA = r"^[-=+@\t\r]"
_HARMLESS = r"^([-+]|[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?)$"


class CsvWriter:
    """Writes DataFrames as one UTF-8 table, and counts the cells that it kept from being formulas."""

    def __init__(self, stream: BinaryIO, raw: bool = False) -> None:
        self.num_escaped = 0
        self._stream = stream
        self._raw = raw
        self._has_header = False

    def write(self, frame: pd.DataFrame) -> None:
        if not self._has_header:
            names = self._text(pa.array(map(str, frame.columns), pa.string()))
            self._write_lines([",".join(names.to_pylist())])
            self._has_header = True
        columns = [self._cells(column) for _, column in frame.items()]
        self._write_lines(pc.binary_join_element_wise(*columns, ",", null_handling="replace").to_pylist())

    def _cells(self, column: pd.Series) -> pa.StringArray:
        if column.dtype.kind in "iuf":
            return pa.array(column).cast(pa.string())
        return self._text(pa.array(column.astype("string")).cast(pa.string()))

    def _text(self, text: pa.StringArray) -> pa.StringArray:
        if not self._raw:
            formula = pc.and_not(
                pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS)
            )
            self.num_escaped += pc.sum(formula, min_count=0).as_py()
            text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
        # Arrow's own writer quotes every string, and Python's leaves a lone carriage return bare.
        in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), in_quotes, text)

    def _write_lines(self, lines: list[str]) -> None:
        self._stream.write("".join(f"{line}\n" for line in lines).encode())


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is an input by any name."""
    if str(path) == "-":
        raise ValueError("Only predictions go to standard output. Give the name of a file to write.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    for source in filter(None, inputs):
        if path.is_file() and any(os.path.samestat(path.stat(), status) for status in _statuses(source)):
            raise ValueError(f"Writing {path} would overwrite an input file. Choose another name.")


def _statuses(source: Path) -> list[os.stat_result]:
    if str(source) == "-":
        return [os.fstat(0)]
    return [file.stat() for file in (parts_in(source) if source.is_dir() else [source])]


@contextmanager
def csv_output(path: Path | None, raw: bool) -> Iterator[CsvWriter]:
    """A writer to a file or to standard output, which reports the cells that it changed."""
    with nullcontext(sys.stdout.buffer) if path is None else replacing(path) as stream:
        writer = CsvWriter(stream, raw)
        yield writer
        stream.flush()
    if writer.num_escaped:
        cells = f"{counted(writer.num_escaped, 'cell')} that a spreadsheet would run as a formula"
        say_notes([f"Put an apostrophe before {cells}; --raw turns this off."])
