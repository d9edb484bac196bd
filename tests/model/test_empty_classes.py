"""A value says nothing for a class that has rows but no values in its column."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesnb as bnb

pytestmark = pytest.mark.filterwarnings("ignore:Some columns have a better family")

RNG = np.random.default_rng(0)
FATE = np.repeat(["cancelled", "early", "late"], [60, 270, 270])
FLEW, LATE = FATE != "cancelled", FATE == "late"
FLIGHTS = pd.DataFrame(
    {
        "delay": RNG.gamma(20, 1 + LATE).round(),
        "gate": RNG.choice(list("abcde"), 600, p=[0.9, 0.07, 0.01, 0.01, 0.01]),
        "note": RNG.choice(["calm calm", "storm"], 600, p=[0.98, 0.02]),
    }
).where(pd.Series(FLEW), axis=0)
NEW = pd.DataFrame({"delay": [1.0, 20, 30, 45, 900], "gate": list("abcde"), "note": "storm"})
SHARE = pytest.approx(np.full(5, 0.1), abs=0.003)


@cache
def fitted(method):
    return bnb.fit(FLIGHTS[["delay"]], FATE, method=method)


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated", "stacked"])
def test_no_delay_speaks_for_a_cancellation(method, tmp_path):
    fitted(method).save(tmp_path / "flights.bnb")
    for model in (fitted(method), bnb.load(tmp_path / "flights.bnb")):
        proba = model.predict_proba(NEW)
        assert proba.cancelled.to_numpy() == SHARE or method in ("calibrated", "stacked")
        assert proba.cancelled.max() < 0.15
        assert proba.early[1] > 0.8 < proba.late[3]
    explained = model.explain(NEW).groupby(level="row").sum()
    np.testing.assert_allclose(explained, model.predict_joint_log_proba(NEW))


@pytest.mark.parametrize("method", ["point", "posterior"])
@pytest.mark.parametrize(
    ("column", "family"),
    [
        ("delay", bnb.LogNormal()),
        ("delay", bnb.Poisson()),
        ("delay", bnb.NegativeBinomial()),
        ("delay", bnb.Hurdle()),
        ("delay", bnb.Binned()),
        ("gate", bnb.Categorical()),
        ("gate", bnb.Ordinal(levels=list("abcde"))),
    ],
)
def test_in_any_family(column, family, method):
    model = bnb.fit(FLIGHTS[[column]], FATE, method=method, families=family)
    assert model.predict_proba(NEW).cancelled.to_numpy() == SHARE


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_in_a_text_and_in_a_sparse_matrix(method):
    of_texts = bnb.fit(FLIGHTS[["note"]], FATE, method=method, families=bnb.Text())
    np.testing.assert_allclose(of_texts.predict_proba(NEW).cancelled, 0.1, atol=0.02)
    of_matrix = bnb.fit(sparse.csr_array(FLIGHTS[["delay"]]), FATE, method=method)
    assert of_matrix.predict_proba(sparse.csr_array(NEW[["delay"]])).cancelled.to_numpy() == SHARE


def test_where_there_is_no_closed_form():
    model = bnb.fit(FLIGHTS[["delay"]], FATE, families=bnb.StudentT(df=4))
    assert model.predict_proba(NEW).cancelled.to_numpy() == SHARE


@pytest.mark.parametrize("family", [bnb.MultivariateGaussian(), bnb.TreeAugmented()])
def test_in_a_joint_block_the_other_columns_still_speak(family):
    table = FLIGHTS[["delay"]].assign(wind=np.random.default_rng(1).normal(2.0 * ~FLEW))
    model = bnb.fit(table, FATE, method="posterior", families=family)
    rows = NEW.assign(wind=2.5)
    without = model.predict_proba(rows.assign(delay=np.nan)).cancelled
    np.testing.assert_allclose(model.predict_proba(rows).cancelled, without, atol=1e-3)
    assert without[0] > 0.13


def test_with_gaps_as_evidence_a_value_speaks_against_the_class():
    model = bnb.fit(FLIGHTS[["delay"]], FATE, method="posterior", missing="evidence")
    assert model.predict_proba(NEW).cancelled.max() < 0.005


def test_draws_and_batches_agree():
    model = fitted("posterior")
    drawn = model.sample_proba(NEW, draws=4000).mean("draw")
    np.testing.assert_allclose(drawn, model.predict_proba(NEW), atol=0.02)
    first = bnb.fit(FLIGHTS[["delay"]][FLEW], FATE[FLEW], method="posterior")
    assert first.update(FLIGHTS[~FLEW], FATE[~FLEW]).predict_proba(NEW).cancelled.to_numpy() == SHARE


def test_under_jit_and_vmap_each_fit_borrows_for_itself():
    x, y = FLIGHTS[["delay"]].to_numpy(), np.unique(FATE, return_inverse=True)[1]

    def cancelled(x):
        predictor = bnb.fit_arrays(x, y, num_classes=3, method="posterior")
        return predictor.log_proba(np.tile(NEW[["delay"]], (60, 1)))[:5, 0]

    with_gaps, filled = np.exp(jax.jit(jax.vmap(cancelled))(np.stack([x, np.nan_to_num(x)])))
    assert with_gaps == SHARE
    assert filled[0] > 0.9


def test_on_a_real_table(read_shared):
    """Four diseases have no value for `hail`, which has none of their share to move."""
    table = read_shared("tables/soybean.csv")[["hail", "class"]]
    lacking = table.groupby("class").hail.count().loc[lambda count: count == 0].index
    proba = bnb.fit(table, "class").predict_proba(table.dropna().drop_duplicates("hail"))
    assert len(lacking) >= 3
    np.testing.assert_allclose(proba[lacking], [table["class"].value_counts(True)[lacking]] * 2)
