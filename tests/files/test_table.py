import numpy as np
import pandas as pd
import pytest

from bayesnb.files.profile import Kind

MEASURED = [f"{1.5 * i}" for i in range(30)]


def column(cells, separator=",", other=None):
    """A table with the column x, a target and one more feature."""
    rows = zip(cells, other or [7, 9, 4] * len(cells), strict=False)
    lines = [separator.join([str(x), str(z), "ab"[i % 2]]) for i, (x, z) in enumerate(rows)]
    return "\n".join([separator.join(["x", "z", "kind"]), *lines])


def test_na_among_levels_is_missing_with_a_note_that_keeps_it(read):
    content = column(["NA", "None", "EU", "-"])
    frame, notes = read(content)
    assert frame.x.fillna("gap").tolist() == ["gap", "None", "EU", "-"]
    assert "--not-missing NA" in notes
    frame, notes = read(content, not_missing=("NA",))
    assert (frame.x.tolist(), notes) == (["NA", "None", "EU", "-"], "")


def test_marks_among_numbers(read):
    frame, _ = read(column(["1", "Null", "-", "NONE", "#DIV/0!", " ? ", "-999.0", "2"]), missing=("-999",))
    np.testing.assert_array_equal(frame.x, [1, *[np.nan] * 6, 2])


@pytest.mark.parametrize("word", ["oops", "inf", "(2.5)", "3 kg"])
def test_a_stray_word_stops_the_run_until_a_flag_settles_it(read, word):
    content = column([*MEASURED, word])
    with pytest.raises(ValueError, match=r"Column 'x' .* in data row 31.*--missing .*--categorical x"):
        read(content)
    assert read(content, missing=(word,))[0].x.sum() == 1.5 * 435
    assert read(content, kinds={"x": Kind.LEVEL})[0].x.iloc[-1] == word


def test_a_few_numbers_and_a_word_are_levels(read):
    frame, notes = read(column(["2", "4", "more"] * 4))
    assert set(frame.x) == {"2", "4", "more"}
    assert "as levels" in notes


def test_leading_zeros_mark_codes(read):
    frame, notes = read(column(["01", "1", "02"]))
    assert frame.x.tolist() == ["01", "1", "02"]
    assert "--numeric x" in notes
    assert read(column(["01", "1", "02"]), kinds={"x": Kind.NUMBER})[0].x.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (range(1, 31), "row numbers"),
        (np.random.default_rng(0).permutation(30), "row numbers"),
        ([f"P{i}" for i in range(30)], "identifiers"),
        ([f"see you at {i}" for i in range(30)], "--text x"),
        ([f"${i}.50" for i in range(30)], "units"),
        (["01/02/2024", "03/04/2024"], "dates"),
        (["2024-02-28", "2024-02-30"], "dates"),
        (["31/01/2024", "1/2/24", "31 Jan 2024", "31.01.2024"], "dates"),
        (["2024-01", "2024-02"], "dates"),
        (["20240131", "20240131", "20240201"], "dates"),
        (range(1, 11), "row numbers"),
        (["", "?"], "no values"),
    ],
)
def test_columns_with_nothing_to_learn_are_left_out_with_a_note(read, cells, cause):
    frame, notes = read(column(cells))
    assert frame.columns.tolist() == ["z", "kind"]
    assert cause in notes


def test_a_table_with_no_usable_column_is_refused_with_the_remedy(read):
    with pytest.raises(ValueError, match=r"No column is left.*--text x"):
        read("x,kind\n" + "".join(f"see you at {i},a\n" for i in range(30)))


def test_a_column_named_as_identifiers_or_codes(read):
    frame, notes = read("id,store_id,zip,grid,kind\n4,1,10115,1,a\n9,1,10115,2,b\n2,2,80331,1,a\n")
    assert frame.columns.tolist() == ["store_id", "zip", "grid", "kind"]
    assert all(flag in notes for flag in ("--numeric id", "--categorical store_id", "--categorical zip"))
    assert "grid" not in notes


@pytest.mark.parametrize(("cells", "separator"), [(["1.5", "-999.0"], ","), (["1,5", "-999"], ";")])
def test_a_number_that_often_means_missing_gets_a_note(read, cells, separator):
    frame, notes = read(column(cells, separator))
    assert (frame.x.tolist(), "--missing -999" in notes) == ([1.5, -999], True)
    assert read(column(cells, separator), missing=("-999",))[1] == ""


@pytest.mark.parametrize("pair", [("O'Hara", "O\u2019Hara"), ("red", '"red"'), ("none", "NONE")])
def test_levels_that_differ_only_in_how_they_are_typed_get_a_note(read, pair):
    content = column([pair[0], *pair, "blue"])
    assert "--merge-spellings" in read(content, quote="none")[1]
    assert read(content, quote="none", merge_spellings=True)[0].x.tolist() == [pair[0]] * 3 + ["blue"]


def test_spellings_stay_apart_unless_merged(read):
    content = column(["red", "Red", "red", "red.", "blue"])
    frame, notes = read(content)
    assert frame.x.nunique() == 4
    assert "--merge-spellings" in notes
    assert read(content, merge_spellings=True)[0].x.tolist() == ["red"] * 4 + ["blue"]


@pytest.mark.parametrize(
    ("cells", "other", "separator", "decimal", "values", "noted"),
    [
        (["1.200", "3.500"], ["1", "2"], ",", None, [1.2, 3.5], False),
        (["1.200", "3.500"], ["1,5", "2"], ";", None, [1200, 3500], True),
        (["1,200", "3,500"], ["1", "2"], ";", None, [1.2, 3.5], True),
        (["1,200", "3,500"], ["1.5", "2"], "\t", None, [1200, 3500], True),
        (["1,200", "3,500"], ["1", "2"], "\t", ",", [1.2, 3.5], False),
        (["1\u00a0200,5", "3"], ["1", "2"], ";", None, [1200.5, 3], False),
    ],
)
def test_the_decimal_mark_comes_from_the_whole_file(read, cells, other, separator, decimal, values, noted):
    frame, notes = read(column(cells, separator, other), decimal=decimal)
    assert (frame.x.tolist(), "--decimal" in notes) == (values, noted)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["1,200", "3"], "\t", "--decimal"),
        (["1,787", "747"], ";", "--decimal"),
        (["1.200", "3.500"], ";", "--decimal"),
        (["1,5", "2.5"], "\t", "mixes"),
    ],
)
def test_an_unclear_decimal_mark_stops_the_run(read, cells, separator, message):
    with pytest.raises(ValueError, match=message):
        read(column(cells, separator))


@pytest.mark.parametrize(
    ("labels", "expected"), [(["10", "9"], [10, 9]), (["01", "1"], ["01", "1"]), (["+", "-"], ["+", "-"])]
)
def test_labels_read_back_as_typed(read, labels, expected):
    assert read(column(labels), target="x")[0].x.tolist() == expected


@pytest.mark.parametrize(("cells", "message"), [(MEASURED, "not classes"), (range(6000), "limit on classes")])
def test_a_target_of_measurements_is_refused(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read(column(cells), target="x")


def test_the_limit_on_levels(read):
    with pytest.raises(ValueError, match="limit on levels"):
        read(column(range(100_001)), kinds={"x": Kind.LEVEL})


def test_a_totals_row_gets_a_note(read):
    frame, notes = read(column(["p", "q", "p", "Total"]))
    assert frame.x.tolist() == ["p", "q", "p"]
    assert "totals" in notes
    with pytest.raises(ValueError, match="If that row holds totals, delete it"):
        read(column([*MEASURED, "Overall"]))


def test_a_row_of_units_gets_a_note_but_a_row_of_gaps_does_not(read):
    rows = "".join(f"{x},{'ab'[i % 2]}\n" for i, x in enumerate(MEASURED))
    assert "row of units" in read("x,kind\n-,-\n" + rows)[1]
    assert "row of units" not in read("x,kind\n-,a\n" + rows)[1]
    assert "row of units" not in read("x,who,kind\nNaN,p,0\n" + "1.5,q,0\n2.5,q,1\n" * 6)[1]


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["01", "1"], ["1", "01"], ["1", "01"]),
        (["01", "x"], ["1"], ["1"]),
        (["NA", "EU"], ["NA"], ["NA"]),
        ([1, 2], ["2", "1.0", "3"], [2, 1, "3"]),
        ([False, True], ["TRUE", "0"], [True, False]),
        (["false", "true"], ["TRUE"], ["true"]),
        (["1.010", "2"], ["1.01", "2.0"], ["1.010", "2"]),
    ],
)
def test_cells_are_read_by_a_models_levels(read, levels, cells, expected):
    assert read(column(cells), kinds={"x": Kind.LEVEL}, levels={"x": levels})[0].x.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (MEASURED, ","),
        (["1", "2"] * 10 + ["more"] * 10, ","),
        (["1", "2"] * 10 + ["01"], ","),
        ([""] * 20 + ["p", "q"], ","),
        (["nan"] * 20 + ["1.5", "2"], ","),
        (["1.200"] * 20 + ["0,5"], ";"),
        ([*range(25), 3, 3], ","),
        ([f"P{i}" for i in range(14)] * 3, ","),
    ],
)
def test_chunks_change_nothing_even_when_a_type_shows_late(read, small_chunks, cells, separator):
    whole, notes = read(column(cells, separator))
    small_chunks()
    chunked, chunked_notes = read(column(cells, separator))
    pd.testing.assert_frame_equal(chunked, whole)
    assert chunked_notes == notes
    assert "x" in whole


def test_a_stray_word_in_a_late_chunk_has_its_row(read, small_chunks):
    small_chunks()
    with pytest.raises(ValueError, match="'oops' in data row 31"):
        read(column([*MEASURED, "oops"]))


PETS = "short\tbig\tdog\nlong\tsmall\tcat\nshort\tsmall\tcat\nlong\tbig\tdog\n"


@pytest.mark.parametrize(
    "types",
    [
        "d\td\td\n\n",
        "d\td\td\n\t\tclass\n",
        "discrete\tbig small\tcat dog\n\t\tclass\n",
        "string\tstring\tstring\n",
        "<chr>\t<fct>\t<fct>\n",
    ],
)
def test_a_row_of_types_is_skipped_with_a_note_unless_skip_is_given(read, types):
    content = "coat\tsize\tpet\n" + types + PETS
    frame, notes = read(content, "pet", "t.tab")
    assert frame.pet.tolist() == ["dog", "cat", "cat", "dog"]
    assert "row of types" in notes
    assert "row of units or types" in read(content, "pet", "t.tab", skip=0)[1]


@pytest.mark.parametrize("row", ["d\td\td", "(cm)\t(kg)\t(species)", "Coat length\t\tWhich pet"])
def test_any_other_row_that_stands_out_under_the_header_is_named(read, row):
    frame, notes = read(f"coat\tsize\tpet\n{row}\n{PETS}", "pet")
    assert len(frame) == 5
    assert f"The first row has {row.split(chr(9))[0]!r}" in notes


@pytest.mark.parametrize("rows", ["c,d\n,\nc,d\ns,t\n", "text,date\ntext,date\nimage,time\n", "p,a\nq,b\n"])
def test_data_that_is_spelled_like_types_is_kept(read, rows):
    frame, notes = read("x,kind\n" + rows)
    assert frame.x[0] == rows.split(",")[0]
    assert "types" not in notes


@pytest.mark.parametrize("digits", ["\uff19\uff0e\uff15", "\u0669\u066b\u0665", "\u096f.\u096b"])
def test_digits_of_any_script_are_numbers(read, digits):
    assert read(column(["1.25", digits, "\uff0d\uff13"]))[0].x.tolist() == [1.25, 9.5, -3]


def test_other_signs_like_digits_are_not(read):
    assert read(column(["10²", "\uff11級"] * 2))[0].x.tolist() == ["10²", "\uff11級"] * 2
