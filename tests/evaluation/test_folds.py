import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold

from bayesnb.evaluation.folds import cut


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
