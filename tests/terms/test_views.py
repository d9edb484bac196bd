"""Each joint view, against a refit and against SciPy or scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge

from bayesnb.methods import VIEW_NAMES
from bayesnb.pooling.salience import salience_of
from bayesnb.terms.views import VIEWS, process
from bayesnb.terms.views.base import NEAR, Points
from bayesnb.terms.views.process import GAIN

SIZE = 30
NEW = np.random.default_rng(1).normal(size=(5, 3))


def training(name):
    """Weighted rows, some with twins, and a class with only one."""
    rng = np.random.default_rng(0)
    y, weight = np.append(np.arange(SIZE - 1) % 2, 2), rng.choice([0.5, 1, 3], SIZE)
    x = rng.normal(size=(SIZE, 3)) @ np.triu(np.ones((3, 3))) + y[:, None]
    if VIEWS[name].reads_counts:
        x = scipy.sparse.csr_array(1.0 * rng.poisson(0.5 + (y[:, None] == np.arange(8) % 3)))
    rows = Points(
        x, y, weight, (weight - 1).clip(0), rng.uniform(0.2, 1, SIZE), rng.random(SIZE), num_classes=3
    )
    salience = None if VIEWS[name].reads_counts else salience_of(rows, np.arange(3), np.ones(3), np.ones(3))
    return rows, VIEWS[name].priors(rows, salience)


def fitted(name):
    rows, priors = training(name)
    return rows, priors[0], VIEWS[name].fit(rows, priors)[0][0]


def softened(log_density):
    return -np.log1p(log_density.max(1, keepdims=True) - log_density)


def test_the_method_names_every_view():
    assert tuple(VIEWS) == VIEW_NAMES


@pytest.mark.parametrize(
    ("name", "keeps"), [*((name, SIZE) for name in VIEWS), ("neighbours", 20), ("process", 20), ("words", 20)]
)
def test_leaving_a_row_out_equals_a_refit_without_it(name, keeps):
    rows, priors = training(name)
    if keeps < SIZE:
        priors = [replace(prior, bar=rows.bar(keeps)) for prior in priors]
        assert rows.clearing(priors[0].bar).sum() == keeps
    left_out = [own for _, own in VIEWS[name].fit(rows, priors)]
    for row in range(SIZE):
        is_row = np.arange(SIZE) == row
        weight = np.where(is_row, rows.twins, rows.weight)
        others = replace(rows, weight=weight, twins=0 * weight)[np.flatnonzero(weight)]
        for (view, _), own in zip(VIEWS[name].fit(others, priors), left_out, strict=True):
            np.testing.assert_allclose(own[row], view.score(rows.x[[row]])[0], rtol=1e-7, atol=1e-9)


def normal_classes(rows):
    """Each class's count, mean and scatter, by the textbook's update of a prior of one row at 0."""
    for label in range(3):
        x, weight = rows.x[rows.y == label], rows.weight[rows.y == label]
        n, mean = weight.sum(), np.average(x, 0, weight)
        yield n, n * mean / (n + 1), ((x - mean).T * weight) @ (x - mean) + n / (n + 1) * np.outer(mean, mean)


def test_linear_is_the_predictive_t_under_one_covariance():
    rows, prior, view = fitted("linear")
    scatter = prior.strength * prior.covariance + sum(own for *_, own in normal_classes(rows))
    df = rows.weight.sum() + prior.strength
    expected = [
        stats.multivariate_t(loc, scatter * (n + 2) / (n + 1) / df, df).logpdf(NEW)
        for n, loc, _ in normal_classes(rows)
    ]
    np.testing.assert_allclose(view.score(NEW), softened(np.transpose(expected)), atol=1e-9)


def test_quadratic_is_each_classs_own_predictive_t():
    rows, prior, view = fitted("quadratic")
    expected = []
    for n, loc, own in normal_classes(rows):
        scatter, df = own + prior.strength * prior.covariance, n + prior.strength + 2
        expected.append(stats.multivariate_t(loc, scatter * (n + 2) / (n + 1) / df, df).logpdf(NEW))
    np.testing.assert_allclose(view.score(NEW), softened(np.transpose(expected)), atol=1e-9)


def test_neighbours_vote_by_a_power_of_their_distance():
    rows, prior, view = fitted("neighbours")
    squares = cdist(NEW @ prior.projection, rows.x @ prior.projection, "sqeuclidean") + prior.blur + NEAR
    heard = rows.weight * (squares / squares.min(1, keepdims=True)) ** -2.0
    votes = np.transpose([heard[:, rows.y == label].sum(1) for label in range(3)])
    np.testing.assert_allclose(view.score(NEW), np.log(votes / prior.class_shares + 0.02))


def test_the_process_is_scikit_learns_with_the_exponential_kernel(monkeypatch):
    monkeypatch.setattr("bayesnb.terms.views.base.NEAR", 1e-12)
    monkeypatch.setattr(process, "NEAR", 1e-12)
    rows, _ = training("linear")
    prior = process.Metric(np.array([0.3, 0.1, 0.5]), 0.2, rows.class_shares, 0.0)
    ((view, _),) = VIEWS["process"].fit(rows, [prior])
    peer = GaussianProcessRegressor(Matern(1 / prior.scale, "fixed", nu=0.5), alpha=0.2 / rows.weight)
    mean, spread = peer.fit(rows.x, rows.labels - prior.mean).predict(NEW, return_std=True)
    np.testing.assert_allclose(view.score(NEW), GAIN * mean, atol=1e-5)
    np.testing.assert_allclose(view.variance(NEW) / view.amplitude, spread**2, atol=1e-5)


def test_the_process_stretches_the_column_that_matters():
    rng = np.random.default_rng(0)
    x, ones = rng.normal(size=(200, 3)), np.ones(200)
    rows = Points(x, 1 * (np.sin(3 * x[:, 1]) > 0), ones, 0 * ones, ones, rng.random(200), num_classes=2)
    (prior,) = VIEWS["process"].priors(rows, salience_of(rows, np.arange(3), np.ones(3), np.ones(3)))
    assert prior.scale[1] > 5 * prior.scale[[0, 2]].max()


def test_words_are_ridge_regression_on_the_roots_of_their_shares():
    rows, prior, view = fitted("words")
    x = np.sqrt(rows.x.toarray() / rows.x.sum(1)[:, None])
    peer = Ridge(prior.noise, fit_intercept=False).fit(x, rows.labels - prior.mean, rows.weight)
    np.testing.assert_allclose(view.score(rows.x), GAIN * peer.predict(x), atol=1e-9)
