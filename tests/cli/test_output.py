import csv
import io

import numpy as np
import pandas as pd
import pytest

from bayesnb.cli.output import CsvWriter, check_output

HARMLESS = ["+", "-", "-1.5", "+3e-4", "a=b", 'say "hi", twice', "two\nlines", "a\rb", "<script>"]
FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", "\rx"]


def written(frame, raw=False):
    stream = io.BytesIO()
    writer = CsvWriter(stream, raw)
    writer.write(frame[:1])
    writer.write(frame[1:])
    return list(csv.reader(io.StringIO(stream.getvalue().decode(), newline=""))), writer.num_escaped


def test_formulas_get_an_apostrophe_and_all_else_round_trips():
    frame = pd.DataFrame({"=name": HARMLESS + FORMULAS})
    assert written(frame) == ([[cell] for cell in ["'=name", *HARMLESS, *("'" + f for f in FORMULAS)]], 7)
    assert written(frame, raw=True) == ([[cell] for cell in ["=name", *HARMLESS, *FORMULAS]], 0)


def test_numbers_keep_every_digit_and_gaps_are_empty():
    rows, _ = written(pd.DataFrame({"x": [-1 / 3, np.nan], "label": pd.array([None, -1], object)}))
    assert rows[1:] == [[repr(-1 / 3), ""], ["", "-1"]]


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    (tmp_path / "data.csv").write_text("x")
    (tmp_path / "link.csv").symlink_to("data.csv")
    with pytest.raises(ValueError, match="overwrite an input"):
        check_output(tmp_path / "link.csv", [None, tmp_path / "data.csv"])
