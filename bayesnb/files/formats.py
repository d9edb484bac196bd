"""Opening a file of any format as a `RawTable`."""

import csv
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from bayesnb.files.options import FORMAT_BY_SUFFIX, ReadOptions
from bayesnb.files.source import RawTable

STANDARD_INPUT = "-"
# Each has an `open_table`, and is imported only when a file needs it.
_MODULES = {"csv": "delimited", "excel": "workbook", "parquet": "parquet", "arff": "arff"}
_STATISTICS_PACKAGES = {
    ".dta": "Stata",
    **dict.fromkeys((".sav", ".zsav", ".por"), "SPSS"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "SAS"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "R"),
}


def display_name(path: Path) -> str:
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error inside is about this file, and gets its name."""
    try:
        yield
    except (ValueError, TypeError, OSError, csv.Error, pa.ArrowException) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # the system's own, which may concern another file
        kind = next((kind for kind in (TypeError, OSError) if isinstance(error, kind)), ValueError)
        raise kind(f"{display_name(path)}: {error}") from None


@contextmanager
def open_source(path: Path, options: ReadOptions, expected: Collection[str] = ()) -> Iterator[RawTable]:
    """Open a file, or standard input for `-`. `expected` are column names, which help to find the header."""
    # The csv module's limit on a cell, 128 KiB, is too low for documents, and is global.
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        with naming(path), _rereadable(path) as file:
            reader = import_module(f"bayesnb.files.{_MODULES[options.format or _format_of(file)]}")
            yield reader.open_table(file, options, expected)
    finally:
        csv.field_size_limit(usual_limit)


def _format_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if package := _STATISTICS_PACKAGES.get(suffix):
        raise ValueError(
            f"This is a file of {package}, which is not read. Export it as CSV with its value labels, or "
            "read it in Python and pass the DataFrame to bayesnb.fit."
        )
    return "parquet" if path.is_dir() else FORMAT_BY_SUFFIX.get(suffix, "csv")


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """The file or folder itself, or a temporary copy of a pipe, since a table may be read twice."""
    piped = str(path) == STANDARD_INPUT
    if not piped and path.is_dir():
        yield path
        return
    with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as stream:
        if not piped and path.is_file():
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / path.name
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
            yield copy
