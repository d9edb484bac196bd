"""Which rows train and which test."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnb.options import check_whole


class Fold(NamedTuple):
    """Positions of rows."""

    train: np.ndarray
    test: np.ndarray


def cut(y: np.ndarray, folds: int, shuffle: bool, seed: int) -> list[Fold]:
    """Stratified folds, or without `shuffle` contiguous ones. A single fold tests on its training rows."""
    check_whole("folds", folds)
    check_whole("seed", seed, least=0)
    rows = np.arange(len(y))
    if folds > len(y):
        raise ValueError(f"folds is {folds}, but only {len(y):,} rows have a label. Use fewer folds.")
    if folds == 1:
        return [Fold(rows, rows)]
    fold_of = _stratified(y, folds, seed) if shuffle else np.sort(rows % folds)
    return [Fold(rows[fold_of != fold], rows[fold_of == fold]) for fold in range(folds)]


def _stratified(y: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Deal the rows out like cards, class after class, and then shuffle who got which within each class.

    These are the folds of scikit-learn's `StratifiedKFold`. That refuses a table whose classes are all
    smaller than `folds`, and importing it takes longer than a small comparison does.
    """
    rng, by_appearance = np.random.RandomState(seed % 2**32), pd.factorize(y)[0]
    ends = np.bincount(by_appearance).cumsum()[:-1]
    dealt = [rng.permutation(np.sort(hand)) for hand in np.split(np.arange(len(y)) % folds, ends)]
    fold_of = np.empty(len(y), int)
    fold_of[np.argsort(by_appearance, kind="stable")] = np.concatenate(dealt)
    return fold_of
