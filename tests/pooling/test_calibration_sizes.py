"""The calibrated method with few rows, and with many classes."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import spatial, special

import bayesnb as bnb
from bayesnb.pooling.negatives import draw_negatives
from bayesnb.pooling.pool import Labels


def wide(num_rows, seed, shift):
    rng = np.random.default_rng(seed)
    y = np.arange(num_rows) % 2
    return rng.normal(shift * y[:, None], size=(num_rows, 30)), y


@pytest.mark.parametrize(("signal", "most"), [(0.35, 1), (0.8, 0.96)])
def test_sets_cover_when_few_rows_chose_among_many_columns(signal, most):
    """A model that finds next to nothing rightly keeps both classes."""
    (new, truth), covered = wide(1000, 99, signal), []
    for seed in range(5):
        model = bnb.fit(*wide(40, seed, signal), method="calibrated")
        covered.append(model.predict_set(new, allow_empty=True).to_numpy()[range(1000), truth].mean())
    assert 0.87 < np.mean(covered) <= most


def test_few_rows_of_noise_give_little_more_than_the_class_shares():
    new, truth = wide(1000, 99, 0)
    models = (bnb.fit(*wide(30, seed, 0), method="calibrated") for seed in range(5))
    losses = [-model.predict_log_proba(new).to_numpy()[range(1000), truth].mean() for model in models]
    assert np.mean(losses) < np.log(2) + 0.03


def test_folds_depend_on_neither_the_order_of_rows_nor_how_copies_are_written():
    rng = np.random.default_rng(0)
    y = np.arange(24) % 3
    table = pd.DataFrame({"x": rng.normal(y), "level": rng.choice(list("pq"), 24), "y": y})
    weight = rng.integers(1, 4, 24)
    weighted = bnb.fit(table, "y", method="calibrated", sample_weight=weight)
    copied = bnb.fit(
        table.loc[table.index.repeat(weight)].sample(frac=1, random_state=0), "y", method="calibrated"
    )
    np.testing.assert_allclose(weighted.predict_proba(table), copied.predict_proba(table), atol=1e-7)
    pd.testing.assert_frame_equal(weighted.predict_set(table), copied.predict_set(table))


def test_sampled_classes_estimate_the_sum_over_all_classes_at_another_temperature():
    rng = np.random.default_rng(0)
    scores = np.tile(2 * rng.normal(size=(300, 1)), 2000)
    labels = Labels(np.full(2000, 7), np.ones(2000), np.full(scores.shape, -np.log(300)))
    classes, fewer = draw_negatives(scores, labels, 15, seed=0)
    odds = np.exp(fewer.log_proba(0.3 * np.take_along_axis(scores, classes, 0)))[0] ** -1
    assert odds.mean() == pytest.approx(1 / special.softmax(0.3 * scores[:, 0])[7], rel=0.03)


def test_a_thousand_classes_are_calibrated_in_little_memory():
    rng = np.random.default_rng(0)
    centres, y = 3 * rng.normal(size=(1000, 4)), np.arange(31_000) % 1000
    x = rng.normal(centres[y])
    train, new = np.tile(x[1000:], 2), np.tile(x[:1000], 2)  # each column twice
    tracemalloc.start()
    model = bnb.fit(train, y[1000:], method="calibrated")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 40 * 1000 * 500  # less than a score for each view, class and sampled row
    assert len(pickle.dumps(model._fit.pool)) < 10**5  # nothing in it is square in the classes
    best = special.log_softmax(-spatial.distance.cdist(x[:1000], centres, "sqeuclidean") / 2, axis=1)
    assert np.diag(best - model.predict_log_proba(new)).mean() < 0.15
    assert np.diag(model.predict_set(new, allow_empty=True)).mean() == pytest.approx(0.9, abs=0.04)


def test_of_very_many_columns_those_that_tell_most_get_histograms(monkeypatch):
    monkeypatch.setattr("bayesnb.pooling.calibrated.MAX_CUT_COLUMNS", 2)
    x, y = wide(1000, 0, 0)
    x[:, 7] += y * (x[:, 7] > 0) * 3  # in its mean, and in more than that
    x[:, 20] = np.where(y, np.sign(x[:, 20]) * 2 + x[:, 20] / 9, x[:, 20])  # in its spread alone
    table = bnb.fit(x, y, method="calibrated").summary()
    assert set(table.column[table.family.str.contains("Binned", na=False)]) == {7, 20}
