"""Each step of the recipe by itself, against SciPy or a sum by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesnb as bnb
from bayesnb.data.labels import read_training
from bayesnb.inference.calibration import PoolPosterior
from bayesnb.inference.uncertainty import of_draws
from bayesnb.model.fitting import first_fit
from bayesnb.pooling import crossfit, unlabelled
from bayesnb.pooling.calibrated import calibrated
from bayesnb.pooling.pool import Labels, NormalPrior, Pool, temperature
from bayesnb.pooling.prior import Screening, marginal_gains, weight_prior
from bayesnb.pooling.sample import SamplePlan, draw_sample
from bayesnb.pooling.scores import view_scores
from bayesnb.pooling.views import histogram_edges, with_linear_views

Y = np.arange(80) % 2
LABELS = Labels(Y, np.ones(80), np.full((2, 80), np.log(0.5)))


def view(seed, signal=1.0):
    """Scores of two classes, less the best."""
    odds = np.random.default_rng(seed).normal(signal * (2 * Y - 1))
    return np.stack([-odds, odds]).clip(max=0)


def log_likelihood(scores, y=Y):
    return special.log_expit((scores[1] - scores[0]) * (2 * y - 1)).sum()


def sampled(table, groups=None, families=None):
    counted = first_fit(read_training(table, "y"), bnb.Calibrated(), families, None)
    return draw_sample(*counted, groups)


def normals(size, seed=0, shift=1.0):
    y = np.arange(size) % 2
    return pd.DataFrame({"x": np.random.default_rng(seed).normal(shift * y), "y": y})


def test_a_view_alone_gets_the_best_weight_of_the_grid():
    scores = 3 * view(0, 0.3)
    expected = {0.4**k: log_likelihood(0.4**k * scores) + 80 * np.log(2) for k in range(7)}
    found = Screening.of(marginal_gains(scores[None], LABELS), np.zeros(1, int))
    assert found.weight.item() == max(expected, key=expected.get) < 1
    assert found.gain.item() == pytest.approx(max(expected.values()))


def test_inclusion_is_the_posterior_over_all_subsets_of_columns():
    """Under a uniform share, none, one given and both of two columns have 1/3, 1/6 and 1/3."""
    first, second = np.exp([3 - 1.5, 0.5 - 1.5])
    total = 0.2 / 0.8 + 1 / 3 + first / 6 + second / 6 + first * second / 3
    found = Screening.of(np.array([[2.0], [4], [0.5]]), np.array([7, 7, 9])).inclusion
    np.testing.assert_allclose(
        found, (np.array([first, first, second]) / 6 + first * second / 3) / total, rtol=2e-3
    )


def test_the_temperature_is_the_mode_under_a_log_normal_prior():
    def loss(log_t):
        scores = np.exp(log_t) * view(0)
        return -(80.5 * log_likelihood(scores) + 0.5 * log_likelihood(scores, 1 - Y)) / 81 + log_t**2 / 2

    assert temperature(view(0), LABELS)[0] == pytest.approx(
        np.exp(optimize.minimize_scalar(loss).x), rel=2e-3
    )


def test_copies_share_the_prior_of_one_and_an_opposite_view_takes_none_of_it():
    def prior(*scores, weight=0.1, inclusion=1.0):
        ones = np.ones(len(scores))
        return weight_prior(np.stack(scores), LABELS, Screening(weight * ones, ones, inclusion * ones), True)

    # A weight of 0.1 is far too little, so the temperature is at its bound of 2.
    one, four = prior(view(0)), prior(*[view(0)] * 4)
    np.testing.assert_allclose([one.loc[0], four.loc[:4].sum()], 2 / 3 * 2 * 0.1)
    np.testing.assert_allclose([one.scale[0], np.linalg.norm(four.scale[:4])], 2 / 3 * 2 * 0.1**0.5)
    assert prior(view(0), inclusion=0.25).scale[0] == pytest.approx(one.scale[0] / 4)
    assert one.scale[1:].tolist() == [0.5, 0.5]
    opposed = prior(view(0), view(0)[::-1], weight=1.0)
    assert opposed.loc[0] == pytest.approx(opposed.scale[0])


def test_one_observation_of_a_counted_row_is_held_out_as_one_of_its_copies_is():
    prior, thrice = NormalPrior.of(np.ones(1), np.ones(1), 2, 0.5), np.tile(np.arange(80), 3)
    counted = Pool(view(0)[None], replace(LABELS, weight=np.full(80, 3.0), one=1 / 3), prior)
    listed = Pool(
        view(0)[None, :, thrice], Labels(Y[thrice], np.ones(240), LABELS.log_prior[:, thrice]), prior
    )
    np.testing.assert_allclose(counted.held_out, listed.held_out[:, :80])


def test_a_level_that_no_other_row_has_says_nothing():
    fit, sample = sampled(pd.DataFrame({"x": list("aaabbbc"), "y": [0, 0, 0, 1, 1, 0, 0]}))
    is_rare = sample.cells(fit.terms[0])[:, 0] == 2
    assert (np.ptp(view_scores(fit, sample)[0], axis=0) > 0).tolist() == (~is_rare).tolist()
    others = sample.batch.take(np.flatnonzero(~is_rare))
    without = replace(fit, terms=others.count(fit.terms))
    assert (np.ptp(crossfit.evidence_of_new(without, sample.rows.x), axis=0) > 0).tolist() == (
        ~is_rare
    ).tolist()


def test_a_row_leaves_the_covariance_that_its_class_shares_with_others():
    table, family = normals(12).assign(z=normals(12, seed=1).x), bnb.MultivariateGaussian("shared")
    fit, sample = sampled(table, families=family)
    found = sample.labels(fit).log_proba(view_scores(fit, sample)[0])[sample.y, range(12)]
    expected = bnb.fit(table, "y", method="posterior", families=family).loo(table, "y")
    np.testing.assert_allclose(np.sort(found), np.sort(expected))


@pytest.mark.parametrize("repeats", [False, True])
def test_words_are_damped_only_where_they_repeat_their_evidence(repeats):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    shares = np.array([[0.35, 0.35, 0.15, 0.15], [0.15, 0.15, 0.35, 0.35]])[y]
    lengths = rng.choice([1, 12], 600)
    counts = (
        rng.multinomial(lengths, shares) if not repeats else rng.multinomial(2, shares) * lengths[:, None]
    )
    model = bnb.fit(counts, y, method="calibrated", families=bnb.Multinomial())
    assert model._fit.terms[0].damping == (0.5 if repeats else 0)


def test_a_column_of_numbers_is_tried_as_two_normals_and_three_histograms():
    fit, sample = sampled(normals(500))
    further = [own[0].__name__ for _, own in calibrated(fit, sample, sample.batch.count).pool.views if own]
    assert sorted(further) == ["Binned"] * 3 + ["Gaussian"]


def test_a_group_with_one_label_weighs_as_one_row_however_large():
    groups = np.arange(20).repeat([1, 1, 9, 9] * 5)
    sample = sampled(normals(100).assign(y=groups % 2), groups)[1]
    totals = np.bincount(sample.groups, sample.weight)
    np.testing.assert_allclose(totals, totals.mean())


def test_the_misfit_spans_too_few_directions_to_tell_its_rows_and_fades_with_more():
    model = bnb.fit(normals(12).assign(z=normals(12, seed=1).x), "y", method="calibrated")
    misfit = model._fit.pool.misfit
    assert (misfit.variance[0] < misfit.variance[0].max() - 1e-12).sum() == 4
    later = model.update(normals(36, seed=2).assign(z=0.0), "y")._fit.pool.misfit
    np.testing.assert_allclose(later.mean, misfit.mean / 4)
    np.testing.assert_allclose(later.variance + later.mean**2, misfit.variance + misfit.mean**2)


def test_histograms_have_equal_shares_and_the_third_is_shifted():
    fine, coarse, shifted = histogram_edges(np.arange(1000.0), np.ones(1000))
    np.testing.assert_allclose(fine, np.arange(50, 1000, 50), atol=1)
    np.testing.assert_allclose(coarse, np.arange(1, 6) * 1000 / 6, atol=1.5)
    np.testing.assert_allclose(shifted, (np.arange(6) + 0.5) * 1000 / 6, atol=1.5)


def test_the_linear_view_has_linear_discriminants_log_odds():
    table = normals(2000).assign(x=lambda table: table.x * (1 + table.y))
    fit = with_linear_views(sampled(table)[0])
    odds = np.diff(fit.densities[1].by_block(np.array([[-2.0], [0], [2]]))[:, 0]).ravel()
    by_class = table.groupby("y").x
    np.testing.assert_allclose(
        np.diff(odds), 2 * by_class.mean().diff()[1] / by_class.var().mean(), rtol=0.03
    )


def test_a_sampled_row_stands_for_those_that_were_passed_over():
    rng, weight = np.random.default_rng(0), np.linspace(0.1, 3, 40) ** 3
    plan, totals = SamplePlan(10, np.array([10]), np.ones(1)), np.zeros(40)
    for _ in range(2000):
        picked, worth = plan.pick(np.zeros(40, int), weight, 1 - rng.random(40), 40)
        totals[picked] += worth / 2000
    np.testing.assert_allclose(totals.reshape(2, 20).sum(1), weight.reshape(2, 20).sum(1), rtol=0.06)


def test_folds_hold_each_class_evenly_and_each_group_whole():
    sample = sampled(normals(40))[1]
    assert (sample.folds(5) @ np.eye(2)[sample.batch.y] == 4).all()
    sample = sampled(normals(40), groups=np.arange(40) // 4)[1]
    assert sorted((sample.folds(5) @ np.eye(10)[sample.batch.groups]).ravel()) == [0] * 40 + [4] * 10


def test_a_row_is_left_out_of_its_class_share():
    fit, sample = sampled(normals(5))
    own = np.exp(sample.labels(fit).log_prior)[sample.y, range(5)]
    np.testing.assert_allclose(own, np.where(sample.y, 2 / 6, 3 / 6))


def test_with_few_rows_the_score_is_multiplied_by_the_probability_of_a_signal():
    fit, sample = sampled(normals(30, seed=1, shift=0.6))
    refits = crossfit.Refits(fit, sample)
    scores, y = refits.scores(lambda *counted: calibrated(*counted).fit), refits.validation.y
    factor = np.mean([np.exp(log_likelihood(t * scores, y)) * 2**30 for t in np.linspace(0.2, 1, 17)])
    whole, found = (
        calibrated(fit, sample, sample.batch.count),
        crossfit.shrunk(calibrated, refits, sample.batch.count),
    )
    expected = factor / (1 + factor)
    assert 0.1 < expected < 0.95
    np.testing.assert_allclose(found.fit.terms[0].weight, expected * whole.fit.terms[0].weight)
    np.testing.assert_allclose(found.fit.offsets, expected * whole.fit.offsets)
    np.testing.assert_allclose(found.held_out, expected * scores)
    assert crossfit.are_few(fit, sample) and not crossfit.are_few(*sampled(normals(100)))


@pytest.mark.parametrize(("multiple", "copies"), [(2, 1), (16, 1), (2, 12)])
def test_rows_with_no_label_join_classes_by_their_tempered_probabilities(multiple, copies):
    """Many copies of the column spread the scores by more than 4, which is then tempered away."""
    x, y = np.r_[0, 0, 0, 1, 1, 1, [0] * 8, [1] * 12], np.r_[0, 0, 0, 0, 1, 1, [0] * 20]
    training = read_training(np.tile(x[:, None], copies), y)
    counted, rows = first_fit(training, bnb.Posterior(), bnb.Categorical(concentration=1), None)
    labelled = rows.take(np.arange(6))
    fit = replace(counted, terms=labelled.count(counted.terms), class_counts=labelled.class_counts)
    others = unlabelled.Unlabelled(rows.x.take(np.arange(6, 26)), np.ones(20))

    counts = known = np.array([[3, 1], [0, 2]])
    for _ in range(8):
        odds = copies * np.diff(np.log((counts + 1) / (counts + 1).sum(1, keepdims=True)), axis=0)[0]
        second = special.expit(odds * min(4 / np.std(odds[x[6:]] / 2), 1) + np.log(3 / 5))
        counts = known + min(6 * multiple, 20) * np.stack([1 - second, second]) * [0.4, 0.6]
    np.testing.assert_allclose(unlabelled.maximised(fit, others, multiple).class_counts, counts.sum(1))


def test_the_ends_and_entropies_of_draws_are_numpys_and_scipys():
    drawn = np.random.default_rng(0).dirichlet([5, 2, 1], (4, 39))
    proba, scores = drawn.mean(1), np.log(drawn / drawn.max(2, keepdims=True)).transpose(2, 0, 1)
    found = of_draws(scores, proba, np.zeros(4, int), 0.8)
    ends = np.quantile(drawn[..., 0], [0.1, 0.9], 1, method="weibull")
    np.testing.assert_allclose([found["lower"], found["upper"]], ends)
    np.testing.assert_allclose(found["aleatoric"], stats.entropy(drawn, axis=2).mean(1))


def test_the_pools_doubt_and_a_rows_own_error_have_their_stated_sizes():
    precision, rng = np.diag([6.0, 50, 50]), np.random.default_rng(0)
    pool = PoolPosterior(
        blocks=(0,), has_offsets=True, precision=precision, misfit=None, nugget=2.0, relative=0.0
    )
    # The factor on a weight of 2 has the precision 1 + 4 · 6, and the offsets' difference that of one.
    odds = np.diff(
        pool.shared_draws((), np.array([2.0]), rng, 20_000)((), np.array([[0.0, 0], [0, 3]])), axis=0
    )
    np.testing.assert_allclose(odds[0].var(1), [1 / 50, 1 / 50 + 9 / 25], rtol=0.04)
    scores = np.broadcast_to([[[0.0]], [[1.5]]], (2, 1, 20_000))
    odds = np.diff(pool.with_own_errors(scores, rng, 1), axis=0)
    assert odds.var() == pytest.approx(2, rel=0.04)
    assert special.expit(odds).mean() == pytest.approx(special.expit(1.5), abs=0.01)
    odds = np.diff(replace(pool, nugget=0.0, relative=0.3).with_own_errors(scores, rng, 1), axis=0)
    assert np.log(odds).std() == pytest.approx(0.3, rel=0.04)
