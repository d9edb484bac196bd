"""A table cut into folds, and the predictions that methods make for one fold."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training, check_is_classification, read_training
from bayesnb.data.tally import Tally
from bayesnb.evaluation.folds import Fold, cut
from bayesnb.evaluation.metrics import Predictions
from bayesnb.inference import scoring
from bayesnb.inference.checks import check_fit
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Rows
from bayesnb.messages import BayesNBWarning, listing, quote, warn
from bayesnb.methods import METHODS, Method, Point, as_method, name_of
from bayesnb.model.fitting import first_tally, infer

ZERO_R = "zero_r"
Methods = dict[Any, Method | None]  # by the names under which they are reported; None is Zero-R


def read_methods(methods: Any, default: tuple[str, ...]) -> Methods:
    """The `methods` argument: one method, a list of them, or `{name: method}`."""
    methods = default if methods is None else [methods] if isinstance(methods, str | Method) else methods
    if not isinstance(methods, Mapping | list | tuple):
        raise TypeError(f"methods takes a list of names or {{name: method}}, not {quote(methods)}.")
    if not methods:
        raise ValueError(f"methods is empty. Name one or more of {listing([ZERO_R, *METHODS], 10)}.")
    if isinstance(methods, Mapping):
        return {name: _read_method(method) for name, method in methods.items()}
    read = [_read_method(method) for method in methods]
    names = pd.Index([ZERO_R if method is None else name_of(method) for method in read])
    if names.has_duplicates:
        twice = listing(names[names.duplicated()].unique())
        raise ValueError(f"methods has {twice} more than once. Name each with {{name: method}}.")
    return dict(zip(names, read, strict=True))


def _read_method(method: Any) -> Method | None:
    if isinstance(method, str) and method not in (ZERO_R, *METHODS):
        raise ValueError(f"Unknown method {quote(method)}. Use {listing([ZERO_R, *METHODS], 10)}.")
    return None if method == ZERO_R else as_method(method)


@dataclass(frozen=True, eq=False)
class Experiment:
    """Labelled rows, their folds, and the options that all methods share."""

    training: Training
    folds: list[Fold]
    ties: str
    families: Any
    class_prior: Any

    @classmethod
    def of(
        cls,
        data: Any,
        target: Any,
        folds: int = 5,
        shuffle: bool = True,
        seed: int = 0,
        ties: str = "first",
        families: Any = None,
        class_prior: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> "Experiment":
        everything = read_training(data, target, sample_weight, classes)
        check_is_classification(everything, declared=classes is not None)
        training = everything.labelled()
        return cls(training, cut(training.y, folds, shuffle, seed), ties, families, class_prior)

    def rows(self, positions: np.ndarray) -> Training:
        """These rows, with all classes declared."""
        return self.training.keep(np.bincount(positions, minlength=len(self.training.y)) > 0)

    def trial(self, fold: Fold) -> "Trial":
        return Trial(self, self.rows(fold.train), self.rows(fold.test))

    def predictions(self, methods: Methods) -> Iterator[dict[Any, Predictions]]:
        """Fold by fold, each method's predictions of the test rows."""
        for trial in map(self.trial, self.folds):
            yield {name: trial.predict(method) for name, method in methods.items()}


@dataclass(frozen=True, eq=False)
class Trial:
    """One fold. Its rows are read and counted once, however many methods are fitted."""

    experiment: Experiment
    train: Training
    test: Training

    @cached_property
    def _counted(self) -> tuple[Tally, Rows]:
        return first_tally(self.train, Point(), self.experiment.families, self.experiment.class_prior)

    @cached_property
    def _test_cells(self) -> Cells:
        return self._counted[0].schema.cells(self.test.table)

    def fit(self, method: Method, change: Callable[[Fit], Fit] = lambda fit: fit) -> Tally:
        """What `bayesnb.fit` gives for the training rows. `change` may alter the priors first."""
        tally, rows = self._counted
        counted = change(replace(tally.fit, method=method))
        check_fit(counted, tally.schema.names, tally.schema.classes)
        return replace(tally, fit=infer(counted, rows))

    def predict(self, method: Method | None, change: Callable[[Fit], Fit] = lambda fit: fit) -> Predictions:
        if method is None:
            counts = np.bincount(self.train.y, self.train.weight, len(self.train.classes))
            proba = np.tile(counts / counts.sum(), (len(self.test.y), 1))
        else:
            proba = _proba(self.fit(method, change).fit, self._test_cells)
            self._test_cells.warn_of_unseen()
        weight = np.ones(len(proba)) if self.test.weight is None else self.test.weight
        return Predictions(proba, self.test.y, weight, self.experiment.ties)


def _proba(fit: Fit, cells: Cells) -> np.ndarray:
    """`Model.predict_proba`. Each fold has its own shapes, so a closed form is not worth compiling."""
    score = scoring.score if any(map(fit.is_drawn, fit.groups)) else scoring.score_on_host
    return np.exp(score(fit, cells, "log_proba"))


class EachWarningOnce:
    """Hold warnings back, and then give the first of each kind: folds differ only in the particulars."""

    def __enter__(self) -> None:
        self._catcher = warnings.catch_warnings(record=True, action="always", category=BayesNBWarning)
        self._caught = self._catcher.__enter__()

    def __exit__(self, failure: Any, *details: Any) -> None:
        self._catcher.__exit__(failure, *details)
        kinds: dict[str, warnings.WarningMessage] = {}
        for note in [] if failure else self._caught:
            kinds.setdefault(re.sub(r"(?<!\S)\d[\d,.]*", "", str(note.message).partition(": ")[0]), note)
        for note in kinds.values():
            if note.category is BayesNBWarning:
                warn(str(note.message))
            else:
                warnings.warn_explicit(note.message, note.category, note.filename, note.lineno)
