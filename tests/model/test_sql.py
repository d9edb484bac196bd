import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

pytestmark = pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")

NAME, TABLE = 'a "b"; --\n%s', 'new "rows"'
LEVELS = ["it's", "');DROP TABLE x;--", "back\\slash\\", "line\nbreak", "病気", "IT'S"]
CLASSES = ["a'", 'b"', "c"]
FAMILIES = {
    "amount": bnb.LogNormal(),
    "paid": bnb.Hurdle(bnb.Exponential()),
    "visits": bnb.Hurdle(bnb.Poisson()),
    "stamp": bnb.Binned(),
    "hour": bnb.Cyclic(24),
    "flag": bnb.Bernoulli(),
    "code": bnb.Ordinal(),
}


def make_table(size=300):
    rng, y = np.random.default_rng(0), np.arange(size) % 3
    table = pd.DataFrame(
        {
            NAME: rng.normal(y, 1 + y / 2),
            "level": np.array(LEVELS)[(y + rng.integers(4, size=size)) % 6],
            "amount": rng.lognormal(y / 2),
            "paid": rng.lognormal(y) * (rng.random(size) < 0.2 + 0.1 * y),
            "visits": rng.negative_binomial(0.4 + y / 4, 0.08),
            "stamp": 1.7e9 + rng.normal(y * 100, 200),
            "hour": rng.normal(22 + 3 * y, 4) % 24,
            "flag": pd.array(rng.random(size) < 0.3 + 0.2 * y, "boolean"),
            "code": rng.binomial(4, 0.3 + 0.1 * y),
            "lacking": np.where(y == 0, np.nan, rng.normal(y)),
            "same": 1.0,
        }
    )
    return table.mask(rng.random(table.shape) < 0.05 * (1 + y[:, None])), np.array(CLASSES)[y]


def awkward(rows):
    """With an empty row, an unseen level, and each number in turn at its extremes."""
    changes = [dict.fromkeys(rows), {"level": "new"}, {"code": 9}, {"hour": -100.5}, {"visits": 10**4}]
    changes += [{name: value} for name in (NAME, "amount", "paid", "stamp") for value in (1e-300, 1e9, 1e300)]
    changes += [{NAME: -1e300}, {NAME: 0.0}, {"lacking": 1e3}]
    extra = pd.DataFrame([rows.iloc[k].to_dict() | change for k, change in enumerate(changes)])
    return pd.concat([rows, extra.astype(rows.dtypes)], ignore_index=True)


def run(query, rows, dialect):
    if dialect == "duckdb":
        with duckdb.connect() as database:
            database.register("given", rows)
            return database.execute('CREATE TABLE "new ""rows""" AS FROM given').execute(query).df()
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql(TABLE, database, index=False)
        return pd.read_sql(query, database)


def assert_agrees(model, rows, dialects=("sqlite", "duckdb")):
    expected = model.predict_proba(rows)
    for dialect in dialects:
        found = run(model.to_sql(TABLE, dialect, keep="id"), rows.assign(id=range(len(rows))), dialect)
        assert found.columns.tolist() == ["id", *(f"p_{label}" for label in model.classes)]
        np.testing.assert_allclose(found.sort_values("id").iloc[:, 1:], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("families", [None, FAMILIES], ids=["default", "named"])
@pytest.mark.parametrize("method", ["point", "posterior", "calibrated"])
def test_the_query_gives_the_probabilities(method, families):
    rows, y = make_table()
    model = bnb.fit(rows, y, method=method, families=families, missing="evidence")
    if method == "calibrated" and families is None:
        views = {type(term.family) for term in model._fit.terms}
        assert {bnb.Binned, bnb.Hurdle, bnb.NegativeBinomial, bnb.Cyclic} <= views
        rows.loc[:3, ["paid", "visits"]] = [[-1, -1], [0, 0.5], [1e-9, 2.5], [1, 0]]  # its views take any
    assert_agrees(model, awkward(rows))


def test_a_linear_view_of_many_rows_keeps_its_digits():
    rows = pd.DataFrame({"x": np.linspace(-3, 3, 50)})
    family = bnb.Gaussian(scale=1.0, scale_strength=1e10)
    assert_agrees(bnb.fit(rows, rows.x > 1, method="posterior", families=family), rows)


def test_a_class_can_be_ruled_out_and_so_can_all():
    rows = pd.DataFrame({"a": list("xxy"), "b": list("uuv"), "n": [0, 0, 2]})
    model = bnb.fit(rows, [0, 0, 1], method=bnb.Point(alpha=0), families={"n": bnb.Poisson()})
    assert_agrees(model, pd.DataFrame({"a": list("xyxx"), "b": list("uvvu"), "n": [0, 0, 0, 1]}))


def test_a_value_on_an_edge_belongs_above_it():
    rows = pd.DataFrame({"x": [0.1, 0.3, np.nextafter(0.3, 0), 0.7, 0.8, 0.2]})
    assert_agrees(bnb.fit(rows, [0, 1, 0, 0, 0, 0], families=bnb.Binned(edges=[0.3, 0.7])), rows)


def test_a_column_that_the_table_lacks_is_an_error_and_no_string():
    rows = pd.DataFrame({"a": list("xy")})
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        run(bnb.fit(rows, [0, 1]).to_sql(TABLE), rows.rename(columns={"a": "b"}), "sqlite")


@pytest.mark.parametrize("member", ["to_sql", "scorecard"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "stacked"}, "stacked model"),
        ({"families": {"level": bnb.Text()}}, "'level', Text reads text"),
        (
            {"families": {("amount", "hour"): bnb.MultivariateGaussian()}},
            "MultivariateGaussian reads several",
        ),
        ({"strata": "level", "method": "posterior"}, "strata"),
    ],
)
def test_what_is_no_sum_over_columns_is_refused(member, options, message):
    rows, y = make_table(700 if "stacked" in options.values() else 60)
    model = bnb.fit(rows[["level", "amount", "hour"]], y, **options)
    with pytest.raises(ValueError, match=f"{member}.*{message}"):
        getattr(model, member)(*["t"] * (member == "to_sql"))


def test_what_sql_cannot_say_is_refused_by_name():
    rows, y = make_table(60)
    with pytest.raises(ValueError, match="NegativeBinomial in this fit of 'visits'"):
        bnb.fit(rows[["visits"]], y, families=bnb.NegativeBinomial()).to_sql("t")
    with pytest.raises(ValueError, match="'a' are int, str"):
        bnb.fit(pd.DataFrame({"a": [1, "x"]}), [0, 1]).to_sql("t")
    with pytest.raises(ValueError, match="NUL"):
        bnb.fit(pd.DataFrame({"a": ["y", "x\0z"]}), [0, 1]).to_sql("t")
    with pytest.raises(ValueError, match="letter case"):
        bnb.fit(rows[["hour"]][:4], list("aAaA")).to_sql("t")
    with pytest.raises(ValueError, match="401 columns"):
        bnb.fit(np.eye(4, 401), [0, 0, 1, 1]).to_sql("t")
    with pytest.raises(ValueError, match="Unknown dialect"):
        bnb.fit(rows[["hour"]], y).to_sql("t", "sqlight")


def test_sqlglot_loads_only_when_it_is_used():
    code = "import sys, bayesnb; bayesnb.Model; sys.exit('sqlglot' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
