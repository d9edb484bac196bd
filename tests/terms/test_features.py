"""The numbers that the joint views read."""

import numpy as np

from bayesnb.terms.views.features import Features


def features_of(cells, is_level):
    features = Features.of(cells, np.ones(len(cells)), is_level)
    return lambda new: features((new - features.high) - features.low)[0]


def test_numbers_are_standard_rising_and_bounded_whatever_their_unit():
    x = np.sort(np.random.default_rng(0).lognormal(size=(500, 1)), axis=0)
    plain = features_of(x, [False])
    np.testing.assert_allclose([plain(x).mean(), plain(x).std()], [0, 1], atol=1e-9)
    assert (np.diff(plain(x)[:, 0]) >= 0).all()
    assert plain(np.array([[1e300]])) == plain(x[-1:])
    for moved in (1e200 * x, 1e-100 * x, x + 1e8):
        np.testing.assert_allclose(features_of(moved, [False])(moved), plain(x), atol=1e-6)


def test_any_two_levels_are_equally_far_apart():
    for codes in ([0, 1, 1, 1], [0, 0, 0, 1, 2, 2]):
        cells = np.array(codes, float)[:, None]
        x = features_of(cells, [True])(np.unique(cells)[:, None])
        np.testing.assert_allclose(np.linalg.norm(x - np.roll(x, 1, 0), axis=1), 2)


def test_a_gap_gets_about_its_regression_on_the_other_cells():
    cells = np.random.default_rng(0).normal(size=(5000, 4)) @ np.triu(np.ones((4, 4)))
    features, gapped = features_of(cells, [False] * 4), cells[:20] * [1, np.nan, np.nan, 1]
    x = features(cells)
    expected = x[:20, [0, 3]] @ np.linalg.lstsq(x[:, [0, 3]], x)[0]
    np.testing.assert_allclose(features(gapped), expected, atol=0.06)
    assert not features(np.full((1, 4), np.nan)).any()
