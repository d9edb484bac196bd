"""Opening a file of any format as a `RawTable`."""

from __future__ import annotations

import csv
import datetime
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import arff
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from bayesnb.files.delimited import open_delimited
from bayesnb.files.header import HEAD_ROWS, find_header, name_columns
from bayesnb.files.options import ReadOptions
from bayesnb.files.source import RawTable, batches_of_rows, rows_per_batch
from bayesnb.files.text import detect_encoding
from bayesnb.files.wording import find_name
from bayesnb.messages import listing, quote

STANDARD_INPUT = "-"
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".arff": "arff",
}
_OPAQUE = re.compile(r"(large_|fixed_size_)?(list|binary)|struct|map|extension")


@contextmanager
def open_source(path: Path, options: ReadOptions, expected: Collection[str] = ()) -> Iterator[RawTable]:
    """Open a file, or standard input for `-`. `expected` are column names, which help to find the header."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    openers = {"csv": open_delimited, "excel": _open_excel, "parquet": _open_parquet, "arff": _open_arff}
    # The csv module's limit on a cell, 128 KiB, is too low for documents, and is global.
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        with _rereadable(path) as file:
            yield openers[options.format or _FORMAT_BY_SUFFIX.get(suffix, "csv")](file, options, expected)
    finally:
        csv.field_size_limit(usual_limit)


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """The file itself, or a temporary copy of a pipe, since a table may be read twice."""
    piped = str(path) == STANDARD_INPUT
    with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as stream:
        if not piped and path.is_file():
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / path.name
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
            yield copy


def _open_excel(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            visible = [
                tab.name for tab in workbook.sheets_metadata if tab.visible == SheetVisibleEnum.Visible
            ]
            name = find_name(
                options.sheet or (visible or workbook.sheet_names)[0], workbook.sheet_names, "sheet"
            )
            sheet = workbook.get_sheet_by_name(name).to_python(skip_empty_area=options.skip is None)
    except CalamineError as error:
        raise ValueError(
            f"The file is not a readable workbook ({error}). For text pass --format csv."
        ) from None
    rows = [[_as_text(cell) for cell in row] for row in sheet]
    has_choice = options.sheet is None and len(visible) > 1
    notes = [f"Read sheet {quote(name)}; --sheet picks another of {listing(visible)}."] if has_choice else []
    try:
        header = find_header(rows[: (options.skip or 0) + HEAD_ROWS], options, expected)
    except ValueError as error:
        raise ValueError(" ".join([str(error), *notes])) from None
    batches = list(batches_of_rows(rows[header.first_data_row :], header.names))
    return RawTable(
        names=header.names,
        batches=lambda: ((batch, (i + 1) / len(batches)) for i, batch in enumerate(batches)),
        notes=notes + header.notes,
        unnamed=header.unnamed,
    )


def _as_text(cell: object) -> str:
    """A cell as the sheet shows it: a workbook stores the label 1 as 1.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _open_parquet(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    try:
        schema = pyarrow.parquet.read_schema(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"The file is not readable Parquet ({error}). For text pass --format csv.") from None
    opaque = [column.name for column in schema if _OPAQUE.match(str(column.type))]
    stored = [name for name in schema.names if name not in opaque]
    # pandas stores an index that has no name as a column called __index_level_0__.
    names, unnamed = name_columns([re.sub(r"^__index_level_\d+__$", "", name) for name in stored], options)

    def batches() -> Iterator[tuple[pa.RecordBatch, float]]:
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
            done = 0
            for batch in file.iter_batches(rows_per_batch(len(names)), columns=stored):
                done += len(batch)
                columns = [_numbers_or_text(column) for column in batch.columns]
                yield pa.record_batch(columns, names=names), done / file.metadata.num_rows

    notes = [f"Left out {listing(opaque)}: cells that hold lists, records or bytes."] if opaque else []
    return RawTable(names=names, batches=batches, notes=notes, unnamed=unnamed, typed=True)


def _numbers_or_text(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    return column.cast(pa.float64() if pa.types.is_decimal(column.type) else pa.string())


def _open_arff(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    file, notes = detect_encoding(path, options.encoding)
    with file.open() as (text, _):
        content = "\n".join(line.rstrip("\r\n") for line in text)
    # Weka's "integer" is any number, which liac-arff would truncate; it does not know "date" at all.
    declaration = r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)"""
    content = re.sub(declaration + r"integer\b.*", r"\1numeric", content)
    content = re.sub(declaration + r"date\b.*", r"\1string", content)
    try:
        relation = arff.loads(content)
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"The file is not readable ARFF: {error} For CSV pass --format csv.") from None

    names, _ = name_columns([name for name, _ in relation["attributes"]], options)
    types = [declared for _, declared in relation["attributes"]]
    columns = [
        pa.array(
            [row[i] for row in relation["data"]],
            pa.float64() if declared in ("NUMERIC", "REAL") else pa.string(),
        )
        for i, declared in enumerate(types)
    ]
    levels = {
        name: tuple(declared)
        for name, declared in zip(names, types, strict=True)
        if isinstance(declared, list)
    }
    batch = pa.record_batch(columns, names=names)
    return RawTable(
        names=names, batches=lambda: iter([(batch, 1.0)]), notes=notes, typed=True, declared_levels=levels
    )
