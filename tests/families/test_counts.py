"""`Multinomial`: known answers, and the Dirichlet-multinomial against SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import special, stats
from sklearn.naive_bayes import MultinomialNB

import bayesnb as bnb

M, AB = np.array([[3, 1], [1, 3]]), ["a", "b"]
forms = pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])


def fit(x, y=AB, **options):
    return bnb.fit(x, y, families=bnb.Multinomial(), **options)


@forms
@pytest.mark.parametrize(("method", "expected"), [("point", 2**20 / (2**20 + 1)), ("posterior", 93 / 136)])
def test_a_long_document(form, method, expected):
    proba = fit(form(M), method=method).predict_proba(form([[60, 40]]))
    assert proba.a[0] == pytest.approx(expected, abs=1e-12)


@forms
def test_zero_log_zero_is_zero(form):
    model = fit(form([[2, 0], [1, 1]]), method=bnb.Point(alpha=0))
    np.testing.assert_allclose(model.predict_proba(form([[1, 0], [1, 1]])), [[2 / 3, 1 / 3], [0, 1]])


def test_a_stored_zero_is_no_token():
    stored = scipy.sparse.csr_array(([1.0, 0.0], [0, 1], [0, 2]))
    model = fit(np.array([[2, 0], [1, 1]]), method=bnb.Point(alpha=0))
    assert model.predict_proba(stored).a[0] == pytest.approx(2 / 3)


@pytest.mark.parametrize("bad", [-2, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("form", "name"),
    [(np.array, "1"), (scipy.sparse.coo_array, "1"), (lambda x: pd.DataFrame(x, columns=["u", "v"]), "'v'")],
)
def test_negative_and_infinite_counts_are_refused(form, name, bad):
    model, rows = fit(form(M), method="posterior"), form(np.array([[3, 1], [0, bad]]))
    uses = [fit, model.predict, model.explain, model.encode]
    for use in [*uses, lambda x: model.update(x, AB), lambda x: model.loo(x, AB)]:
        with pytest.raises(ValueError, match=f"Column {name} holds {bad} in row 1"):
            use(rows)


@forms
def test_a_missing_count_is_no_token(form):
    model = fit(form([[3, np.nan], [1, 3]]))
    assert model.predict_proba(form([[1, np.nan]])).a[0] == pytest.approx((4 / 5) / (4 / 5 + 2 / 6))


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    y = np.arange(8) % 2
    return rng.poisson(rng.gamma(1, 2, (2, 5))[y]), y


def log_sequence(x, concentration):
    """The Dirichlet-multinomial without its coefficient."""
    coefficient = special.gammaln(x.sum(-1) + 1) - special.gammaln(x + 1).sum(-1)
    return stats.dirichlet_multinomial.logpmf(x, concentration, x.sum(-1)) - coefficient


@forms
def test_the_predictive_evidence_and_leave_one_out_are_exact(form, counts):
    (x, y), prior = counts, np.array([0.3, 1, 2, 0.5, 4])
    family = bnb.Multinomial(concentration=prior)
    model = bnb.fit(form(x), y, families=family, method="posterior", class_prior="uniform")
    totals = np.stack([x[y == c].sum(0) for c in (0, 1)])
    joint = log_sequence(x[:, None], prior + totals) + np.log(1 / 2)
    np.testing.assert_allclose(model.predict_joint_log_proba(form(x)), joint, atol=1e-10)
    assert model.log_evidence == pytest.approx(log_sequence(totals, prior).sum() + 8 * np.log(1 / 2))
    without = log_sequence(x[:, None], prior + totals - np.eye(2)[y][..., None] * x[:, None])
    np.testing.assert_allclose(
        model.loo(form(x), y), special.log_softmax(without, 1)[range(8), y], atol=1e-10
    )


@forms
def test_fractional_counts(form, counts):
    x, y = counts[0] * np.array([0.1, 0.7, 1, 1.3, 1e-3]), counts[1]
    expected = MultinomialNB().fit(x, y).predict_proba(x)
    np.testing.assert_allclose(fit(form(x), y).predict_proba(form(x)), expected, atol=1e-12)
    a = 1 + np.stack([x[y == c].sum(0) for c in (0, 1)])
    joint = np.log(special.poch(a, x[:, None]).prod(-1) / special.poch(a.sum(1), x.sum(1)[:, None]) / 2)
    np.testing.assert_allclose(fit(form(x), y, method="posterior").predict_joint_log_proba(form(x)), joint)


def test_intervals_are_those_of_the_betas():
    found = fit(M, method="posterior", class_prior="uniform").uncertainty(np.array([[1, 0]]), draws=20_000)
    # The token joins class a with probability 2/3, and then the parameters are drawn.
    rng = np.random.default_rng(1)
    joins_a = rng.random(200_000) < 2 / 3
    a, b = rng.beta(4 + joins_a, 2), rng.beta(2 + ~joins_a, 4)
    np.testing.assert_allclose(
        found[["lower", "upper"]].iloc[0], np.quantile(a / (a + b), [0.05, 0.95]), atol=0.01
    )
