"""What other programs export, and the types of their columns: from a file and from a DataFrame alike."""

import datetime as dt
from decimal import Decimal
from itertools import product
from pathlib import Path

import dateutil.tz
import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import norm

import bayesnb as bnb

KINDS = ["a", "b"] * 12
X = np.arange(24) % 7 + 2.5 * (np.arange(24) % 2)


pytestmark = pytest.mark.usefixtures("no_score")


def by_hand(query, x=X):
    """P(b) from one Gaussian column."""
    a, b = (norm.pdf(query, own.mean(), own.std(ddof=1)) for own in (x[::2], x[1::2]))
    return b / (a + b)


def fitted(bayesnb, file, flags=""):
    result = bayesnb(f"fit {file} --target kind -o m.bnb {flags}")
    assert result.status == 0, result.err
    return bnb.load("m.bnb"), result.err


def p_b(bayesnb, text, flags=""):
    return bayesnb(f"predict m.bnb - {flags}", stdin=text).table().p_b.to_numpy()


def as_model_of(times):
    return bnb.fit(pd.DataFrame({"x": times, "kind": np.resize(KINDS, len(times))}), "kind")


def assert_alike(model, other):
    pd.testing.assert_frame_equal(model.summary(), other.summary(), check_dtype=False)


# A model remembers how its file was read.

DAYS = pd.to_datetime(["2025-02-01", "2025-10-25", "2025-02-03", "2025-10-14"] * 6)


def write_days(layout, extra=()):
    cells = [*DAYS.strftime(layout), *extra]
    pd.DataFrame({"x": cells, "kind": np.resize(KINDS, len(cells))}).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("layout", "later", "expected"),
    [
        ("%d/%m/%Y", ["02/10/2025"], ["2025-10-02"]),
        ("%m/%d/%Y", ["02/10/2025"], ["2025-02-10"]),
        ("%m/%d/%Y", ["2/10/25 0:00"], ["2025-02-10"]),
        ("%d/%m/%Y", ["2025-10-02"], ["2025-10-02"]),
        ("%d/%m/%Y", ["02/10/2025", "10/25/2025"], ["2025-02-10", "2025-10-25"]),  # the file says otherwise
    ],
)
def test_a_layout_of_dates_is_remembered(bayesnb, layout, later, expected):
    write_days(layout)
    fitted(bayesnb, "t.csv")
    wanted = as_model_of(DAYS).predict_proba(pd.DataFrame({"x": pd.to_datetime(expected)})).b
    np.testing.assert_allclose(p_b(bayesnb, "X,n\n" + "".join(f"{own},1\n" for own in later)), wanted, 1e-5)


@pytest.mark.parametrize(
    ("written", "later", "flags", "value"),
    [
        ({"sep": ";", "decimal": ","}, "x;n\n1,234;1\n747;1\n", "", 1.234),
        ({"sep": ";", "decimal": ","}, "x;n\n1.234;1\n", "", 1234),
        ({"sep": "\t", "decimal": ","}, "x\tn\n1.234\t1\n", "", 1234),
        ({"sep": ";"}, "x;n\n1,234;1\n", "", 1234),
        ({"sep": ";", "decimal": ","}, "x;n\n1.234;1\n0.5;1\n", "", 1.234),  # the file says otherwise
        ({"sep": ";", "decimal": ","}, "x,n\n1.234,1\n", "", 1.234),
        ({"sep": ";", "decimal": ","}, "x;n\n1.234;1\n", "--decimal .", 1.234),
    ],
)
def test_a_decimal_mark_is_remembered(bayesnb, written, later, flags, value):
    x = 200 * X + 0.5
    pd.DataFrame({"x": x, "kind": KINDS}).to_csv("t.csv", index=False, **written)
    fitted(bayesnb, "t.csv")
    assert p_b(bayesnb, later, flags)[0] == pytest.approx(by_hand(value, x), rel=1e-4)


def test_marks_spellings_and_the_code_page_are_remembered_through_later_changes(bayesnb):
    table = pd.DataFrame({"x": X, "town": ["Łódź", "NA", "Łódź", "Łódź"] * 6, "kind": KINDS})
    table.to_csv("t.csv", index=False, encoding="cp1250")
    model, _ = fitted(bayesnb, "t.csv", "--missing 3 --not-missing NA --merge-spellings --encoding cp1250")
    more = bnb.merge([model.update(table, "kind"), bnb.fit(table, "kind")]).with_class_prior("uniform")
    more.save("m.bnb")
    Path("new.csv").write_text("x,town\n3,łódź\n3,NA\n", "cp1250")
    for flags, x in (("", np.nan), ("--not-missing 3", 3.0)):
        expected = more.predict_proba(pd.DataFrame({"x": x, "town": ["Łódź", "NA"]})).b
        np.testing.assert_allclose(bayesnb(f"predict m.bnb new.csv {flags}").table().p_b, expected, 1e-5)


def test_a_spec_remembers_as_the_command_does(bayesnb):
    write_days("%d/%m/%Y")
    Path("s.toml").write_text('target = "kind"')
    with pytest.warns(bnb.BayesNBWarning, match="as dates"):
        bnb.load_spec("s.toml").fit("t.csv").save("m.bnb")
    assert p_b(bayesnb, "x,n\n02/10/2025,1\n")[0] > 0.5


# Dates and times


@pytest.mark.parametrize(
    ("pattern", "layout"), [("yy/MM/dd", "%y/%m/%d"), ("dd MMM yyyy 'at' HH:mm", "%d %b %Y at %H:%M")]
)
def test_a_layout_that_arff_declares(bayesnb, pattern, layout):
    days = pd.to_datetime(["2024-01-02", "2024-03-04"] * 12)
    rows = "".join(f'"{day}",{kind}\n' for day, kind in zip(days.strftime(layout), KINDS, strict=True))
    Path("t.arff").write_text(f'@attribute x date "{pattern}"\n@attribute kind {{a,b}}\n@data\n{rows}')
    model, _ = fitted(bayesnb, "t.arff")
    assert_alike(model, as_model_of(days))
    expected = model.predict_proba(pd.DataFrame({"x": days[:1]})).b
    np.testing.assert_allclose(p_b(bayesnb, f"x,n\n{days[0]:{layout}},1\n"), expected, 1e-5)


@pytest.mark.parametrize("bad", ["0000-00-00", "2025-02-30", "unknown"])
@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y"])
def test_one_bad_date_is_a_missing_cell(bayesnb, small_chunks, bad, layout):
    days = pd.date_range("2025-01-01", periods=50)
    table = pd.DataFrame({"x": [bad, *days.strftime(layout)], "kind": np.resize(KINDS, 51)})
    table.to_csv("t.csv", index=False)
    model, said = fitted(bayesnb, "t.csv")
    assert f"read '{bad}' as missing" in said
    assert_alike(model, as_model_of(days.insert(0, pd.NaT)))
    assert p_b(bayesnb, f"x,n\n{bad},1\n")[0] == pytest.approx(25 / 51, abs=1e-5)
    if (bad, layout) == ("0000-00-00", "%Y-%m-%d"):
        assert_alike(bnb.fit(table, "kind", families={"x": bnb.Timestamp()}), model)


def test_a_date_in_another_layout_is_quoted_and_not_dropped(bayesnb):
    cells = [*pd.date_range("2025-01-01", periods=50).strftime("%d/%m/%Y"), "10/25/2025"]
    pd.DataFrame({"x": cells, "kind": np.resize(KINDS, 51)}).to_csv("t.csv", index=False)
    assert "'10/25/2025'" in bayesnb("fit t.csv --target kind -o m.bnb").err
    assert "'10/25/2025' is not written as" in bayesnb("fit t.csv --target kind --date x -o m.bnb").err


@pytest.mark.parametrize(
    ("door", "form", "hour"),
    [("file", "csv", 23), ("file", "int96", 0), *product(["file", "frame"], ["Europe/Paris"], [0, 23])],
)
def test_the_end_of_time_is_that_date_or_is_named(bayesnb, door, form, hour):
    moments = [*pd.date_range("2025-01-01", periods=23).to_pydatetime(), dt.datetime(9999, 12, 31, hour)]
    times = pa.array(moments, pa.timestamp("us", None if form in ("csv", "int96") else form))
    table, file = pa.table({"x": times, "kind": KINDS}), "t.csv" if form == "csv" else "t.parquet"
    if door == "frame":
        try:
            model, said = bnb.fit(table, "kind"), ""
        except ValueError as error:
            model, said = None, str(error)
    else:
        rows = "".join(f"{moment.isoformat()}Z,{kind}\n" for moment, kind in zip(moments, KINDS, strict=True))
        Path("t.csv").write_text(f"x,kind\n{rows}")
        pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=form == "int96")
        result = bayesnb(f"fit {file} --target kind -o m.bnb")
        model, said = None if result.status else bnb.load("m.bnb"), result.err
    if model is None or "as missing" in said:
        assert "Column 'x'" in said
    else:
        # Only this row is in December, in any zone; when nanoseconds wrap round, it is in March.
        counts = model._fit.terms[0].statistics
        assert next(own for key, own in counts.items() if "month" in key).sum((0, 1))[1:11].sum() == 0


def pytz_zone(name):
    return pytest.importorskip("pytz").timezone(name)


@pytest.mark.parametrize("as_objects", [False, True])
@pytest.mark.parametrize(
    "zone",
    [
        lambda: dt.timezone(dt.timedelta(hours=1), "CET"),
        lambda: dateutil.tz.gettz("Europe/Paris"),
        lambda: dateutil.tz.tzoffset(None, -12600),
        dateutil.tz.tzutc,
        lambda: pytz_zone("Europe/Paris"),
    ],
)
def test_a_zone_of_any_library_keeps_its_clocks(tmp_path, zone, as_objects):
    clocks = pd.to_datetime(["2025-01-06 08:00", "2025-01-06 09:00", "2025-07-07 08:00", "2025-07-07 09:00"])
    try:
        zoned = pd.Series(clocks.tz_localize(zone()), dtype=object if as_objects else None)
    except AttributeError:
        pytest.skip("this pandas cannot use this dateutil's zones")
    as_model_of(zoned).save(tmp_path / "m.bnb")
    model = bnb.load(tmp_path / "m.bnb")
    assert_alike(model, as_model_of(clocks))
    expected = as_model_of(clocks).predict_proba(pd.DataFrame({"x": clocks}))
    pd.testing.assert_frame_equal(model.predict_proba(zoned.to_frame("x")), expected)
    if not as_objects or zone().utcoffset(None) is None:  # single cells' offsets tell no zone
        elsewhere = pd.to_datetime(zoned, utc=True).dt.tz_convert("Asia/Tokyo")
        pd.testing.assert_frame_equal(model.predict_proba(elsewhere.to_frame("x")), expected)
    table = pd.DataFrame({"x": zoned, "kind": KINDS[:4]})
    bnb.fit(table, "kind", families=bnb.Categorical()).save(tmp_path / "m.bnb")
    assert bnb.load(tmp_path / "m.bnb").predict(table).tolist() == KINDS[:4]


def test_zoned_rows_are_refused_by_a_model_that_was_fitted_without_a_zone(bayesnb):
    as_model_of(DAYS).save("m.bnb")
    cause = "'x' has a time zone, but the model was fitted on times without one"
    with pytest.raises(ValueError, match=cause):
        bnb.load("m.bnb").predict(pd.DataFrame({"x": DAYS.tz_localize("Asia/Tokyo")}))
    assert cause in bayesnb("predict m.bnb -", stdin="x,n\n2025-01-01T08:00Z,1\n").err


# Types of columns

SECONDS = pd.to_timedelta(X, "s")
CLOCKS = [dt.time(int(x)) for x in X]
MONTHS = pd.PeriodIndex([f"2024-{int(x) + 1}" for x in X], freq="M")
TYPES = {
    "decimal": (pa.array([Decimal(str(x)) for x in X], pa.decimal128(5, 2)), X),
    **{f"duration {unit}": (pa.array(SECONDS, pa.duration(unit)), X) for unit in ("ms", "ns")},
    "duration s": (pa.array((2 * X).astype(int), pa.duration("s")), 2 * X),
    "string_view": (pa.array(list("pqqp") * 5 + list("pqp") + [None], pa.string_view()), None),
    "time64": (pa.array(CLOCKS, pa.time64("ns")), CLOCKS),
    "date32": (pa.array(DAYS.date), DAYS),
    "timestamp": (pa.array(DAYS.tz_localize("Asia/Tokyo")), DAYS),
    "dictionary": (pa.array(list("pqqppq") * 4).dictionary_encode(), None),
}


@pytest.mark.parametrize("kind", TYPES)
def test_an_arrow_type_is_its_plain_kin_by_every_door(bayesnb, kind):
    cells, kin = TYPES[kind]
    plain = pd.DataFrame({"x": cells.to_pylist() if kin is None else kin, "kind": KINDS})
    reference, table = bnb.fit(plain, "kind"), pa.table({"x": cells, "kind": KINDS})
    expected = reference.predict_proba(plain)
    backed = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(cells), "kind": KINDS})
    for data in (table, polars.from_arrow(table), backed):
        model = bnb.fit(data, "kind", sample_weight=np.ones(24))
        assert_alike(model, reference)
        np.testing.assert_allclose(model.predict_proba(data), expected)
    assert bnb.compare(backed, "kind", methods="point", folds=2).log_loss.notna().all()
    if kind != "string_view" or int(pa.__version__.split(".")[0]) >= 21:  # older ones cannot write it
        pq.write_table(table, "t.parquet")
        assert_alike(fitted(bayesnb, "t.parquet")[0], reference)
        np.testing.assert_allclose(bayesnb("predict m.bnb t.parquet").table().p_b, expected.b, 1e-5)


def test_a_duration_is_seconds(bayesnb):
    book = openpyxl.Workbook()
    for row in [("x", "kind"), *zip((SECONDS * 7200).to_pytimedelta(), KINDS, strict=True)]:
        book.active.append(row)
    book.save("t.xlsx")
    for model in (fitted(bayesnb, "t.xlsx")[0], as_model_of(SECONDS * 7200)):
        for query in (pd.Timedelta(hours=8), dt.timedelta(hours=8), 28_800.0):
            rows = pd.DataFrame({"x": pd.Series([query, None], dtype=object)})
            assert model.predict_proba(rows).b.tolist() == pytest.approx([by_hand(4), 0.5])
            assert model.predict_proba(rows.infer_objects()).b.tolist() == pytest.approx([by_hand(4), 0.5])


def test_a_period_is_its_first_moment(bayesnb):
    months = MONTHS[:-1].insert(23, pd.NaT)
    reference = as_model_of(months.to_timestamp())
    pd.DataFrame({"x": months, "kind": KINDS}).to_parquet("t.parquet")
    assert_alike(as_model_of(months), reference)
    assert_alike(fitted(bayesnb, "t.parquet")[0], reference)


def test_ordered_categories_keep_their_order_in_parquet(bayesnb):
    sizes = pd.Categorical(np.resize([10, 2, 1, 5, 30], 24), ordered=True)
    grades = pd.Categorical(np.resize(["low", "mid", "high"], 24), ["low", "mid", "high"], ordered=True)
    table = pd.DataFrame({"x": sizes, "kind": grades})
    table.to_parquet("t.parquet")
    from_file, said = fitted(bayesnb, "t.parquet")
    assert "ordered levels" in said
    with pytest.warns(bnb.BayesNBWarning, match="ordered levels"):
        from_frame = bnb.fit(table, "kind")
    for model in (from_file, from_frame):
        assert model.classes.tolist() == ["low", "mid", "high"]
        assert model.schema["x"].levels == (1, 2, 5, 10, 30)


@pytest.mark.parametrize("library", [polars.DataFrame, pa.table])
def test_integer_labels_beside_a_null_stay_integers(bayesnb, library):
    labels = [2**53, 2**53 + 1]  # which are one float
    columns = {"x": [*X, 1.0], "kind": [*labels * 12, None]}
    with pytest.warns(bnb.BayesNBWarning, match="1 of 25 rows have no label"):
        assert bnb.fit(library(columns), "kind").classes.tolist() == labels
    pq.write_table(pa.table(columns), "t.parquet")
    assert fitted(bayesnb, "t.parquet")[0].classes.tolist() == labels


# What is in an export beside its data


@pytest.mark.parametrize("name", ["Unnamed: 0", "index"])
def test_a_saved_index_is_left_out_unless_a_flag_keeps_it(bayesnb, name):
    index = np.random.default_rng(0).choice(100_000, 24, replace=False)
    pd.DataFrame({name: index, "x": X, "kind": KINDS}).to_csv("t.csv", index=False)
    model, said = fitted(bayesnb, "t.csv")
    assert list(model.schema) == ["x"]
    assert f"Left out column '{name}'" in said
    for flag in ("--numeric", "--categorical"):
        for more in ("", "--unlabelled learn"):  # by chunk, and whole
            assert bayesnb(f"fit t.csv --target kind -o m.bnb {more} {flag}", Path(name)).status == 0
            assert list(bnb.load("m.bnb").schema) == [name, "x"]


def test_declared_levels_that_only_name_the_rows_are_left_out(bayesnb):
    names = pd.Categorical([f"P{i}" for i in range(24)])
    pd.DataFrame({"who": names, "x": X, "kind": KINDS}).to_parquet("t.parquet")
    assert list(fitted(bayesnb, "t.parquet")[0].schema) == ["x"]
    assert list(fitted(bayesnb, "t.parquet", "--categorical who")[0].schema) == ["who", "x"]


@pytest.mark.parametrize(
    ("labels", "code", "expected"),
    [
        ([0, 1], ".", [0, 1]),
        ([0, 1], "-", [0, 1]),
        (["ham", "spam"], ".", ["ham", "spam"]),
        (["high", "low"], "none", ["high", "low", "none"]),
        (["+", "0"], "-", ["+", "-", "0"]),
    ],
)
def test_a_code_for_missing_in_the_target_is_no_class(bayesnb, labels, code, expected):
    pd.DataFrame({"x": [*X, 1, 2, 3], "kind": labels * 12 + [code] * 3}).to_csv("t.csv", index=False)
    model, said = fitted(bayesnb, "t.csv")
    assert model.classes.tolist() == expected
    assert ("3 of 27 rows have no label" in said) == (len(expected) == 2)
    assert bayesnb("predict m.bnb t.csv --coverage 0.8 --calibration t.csv").status == 0
    assert len(fitted(bayesnb, "t.csv", f"--not-missing {code} --unlabelled learn")[0].classes) == 3


@pytest.mark.parametrize("file", ["t.csv", "t.xlsx"])
def test_a_surveys_further_header_rows_are_skipped(bayesnb, file):
    head = [["How tall, in all?", "Which kind?"], ['{"ImportId":"QID1_TEXT"}', '{"ImportId":"QID2"}']]
    table = pd.DataFrame([*head, *zip(X, KINDS, strict=True)], columns=["x", "kind"])
    table.to_csv("t.csv", index=False)
    table.to_excel("t.xlsx", index=False)
    assert "Skipped 2 rows of a survey's headings" in fitted(bayesnb, file)[1]
    np.testing.assert_allclose(bayesnb(f"predict m.bnb {file}").table().p_b, by_hand(X), 1e-5)


@pytest.mark.parametrize(
    "foot", ["125,Total,\n", "125,,Grand total\n,,\n", "125,TOTAL,\n5.2,Average,\n", "Total,,\n"]
)
def test_a_row_of_totals_is_skipped(bayesnb, small_chunks, foot):
    table = pd.DataFrame({"x": X, "kind": KINDS, "pot": np.arange(24) // 2})
    Path("t.csv").write_text(table.to_csv(index=False) + foot)
    assert "Skipped the row of totals" in fitted(bayesnb, "t.csv", "--ignore pot")[1]
    np.testing.assert_allclose(bayesnb("predict m.bnb t.csv").table().p_b, by_hand(X), 1e-5)
    assert bayesnb("compare t.csv --target kind --group pot --methods zero_r").status == 0


def test_a_level_called_total_is_kept_in_the_last_row(bayesnb, small_chunks):
    pd.DataFrame({"loss": ["total", *["part"] * 22, "total"], "kind": KINDS}).to_csv("t.csv", index=False)
    assert "24 rows" in fitted(bayesnb, "t.csv")[1]
    assert len(p_b(bayesnb, "loss\npart\npart\npart\npart\ntotal\n")) == 5


def test_a_chart_before_the_sheet_of_cells(bayesnb):
    book = openpyxl.Workbook()
    for row in [("x", "kind"), *zip(X, KINDS, strict=True)]:
        book.active.append(row)
    book.create_chartsheet("Chart", 0).add_chart(openpyxl.chart.BarChart())
    book.save("t.xlsx")
    assert_alike(fitted(bayesnb, "t.xlsx")[0], as_model_of(X))


@pytest.mark.parametrize(("file", "name"), [("t.dta", "Stata"), ("t.SAV", "SPSS"), ("t.sas7bdat", "SAS")])
def test_a_statistics_packages_file_is_refused_by_name(bayesnb, file, name):
    pd.DataFrame({"x": X, "kind": KINDS}).to_stata(file)
    assert f"This is a file of {name}" in bayesnb(f"fit {file} --target kind -o m.bnb").err


def test_a_public_table_as_an_export_gives_its_own_model(bayesnb, read_shared):
    table = read_shared("tables/diabetes.csv").sample(frac=0.5, random_state=0)
    table = table.set_axis([*table.columns[:-1], "kind"], axis=1)[["plas", "mass", "pedi", "kind"]]
    totals = table.sum(numeric_only=True).to_frame().T.assign(kind="Total")
    export = pd.concat([table.reset_index(), table[:3].assign(kind="."), totals])
    export.to_csv("t.csv", sep=";", decimal=",", index=False)
    assert_alike(fitted(bayesnb, "t.csv")[0], bnb.fit(table, "kind"))
