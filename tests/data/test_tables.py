"""Polars and Arrow tables give what the same pandas table gives."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesnb as bnb

COLUMNS = {
    "size": [1.5, None, 2.5, 7.0, 8.5, float("nan")],
    "legs": [2, 4, 2, None, 6, 8],
    "price": [Decimal(p) for p in ("1.1", "1.5", "2.0", "3.5", "3.0", "9.9")],
    "tame": [True, True, None, False, True, False],
    "colour": ["red", None, "red", "青", "青", "red"],
    "note": ["so small", "small", None, "", "so big", "big"],
    "weight": [1, 2, 1, 1, 3, 1],
    "kind": list("yyyxxx"),
}
FRAME = pd.DataFrame(COLUMNS).astype({"price": float})
OPTIONS = {"method": "posterior", "families": {"note": bnb.Text()}}
libraries = pytest.mark.parametrize("make", [pl.DataFrame, pa.table])


@pytest.fixture(scope="module")
def model():
    return bnb.fit(FRAME, "kind", sample_weight="weight", **OPTIONS)


@libraries
def test_fitting(make, model):
    table = make(COLUMNS)
    features = make({name: cells for name, cells in COLUMNS.items() if name not in ("kind", "weight")})
    for fitted in [
        bnb.fit(table, "kind", sample_weight="weight", **OPTIONS),
        bnb.fit(features, table["kind"], sample_weight=table["weight"], **OPTIONS),
        bnb.fit(table[:4], "kind", sample_weight="weight", **OPTIONS).update(table[4:], "kind", "weight"),
    ]:
        assert fitted.schema == model.schema
        pd.testing.assert_frame_equal(fitted.predict_proba(FRAME), model.predict_proba(FRAME))


@libraries
@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba", "explain"]
)
def test_predicting_matches_columns_by_name(make, model, method):
    table = make(dict(reversed(COLUMNS.items())))
    assert getattr(model, method)(table).equals(getattr(model, method)(FRAME))
    assert getattr(model, method)(table[:0]).empty


@libraries
def test_columns_of_nothing_but_nulls_are_missing(make, model):
    nulls = make({name: [None] for name in COLUMNS})
    np.testing.assert_allclose(model.predict_proba(nulls), [[6 / 11, 5 / 11]])


def test_an_enum_declares_its_levels_and_orders_the_classes():
    types = {"colour": pl.Enum(["青", "red", "green"]), "kind": pl.Enum(["y", "x"])}
    fitted = bnb.fit(pl.DataFrame(COLUMNS).select("colour", "kind").cast(types), "kind")
    assert fitted.schema["colour"].levels == ("青", "red", "green")
    assert fitted.classes.tolist() == ["y", "x"]


def test_a_polars_categorical_has_only_its_own_levels():
    # Polars keeps the strings of all categorical columns in one pool.
    table = pl.DataFrame(COLUMNS).select(pl.col("colour", "note", "kind").cast(pl.Categorical))
    fitted, expected = (bnb.fit(t, "kind") for t in (table, FRAME[["colour", "note", "kind"]]))
    pd.testing.assert_frame_equal(fitted.predict_proba(table), expected.predict_proba(FRAME))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pl.LazyFrame(COLUMNS), r"not a LazyFrame.*collect\(\)"),
        (pl.Series(COLUMNS["legs"]), "not a Series. Wrap one row or column"),
        (COLUMNS, "not a dict"),
        (pl.DataFrame({"tags": [["a"], ["b"]] * 3}), "Column 'tags' holds values such as lists"),
        (pa.table([[1] * 6, [2] * 6], ["x", "x"]), "'x'"),
    ],
)
def test_what_is_no_table_of_cells_is_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bnb.fit(data, COLUMNS["kind"])


@pytest.mark.parametrize("family", [bnb.Gaussian(), bnb.Poisson(), bnb.Categorical()])
def test_a_gap_among_integer_categories_stays_a_gap_in_a_short_table(family):
    plain = pd.DataFrame({"size": [1, 2, None, 2, 5, 7, 7, 5], "y": [0, 0, 0, 0, 1, 1, 1, 1]})
    typed = plain.assign(size=pd.Categorical(plain["size"], categories=[1, 2, 5, 7]))
    expected, found = (bnb.fit(t, "y", families=family).predict_proba(t) for t in (plain, typed))
    pd.testing.assert_frame_equal(found, expected)
    assert found.iloc[2].tolist() == pytest.approx([0.5, 0.5])
