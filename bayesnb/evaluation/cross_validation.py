"""A table cut into folds, and methods' predictions and scores on each."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.counting import first_count
from bayesnb.data.identifiers import (
    columns_left_out,
    find_identifiers,
    has_weight,
    less_entries,
    less_identifiers,
    read_groups,
    without_columns,
)
from bayesnb.data.labels import (
    Training,
    as_index,
    check_is_classification,
    read_training,
    warn_of_unlabelled,
    without_placeholders,
)
from bayesnb.data.table import Table
from bayesnb.evaluation.differences import TEST_SHARE, in_column_order, index_of
from bayesnb.evaluation.estimators import Estimator, NaiveBayes, Split
from bayesnb.evaluation.folds import Fold, Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.inference.units import copies_in
from bayesnb.messages import held_warnings, warn
from bayesnb.methods import Point


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Rows, their folds, the methods to try on them, and the arguments of `fit` that those share."""

    training: Training  # rows with no label are here too, though in no fold
    groups: np.ndarray | None  # a number for each row
    folds: list[Fold]
    methods: dict[Any, Estimator]
    ties: str
    arguments: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        data: Any,
        target: Any,
        methods: dict[Any, Estimator],
        folding: Folding,
        groups: Any = None,
        ties: str = "first",
        families: Any = None,
        class_prior: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        missing: str = "ignore",
        strata: Any = None,
    ) -> "CrossValidation":
        training, table = read_training(data, target, sample_weight, classes), Table.of(data)
        training = without_placeholders(training) if classes is None else training
        check_is_classification(training, declared=classes is not None)
        if not any(isinstance(own, NaiveBayes) and own.takes_unlabelled for own in methods.values()):
            warn_of_unlabelled(int((training.y < 0).sum()), len(training.y))

        # A splitter counts in the user's rows, of which `training` lacks those of weight 0.
        kept, y = has_weight(table, sample_weight), np.full(len(table), -1)
        y[kept] = training.y
        group, group_column = (None, []) if groups is None else read_groups(table, groups, training, kept)

        left_out = columns_left_out(families, table.names)
        table.find(left_out, "named in families")
        training = without_columns(training, [name for name in group_column if name != strata] + left_out)
        families = less_entries(families, training.set_aside)
        for method in (own for own in methods.values() if isinstance(own, NaiveBayes)):
            method.check_strata(training, method.arguments.get("strata", strata))

        copies, place = _copies(training, families, methods), kept.cumsum() - 1
        cut = folding.cut(table.data, y, group, None if copies is None else copies[place])
        folds = [Fold(place[train], place[test]) for train, test in cut]
        group = None if group is None else group[kept]
        arguments = {"families": families, "class_prior": class_prior, "missing": missing, "strata": strata}
        return cls(training, group, folds, methods, ties, arguments)

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.training.y >= 0)

    def split(self, fold: Fold) -> Split:
        return Split(self.training, self.groups, self.arguments, fold)

    def predict(self, method: Estimator, split: Split) -> Predictions:
        weight = np.ones(len(split.test.y)) if split.test.weight is None else split.test.weight
        return Predictions(method.predict_proba(split), split.test.y, weight, self.ties)

    def predictions(self) -> Iterator[dict[Any, Predictions]]:
        """Fold by fold, each method's predictions of the test rows."""
        for split in map(self.split, self.folds):
            yield {name: self.predict(method, split) for name, method in self.methods.items()}

    def scores(self, predictions: Iterable[Mapping[Any, Predictions]]) -> pd.DataFrame:
        """The scores of each (method, fold)."""
        scores = [{(name,): own.scores() for name, own in fold.items()} for fold in predictions]
        return self.tabulate(scores, ["method"])

    def tabulate(self, scores: Sequence[Mapping[Any, dict[str, float]]], names: list[str]) -> pd.DataFrame:
        """One table from each fold's scores by key. `names` are those of the keys' parts."""
        shares = np.array([len(fold.test) for fold in self.folds]) / len(self.labelled)
        rows = {
            (*key, fold): own[key] | {TEST_SHARE: shares[fold]}
            for key in scores[0]
            for fold, own in enumerate(scores)
        }
        levels = dict(zip([*names, "fold"], map(as_index, zip(*rows, strict=True)), strict=True))
        return in_column_order(pd.DataFrame(rows.values(), index_of(levels)))


def _copies(training: Training, families: Any, methods: dict[Any, Estimator]) -> np.ndarray | None:
    """For each row, a number that only its copies share, by the columns as the first method reads them."""
    first = next(iter(methods.values()))
    if isinstance(first, NaiveBayes):
        families = less_entries(first.arguments.get("families", families), training.set_aside)
    labelled = training.keep(training.y >= 0)
    with held_warnings():  # the fits give them again
        if len(find_identifiers(training.table, families)) < len(training.table.names):
            families = less_identifiers(training.table, families)
        found = copies_in(*first_count(labelled, Point(), families))
    if found is None:
        return None
    copies = np.full(len(training.y), -1)
    copies[training.y >= 0] = found
    return copies


class EachWarningOnce:
    """Hold warnings back, and then give the first of each kind: folds differ only in the particulars."""

    def __enter__(self) -> None:
        self._holder = held_warnings()
        self._held = self._holder.__enter__()

    def __exit__(self, failure: Any, *details: Any) -> None:
        self._holder.__exit__(failure, *details)
        kinds: dict[str, str] = {}
        for message in [] if failure else self._held:
            kinds.setdefault(re.sub(r"(?<!\S)\d[\d,.]*", "", message.partition(": ")[0]), message)
        for message in kinds.values():
            warn(message)
