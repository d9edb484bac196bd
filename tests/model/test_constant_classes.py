"""A column that is constant in one class has no classic estimate there, and must not decide."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.naive_bayes import GaussianNB

import bayesnb as bnb
import bayesnb.sklearn

pytestmark = pytest.mark.filterwarnings("ignore:Some columns have a better family")

Y = np.repeat(["common", "rare"], [9500, 500])
CLAIMS = pd.DataFrame({"claims": 1.0 * (np.arange(10_000) < 95)})  # 1% of the common class
VARIANCE = CLAIMS.claims[:9500].var()


@pytest.mark.parametrize("shift", [0, 0.1, 1.7e9])
def test_the_constant_class_takes_the_variance_of_the_others(shift):
    rows = pd.DataFrame({"claims": [0.0, 1.0]})
    joint = np.log([0.95, 0.05]) + stats.norm.logpdf(rows, [0.01, 0], VARIANCE**0.5)
    whole, first = (bnb.fit(shift - CLAIMS[:n], Y[:n]) for n in (None, 9700))
    for model in (whole, first.update(shift - CLAIMS[9700:], Y[9700:])):
        np.testing.assert_allclose(model.predict_joint_log_proba(shift - rows), joint, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (bnb.LogNormal(), np.exp),
        (bnb.Poisson(), np.abs),
        (bnb.Hurdle(), np.abs),
        (bnb.KernelDensity(), np.abs),
        (bnb.MultivariateGaussian(), np.abs),
        (bnb.MultivariateGaussian("shared"), np.abs),
        (bnb.Gaussian(), sparse.csr_array),
    ],
)
def test_it_decides_in_no_family(family, values):
    x = values(CLAIMS.to_numpy())
    assert bnb.fit(x, Y, families=family).predict_proba(x[-1:]).rare[0] == pytest.approx(0.05, abs=0.04)


def test_nor_in_a_float32_fit_or_a_calibrated_one():
    x, y = (0.1 + CLAIMS).to_numpy(np.float32), (Y == "rare").astype(int)
    found = jax.jit(lambda x, y: bnb.fit_arrays(x, y, num_classes=2).log_proba(x[-1]))(x, y)
    assert np.exp(found[1]) == pytest.approx(0.05, abs=1e-3)
    assert bnb.fit(x, y, method="calibrated").predict_proba(x[-1:])[1][0] == pytest.approx(0.05, abs=0.01)


def test_nor_does_a_column_that_follows_from_another_in_one_class():
    rng = np.random.default_rng(0)
    billed = rng.normal(size=10_000)
    x = np.c_[billed, 3 * billed - CLAIMS.claims]
    found = bnb.fit(x, Y, families=bnb.MultivariateGaussian()).predict_proba([[0.5, 1.5]])
    assert found.rare[0] == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("family", [bnb.Gaussian(), bnb.MultivariateGaussian()])
def test_a_different_constant_in_each_class_still_tells(family):
    y = np.arange(30) % 3
    x = np.c_[np.random.default_rng(0).normal(size=30), 0.1 * y]
    np.testing.assert_allclose(bnb.fit(x, y, families=family).predict_proba(x), np.eye(3)[y], atol=1e-12)


def test_a_tight_class_beside_a_wild_one_keeps_its_own_variance():
    x, y = np.array([[1.0], [3], [0], [2e5]]), [0, 0, 1, 1]
    default, classic = (bnb.fit(x, y, method=own) for own in ("point", bnb.Point(var_smoothing=1e-9)))
    assert default.predict_joint_log_proba(x).equals(classic.predict_joint_log_proba(x))


def test_an_explicit_smoothing_keeps_the_answer_of_scikit_learn():
    expected = GaussianNB().fit(CLAIMS, Y).predict_proba(CLAIMS[-1:])
    explicit = bnb.fit(CLAIMS, Y, method=bnb.Point(ddof=0, var_smoothing=1e-9))
    for model in (explicit, bayesnb.sklearn.GaussianNB().fit(CLAIMS, Y)):
        np.testing.assert_allclose(model.predict_proba(CLAIMS[-1:]), expected, rtol=1e-8)
    assert expected[0, 1] > 0.99


def test_loo_knows_when_a_row_leaves_its_class_constant():
    x, y = np.array([[0.1], [0.1], [0.7], [0], [1], [2], [3]]), [0, 0, 0, 1, 1, 1, 1]
    borrowed = ((0.2**2 * 2 + 0.4**2) + 5) / (2 + 3)  # as pooled over all the rows
    own, other = 2 * stats.norm.pdf(0.7, 0.1, borrowed**0.5), 4 * stats.norm.pdf(0.7, 1.5, (5 / 3) ** 0.5)
    assert np.exp(bnb.fit(x, y).loo(x, y)[2]) == pytest.approx(own / (own + other))


def test_on_a_real_table(read_shared):
    """Every good radar return has a 1 in the first column, and so have seven in ten of the bad ones."""
    table = read_shared("tables/ionosphere.csv").iloc[:, [0, -1]]
    ones = table[table.iloc[:, 0] == 1]
    found = bnb.fit(table, "class").predict_proba(ones[:1]).max(axis=None)
    assert found == pytest.approx(ones["class"].value_counts(normalize=True).max(), abs=0.05)
