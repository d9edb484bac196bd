"""Where a command's CSV goes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bayesnb.cli.terminal import say_notes
from bayesnb.files.output import CsvWriter
from bayesnb.files.wording import counted
from bayesnb.storage.atomic import replacing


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
