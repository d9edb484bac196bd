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
def test_it_takes_out_one_row_of_a_weight_among_gaps_and_constants(method, prior):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(Y), "level": pd.Categorical(COUNTS[:, 1].clip(max=3))})
    table = table.mask(rng.random((24, 2)) < 0.15).assign(same=7.0)
    weight = rng.choice([0.5, 1, 3], 24)

    def fit(weight):
        return bnb.fit(table, Y, method=method, class_prior=prior, sample_weight=weight)

    without = (fit(weight - weight.clip(max=1) * own).predict_log_proba(table) for own in np.eye(24))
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
