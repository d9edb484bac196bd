"""Workbooks and Parquet keep the types that they store."""

import decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from bayesnb.cli.output import check_output

EIGHTHS = [1.125, 2.375, 1.625] * 4


@pytest.fixture
def workbook(tmp_path):
    def save(**columns):
        book = openpyxl.Workbook()
        book.active.append([*columns, "kind"])
        for i, row in enumerate(zip(*columns.values(), strict=True)):
            book.active.append([*row, "ab"[i % 2]])
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


@pytest.fixture
def parquet(tmp_path):
    def save(columns, name="t.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table(columns)
        pyarrow.parquet.write_table(table, tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [("1,5", None, 1.5), ("1,5", ",", 1.5), ("1.5", None, 1.5), ("1.500", ",", 1500), ("1,500", ".", 1500)],
)
def test_a_text_cell_changes_no_number_of_a_workbook(read, workbook, text, mark, value):
    frame, _ = read(workbook(x=[*EIGHTHS, text], y=[*EIGHTHS, 0.5]), decimal=mark)
    assert (frame.x.tolist(), frame.y.tolist()) == ([*EIGHTHS, value], [*EIGHTHS, 0.5])


def test_a_workbooks_numbers_settle_no_doubt_about_a_text_cell(read, workbook):
    with pytest.raises(ValueError, match=r"'1,500' in data row 3.*--decimal"):
        read(workbook(x=[0.5, 2.25, "1,500"]))


def test_marks_for_missing_among_a_workbooks_numbers(read, workbook):
    frame, _ = read(workbook(x=[1.125, -999, "n/a", "2,5", None]), missing=("-999",))
    np.testing.assert_array_equal(frame.x, [1.125, np.nan, np.nan, 2.5, np.nan])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([3, 1, None, 2]),
        pd.Categorical([0.5, 1.5, 0.5, None]),
        pd.Categorical(["low", "high", None, "low"], ["low", "unused", "high"]),
        pd.Categorical(["NA", "2024-01-31", "?", "NA"]),
    ],
)
def test_parquet_keeps_categories(read, tmp_path, column):
    pd.DataFrame({"x": column, "kind": list("abab")}).to_parquet(tmp_path / "t.parquet", row_group_size=2)
    frame, notes = read(tmp_path / "t.parquet")
    pd.testing.assert_extension_array_equal(frame.x.array, column)
    assert not notes


def test_parquets_strings_and_decimals_keep_their_values(read, parquet):
    prices = [decimal.Decimal("0.70"), decimal.Decimal("19.99"), None]
    frame, _ = read(parquet({"zone": ["NA", "EU", None], "price": prices, "kind": list("aba")}))
    assert frame.zone.fillna("gap").tolist() == ["NA", "EU", "gap"]
    np.testing.assert_array_equal(frame.price, [0.7, 19.99, np.nan])


def test_a_record_beside_a_column_named_like_its_field(read, parquet):
    frame, notes = read(parquet({"s": [{"x": 7}, {"x": 8}], "s.x": [0.5, 1.5], "kind": ["a", "b"]}))
    assert frame.to_dict("list") == {"s.x": [0.5, 1.5], "kind": ["a", "b"]}
    assert "Left out 's'" in notes


def test_a_folder_of_parts_is_one_table_in_the_order_of_their_numbers(read, parquet, tmp_path):
    for number, x in {10: [0.5], 2: [None], 0: [4], 1: []}.items():
        columns = {"x": x, "kind": ["a"] * len(x), "__null_dask_index__": [0] * len(x)}
        part = parquet(columns, f"t/part.{number}.parquet")
    (tmp_path / "t" / "_SUCCESS").touch()
    frame, _ = read(tmp_path / "t")
    np.testing.assert_array_equal(frame.drop(columns="kind"), [[4], [np.nan], [0.5]])
    with pytest.raises(ValueError, match="overwrite an input"):
        check_output(part, [tmp_path / "t"])


def test_the_names_of_folders_give_their_columns_back(read, tmp_path):
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5], "year": [2023, 2024, 2024], "kind": ["a b", "a b", "c"]})
    table.to_parquet(tmp_path / "t", partition_cols=["year", "kind"])
    pd.testing.assert_frame_equal(read(tmp_path / "t")[0], table.astype({"year": "category"}))


@pytest.mark.parametrize(
    ("other", "message"), [({"y": [1.5]}, "not parts of one table"), ({"x": ["p"]}, "numbers in some parts")]
)
def test_a_folder_of_different_tables_is_refused(read, parquet, tmp_path, other, message):
    parquet({"x": [0.5], "kind": ["a"]}, "t/1.parquet")
    parquet(other | {"kind": ["b"]}, "t/2.parquet")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t")


def test_a_damaged_file_is_refused_by_its_name(read, workbook, parquet):
    for path in (workbook(x=EIGHTHS), parquet({"x": EIGHTHS, "kind": list("ab") * 6})):
        whole = path.read_bytes()
        for damaged in (b"", whole[: len(whole) // 2], whole[:4] + bytes(len(whole) - 104) + whole[-100:]):
            with pytest.raises((ValueError, OSError), match=path.name):
                read(damaged, name=path.name)


def test_parquet_keeps_the_order_of_levels(read, tmp_path):
    grades = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"grade": grades, "kind": list("aba")}).to_parquet(tmp_path / "t.parquet")
    found = read(tmp_path / "t.parquet")[0].grade
    assert found.cat.ordered
    assert found.cat.categories.tolist() == ["low", "mid", "high"]
