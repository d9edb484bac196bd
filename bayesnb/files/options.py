"""What a user can say about a file, and the limits on what is read."""

import codecs
from dataclasses import dataclass, field, replace

from bayesnb.notation import Notation

MAX_COLUMNS = 50_000
MAX_LEVELS = 100_000
MAX_CLASSES = 5_000

FORMATS = ("csv", "excel", "parquet", "arff")
FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    ".arff": "arff",
}
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "none": "\x1f"}
QUOTE_NAMES = {"none": ""}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The command line's file flags, one field each. `None` leaves the choice to the reader."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip: int | None = None
    names: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    merge_spellings: bool = False
    # No flag: how a model's training file was written. It settles what flags and this file leave open.
    usual: Notation = field(default_factory=Notation)

    def after(self, usual: Notation) -> "ReadOptions":
        """These flags, for a file that follows one which was written so."""
        return replace(
            self,
            usual=usual,
            missing=(*self.missing, *(mark for mark in usual.missing if mark not in self.not_missing)),
            not_missing=(
                *self.not_missing,
                *(mark for mark in usual.not_missing if mark not in self.missing),
            ),
            merge_spellings=self.merge_spellings or usual.merge_spellings,
        )

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"--format takes one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.skip is not None and self.skip < 0:
            raise ValueError(f"--skip takes a number of rows, not {self.skip}.")
        _check_character("--delimiter", self.delimiter, DELIMITER_NAMES)
        _check_character("--quote", self.quote, QUOTE_NAMES)
        for encoding in filter(None, (self.encoding, self.usual.encoding)):
            _check_encoding(encoding)


def _check_character(flag: str, value: str | None, names: dict[str, str]) -> None:
    if value is None or value in names or (len(value) == 1 and value.isascii() and value not in "\r\n"):
        return
    words = ", ".join(name for name in names if name.isalpha())
    raise ValueError(f"{flag} takes one ASCII character or a word ({words}), not {value!r}.")


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is unknown. Try utf-8, cp1252 or cp1251.") from None
