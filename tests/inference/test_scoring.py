"""Whichever route scores the rows, the numbers are the same."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import special, stats

import bayesnb as bnb
from bayesnb.inference import scoring
from tests.families.cases import CASES, CONJUGATE, random_table


@pytest.fixture(params=["host", "compiled"])
def route(request, monkeypatch):
    """Sends every table one way, and fails if the other is taken or neither is."""
    calls, compiled = [], scoring._compiled
    monkeypatch.setattr(
        scoring, "_is_faster_on_host", lambda *_: calls.append("host") or request.param == "host"
    )
    monkeypatch.setattr(scoring, "_compiled", lambda *given: calls.append("compiled") or compiled(*given))
    yield
    assert calls[-1] == request.param


@pytest.mark.parametrize(("rows", "columns"), [(300, 1), (300, 7), (9000, 23), (120, 600)])
def test_each_column_counts_once(rows, columns, route):
    rng, y = np.random.default_rng(0), np.arange(rows) % 3
    x = rng.normal(y[:, None], 1, (rows, columns))
    x[100::9, -1] = np.nan
    of_class = [x[y == c] for c in range(3)]
    terms = [stats.norm.logpdf(x, np.nanmean(own, 0), np.nanstd(own, 0, ddof=1)) for own in of_class]
    found = bnb.fit(x, y, method=bnb.Point(var_smoothing=0)).predict_joint_log_proba(x)
    np.testing.assert_allclose(found, np.nansum(terms, 2).T - np.log(3), rtol=1e-10)


@pytest.mark.parametrize("gaps", ["none", "in new rows", "in training too"])
def test_the_posterior_predictive_is_student_t(gaps, route):
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    x = rng.normal(y[:, None] * [1, 0, 1e6, 2, 1], 1, (600, 5))  # one column is unsafe to multiply out
    new = np.where((rng.random(x.shape) < 0.1) & (gaps != "none"), np.nan, x)
    x, expected = new if gaps == "in training too" else x, []
    for own in (x[y == c] for c in range(3)):
        n, mean = (~np.isnan(own)).sum(0), np.nanmean(own, 0)
        squares = 2 + n * np.nanvar(own, 0) + 1e-12 * n / (n + 1e-12) * mean**2
        terms = stats.t.logpdf(new, n + 2, mean * n / (n + 1e-12), np.sqrt(squares / (n + 2) * (1 + 1 / n)))
        expected.append(np.nansum(terms, 1) - np.log(3))
    model = bnb.fit(x, y, method="posterior", families=bnb.Gaussian(loc=0, scale=1, loc_strength=1e-12))
    np.testing.assert_allclose(model.predict_joint_log_proba(new), np.transpose(expected), rtol=1e-9)


def test_a_class_far_from_a_tighter_one_keeps_its_digits():
    x = np.array([[0.0, 1], [1, 2], [1e9, 4], [1e9 + 2, 7]])
    found = bnb.fit(x, list("aabb"), method=bnb.Point(var_smoothing=0)).predict_joint_log_proba(x)
    expected = stats.norm.logpdf(x[2:], [1e9 + 1, 5.5], [2**0.5, 4.5**0.5]).sum(1) + np.log(0.5)
    np.testing.assert_allclose(found.b[2:], expected, rtol=1e-12)


@pytest.mark.parametrize(("columns", "levels"), [(1, 3), (7, 4), (4, 60)])
def test_levels_are_looked_up_in_their_own_columns(columns, levels, route):
    rng, y = np.random.default_rng(0), np.arange(700) % 3
    x = pd.DataFrame(rng.integers(levels, size=(700, columns))).mask(rng.random((700, columns)) < 0.1)
    expected = np.log(np.bincount(y) / 700)
    for _, column in x.items():
        counts = pd.crosstab(column, y) + 1
        expected = expected + np.log(counts / counts.sum()).reindex(column, fill_value=0).to_numpy()
    found = bnb.fit(x, y, families=bnb.Categorical()).predict_joint_log_proba(x)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("name", CONJUGATE)
def test_a_small_table_waits_for_no_compiler(name, compiles):
    table = random_table(CASES[name], rows=157)
    for method in ("point", "posterior", "calibrated"):
        model = bnb.fit(table, "y", method=method, families=CASES[name].fixed)
        model.predict_proba(table), model.explain(table)
    model.uncertainty(table)
    assert compiles() == 0
    jax.jit(lambda x: x + len(name))(1.0)
    assert compiles() == 1


def test_a_stream_of_new_levels_compiles_nothing(compiles):
    batches = [pd.DataFrame({"shop": [f"shop {k}", "first"] * 200, "y": [0, 1] * 200}) for k in range(6)]
    model = bnb.fit(batches[0], "y", method="posterior")
    for batch in batches[1:]:
        model = model.update(batch, "y")
        assert model.predict(batch).tolist() == batch.y.tolist()
    assert compiles() == 0


def test_a_tight_class_far_from_the_others_keeps_its_variance():
    x = np.array([[0.0], [1], [1e8], [1e8 + 1]])
    summary = bnb.fit(x, list("aabb"), method=bnb.Point(var_smoothing=0)).summary()
    np.testing.assert_allclose(summary[summary.parameter == "scale"].estimate, 0.5**0.5, rtol=1e-12)


@pytest.mark.parametrize("unit", [1, 0.37], ids=["whole", "fractional"])
def test_counts_are_dirichlet_multinomial(unit, route):
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    x = rng.poisson(rng.gamma(0.5, size=(2, 12))[y]) * unit
    x[5] = 0
    a = 1 + np.stack([x[y == c].sum(0) for c in range(2)])
    expected = (special.gammaln(a + x[:, None]) - special.gammaln(a)).sum(2) + np.log(0.5)
    expected -= special.gammaln(a.sum(1) + x.sum(1, keepdims=True)) - special.gammaln(a.sum(1))
    sparse = scipy.sparse.csr_array(x)
    model = bnb.fit(sparse, y, families=bnb.Multinomial(), method="posterior")
    np.testing.assert_allclose(model.predict_joint_log_proba(sparse), expected, rtol=1e-10)


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated"])
def test_the_host_agrees_with_the_jitted_predictor(method):
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    words = np.array(["ab", "cd", "ef", "gh", "ij"])
    text = [" ".join(words[rng.binomial(4, (c + 1) / 4, rng.integers(9))]) for c in y]
    table = pd.DataFrame({"text": text, "size": rng.normal(y), "shade": words[rng.binomial(2, (y + 1) / 4)]})
    table = table.mask(rng.random(table.shape) < 0.1)
    model = bnb.fit(table, y, families={"text": bnb.Text()}, method=method)
    with jax.enable_x64(True):
        jitted = jax.jit(bnb.Predictor.log_proba)(model.predictor, model.encode(table))
    np.testing.assert_allclose(model.predict_log_proba(table), jitted, atol=1e-10)


def test_counts_that_no_class_can_give_get_the_prior():
    model = bnb.fit(np.eye(2)[[0, 0, 1]], list("aab"), families=bnb.Multinomial(), method=bnb.Point(alpha=0))
    with pytest.warns(bnb.BayesNBWarning, match="1 of the rows are impossible"):
        found = model.predict_proba(np.array([[1, 1], [2, 0]]))
    np.testing.assert_allclose(found, [[2 / 3, 1 / 3], [1, 0]])
