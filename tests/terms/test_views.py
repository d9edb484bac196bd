"""Each joint view, against a refit and against SciPy or scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

from bayesnb.methods import VIEW_NAMES
from bayesnb.pooling.inputs import relevance_of
from bayesnb.terms.views import VIEWS, neighbours, process, trees
from bayesnb.terms.views.base import NEAR, Examples
from bayesnb.terms.views.neighbours import clusters
from bayesnb.terms.views.process import GAIN

SIZE = 30
NEW = np.random.default_rng(1).normal(size=(5, 3))


def examples(x, y, weight=None, least_rows=3):
    weight = np.ones(len(y)) if weight is None else weight
    rows = Examples(x, y, weight, weight.clip(max=1), y.max() + 1, least_rows, seed=0, relevance=None)
    if scipy.sparse.issparse(x):
        return rows
    return replace(rows, relevance=relevance_of(rows, np.arange(x.shape[1]), *np.ones((2, x.shape[1]))))


def training(name, least_rows=3):
    """Weighted rows, some of them repeated, and a class with only one."""
    rng = np.random.default_rng(0)
    y, weight = np.append(np.arange(SIZE - 1) % 2, 2), rng.choice([0.5, 1, 3], SIZE)
    x = rng.normal(size=(SIZE, 3)) @ np.triu(np.ones((3, 3))) + y[:, None]
    if VIEWS[name].reads_counts:
        x = scipy.sparse.csr_array(1.0 * rng.poisson(0.5 + (y[:, None] == np.arange(8) % 3)))
    rows = examples(x, y, weight, least_rows)
    return rows, VIEWS[name].priors(rows)


def fitted(name):
    rows, priors = training(name)
    return rows, priors[0], VIEWS[name].fit(rows, priors)[0][0]


def softened(log_density):
    return -np.log1p(log_density.max(1, keepdims=True) - log_density)


def test_the_method_names_every_view():
    assert tuple(VIEWS) == VIEW_NAMES


@pytest.mark.parametrize("name", ["linear", "quadratic", "process", "words"])
def test_leaving_a_row_out_equals_a_refit_without_it(name):
    rows, priors = training(name)
    left_out = [own for _, own in VIEWS[name].fit(rows, priors)]
    for row in range(SIZE):
        is_row = np.arange(SIZE) == row
        weight = np.where(is_row, rows.weight - rows.taken, rows.weight)
        others = replace(rows, weight=weight, taken=0 * weight)[np.flatnonzero(weight)]
        for (view, _), own in zip(VIEWS[name].fit(others, priors), left_out, strict=True):
            np.testing.assert_allclose(own[row], view.score(rows.x[[row]])[0], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["linear", "quadratic"])
def test_a_covariance_that_counts_more_rows_equals_a_fit_to_them_all(name):
    rows, priors = training(name)
    (view, _), (whole, _) = (VIEWS[name].fit(own, priors)[0] for own in (rows[np.arange(20)], rows))
    more = view.counted(rows.x[20:], rows.labels[20:])
    grown = replace(view, statistics={key: own + more[key] for key, own in view.statistics.items()})
    np.testing.assert_allclose(grown.refreshed().score(NEW), whole.score(NEW), atol=1e-9)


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


def test_texts_beyond_those_that_are_learned_from_get_the_views_own_score(monkeypatch):
    monkeypatch.setattr(process, "MAX_TEXTS", 20)
    rows, priors = training("words")
    ((view, left_out),) = VIEWS["words"].fit(rows, priors)
    assert np.isclose(left_out, view.score(rows.x)).all(1).sum() == SIZE - 20


def vote(new, rows, cluster, weight, power):
    """Of the clusters' means, by the rows that have any weight."""
    x, shares = rows.x * rows.relevance.scale, (rows.class_counts + 1) / (rows.weight.sum() + 3)
    x, y, cluster, weight = (own[weight > 0] for own in (x, rows.y, cluster, weight))
    squares = cdist(new * rows.relevance.scale, [x[cluster == own].mean(0) for own in cluster], "sqeuclidean")
    heard = weight * ((squares + NEAR) / (squares + NEAR).min(1, keepdims=True)) ** -power
    return np.log(np.transpose([heard[:, y == label].sum(1) for label in range(3)]) / shares + 0.02)


@pytest.mark.parametrize("least_rows", [1, 3])
def test_clusters_vote_by_a_power_of_their_distance_and_a_left_out_row_moves_its_own(least_rows):
    rows, priors = training("neighbours", least_rows)
    cluster = clusters(rows.x * rows.relevance.scale, rows.y, least_rows)
    for power, (view, left_out) in zip((2.0, 4, 8, 16), VIEWS["neighbours"].fit(rows, priors), strict=True):
        np.testing.assert_allclose(view.score(NEW), vote(NEW, rows, cluster, rows.weight, power))
        others = rows.weight - np.diag(rows.taken)
        expected = [vote(rows.x[[row]], rows, cluster, others[row], power)[0] for row in range(SIZE)]
        np.testing.assert_allclose(left_out, expected, atol=1e-7)


@pytest.mark.parametrize("sizes", [(40, 50), (40, 1), (40, 1, 1), (40, 2, 2), (5, 1), (1, 1, 1, 2, 1)])
def test_no_cluster_is_too_small_however_small_a_class_is(sizes, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_CLUSTERED", 16)
    y = np.repeat(np.arange(len(sizes)), sizes)
    found = np.bincount(clusters(np.random.default_rng(0).normal(size=(len(y), 2)), y, 3))
    assert 3 <= found.min() <= found.max() <= 5


def test_clusters_are_the_near_rows_of_one_class():
    place, y = np.tile(np.arange(12) // 3, 2), np.arange(24) // 12
    found = clusters(10 * place[:, None] + np.random.default_rng(0).normal(size=(24, 2)), y, 3)
    assert len(set(found)) == len(set(zip(found, place, y, strict=True))) == 8


def test_the_process_is_the_subset_of_regressors_under_the_exponential_kernel(monkeypatch):
    """By equation 8.14 of Rasmussen and Williams."""
    monkeypatch.setattr("bayesnb.terms.views.base.NEAR", 1e-12)
    monkeypatch.setattr(process, "NEAR", 1e-12)
    rows, _ = training("linear")
    points = np.random.default_rng(2).normal(size=(10, 3))
    prior = process.Metric(np.array([0.3, 0.1, 0.5]), 0.2, np.array([0.5, 0.4, 0.1]), points)
    ((view, _),) = VIEWS["process"].fit(rows, [prior])
    kernel = Matern(1 / prior.scale, nu=0.5)
    weighted = kernel(points, rows.x) * rows.weight
    solution = np.linalg.solve(weighted @ kernel(rows.x, points) + 0.2 * kernel(points), weighted)
    expected = kernel(NEW, points) @ solution @ (rows.indicators - prior.mean)
    np.testing.assert_allclose(view.score(NEW), GAIN * expected, atol=1e-4)
    even = np.linalg.solve(kernel(points) + 0.2 * 10 / rows.weight.sum() * np.eye(10), kernel(points, NEW))
    np.testing.assert_allclose(
        view.variance(NEW)[:, 0] / view.amplitude[0], 1 - (kernel(points, NEW) * even).sum(0), atol=1e-4
    )


def test_the_process_stretches_the_column_that_matters():
    x = np.random.default_rng(0).normal(size=(200, 3))
    (prior,) = VIEWS["process"].priors(examples(x, 1 * (np.sin(3 * x[:, 1]) > 0)))
    assert prior.scale[1] > 5 * prior.scale[[0, 2]].max()


def test_the_trees_are_scikit_learns_and_score_a_row_only_if_they_grew_without_it(monkeypatch):
    grown, grow = {}, DecisionTreeClassifier.fit

    def noted(tree, x, y, weight, **options):
        grown[tree] = weight == 0
        return grow(tree, x, y, weight, **options)

    monkeypatch.setattr(DecisionTreeClassifier, "fit", noted)
    rows, priors = training("trees")
    ((view, left_out),) = VIEWS["trees"].fit(rows, priors)
    cells, new = ((x[:, rows.feature_order] * trees.GRID).round() for x in (rows.x, NEW))
    of_new, of_unseen = [], []
    for tree, unseen in grown.items():
        leaves = tree.apply(cells)
        assert np.unique(leaves, return_counts=True)[1].min() >= 3
        counts = (tree.apply(new)[:, None] == leaves) @ rows.labels
        of_new.append(counts / counts.sum(1, keepdims=True))
        counts = (leaves[:, None] == leaves) @ rows.labels - rows.indicators * rows.taken[:, None]
        of_unseen.append(np.where(unseen[:, None], counts / counts.sum(1, keepdims=True), np.nan))
    shares = (rows.class_counts + 1) / (rows.weight.sum() + 3)
    for found, proba in ((view.score(NEW), of_new), (left_out, of_unseen)):
        expected = np.log((np.nanmean(proba, 0) + 0.05 / 3) / (shares + 0.05 / 3))
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_words_are_ridge_regression_on_the_roots_of_their_shares():
    rows, prior, view = fitted("words")
    x = np.sqrt(rows.x.toarray() / rows.x.sum(1)[:, None])
    peer = Ridge(prior.noise, fit_intercept=False).fit(x, rows.indicators - prior.mean, rows.weight)
    np.testing.assert_allclose(view.score(rows.x), GAIN * peer.predict(x), atol=1e-9)
