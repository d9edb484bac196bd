"""CSV, TSV and their relatives."""

import csv
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from bayesnb.files.header import HEAD_ROWS, check_width, find_header
from bayesnb.files.options import DELIMITER_NAMES, QUOTE_NAMES, ReadOptions
from bayesnb.files.source import RawTable, TextFile, batches_of_rows, detect_encoding
from bayesnb.files.wording import counted, folded
from bayesnb.messages import quote

MAX_ROW_BYTES = 2**20
_SAMPLE_CHARACTERS = 32_000
_MULTILINE_NOTE = (
    "Some quoted cells span several lines. If quote marks in this file are just text, pass --quote none."
)
_ESCAPE_NOTE = (
    "Read each backslash as an escape. If backslashes are just text, name the quote mark with --quote."
)


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quote: str
    escape: str

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=True,
            strict=strict,
        )

    def is_blank(self, line: str) -> bool:
        return not line.strip(f" \t\r\n\x1a{self.delimiter}{self.quote}")

    def __str__(self) -> str:
        names = {value: name for name, value in (DELIMITER_NAMES | QUOTE_NAMES).items() if name.isalpha()}
        delimiter, mark = (names.get(value, repr(value)) for value in (self.delimiter, self.quote))
        return f"--delimiter {delimiter} --quote {mark}"


def open_table(path: Path, options: ReadOptions, expected: Collection[str]) -> RawTable:
    file, notes = detect_encoding(path, options)
    with file.open() as (text, _):
        for _line in islice(text, options.skip or 0):
            pass
        sample = text.read(_SAMPLE_CHARACTERS)
    # A model of one column, such as a spam filter, takes whole lines under that column's name.
    one_column = [folded(sample.partition("\n")[0].strip('"\r'))] == [folded(name) for name in expected]
    dialect = _dialect(sample, options.delimiter or ("none" if one_column else None), options.quote)

    with file.open() as (text, _):
        reader = dialect.reader(text)
        head = []
        for row in islice(reader, (options.skip or 0) + HEAD_ROWS):
            head.append((row, reader.line_num))
            if len(head) == (options.skip or 0) + 1:
                check_width(len(row))
    header = find_header([row for row, _ in head], options, expected)
    notes += header.notes + [_ESCAPE_NOTE] * bool(dialect.escape)
    lines_above = head[header.first_data_row - 1][1] if header.first_data_row else 0
    body = _Body(file, dialect, header.names, lines_above, notes)

    # Arrow's parser is ten times faster, but knows neither runs of spaces nor a space before a quote.
    padded = dialect.delimiter == " " or bool(
        dialect.quote and f"{dialect.delimiter} {dialect.quote}" in sample
    )
    longest_row = max(sum(map(len, row)) + len(row) for row, _ in head)
    return RawTable(
        names=header.names,
        batches=lambda: body.watch_quotes(body.padded_batches() if padded else body.batches(longest_row)),
        notes=notes,
        unnamed=header.unnamed,
        semicolons=dialect.delimiter == ";",
        code_page=file.code_page,
    )


def _dialect(sample: str, delimiter: str | None, mark: str | None) -> _Dialect:
    """CleverCSV's reading of the sample, under the user's flags."""
    import clevercsv  # Slow to import, and of no use for the other formats.

    given = DELIMITER_NAMES.get(delimiter or "", delimiter)
    # CleverCSV stops at a NUL, which fixed-width exports pad their cells with.
    found = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=given or ",;\t| ")
    if found is None and given is None:
        raise ValueError("The separator between cells is unclear. Name it, such as --delimiter ';'.")
    delimiter = given or (found and found.delimiter) or DELIMITER_NAMES["none"]
    if mark is not None:
        return _Dialect(delimiter, QUOTE_NAMES.get(mark, mark), "")
    if found and found.quotechar in ('"', "'"):
        return _Dialect(delimiter, found.quotechar, "\\" if found.escapechar == "\\" else "")
    # CSV quotes a cell only when it has to, which may first happen below the sample. TSV never has to.
    return _Dialect(delimiter, "" if delimiter == "\t" else '"', "")


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    file: TextFile
    dialect: _Dialect
    names: list[str]
    lines_above: int
    notes: list[str]

    def batches(self, row_bytes: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        stream, raw = self.file.open_bytes()
        block_size = min(max(MAX_ROW_BYTES, 20 * row_bytes), 2**30)
        reading = pyarrow.csv.ReadOptions(
            column_names=self.names,
            skip_rows=self.lines_above,
            encoding=self.file.encoding.removesuffix("-sig"),
            block_size=block_size,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote or False,
            escape_char=self.dialect.escape or False,
            newlines_in_values=bool(self.dialect.quote),
            # With one column, an empty line may be a row with a gap, and has to be counted.
            ignore_empty_lines=len(self.names) > 1,
            invalid_row_handler=lambda row: "skip" if self.dialect.is_blank(row.text) else "error",
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        try:
            for batch in pyarrow.csv.open_csv(stream, reading, parsing, converting):
                yield batch, self._share_read(raw)
        except (pa.ArrowInvalid, UnicodeError) as error:
            # Arrow counts neither empty lines nor those inside quotes, so its row numbers mislead.
            self._check_lines()
            raise ValueError(
                f"A row is longer than the limit of {block_size:,} bytes, or does not follow the layout "
                f"of the first rows: {self.dialect} ({error})."
            ) from None

    def padded_batches(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        with self.file.open() as (text, raw):
            for batch in batches_of_rows(self._rows(text), self.names):
                yield batch, self._share_read(raw)

    def watch_quotes(
        self, batches: Iterator[tuple[pa.RecordBatch, float]]
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Pass batches on, looking out for a stray quote mark, which swallows the rows after it."""
        for batch, share in batches:
            if _MULTILINE_NOTE not in self.notes and _has_line_break(batch):
                self._check_lines()
                self.notes.append(_MULTILINE_NOTE)
            yield batch, share

    def _share_read(self, raw: pa.NativeFile) -> float:
        return 1.0 if raw.closed else raw.tell() / self.file.path.stat().st_size

    def _rows(self, text: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        reader = self.dialect.reader(islice(text, self.lines_above, None), strict)
        while True:
            line = self.lines_above + reader.line_num + 1
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error:
                # Text after a closing quote is harmless as long as the quotes stay within their line.
                if line == self.lines_above + reader.line_num:
                    continue
                raise ValueError(
                    f"Line {line} opens a quote that it does not close, which would swallow the lines after "
                    "it. Close it, or pass --quote none if quote marks in this file are just text."
                ) from None
            if len(row) == len(self.names):
                yield row
            elif not self.dialect.is_blank("".join(row)):
                raise ValueError(
                    f"Line {line} has {counted(len(row), 'cell')} where the table has {len(self.names)} "
                    f"columns: {quote(self.dialect.delimiter.join(row))}. Mend that line, or correct the "
                    f"layout with --skip N or the flags that the file was read with: {self.dialect}."
                )

    def _check_lines(self) -> None:
        """Raise for the first line that is ragged, wrongly quoted or not in the file's encoding."""
        for strict in (True, False):
            with self.file.open() as (text, _):
                for _row in self._rows(text, strict):
                    pass


def _has_line_break(batch: pa.RecordBatch) -> bool:
    characters = b"".join(cells.buffers()[2] or b"" for cells in batch.columns)
    return b"\n" in characters or b"\r" in characters
