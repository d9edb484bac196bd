"""The training range: a calibrated score clips cells to it, and fills stay inside it."""

from functools import cache

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesnb as bnb
import bayesnb.dask

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some columns have a better family", "ignore:A calibrated model updates"
)


def normals(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    x = pd.DataFrame(rng.normal(0.45 * y[:, None], size=(rows, 6)), columns=list("abcdef"))
    return x.assign(noise=rng.normal(size=rows)), y


(X, Y), (NEW, NEW_Y) = normals(300, 0), normals(4000, 1)
ROW = NEW[:1].clip(-1, 1)


@cache
def fitted(method):
    return bnb.fit(X, Y, method=method)


def assert_same(model, rows, others):
    np.testing.assert_allclose(model.predict_log_proba(rows), model.predict_log_proba(others), atol=1e-9)


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_a_wild_cell_in_a_noise_column_costs_nothing(method):
    def loss(rows):
        return -fitted(method).predict_log_proba(rows).to_numpy()[range(4000), NEW_Y].mean()

    assert loss(NEW.assign(noise=1e6)) < loss(NEW) + 0.03
    assert fitted(method).predict_set(NEW.assign(noise=1e6)).to_numpy()[range(4000), NEW_Y].mean() > 0.87


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_a_wild_cell_says_what_the_most_extreme_value_does_and_is_still_seen(method, tmp_path):
    fitted(method).save(tmp_path / "model.bnb")
    model = bnb.load(tmp_path / "model.bnb")
    wild, extreme = ROW.assign(a=1e6, b=-1e300), ROW.assign(a=X.a.max(), b=X.b.min())
    assert_same(model, wild, extreme)
    np.testing.assert_allclose(model.explain(wild), model.explain(extreme))
    far, near = model.uncertainty(wild).iloc[0], model.uncertainty(extreme).iloc[0]
    assert far[["lower", "upper"]].tolist() == pytest.approx(near[["lower", "upper"]].tolist())
    assert far.log_density < near.log_density - 1000


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_the_classic_fit_and_the_posterior_clip_nothing(method):
    joint = fitted(method).predict_joint_log_proba(ROW.assign(a=1e6))
    assert joint.max(axis=None) < -1000


@pytest.mark.parametrize(
    ("family", "cells", "wild"),
    [
        (bnb.LogNormal(), np.exp, 1e-30),
        (bnb.Exponential(), np.exp, 1e6),
        (bnb.Poisson(), lambda x: np.exp(x).round(), 1e6),
        (bnb.NegativeBinomial(), lambda x: np.exp(x).round(), 1e6),
        (bnb.Hurdle(), lambda x: np.exp(x) * (x > -0.5), 1e-30),
        (bnb.MultivariateGaussian(), np.positive, 1e6),
        (bnb.Multinomial(), lambda x: np.exp(x * [1, -1]).round(), 1e6),
    ],
)
def test_in_any_family(family, cells, wild):
    x = cells(X[["a", "b"]])
    model = bnb.fit(x, Y, method="calibrated", families=family)
    values = x.to_numpy() if isinstance(family, bnb.Multinomial) else x.a[x.a != 0].to_numpy()
    rows = [x[:1].assign(a=own) for own in (wild, values.max() if wild > 1 else values.min())]
    assert_same(model, *rows)
    np.testing.assert_allclose(*(model.sample_proba(own, draws=20) for own in rows))
    far, near = (model.uncertainty(own, draws=20).log_density.item() for own in rows)
    assert far < near - 20


def test_in_a_sparse_matrix_even_a_zero_can_be_wild():
    x = (X[["a", "b"]] + [0, 50]).to_numpy()
    model = bnb.fit(sparse.csr_array(x), Y, method="calibrated")
    wild, extreme = sparse.csr_array([[1e6, 0]]), sparse.csr_array([[x[:, 0].max(), x[:, 1].min()]])
    assert_same(model, wild, extreme)
    assert model.uncertainty(wild).log_density[0] < model.uncertainty(extreme).log_density[0] - 1000


def test_the_range_follows_the_rows_by_every_route():
    model, more = fitted("calibrated"), pd.concat([ROW.assign(a=6.0), ROW.assign(a=99.0)])
    by_state = model.with_state(model.state.update(more.to_numpy(), np.array([1, -1])))
    for grown in (model.update(more[:1], [1]), by_state):
        assert_same(grown, ROW.assign(a=1e6), ROW.assign(a=6.0))
        assert not np.allclose(*(grown.predict_proba(ROW.assign(a=a)) for a in (5.0, 6.0)))
    by_dask = bnb.dask.fit(dd.from_pandas(X.assign(y=Y), npartitions=3), "y", method="calibrated")
    wild = ROW.assign(a=1e6, b=-1e6)
    np.testing.assert_allclose(by_dask.predict_proba(wild), model.predict_proba(wild), atol=1e-6)


def test_the_predictor_clips_in_two_floats():
    x = 1.7e9 + 30 * X[["a"]]
    model = bnb.fit(x, Y, method="calibrated", families=bnb.Gaussian())
    rows = pd.DataFrame({"a": [0, x.a.min(), 1.7e9 + 20, x.a.max(), 3e9, np.nan]})
    expected = model.predict_log_proba(rows.clip(x.a.min(), x.a.max()))
    for predictor in (model.predictor, model.state.predictor(), model.with_state(model.state).predictor):
        found = jax.jit(bnb.Predictor.log_proba)(predictor, model.encode(rows))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_wild_cell_on_a_real_table(read_shared):
    table = read_shared("tables/diabetes.csv")
    model, rows = bnb.fit(table, "class", method="calibrated"), table[:50]
    for column in table.columns[:-1]:
        assert_same(model, rows.assign(**{column: 1e6}), rows.assign(**{column: table[column].max()}))


# Fills

RNG = np.random.default_rng(2)
SALES = pd.DataFrame(
    {
        "amount": RNG.lognormal(0, 1.5, 300),
        "items": 1.0 * RNG.poisson(1 + Y),
        "percent": 100 * RNG.beta(0.3, 0.3, 300),
    }
)


def assert_possible(filled, table):
    assert ((filled >= table.min()) & (filled <= table.max())).all(axis=None)
    assert ((filled % 1 == 0).all() == (table.dropna() % 1 == 0).all()).all()


@pytest.mark.parametrize(
    ("method", "families"),
    [
        ("point", None),
        ("posterior", None),
        ("calibrated", None),
        ("stacked", None),
        ("posterior", bnb.Binned()),
        ("posterior", bnb.MultivariateGaussian()),
        ("posterior", bnb.TreeAugmented()),
        ("posterior", bnb.Hurdle(bnb.Gaussian())),
    ],
)
def test_a_fill_is_a_value_that_the_column_could_hold(method, families):
    model = bnb.fit(SALES, Y, method=method, families=families)
    holes = SALES.mask(np.arange(300)[:, None] % 3 == range(3))
    for draws in (None, 2):
        filled = model.impute(holes, draws=draws)
        assert_possible(filled, SALES.reindex(range(301), fill_value=0.0) if families else SALES)


def test_a_fill_is_in_its_own_columns_turn():
    table = pd.DataFrame({"bearing": [-170, -100, -90, -80, 175], "month": [11, 12, 12, 12, 1]})
    model = bnb.fit(table, [0] * 5, families={"bearing": bnb.Cyclic(360), "month": bnb.Cyclic(12)})
    filled = model.impute(table.reindex([9]))
    assert filled.month[9] == 12
    assert filled.bearing[9] == round(np.angle(np.exp(1j * np.radians(table.bearing)).sum(), deg=True))


def test_merged_models_keep_each_columns_own_range():
    halves = SALES[:150], SALES[150:].iloc[:, ::-1]
    models = [bnb.fit(half, Y[half.index], families=bnb.MultivariateGaussian()) for half in halves]
    assert_possible(bnb.merge(models).impute(SALES * np.nan, draws=1), SALES)


def test_fills_of_a_real_table(read_shared):
    table = read_shared("tables/credit-a.csv")
    numbers = table.select_dtypes("number")
    filled = bnb.fit(table, "class", method="calibrated").impute(table.assign(**numbers * np.nan), draws=1)
    assert_possible(filled[numbers.columns], numbers)
