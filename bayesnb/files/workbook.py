"""Excel and OpenDocument workbooks, in which each cell has a type of its own."""

import datetime
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesnb.files.cells import mixed_cells
from bayesnb.files.header import HEAD_ROWS, find_header
from bayesnb.files.options import ReadOptions
from bayesnb.files.source import RawTable, batches_of_rows, in_memory
from bayesnb.files.wording import find_name
from bayesnb.messages import listing, quote


def open_table(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    rows, notes = _read_sheet(path, options)
    head = [[_as_text(cell) for cell in row] for row in rows[: (options.skip or 0) + HEAD_ROWS]]
    try:
        header = find_header(head, options, expected)
    except ValueError as error:
        raise ValueError(" ".join([str(error), *notes])) from None
    return RawTable(
        names=header.names,
        batches=in_memory(batches_of_rows(rows[header.first_data_row :], header.names, _as_column)),
        notes=notes + header.notes,
        unnamed=header.unnamed,
    )


def _read_sheet(path: Path, options: ReadOptions) -> tuple[Sequence[Sequence[object]], list[str]]:
    """The rows of the chosen sheet, and a note if there was a choice."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [tab for tab in workbook.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
            names = [tab.name for tab in sheets]
            if not names:
                raise ValueError("The workbook has no sheet of cells.")
            visible = [tab.name for tab in sheets if tab.visible == SheetVisibleEnum.Visible]
            name = find_name(options.sheet or (visible or names)[0], names, "sheet")
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=options.skip is None)
    except CalamineError as error:
        raise ValueError(
            f"The file is not a readable workbook ({error}). For text pass --format csv."
        ) from None
    if options.sheet is None and len(visible) > 1:
        return rows, [f"Read sheet {quote(name)}; --sheet picks another of {listing(visible)}."]
    return rows, []


def _as_column(cells: Sequence[object]) -> pa.Array:
    return mixed_cells(
        [_as_text(cell) or None for cell in cells],
        [type(cell) in (int, float, datetime.timedelta) for cell in cells],
    )


def _as_text(cell: object) -> str:
    """A cell as the sheet shows it, but with all its digits. A workbook stores the label 1 as 1.0."""
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
