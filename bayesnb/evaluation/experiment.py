"""A table cut into folds, and the predictions that methods make for one fold."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.counting import first_count
from bayesnb.data.groups import (
    columns_left_out,
    has_weight,
    less_entries,
    less_identifiers,
    read_groups,
    without_columns,
)
from bayesnb.data.identifiers import find_identifiers
from bayesnb.data.labels import Training, check_is_classification, read_training, warn_of_unlabelled
from bayesnb.data.table import Table
from bayesnb.evaluation.contenders import Arguments, Contender, Contenders
from bayesnb.evaluation.folds import Fold, Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.inference import scoring
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import copies_in
from bayesnb.messages import held_warnings, warn
from bayesnb.methods import Method, Point
from bayesnb.model.fitting import first_fit, infer
from bayesnb.terms.rows import Rows


@dataclass(frozen=True, eq=False)
class Experiment:
    """Rows, their folds, the methods to try on them, and the options that those share."""

    training: Training  # rows with no label are here too, though in no fold
    groups: np.ndarray | None  # a number for each row
    folds: list[Fold]
    methods: Contenders
    ties: str
    families: Any
    class_prior: Any
    missing: str

    @classmethod
    def of(
        cls,
        data: Any,
        target: Any,
        methods: Contenders,
        folding: Folding,
        groups: Any = None,
        ties: str = "first",
        families: Any = None,
        class_prior: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        missing: str = "ignore",
    ) -> "Experiment":
        training, table = read_training(data, target, sample_weight, classes), Table.of(data)
        check_is_classification(training, declared=classes is not None)
        if not any(isinstance(own, Arguments) and own.takes_unlabelled for own in methods.values()):
            warn_of_unlabelled(int((training.y < 0).sum()), len(training.y))

        # A splitter counts in the user's rows, of which `training` lacks those of weight 0.
        kept, y = has_weight(table, sample_weight), np.full(len(table), -1)
        y[kept] = training.y
        group, group_column = (None, []) if groups is None else read_groups(table, groups, training, kept)

        left_out = columns_left_out(families, table.names)
        table.find(left_out, "named in families")
        training = without_columns(training, group_column + left_out)
        families = less_entries(families, training.set_aside)

        copies, place = _copies(training, families, methods), kept.cumsum() - 1
        cut = folding.cut(table.data, y, group, None if copies is None else copies[place])
        folds = [Fold(place[train], place[test]) for train, test in cut]
        group = None if group is None else group[kept]
        return cls(training, group, folds, methods, ties, families, class_prior, missing)

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.training.y >= 0)

    def rows(self, positions: np.ndarray) -> Training:
        """These rows, with all classes declared."""
        return self.training.keep(np.bincount(positions, minlength=len(self.training.y)) > 0)

    def arguments_under(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """The shared arguments of `fit`, with a method's own in their place."""
        families = less_entries(own.get("families", self.families), self.training.set_aside)
        families = less_identifiers(self.training.table, families)
        return {"class_prior": self.class_prior, "missing": self.missing, **own, "families": families}

    def trial(self, fold: Fold) -> "Trial":
        groups = None if self.groups is None else self.groups[np.sort(fold.train)]
        return Trial(self, fold, self.rows(fold.train), self.rows(fold.test), groups)

    def predictions(self) -> Iterator[dict[Any, Predictions]]:
        """Fold by fold, each method's predictions of the test rows."""
        for trial in map(self.trial, self.folds):
            yield {name: trial.predict(method) for name, method in self.methods.items()}


def _copies(training: Training, families: Any, methods: Contenders) -> np.ndarray | None:
    """For each row, a number that only its copies share, by the columns as the first method reads them."""
    first = next(iter(methods.values()))
    if isinstance(first, Arguments):
        families = less_entries(first.given.get("families", families), training.set_aside)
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


def _features(table: Table) -> Any:
    """The chosen columns alone, as a user would pass them."""
    if len(table.positions) == table.data.shape[1]:
        return table.data
    if table.sparse:
        return table.data[:, list(table.positions)]
    return pd.DataFrame(table.data).iloc[:, list(table.positions)]


@dataclass(frozen=True, eq=False)
class Trial:
    """One fold. Its rows are read and counted once, however many methods are fitted."""

    experiment: Experiment
    fold: Fold
    train: Training
    test: Training
    groups: np.ndarray | None  # of the training rows

    @cached_property
    def train_features(self) -> Any:
        return _features(self.train.table)

    @cached_property
    def test_features(self) -> Any:
        return _features(self.test.table)

    def with_unlabelled(self) -> "Trial":
        """With the rows that have no label among the training rows, unless their group is under test."""
        run = self.experiment
        extra = np.flatnonzero(run.training.y < 0)
        if run.groups is not None:
            held_out = np.setdiff1d(run.groups[self.fold.test], run.groups[self.fold.train])
            extra = extra[~np.isin(run.groups[extra], held_out)]
        return run.trial(Fold(np.union1d(self.fold.train, extra), self.fold.test))

    @cached_property
    def _counted(self) -> tuple[Fit, Rows]:
        return self._count(Point())

    def _count(self, method: Method) -> tuple[Fit, Rows]:
        return first_fit(self.train, method, **self.experiment.arguments_under({}))

    @cached_property
    def _test_cells(self) -> Cells:
        return Cells.of(self._counted[0].schema, self.test.table)

    def fit(self, method: Method, change: Callable[[Fit], Fit] = lambda fit: fit) -> Fit:
        """A fit of the training rows that predicts as `bayesnb.fit`'s does. `change` may alter its priors."""
        # What weights are worth depends on the method.
        counted, batch = self._counted if self.train.weight is None else self._count(method)
        return infer(change(replace(counted, method=method)).checked(), batch, self.groups, cuts_sets=False)

    def predict(self, method: Contender, change: Callable[[Fit], Fit] = lambda fit: fit) -> Predictions:
        if isinstance(method, Method):
            proba = np.exp(scoring.score(self.fit(method, change), self._test_cells, "log_proba"))
            self._test_cells.warn_of_ignored()
        else:
            proba = method.proba(self)
        weight = np.ones(len(proba)) if self.test.weight is None else self.test.weight
        return Predictions(proba, self.test.y, weight, self.experiment.ties)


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
