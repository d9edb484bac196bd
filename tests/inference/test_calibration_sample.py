"""The sample of rows on which the weights are learned, and the scores that it gets."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb
from bayesnb.data.labels import read_training
from bayesnb.inference.calibration import SamplePlan, Subsample
from bayesnb.inference.calibration.scores import view_scores
from bayesnb.model.fitting import first_fit


def counted(table, method, families=None, weight=None):
    return first_fit(read_training(table, "y", weight, None), method, families, None)


@pytest.mark.parametrize("weighted", [False, True])
def test_partitions_pick_the_rows_that_one_machine_picks(weighted):
    rng = np.random.default_rng(0)
    y, weight = rng.choice(3, 2000, p=[0.9, 0.09, 0.01]), rng.uniform(0.1, 3, 2000) ** weighted
    fit, _ = counted(pd.DataFrame({"x": 1.0, "y": y}), bnb.Calibrated(max_rows=200), weight=weight)
    plan, parts = SamplePlan.of(fit, len(y)), []
    for start, stop in pairwise([0, 1, 1, 700, 1990, 2000]):
        before = np.bincount(y[:start], weight[:start], 3)
        positions, worth = plan.pick(y[start:stop], weight[start:stop], before)
        parts.append([positions + start, worth])
    positions, worth = plan.pick(y, weight)
    np.testing.assert_allclose(np.hstack(parts), [positions, worth])
    assert len(positions) <= 203
    np.testing.assert_allclose(np.bincount(y[positions], worth), 200 * np.bincount(y, weight) / weight.sum())


def test_rows_that_repeat_in_a_cycle_are_sampled_evenly():
    fit, rows = counted(pd.DataFrame({"x": 1.0, "y": np.zeros(4000, int)}), bnb.Calibrated(max_rows=1000))
    positions, _ = SamplePlan.of(fit, 4000).pick(rows.y, None)
    np.testing.assert_allclose(np.bincount(positions % 4), 250, atol=45)


def test_kernel_scores_are_those_of_the_other_rows():
    """The row at 30 is so far from the rest that its own kernel is all of its density."""
    x, y = np.array([0, 0, 1, 2.5, 30, 1, 2, 4]), np.repeat([0, 1], [5, 3])
    fit, rows = counted(pd.DataFrame({"x": x, "y": y}), bnb.Calibrated(), bnb.KernelDensity(bandwidth=2))
    scores = view_scores(fit, Subsample(rows, np.arange(8), np.ones(8)))[0]
    for row in range(8):
        first, second = (
            stats.norm.pdf(x[row], x[(y == c) & (np.arange(8) != row)], 2).mean() for c in (0, 1)
        )
        assert scores[0, row] - scores[1, row] == pytest.approx(np.log(first / second))
