"""Bytes to text: decompression and decoding."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import chardet
import pyarrow as pa

from bayesnb.files.options import ReadOptions

_SAMPLE_BYTES = 8_000_000
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# One code page to a script: given them all, chardet takes 'España' for Baltic and 'Größe' for Icelandic.
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "cp932", "cp949", "gb18030")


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
