"""The sample of rows on which the weights are learned, and the scores that it gets."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb
from bayesnb.data.labels import read_training
from bayesnb.model.fitting import first_fit
from bayesnb.pooling.sample import Sample, draw_sample
from bayesnb.pooling.scores import view_scores


def counted(table, method, families=None, weight=None):
    return first_fit(read_training(table, "y", weight, None), method, families, None)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_stands_for_the_table_and_favours_rare_classes(weighted):
    rng = np.random.default_rng(0)
    y, weight = rng.choice(3, 2000, p=[0.9, 0.09, 0.01]), rng.uniform(0.1, 3, 2000) ** weighted
    table = pd.DataFrame({"x": rng.normal(size=2000), "y": y})
    fit, sample = draw_sample(*counted(table, bnb.Calibrated(max_rows=200), weight=weight))
    assert 200 <= len(sample.y) <= 203
    assert (sample.y == 2).sum() >= 12
    np.testing.assert_allclose(
        np.bincount(sample.y, sample.weight), 200 * fit.class_counts / fit.class_counts.sum()
    )


def test_rows_that_repeat_in_a_cycle_are_sampled_evenly():
    table = pd.DataFrame({"x": np.arange(4000) + 0.5, "y": 0})
    fit, sample = draw_sample(*counted(table, bnb.Calibrated(max_rows=1000)))
    np.testing.assert_allclose(np.bincount(sample.cells(fit.terms[0])[:, 0].astype(int) % 4), 250, atol=45)


def test_kernel_scores_are_those_of_the_other_rows():
    """The row at 30 is so far from the rest that its own kernel is all of its density."""
    x, y = np.array([0, 0, 1, 2.5, 30, 1, 2, 4]), np.repeat([0, 1], [5, 3])
    fit, rows = counted(pd.DataFrame({"x": x, "y": y}), bnb.Calibrated(), bnb.KernelDensity(bandwidth=2))
    scores = view_scores(fit, Sample(rows, np.arange(8), np.ones(8), np.ones((8, 1)), np.ones(8)))[0]
    for row in range(8):
        first, second = (
            stats.norm.pdf(x[row], x[(y == c) & (np.arange(8) != row)], 2).mean() for c in (0, 1)
        )
        assert scores[0, row] - scores[1, row] == pytest.approx(np.log(first / second))
