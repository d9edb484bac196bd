"""What the formats' readers share: text from bytes, and named columns of cells in batches."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import pyarrow as pa

from bayesnb.files.options import FORMAT_BY_SUFFIX, ReadOptions
from bayesnb.messages import quote

_CELLS_PER_BATCH = 200_000

# Starts from the top at each call; gives each batch with the share of the file read so far.
Batches = Callable[[], Iterator[tuple[pa.RecordBatch, float]]]

_SAMPLE_BYTES = 8_000_000
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# One code page to a script: given them all, chardet takes 'España' for Baltic and 'Größe' for Icelandic.
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "cp932", "cp949", "gb18030")


@dataclass(kw_only=True)
class RawTable:
    """A table whose cells have no meaning yet. A column is strings, numbers or `mixed_cells`."""

    names: list[str]
    batches: Batches
    notes: list[str] = field(default_factory=list)
    # Columns with nothing in the header; `names` has their position.
    unnamed: frozenset[str] = frozenset()
    # Whether the format tells strings from numbers, so that a string of digits is not a number.
    typed: bool = False
    declared_levels: dict[str, pa.Array] = field(default_factory=dict)
    ordered: frozenset[str] = frozenset()  # the columns whose declared levels rise
    # The time zone of each column for which the format names one.
    zones: dict[str, str] = field(default_factory=dict)
    layouts: dict[str, str] = field(default_factory=dict)  # of the columns that are declared to hold dates
    # The column that holds the rows' weights, if the format has a place for them.
    weights: str | None = None
    # Semicolons are how spreadsheets save CSV where the comma is the decimal mark.
    semicolons: bool = False
    code_page: str | None = None  # the encoding of text that is not Unicode

    def weight_column(self, named: str | None) -> str | None:
        """The column of weights for a fit, given the one that the user named."""
        if self.weights and named not in (None, self.weights):
            raise ValueError(
                f"The rows have weights of their own, in braces, so {quote(named)} cannot weigh them too. "
                "Remove one or the other."
            )
        return named or self.weights


def rows_per_batch(num_columns: int) -> int:
    """Enough rows that work done once per column and batch does not show."""
    return max(_CELLS_PER_BATCH // num_columns, 200)


def _as_strings(cells: Sequence[str]) -> pa.Array:
    return pa.array([cell or None for cell in cells], pa.string())


def batches_of_rows(
    rows: Iterable[Sequence[Any]], names: list[str], as_column: Callable[[Any], pa.Array] = _as_strings
) -> Iterator[pa.RecordBatch]:
    """Turn rows, each as long as `names`, into columns."""
    remaining = iter(rows)
    while block := list(islice(remaining, rows_per_batch(len(names)))):
        yield pa.record_batch(list(map(as_column, zip(*block, strict=True))), names=names)


def in_memory(batches: Iterable[pa.RecordBatch]) -> Batches:
    """For a format that has to be read whole."""
    kept = list(batches)
    return lambda: ((batch, (i + 1) / len(kept)) for i, batch in enumerate(kept))


def parts_in(folder: Path) -> list[Path]:
    """The Parquet files that make a folder's table, in the order of their numbers: part.9, then part.10."""
    files = [
        file
        for file in folder.rglob("*")
        if FORMAT_BY_SUFFIX.get(file.suffix.lower()) == "parquet"
        and file.is_file()
        and not any(step.startswith((".", "_")) for step in file.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @property
    def code_page(self) -> str | None:
        return None if self.encoding in _UNICODE else self.encoding

    def open_bytes(self) -> tuple[pa.NativeFile, pa.NativeFile]:
        """The decompressed bytes, and the file beneath them, whose position tells the progress."""
        raw = pa.OSFile(str(self.path))
        return pa.input_stream(raw, compression="gzip" if self.path.suffix.lower() == ".gz" else None), raw

    @contextmanager
    def open(self) -> Iterator[tuple[io.TextIOWrapper, pa.NativeFile]]:
        """Like `open_bytes`, as text with its line ends kept."""
        stream, raw = self.open_bytes()
        try:
            with io.TextIOWrapper(stream, encoding=self.encoding, newline="") as text:
                yield text, raw
        except UnicodeError as error:
            raise ValueError(
                f"The file is not {self.encoding.removesuffix('-sig')} text throughout ({error}). "
                "Name its encoding, such as --encoding cp1252 or --encoding gb18030."
            ) from None


def detect_encoding(path: Path, options: ReadOptions) -> tuple[TextFile, list[str]]:
    """The file in the encoding given, or in the one that its first megabytes suggest; and any note."""
    notes, encoding = [], options.encoding
    if encoding is None:
        sample = TextFile(path, "").open_bytes()[0].read(_SAMPLE_BYTES)
        encoding = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise ValueError(
                "The file holds bytes that are not text. For a workbook or Parquet pass --format; end a "
                "gzipped file's name in .gz; for text with control characters pass --encoding utf-8."
            )
        if codecs.lookup(encoding).name not in _UNICODE:
            encoding = options.usual.encoding or encoding  # the bytes alone seldom tell code pages apart
            notes.append(f"Not UTF-8, so read as {encoding}. If letters look wrong, pass --encoding.")
    name = codecs.lookup(encoding).name
    # Plain ASCII so far says nothing against UTF-8 further down.
    return TextFile(path, "utf-8-sig" if name in ("ascii", "utf-8") else name), notes
