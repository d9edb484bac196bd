"""What goes into `fit`, and what comes out of a `Model`."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import bayesnb as bnb

rng = np.random.default_rng(0)
Y = rng.integers(3, size=60)
X = rng.normal(size=(60, 3)) + Y[:, None]
TABLE = pd.DataFrame(
    {
        "size": np.where(rng.random(60) < 0.1, np.nan, rng.poisson(3 + Y)),
        "colour": rng.choice(np.array(["red", "green", None]), 60),
        "ripe": rng.random(60) < (Y + 1) / 4,
        "kind": np.array(list("abc"))[Y],
    }
)
EXPECTED = bnb.fit(TABLE, "kind").predict_proba(TABLE)
NOTHING = pd.DataFrame({"size": [None], "colour": None, "ripe": None})


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.ndarray.tolist, pd.DataFrame])
def test_arrays_match_scikit_learn(convert):
    model = bnb.fit(convert(X), Y, method=bnb.Point(ddof=0, var_smoothing=0))
    expected = GaussianNB(var_smoothing=0).fit(X, Y).predict_log_proba(X)
    np.testing.assert_allclose(model.predict_log_proba(convert(X)), expected, atol=1e-11)
    assert list(model.schema) == [0, 1, 2]


def test_jax_arrays_give_float64():
    x = X.astype(np.float32)
    found = bnb.fit(jnp.asarray(x), jnp.asarray(Y)).predict_proba(jnp.asarray(x))
    pd.testing.assert_frame_equal(found, bnb.fit(x.astype(float), Y).predict_proba(x.astype(float)))
    assert (found.dtypes == np.float64).all()


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
@pytest.mark.parametrize("rows", [60, 9000])
def test_level_codes_match_scikit_learn(dtype, rows):
    rng = np.random.default_rng(1)
    x, y = rng.integers([2, 5, 5, 3], size=(rows, 4)), rng.integers(3, size=rows)
    found = bnb.fit(x.astype(dtype), y, families=bnb.Categorical()).predict_log_proba(x.astype(dtype))
    np.testing.assert_allclose(found, CategoricalNB().fit(x, y).predict_log_proba(x), atol=1e-12)


def test_an_integer_array_has_the_levels_that_it_holds():
    x = np.array([[0, 7], [2, 7], [2, 1], [0, 1]])
    model = bnb.fit(x, list("aabb"), families=bnb.Categorical())
    assert [family.levels for family in model.schema.values()] == [(0, 2), (1, 7)]
    with pytest.warns(bnb.BayesNBWarning, match="-1, 1 in column 0"):
        found = model.predict_proba(np.array([[-1, 7], [1, 7]]))
    np.testing.assert_allclose(found["a"], 3 / 4)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.astype({"colour": "category", "ripe": "category", "kind": "category"}),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
    ids=["nullable", "arrow-backed", "object", "categorical", "polars", "arrow"],
)
def test_every_kind_of_table_gives_the_same_model(convert):
    model = bnb.fit(convert(TABLE), "kind")
    for rows in (TABLE, convert(TABLE)):
        np.testing.assert_allclose(model.predict_proba(rows), EXPECTED, rtol=1e-12)


def test_columns_go_by_name_and_the_index_is_kept():
    rows = TABLE.iloc[[5, 3, 3], ::-1].assign(extra=1).set_axis(pd.Index(["x", "y", "y"], name="id"))
    model = bnb.fit(TABLE, "kind")
    expected = EXPECTED.iloc[[5, 3, 3]].set_axis(rows.index)
    pd.testing.assert_frame_equal(model.predict_proba(rows), expected)
    pd.testing.assert_series_equal(model.predict(rows), expected.idxmax(axis=1).rename("kind"))
    assert model.predict_proba(rows[:0]).shape == (0, 3)


def test_families_go_by_dtype_unless_named():
    assert bnb.fit(TABLE, "kind").schema == {
        "size": bnb.Gaussian(),
        "colour": bnb.Categorical(levels=["green", "red"]),
        "ripe": bnb.Categorical(levels=[False, True]),
    }
    families = {"size": bnb.Poisson(), "colour": None, ("ripe",): bnb.Bernoulli()}
    assert bnb.fit(TABLE, "kind", families=families).schema == {
        "size": bnb.Poisson(),
        "ripe": bnb.Bernoulli(),
    }


def test_a_tuple_that_is_a_name_means_that_column():
    table = TABLE.set_axis(pd.MultiIndex.from_product([["u", "v"], [1, 2]]), axis=1)
    model = bnb.fit(table, ("v", 2), families={("u", 1): bnb.Gaussian()})
    np.testing.assert_allclose(model.predict_proba(table), EXPECTED)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, 9], [9, 10]),
        ([True, False], [False, True]),
        (["b", 1], [1, "b"]),
        ([(2, 1), (1, 2)], [(1, 2), (2, 1)]),
        ([pd.Timestamp(9), pd.Timestamp(1)], [pd.Timestamp(1), pd.Timestamp(9)]),
    ],
)
def test_labels_keep_their_types(labels, classes):
    x = np.array([[0.0], [1], [10], [11]])
    model = bnb.fit(x, [label for label in labels for _ in range(2)])
    assert model.classes.tolist() == classes
    assert [(type(label), label) for label in model.predict(x[::2])] == [(type(a), a) for a in labels]


def test_an_ordered_categorical_keeps_its_order():
    labels = pd.Categorical(TABLE.kind, categories=list("cab"), ordered=True)
    found = bnb.fit(TABLE.assign(kind=labels), "kind").predict_proba(TABLE)
    pd.testing.assert_frame_equal(found, EXPECTED[list("cab")])


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, np.bincount(Y)),
        ({"method": bnb.Point(class_alpha=2)}, np.bincount(Y) + 2),
        ({"method": "posterior"}, np.bincount(Y) + 1),
        ({"method": "posterior", "classes": list("dcba")}, np.bincount(Y, minlength=4) + 1),
        ({"class_prior": "uniform"}, np.ones(3)),
        ({"class_prior": {"c": 0.5, "a": 0.2, "b": 0.3}, "method": "posterior"}, np.array([2, 3, 5])),
        ({"class_prior": dist.Dirichlet(np.array([5.0, 1, 9]))}, np.bincount(Y) + np.array([5, 1, 9])),
    ],
)
def test_class_priors(options, counts):
    found = bnb.fit(TABLE, "kind", **options).predict_proba(NOTHING)
    np.testing.assert_allclose(found.iloc[0], counts / counts.sum())


def test_a_given_concentration_wins_over_alpha():
    table = pd.DataFrame({"u": list("ppq"), "kind": list("aab")})
    model = bnb.fit(table, "kind", method=bnb.Point(alpha=9), families=bnb.Categorical(concentration=[1, 3]))
    joint = np.exp(model.predict_joint_log_proba(table[:1]))
    np.testing.assert_allclose(joint, [[2 / 3 * 3 / 6, 1 / 3 * 1 / 5]])


def test_ties():
    model = bnb.fit(TABLE, "kind", class_prior="uniform")
    assert model.predict(NOTHING).tolist() == ["a"]
    assert model.predict(NOTHING, ties="last").tolist() == ["c"]


def test_least_risk_with_an_extra_action():
    cost = pd.DataFrame(1 - np.eye(3), list("cba"), list("cba")).assign(refer=0.45)
    found = bnb.fit(TABLE, "kind").predict(TABLE, cost=cost)
    expected = EXPECTED.idxmax(axis=1).where(EXPECTED.max(axis=1) > 0.55, "refer")
    assert found.tolist() == expected.tolist()
    assert 5 < (found == "refer").sum() < 55


def test_a_model_is_immutable_and_apart_from_its_data():
    x = X.copy()
    model = bnb.fit(x, Y)
    x[:] = 0
    np.testing.assert_array_equal(model.predict_proba(X), bnb.fit(X, Y).predict_proba(X))
    with pytest.raises(AttributeError, match="immutable"):
        model.classes = [1]


def test_a_pickled_model_stays_float64():
    model = bnb.fit(TABLE, "kind")
    model.predict(TABLE)
    found = pickle.loads(pickle.dumps(model)).predict_proba(TABLE)
    pd.testing.assert_frame_equal(found, EXPECTED, check_exact=True)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_a_second_fit_of_the_same_shape_compiles_nothing(method, caplog):
    bnb.fit(TABLE, "kind", method=method).predict_proba(TABLE)
    other = TABLE[5:].assign(size=TABLE["size"] * 2)
    with jax.log_compiles():
        bnb.fit(other, "kind", method=method).predict_proba(other)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(np.ones(3))
        assert caplog.records


def test_fitting_touches_no_setting_and_loads_nothing_heavy():
    script = """
import sys, jax, jax.extend, bayesnb as bnb
before = dict(jax.config.values)
bnb.fit([[0.0], [1], [3], [5]], [0, 0, 1, 1], method="posterior").predict([[2.0]])
print(jax.config.values == before, sorted({"arviz", "sklearn", "matplotlib", "dask"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "True []\n"


def test_a_model_shares_no_array_with_its_caller():
    rng, y, weight = np.random.default_rng(0), np.arange(900) % 3, np.ones(900)
    x = rng.normal(y[:, None], size=(900, 2))
    model, new = bnb.fit(x, y, method="calibrated", sample_weight=weight), x[:50].copy()
    before = model.predict_set(new, by_class=True), model.predict_set(new)
    x[:], y[:], weight[:] = 0, 0, np.arange(900) == 0
    assert before[0].equals(model.predict_set(new, by_class=True)) and before[1].equals(
        model.predict_set(new)
    )
