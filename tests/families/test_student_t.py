"""The Student-t family, against SciPy."""

import numpy as np
from scipy import stats

import bayesnb as bnb


def test_with_many_rows_a_point_fit_is_scipys():
    y = np.arange(6000) % 2
    x = 5 * y + (1 + y) * np.random.default_rng(0).standard_t(3, len(y))
    new = np.array([[-8.0], [0], [2], [5], [30]])
    # SciPy's optimiser stalls from its default start, so it begins at the truth.
    fits = [stats.t.fit(x[y == c], 3, loc=5 * c, scale=1 + c) for c in range(2)]
    expected = np.hstack([stats.t.logpdf(new, *fit) for fit in fits]) + np.log(0.5)
    found = bnb.fit(x[:, None], y, families=bnb.StudentT()).predict_joint_log_proba(new)
    np.testing.assert_allclose(found, expected, rtol=0.01)
