import io
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from bayesnb.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype={"prediction": str, "id": str})


@pytest.fixture
def bayesnb(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stop:
            main(
                [
                    word
                    for part in arguments
                    for word in (part.split() if isinstance(part, str) else [str(part)])
                ]
            )
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def plants(tmp_path):
    """A table sorted by class, with a level that shows late; it is also in plants.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "height": rng.normal(np.repeat([0.0, 1.5], 30)).round(3),
            "colour": [*rng.choice(["red", "green"], 55), *["blue"] * 5],
            "kind": np.repeat(["fern", "rose"], 30),
        }
    )
    table.to_csv(tmp_path / "plants.csv", index=False)
    return table


@pytest.fixture
def no_score(monkeypatch):
    """Spare `bayesnb fit` the five further fits of its held-out score."""
    monkeypatch.setattr("bayesnb.cli.fitting.held_out_lines", lambda *_: [])


@pytest.fixture
def small_chunks(monkeypatch):
    def resized(batches):
        return (
            (batch.take(list(range(len(batch))[start : start + 20])), share)
            for batch, share in batches
            for start in range(0, len(batch), 20)
        )

    monkeypatch.setattr("bayesnb.files.table._gathered", resized)
