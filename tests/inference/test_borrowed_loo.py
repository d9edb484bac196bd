"""Leave-one-out where a class borrows the density of the others."""

import numpy as np
import pytest

import bayesnb as bnb


def test_what_a_class_borrows_lacks_the_row_too():
    """Class 0 has no values, and class 1 has a single one."""
    x, y = np.array([np.nan, np.nan, 1, np.nan, 0, 1, 2, 30])[:, None], np.repeat([0, 1, 2], [2, 2, 4])

    def fit(weight):
        family = bnb.Gaussian(loc=0, scale=1)
        return bnb.fit(x, y, method="posterior", families=family, sample_weight=weight)

    expected = [fit(1 - own).predict_log_proba(x).iloc[row, y[row]] for row, own in enumerate(np.eye(8))]
    assert fit(None).loo(x, y).tolist() == pytest.approx(expected)
    assert fit(None).state.loo(x, y).tolist() == pytest.approx(expected, rel=1e-4)
