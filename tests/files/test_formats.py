import datetime
import gzip
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bayesnb.files.profile import Kind

CLEAN = 'height,city,kind\n1.25,Málaga,a\n,"Paris, TX",b\n-2.5,,a\n1200,Málaga,b\n'
TABLE = pd.DataFrame(
    {
        "height": [1.25, np.nan, -2.5, 1200],
        "city": ["Málaga", "Paris, TX", np.nan, "Málaga"],
        "kind": ["a", "b", "a", "b"],
    }
)

FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "decimal commas": "height;city;kind\n1,25;Málaga;a\n;Paris, TX;b\n-2,5;;a\n1.200;Málaga;b\n",
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "tabs": TABLE.to_csv(sep="\t", index=False),
    "runs of spaces": 'height city kind\n 1.25  Málaga  a \n ?  "Paris, TX" b\n-2.5   ?   a\n1200 Málaga b\n',
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  TX", ", TX"),
    "single quotes": "height,city,kind\n1.25,'Málaga','a'\n,'Paris, TX','b'\n-2.5,,'a'\n1200,'Málaga','b'\n",
    "title": "Plants of the garden\n\n" + CLEAN,
    "export details": "Exported by,Garden 2,\nDate,2024-01-31,\n,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("a\n", "a\n\n  \n,,\n"),
    "trailing empty columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator on rows only": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "padding with NUL": CLEAN.replace("TX", "TX\0"),
    "marks for missing": CLEAN.replace("\n,", "\nn/a,").replace(",,", ",?,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(read, form):
    pd.testing.assert_frame_equal(read(FORMS[form])[0], TABLE)


def test_gzip_in_any_letter_case(read):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), name="T.CSV.GZ")[0], TABLE)


def test_a_truncated_gzip_is_refused(read):
    with pytest.raises(OSError, match="Truncated"):
        read(gzip.compress(CLEAN.encode() * 50)[:-20], name="t.csv.gz")


@pytest.mark.parametrize("word", ["café", "£5", "España", "Größe", "naïve", "“€”"])
def test_short_western_files_keep_their_letters(read, word):
    frame, notes = read(f"word,kind\n{word},a\nplain,b\n".encode("cp1252"))
    assert frame.word[0] == word
    assert "--encoding" in notes


@pytest.mark.parametrize(
    ("word", "encoding"), [("красный", "cp1251"), ("青绿乌黑", "gbk"), ("서울 부산", "cp949")]
)
def test_other_scripts_keep_their_letters(read, word, encoding):
    frame, notes = read(("word,kind\n" + f"{word},a\nplain,b\n" * 5).encode(encoding))
    assert frame.word[0] == word
    assert "--encoding" in notes


def test_other_code_pages_are_named(read):
    content = "色泽,kind\n青绿,是\n乌黑,否\n".encode("gbk")
    assert read(content, encoding="gbk")[0].kind.tolist() == ["是", "否"]
    with pytest.raises(ValueError, match="--encoding"):
        read(content, encoding="utf-8")


def test_a_bad_byte_below_the_sample_names_the_flag(read, monkeypatch):
    monkeypatch.setattr("bayesnb.files.source._SAMPLE_BYTES", 100)
    content = "x,kind\n" + "1,a\n" * 20_000 + "2,é\n"
    assert read(content)[0].kind.iloc[-1] == "é"
    with pytest.raises(ValueError, match="--encoding cp1252"):
        read(content.encode("cp1252"))


def test_quotes_that_first_appear_below_the_sample(read):
    assert read("x,kind\n" + "1,a\n" * 10_000 + '2,"b, c"\n')[0].kind.iloc[-1] == "b, c"


@pytest.mark.parametrize("separator", [",", ", "])
@pytest.mark.parametrize("line", ["3", "3,a,7"])
def test_a_ragged_line_is_named_by_its_number_in_the_file(read, line, separator):
    content = f'Title\nx,kind\n1,a\n\n2,"two\nlines"\n{line}\n4,b\n5,b\n'.replace(",", separator)
    with pytest.raises(ValueError, match=r"Line 7 has \d cells? where the table has 2"):
        read(content)


def test_a_stray_quote_does_not_swallow_rows(read):
    content = 'kind,note\na,"x, y"\nb,"5 inch\na,z\nb,z\n'
    with pytest.raises(ValueError, match=r"Line 3 opens a quote.*--quote none"):
        read(content)


def test_backslash_escapes_get_a_note(read):
    content = 'kind,note\na,"say \\"hi\\""\nb,C:\\new\n'
    frame, notes = read(content)
    assert (frame.note[0], "--quote" in notes) == ('say "hi"', True)
    assert read(content, quote='"')[0].note[1] == "C:\\new"


def test_a_header_that_repeats_is_named(read):
    with pytest.raises(ValueError, match="If the header repeats"):
        read("x,kind\n1.5,a\n2.5,b\n" * 2)
    assert "If the header repeats" in read("x,kind\np,a\nq,b\n" * 2)[1]


def test_a_header_may_name_few_of_the_columns(read):
    assert read(",,,x,kind\n" + "1,2,3,4,a\n5,6,7,8,b\n")[0].x.tolist() == [4, 8]


def test_ditto_marks_get_a_note(read):
    content = 'kind,note\na,x\nb,"\na,"\nb,y\n'
    assert "--quote none" in read(content, quote='"')[1]
    assert len(read(content, quote="none")[0]) == 4


@pytest.mark.parametrize("content", ["1.5,2,a\n2.5,3,b\n", "a,y,n\nb,y,y\na,n,n\n"])
def test_a_first_row_of_data_is_not_taken_for_names(read, content):
    with pytest.raises(ValueError, match=r"looks like data.*--no-header"):
        read(content, target="3")
    assert len(read(content, target="3", header=False)[0]) == content.count("\n")


def test_numbers_may_be_names(read):
    assert read("2019,2020,kind\n1,2,a\n3,5,b\n")[0].columns.tolist() == ["2019", "2020", "kind"]
    assert len(read("0,1\n7,2\n3,5\n", target="1", header=True)[0]) == 2


def test_names_read_as_data_get_a_note(read):
    assert "drop --no-header" in read("sky,play\n" + "sun,yes\nrain,no\n" * 6, target="2", header=False)[1]


def test_skip_and_names_override(read):
    frame, _ = read("x,y\nm,-\n1,a\n2,b\n", skip=2, names=("size", "kind"))
    assert frame.to_dict("list") == {"size": [1, 2], "kind": ["a", "b"]}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("x,kind\n", "t.csv", "no rows"),
        ("x,x,kind\n1,2,a\n", "t.csv", "Duplicate column names: 'x'"),
        ("x,knd\n1,a\n", "t.csv", "Did you mean 'knd'"),
        (b"PK\3\4\0\0\0\1\2", "t.csv", "--format"),
        (CLEAN, "t.xlsx", "not a readable workbook"),
        (CLEAN, "t.parquet", "not readable Parquet"),
        (CLEAN, "t.arff", "not readable ARFF"),
        ("c," * 60_000 + "kind\n" + "1," * 60_000 + "a\n", "t.csv", "the limit is 50,000"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_files_say_why(read, content, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(content, name=name)


def test_too_many_columns_are_refused_from_the_first_line(read, monkeypatch):
    monkeypatch.setattr("bayesnb.files.source._SAMPLE_BYTES", 100)
    # Were the rows read, the byte that ends them would be refused first.
    content = b"c," * 299_999 + b"kind\n" + b"1," * 299_999 + b"\xff\n"
    with pytest.raises(ValueError, match=r"table\.csv: The file has 300,000 columns; the limit is 50,000"):
        read(content)


def test_a_workbook_with_a_title_dates_and_two_sheets(read, tmp_path):
    book = openpyxl.Workbook()
    rows = [[*row, datetime.date(2024, 1, 31)] for row in TABLE.replace({np.nan: None}).to_numpy()]
    for row in [["Plants"], [], [*TABLE, "planted"], *rows]:
        book.active.append(row)
    second = book.create_sheet("Codes")
    for row in [["x", "kind"], [0.5, 1], [1.5, 2]]:
        second.append(row)
    book.save(tmp_path / "t.xlsx")
    frame, notes = read(tmp_path / "t.xlsx")
    assert frame.pop("planted").tolist() == [pd.Timestamp(2024, 1, 31)] * len(TABLE)
    pd.testing.assert_frame_equal(frame, TABLE)
    assert "--sheet" in notes
    assert "dates" in notes
    assert read(tmp_path / "t.xlsx", sheet="codes")[0].kind.tolist() == [1, 2]


def test_parquet_keeps_its_types(read, tmp_path):
    table = TABLE.assign(code=["1", "2", "1", "2"], count=[3, 4, 5, 9])
    opaque = {"tags": [[1], [], [2], []], "photo": b"\xff\xd8"}
    table.assign(**opaque).set_axis([5, 3, 9, 1]).to_parquet(tmp_path / "t.parquet")
    frame, notes = read(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(frame, table.astype({"count": float}))
    assert "'tags', 'photo'" in notes


def test_arff_keeps_declared_levels_and_fractions(read):
    header = "@relation r\n@attribute 'a b' integer\n@attribute zone {1, NA, EU}\n@attribute day date\n"
    frame, notes = read(
        header + "@attribute kind {p,q}\n@data\n1.5,NA,2024-01-31,p\n?,1,?,q\n", name="t.arff"
    )
    np.testing.assert_array_equal(frame["a b"], [1.5, np.nan])
    assert frame.zone.tolist() == ["NA", "1"]
    assert frame.zone.cat.categories.tolist() == ["1", "NA", "EU"]
    assert "dates" in notes


# Rows, classes and missing cells as the data sets' own descriptions give them.
@pytest.mark.parametrize(
    ("name", "target", "text", "shape", "classes", "missing"),
    [
        ("adult.data", "15", None, (32561, 15), 2, 4262),
        ("bank.csv", "y", None, (4521, 17), 2, 0),
        ("breast-cancer-wisconsin.data", "11", None, (699, 11), 2, 16),
        ("breast-cancer.csv", "10", None, (286, 10), 2, 9),
        ("credit-g.arff", "class", None, (1000, 21), 2, 0),
        ("ecoli.data", "9", None, (336, 8), 8, 0),
        ("glass-200.csv", "11", None, (200, 10), 2, 0),
        ("horse-colic.data", "24", None, (300, 28), 2, 1605),
        ("house-votes-84.data", "1", None, (435, 17), 2, 392),
        ("sms.tsv", "1", "2", (5574, 2), 2, 0),
        ("spam.csv", "v1", "v2", (5572, 2), 2, 0),
        ("titanic.csv", "Survived", None, (891, 8), 2, 179),
    ],
)
def test_public_files_as_they_are(read, shared, name, target, text, shape, classes, missing):
    kinds = {text: Kind.TEXT} if text else None
    frame, _ = read(shared / "raw" / name, target, kinds=kinds, header=False if target.isdigit() else None)
    assert (frame.shape, frame[target].nunique(), frame.isna().sum().sum()) == (shape, classes, missing)
