"""Which rows train and which test."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesnb.messages import check_whole, quote


class Fold(NamedTuple):
    """Positions of rows, in order."""

    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Folding:
    """The arguments that say how to cut a table."""

    folds: Any = 5
    shuffle: bool = True
    seed: int = 0
    repeats: int = 1

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, least=0)
        check_whole("repeats", self.repeats)
        if not self._given:
            check_whole("folds", self.folds)
        if self.repeats > 1 and self._given:
            raise ValueError("repeats needs a number of folds. Use a splitter such as RepeatedKFold instead.")
        if self.repeats > 1 and (self.folds == 1 or not self.shuffle):
            raise ValueError("Every repeat would have the same folds. Use two or more shuffled folds.")

    @property
    def _given(self) -> bool:
        """Whether `folds` is a splitter or its splits, and not their number."""
        if isinstance(self.folds, str) or getattr(self.folds, "shape", None) == ():
            return False
        return hasattr(self.folds, "split") or isinstance(self.folds, Iterable)

    def cut(
        self, data: Any, y: np.ndarray, groups: np.ndarray | None, copies: np.ndarray | None = None
    ) -> list[Fold]:
        """Folds of the rows where `y` is not -1. No fold trains on a copy of a row that it tests."""
        rows = np.flatnonzero(y >= 0)
        if self._given:
            splits = self.folds.split(data, y, groups) if hasattr(self.folds, "split") else self.folds
            return _purged(_checked(splits, y >= 0, groups), copies)
        if self.folds == 1:
            return [Fold(rows, rows)]
        # Whole units are dealt out: groups, or else rows with their copies.
        together = copies if groups is None else groups
        unit = np.arange(len(rows)) if together is None else pd.factorize(together[rows])[0]
        labels = y[rows] if together is None else _commonest(y[rows], unit)
        if self.folds > len(labels):
            units = "groups" if groups is not None else "rows" if copies is None else "distinct rows"
            raise ValueError(
                f"folds is {self.folds}, but only {len(labels):,} {units} have a label. Use fewer folds."
            )
        sizes = np.bincount(unit) if groups is None else np.ones(len(labels), int)
        blocks = np.sort(np.arange(sizes.sum()) % self.folds)[sizes.cumsum() - sizes]
        rng = np.random.RandomState(self.seed % 2**32)
        deals = (
            _stratified(labels, self.folds, rng) if self.shuffle else blocks for _ in range(self.repeats)
        )
        folds = [
            Fold(rows[fold_of != fold], rows[fold_of == fold])
            for fold_of in (deal[unit] for deal in deals)
            for fold in np.unique(fold_of)
        ]
        return _purged(folds, copies)


def _purged(folds: list[Fold], copies: np.ndarray | None) -> list[Fold]:
    """Without the training rows that are copies of test rows. A row on both sides was meant to be."""
    if copies is None:
        return folds
    purged = [
        Fold(train[~np.isin(copies[train], copies[np.setdiff1d(test, train)])], test) for train, test in folds
    ]
    if not all(len(fold.train) for fold in purged):
        raise ValueError("A fold's training rows are all copies of its test rows. Give folds a number.")
    return purged


def _commonest(y: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each group's commonest class."""
    pairs = pd.DataFrame({"group": group, "y": y}).value_counts().index.to_frame(index=False)
    return pairs.drop_duplicates("group").sort_values("group").y.to_numpy()


def _stratified(y: np.ndarray, folds: int, rng: np.random.RandomState) -> np.ndarray:
    """Deal the rows out like cards, class after class, and then shuffle who got which within each class.

    These are the folds of scikit-learn's `StratifiedKFold`. That refuses a table whose classes are all
    smaller than `folds`, and importing it adds two fifths to the time that the command line takes to start.
    """
    by_appearance = pd.factorize(y)[0]
    ends = np.bincount(by_appearance).cumsum()[:-1]
    dealt = [rng.permutation(np.sort(hand)) for hand in np.split(np.arange(len(y)) % folds, ends)]
    fold_of = np.empty(len(y), int)
    fold_of[np.argsort(by_appearance, kind="stable")] = np.concatenate(dealt)
    return fold_of


def _checked(splits: Iterable[Any], counts: np.ndarray, groups: np.ndarray | None) -> list[Fold]:
    """A user's splits, less the rows that do not count, and less any split with nothing left to test."""
    rows, folds = np.arange(len(counts)), []
    for number, split in enumerate(splits):
        try:
            train, test = (np.sort(rows[list(part)]) for part in split)
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"Fold {number} must be (train, test), as positions among the {len(rows):,} rows, "
                f"not {quote(split)}."
            ) from None
        train, test = train[counts[train]], test[counts[test]]
        if not len(test):
            continue
        if not len(train):
            raise ValueError(f"Fold {number} has no labelled row to train on. Use other folds.")
        if not (np.diff(train).all() and np.diff(test).all()):
            raise ValueError(f"Fold {number} names a row twice. To count a row again, use sample_weight.")
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise ValueError(
                f"Fold {number} trains and tests on rows of the same group. Give folds a number, or a "
                "splitter that keeps groups whole, such as GroupKFold."
            )
        folds.append(Fold(train, test))
    if not folds:
        raise ValueError("No fold has a labelled row to test on. Use other folds.")
    return folds


def forward(times: Any, folds: int, groups: Any = None) -> list[Fold]:
    """Folds that each test on a stretch of time, and train on what came before it in other groups.

    They are those of scikit-learn's `TimeSeriesSplit`, cut on the distinct times.
    """
    moment, distinct = pd.factorize(times, sort=True)
    size = len(distinct) // (folds + 1)
    if not size:
        raise ValueError(
            f"{folds} folds forward in time need {folds + 1} different times, but there are only "
            f"{len(distinct)}. Use fewer folds."
        )
    group, cut = moment if groups is None else pd.factorize(groups)[0], []
    for start in range(len(distinct) - folds * size, len(distinct), size):
        test = np.flatnonzero((start <= moment) & (moment < start + size))
        train = np.flatnonzero((moment < start) & ~np.isin(group, group[test]))
        if not len(train):
            raise ValueError(
                "Every earlier row shares its group with a row under test, which leaves nothing to train on. "
                "Use either groups or time."
            )
        cut.append(Fold(train, test))
    return cut
