"""Leave-one-out for point fits, against scikit-learn and against fits without the row."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import bayesnb as bnb

RNG = np.random.default_rng(0)
Y = np.arange(24) % 3
COUNTS = RNG.poisson(1 + Y[:, None] * np.arange(4))


@pytest.mark.parametrize(
    ("x", "family", "peer"),
    [
        (RNG.normal(1e6 + Y[:, None], size=(24, 2)), bnb.Gaussian(), GaussianNB()),
        (sparse.csr_array(COUNTS), bnb.Multinomial(), MultinomialNB()),
    ],
)
def test_it_is_what_scikit_learn_gets_by_refitting(x, family, peer):
    expected = cross_val_predict(peer, x, Y, cv=LeaveOneOut(), method="predict_log_proba")[range(24), Y]
    found = bnb.fit(x, Y, method=bnb.Point(ddof=0), families=family).loo(x, Y)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*impossible in every class")
@pytest.mark.parametrize(
    ("method", "prior"),
    [(bnb.Point(alpha=0), None), (bnb.Point(alpha=0.5, class_alpha=2), None), ("point", "uniform")],
)
def test_it_takes_out_a_weighted_row_among_gaps_and_constants(method, prior):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(Y), "level": pd.Categorical(COUNTS[:, 1].clip(max=3))})
    table = table.mask(rng.random((24, 2)) < 0.15).assign(same=7.0)
    weight = rng.choice([0.5, 1, 3], 24)

    def fit(weight):
        return bnb.fit(table, Y, method=method, class_prior=prior, sample_weight=weight)

    without = (fit(weight * (1 - own)).predict_log_proba(table) for own in np.eye(24))
    expected = [found.iloc[row, Y[row]] for row, found in enumerate(without)]
    np.testing.assert_allclose(fit(weight).loo(table, Y, weight), expected, atol=1e-6)


def test_a_row_leaves_a_covariance_that_all_classes_share():
    x, peer = RNG.normal(Y[:, None], size=(24, 2)), LinearDiscriminantAnalysis(solver="lsqr")
    expected = cross_val_predict(peer, x, Y, cv=LeaveOneOut(), method="predict_log_proba")[range(24), Y]
    model = bnb.fit(x, Y, method=bnb.Point(ddof=0), families=bnb.MultivariateGaussian(covariance="shared"))
    np.testing.assert_allclose(model.loo(x, Y), expected, atol=1e-6)


def test_a_row_leaves_a_tree():
    levels = pd.DataFrame(np.random.default_rng(3).integers(2, size=(24, 2))).astype("category")
    fits = [
        bnb.fit(levels, Y, families=bnb.TreeAugmented(), sample_weight=w) for w in (None, np.arange(24) > 0)
    ]
    assert fits[0].loo(levels, Y)[0] == pytest.approx(fits[1].predict_log_proba(levels).iloc[0, 0])


@pytest.mark.filterwarnings("ignore:.*impossible in every class")
@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize(
    ("x", "family"),
    [
        (sparse.csr_array(COUNTS), bnb.Multinomial()),
        (COUNTS, bnb.Multinomial(concentration=[1, 2, 3, 4])),
        (sparse.csr_array(COUNTS > 1), bnb.Bernoulli()),
        (np.where(COUNTS == 2, np.nan, COUNTS), bnb.Binned(edges=[1, 4])),
    ],
)
def test_counts_lose_just_the_row_even_from_a_class_that_it_has_alone(x, family, alpha):
    y, weight = np.where(np.arange(24) == 5, 3, Y), np.resize([0.5, 1, 3], 24)
    weight[5] = 1
    options = {"families": family, "classes": range(4), "class_prior": "uniform"}

    def fit(weight):
        return bnb.fit(x, y, method=bnb.Point(alpha=alpha), sample_weight=weight, **options)

    without = (fit(weight * (1 - own)).predict_log_proba(x) for own in np.eye(24))
    expected = [found.iloc[row, y[row]] for row, found in enumerate(without)]
    np.testing.assert_allclose(fit(weight).loo(x, y, weight), expected, atol=1e-9)


def test_the_work_for_a_row_does_not_grow_with_the_levels(monkeypatch):
    monkeypatch.setattr(
        "bayesnb.terms.term._estimated_again", None
    )  # which would estimate every level again for each row
    x, family = np.array([[0], [0], [1], [1]]), bnb.Categorical(levels=range(100_000))
    found = bnb.fit(x, [0, 0, 1, 1], families=family, class_prior="uniform").loo(x, [0, 0, 1, 1])
    np.testing.assert_allclose(np.exp(found), (2 / 100_001) / (2 / 100_001 + 1 / 100_002))
