"""Whichever route scores the rows, the numbers are the same."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import special, stats

import bayesnb as bnb


@pytest.mark.parametrize(("rows", "columns"), [(300, 1), (300, 7), (9000, 23)])
def test_the_loop_over_columns_takes_each_once(rows, columns):
    rng, y = np.random.default_rng(0), np.arange(rows) % 3
    x = rng.normal(y[:, None], 1, (rows, columns))
    x[100::9, -1] = np.nan
    of_class = [x[y == c] for c in range(3)]
    terms = [stats.norm.logpdf(x, np.nanmean(own, 0), np.nanstd(own, 0, ddof=1)) for own in of_class]
    found = bnb.fit(x, y, method=bnb.Point(var_smoothing=0)).predict_joint_log_proba(x)
    np.testing.assert_allclose(found, np.nansum(terms, 2).T - np.log(3), rtol=1e-10)


def test_a_tight_class_far_from_the_others_keeps_its_variance():
    x = np.array([[0.0], [1], [1e8], [1e8 + 1]])
    summary = bnb.fit(x, list("aabb"), method=bnb.Point(var_smoothing=0)).summary()
    np.testing.assert_allclose(summary[summary.parameter == "scale"].estimate, 0.5**0.5, rtol=1e-12)


@pytest.mark.parametrize("unit", [1, 0.37], ids=["whole", "fractional"])
@pytest.mark.parametrize("few_terms", [0, 10**7], ids=["as if large", "small"])
def test_counts_are_dirichlet_multinomial(unit, few_terms, monkeypatch):
    monkeypatch.setattr("bayesnb.inference.scoring.FEW_TERMS", few_terms)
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
