import numpy as np
import pytest
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, TimeSeriesSplit

from bayesnb.evaluation.folds import Folding, forward


def cut(y, *options, groups=None):
    return Folding(*options).cut(None, y, groups)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("seed", range(12))
def test_shuffled_folds_are_scikit_learns(seed):
    rng, folds = np.random.default_rng(seed), 2 + seed % 6
    y = rng.choice(9, 80 + seed, p=rng.dirichlet(np.full(9, 0.4)))
    expected = StratifiedKFold(folds, shuffle=True, random_state=seed).split(y, y)
    np.testing.assert_equal([tuple(fold) for fold in cut(y, folds, True, seed)], list(expected))


def test_classes_smaller_than_the_number_of_folds_are_spread_over_them():
    y = np.repeat([0, 1, 2], 2)
    tests = [fold.test for fold in cut(y, 5, True, 0)]
    assert sorted(np.concatenate(tests)) == list(range(6))
    assert all(0 < len(test) == len(set(y[test])) for test in tests)


def test_unshuffled_folds_are_array_splits_blocks():
    np.testing.assert_equal(
        [f.test for f in cut(np.zeros(23, int), 5, False, 0)], np.array_split(range(23), 5)
    )


def test_repeats_are_scikit_learns():
    y = np.random.default_rng(0).integers(3, size=40)
    expected = RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=7).split(y, y)
    np.testing.assert_equal([tuple(fold) for fold in cut(y, 4, True, 7, 3)], list(expected))


@pytest.mark.parametrize("shuffle", [False, True])
def test_groups_stay_whole(shuffle):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(range(12), rng.integers(3, 7, 12)))
    folds = cut(groups % 3, 4, shuffle, 0, groups=groups)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(groups)))
    for train, test in folds:
        assert (len(set(groups[train])), len(set(groups[test]))) == (9, 3)
        assert not shuffle or set(groups[test] % 3) == {0, 1, 2}


def test_forward_folds_are_scikit_learns_on_the_distinct_times():
    np.testing.assert_equal(
        [tuple(f) for f in forward(np.arange(23), 4)], list(TimeSeriesSplit(4).split(range(23)))
    )
    times = np.array([30, 10, 20, 10, 30, 20])
    np.testing.assert_equal([tuple(f) for f in forward(times, 2)], [([1, 3], [2, 5]), ([1, 2, 3, 5], [0, 4])])
    by_patient = forward(times, 2, np.array(list("aabcdb")))
    np.testing.assert_equal([fold.train for fold in by_patient], [[1, 3], [2, 3, 5]])
