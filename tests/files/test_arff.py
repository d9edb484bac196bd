"""The expected tables are what Weka 3.6.14 reads, except where a form is marked as beyond it."""

import numpy as np
import pandas as pd
import pytest

from bayesnb.files.formats import open_source
from bayesnb.files.options import ReadOptions

HEAD = "@relation r\n@attribute x numeric\n@attribute kind {u,v}\n@data\n"
ROWS = "1.5,u\n0,v\n"
FORMS = {
    "tabs between cells": HEAD + ROWS.replace(",", "\t"),
    "spaces between cells": HEAD + ROWS.replace(",", " "),
    "tabs after keywords": HEAD.replace(" ", "\t") + ROWS,
    "comments at line ends": (HEAD + ROWS).replace("\n", " % it's a note\n"),
    "comments without a space": (HEAD + ROWS).replace("\n", "%note\n"),
    "a range": HEAD.replace("numeric", "real [1,10]") + ROWS,
    "no space before levels": HEAD.replace("kind {", "kind{") + ROWS,
    "spaces between levels": HEAD.replace("u,v", " u v ") + ROWS,
    "capitals": HEAD.replace("@attribute", "@ATTRIBUTE").replace("numeric", "REAL") + ROWS,
    "quotes": HEAD.replace("x n", "'x'n") + "'1.5','u'\n\"0\",\"v\"\n",
    "trailing commas": HEAD + ROWS.replace("\n", ",\n"),
    "carriage returns": (HEAD + ROWS).replace("\n", "\r"),
    "a row on the line of @data": HEAD.strip() + " " + ROWS,
    "Java's numbers": HEAD + "1.5d,u\n0f,v\n",
    "sparse rows": HEAD + "{0 1.5}\n{1 v}\n",
    "weights of 1": HEAD + ROWS.replace("\n", ",{1}\n"),
    "beyond: levels on the next line": HEAD.replace("kind {", "kind\n {") + ROWS,
    "beyond: levels on several lines": HEAD.replace("u,v", "u,\nv") + ROWS,
    "beyond: a byte-order mark": "\ufeff" + HEAD + ROWS,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(read, form):
    frame, notes = read(FORMS[form], name="t.arff")
    assert (frame.to_dict("list"), notes) == ({"x": [1.5, 0], "kind": ["u", "v"]}, "")


@pytest.mark.parametrize("rows", ["1.5,u,{3}\n0,v\n", "1.5 u { 3 }\n0 v\n", "{0 1.5},{3}\n{1 v}\n"])
def test_a_row_may_end_in_a_weight(tmp_path, read, rows):
    frame, notes = read(HEAD + rows, name="t.arff")
    assert frame.to_dict("list") == {"x": [1.5, 0], "kind": ["u", "v"], "row weight": [3, 1]}
    assert "weights" in notes
    with open_source(tmp_path / "t.arff", ReadOptions()) as source:
        assert source.weight_column(None) == "row weight"
        with pytest.raises(ValueError, match="weights of their own"):
            source.weight_column("x")


def test_quoted_levels_keep_signs_escapes_and_accents(read):
    levels = ["'?'", "'{'", "'5%'", r"'it\'s\t\101'", "e\u0301"]
    head = HEAD.replace("numeric", "{" + ",".join(levels) + "}")
    frame, _ = read(head + "".join(f"{level},u\n" for level in [*levels, "?"]), name="t.arff")
    expected = ["?", "{", "5%", "it's\tA", "é"]
    pd.testing.assert_series_equal(frame.x, pd.Series(pd.Categorical([*expected, None], expected), name="x"))


def test_an_empty_cell_is_missing(read):
    np.testing.assert_array_equal(read(HEAD + ",u\n2,v\n", name="t.arff")[0].x, [np.nan, 2])


def test_what_is_left_out_gets_a_note(read):
    bag = "@attribute bag relational\n@attribute y numeric\n@end bag\n@data"
    frame, notes = read(HEAD.replace("@data", bag) + "1.5,u,'1\\n2'\n0,v,'3',extra\n", name="t.arff")
    assert frame.columns.tolist() == ["x", "kind"]
    assert "Left out 'bag'" in notes
    assert "in line 9" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD.replace("u,v", "") + ROWS, "Line 3 .* 'kind' has no levels"),
        (HEAD + "1,5%d\n", "Line 5 .* '5' is not among the levels of 'kind'.* holds .* %"),
        (HEAD + ROWS + "1,'5%d'\n", "Line 7 .* '5%d' is not among"),
        (HEAD.replace("u,v", "5%,10%") + ROWS, "Line 3 .* in quotes if it holds %"),
        (HEAD.replace("numeric", "float") + ROWS, "Line 2 .* unknown type 'float'"),
        (HEAD + "abc,u\n", "Line 5 .* 'x' must be a number"),
        (HEAD + "1.5\n", "Line 5 .* 1 value for 2"),
        (HEAD + "1,'u\n", "Line 5 .* not closed"),
        (HEAD + "1,u,{-1}\n", "Line 5 .* not negative"),
        (HEAD + "1,}\n", "Line 5 .* stands where"),
        (HEAD + "{2 v}\n", "Line 5 .* index from 0 to 1"),
        (HEAD + "{0 2\n", "Line 5 .* sparse row"),
        (HEAD.replace("@data\n", ""), "Line 3 .* ends before @data"),
        (HEAD + "Infinity,u\n1,v\n", "Column 'x' has 'inf' in data row 1"),
        (HEAD, "The file has no rows"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_refused_with_its_name_and_line(read, content, message):
    with pytest.raises(ValueError, match=rf"t\.arff: {message}"):
        read(content, name="t.arff")
