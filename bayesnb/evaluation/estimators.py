"""What can be compared, and the rows of one fold that each is fitted to and tested on."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.identifiers import less_entries, less_identifiers
from bayesnb.data.labels import Training, as_index, positions_of
from bayesnb.data.strata import check_method, check_strata, with_strata_column
from bayesnb.data.table import Table
from bayesnb.evaluation.folds import Fold
from bayesnb.inference import scoring
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote, warn
from bayesnb.methods import METHODS, NUTS, SVI, Method, Point, Posterior, as_method, name_of
from bayesnb.model import Model, fit, semi_supervised
from bayesnb.model.fitting import complete, first_fit, infer
from bayesnb.terms.rows import Rows

ZERO_R, ALL = "zero_r", "all"
DEFAULT_METHODS = (ZERO_R, "point", "posterior", "calibrated")
_OF_THE_ROWS = ("data", "target", "classes", "sample_weight", "groups")


@dataclass(frozen=True, eq=False)
class Split:
    """A fold of a table. Its rows are read and counted once, however many methods are fitted."""

    rows: Training  # the whole table, with the rows that have no label
    groups: np.ndarray | None  # a number for each of those rows
    arguments: Mapping[str, Any]  # those of `fit` that all methods share
    fold: Fold

    @cached_property
    def train(self) -> Training:
        return self._take(self.fold.train)

    @cached_property
    def test(self) -> Training:
        return self._take(self.fold.test)

    def _take(self, positions: np.ndarray) -> Training:
        """These rows, with all classes declared."""
        return self.rows.keep(np.bincount(positions, minlength=len(self.rows.y)) > 0)

    @property
    def train_groups(self) -> np.ndarray | None:
        return None if self.groups is None else self.groups[np.sort(self.fold.train)]

    def with_arguments(self, own: Mapping[str, Any]) -> "Split":
        return replace(self, arguments={**self.arguments, **own}) if own else self

    def with_unlabelled(self) -> "Split":
        """With the rows that have no label among the training rows, unless their group is under test."""
        (train, test), extra = self.fold, np.flatnonzero(self.rows.y < 0)
        if self.groups is not None:
            extra = extra[~np.isin(self.groups[extra], np.setdiff1d(self.groups[test], self.groups[train]))]
        return replace(self, fold=Fold(np.union1d(train, extra), test))

    def fit_arguments(self) -> dict[str, Any]:
        """`arguments` for these columns. Which of them are identifiers is judged on the whole table."""
        families = less_entries(self.arguments["families"], self.rows.set_aside)
        names, strata = self.rows.table.names.tolist(), self.arguments["strata"]
        families = with_strata_column(names, families, strata, Posterior())
        return {**self.arguments, "families": less_identifiers(self.rows.table, families)}

    def counted(self, method: Method) -> tuple[Fit, Rows]:
        """The training rows' statistics. Only what weights are worth depends on the method."""
        if self.train.weight is not None:
            return first_fit(self.train, method, **self.fit_arguments())
        counted, rows = self._counted
        return replace(counted, method=method), rows

    @cached_property
    def _counted(self) -> tuple[Fit, Rows]:
        return first_fit(
            self.train, Point() if self.arguments["strata"] is None else Posterior(), **self.fit_arguments()
        )

    @cached_property
    def test_cells(self) -> Cells:
        return Cells.of(self._counted[0].schema, self.test.table)


def _features(table: Table) -> Any:
    """The chosen columns alone, as a user would pass them."""
    if len(table.positions) == table.data.shape[1]:
        return table.data
    if table.sparse:
        return table.data[:, list(table.positions)]
    return pd.DataFrame(table.data).iloc[:, list(table.positions)]


class ZeroR:
    """The training rows' class frequencies, for every row."""

    name = ZERO_R

    def predict_proba(self, split: Split) -> np.ndarray:
        counts = np.bincount(split.train.y, split.train.weight, len(split.train.classes))
        return np.tile(counts / counts.sum(), (len(split.test.y), 1))


@dataclass(frozen=True, eq=False)
class NaiveBayes:
    """A method, with any arguments of `fit` that replace those which all methods share."""

    method: Method
    arguments: Mapping[str, Any] = field(default_factory=dict)
    unlabelled: str = "drop"
    prior_strength: float = 1

    def __post_init__(self) -> None:
        known = [name for name in inspect.signature(fit).parameters if name not in _OF_THE_ROWS]
        if odd := [name for name in self.arguments if name not in known]:
            raise ValueError(
                f"A method's dict takes {listing(known, 10)}, not {listing(odd)}. "
                "Classes, weights and groups are the same for all methods, so give them beside `methods`."
            )
        semi_supervised.check_choice(self.unlabelled, self.arguments.get("program"))

    @property
    def name(self) -> str:
        return name_of(self.method)

    def check_strata(self, rows: Training, strata: Any) -> None:
        if strata is not None:
            check_method(self.method)
            semi_supervised.check_choice(self.unlabelled, None, strata)
            check_strata(rows, strata)

    @property
    def has_program(self) -> bool:
        return self.arguments.get("program") is not None

    @property
    def takes_unlabelled(self) -> bool:
        return self.has_program or self.unlabelled == "learn"

    def predict_proba(self, split: Split) -> np.ndarray:
        split = split.with_arguments(self.arguments)
        split = split.with_unlabelled() if self.takes_unlabelled else split
        if self.has_program or (split.train.y < 0).any():
            model = self._fit_program(split) if self.has_program else self._fit_semi_supervised(split)
            return model.predict_proba(_features(split.test.table)).to_numpy(float)
        log_proba = scoring.score(self.fit(split), split.test_cells, "log_proba")
        split.test_cells.warn_of_ignored()
        return np.exp(log_proba)

    def fit(self, split: Split) -> Fit:
        """A fit of the split's statistics, which predicts as `bayesnb.fit`'s does."""
        counted, rows = split.counted(self.method)
        return infer(self._with_priors_scaled(counted).checked(), rows, split.train_groups, cuts_sets=False)

    def _fit_semi_supervised(self, split: Split) -> Model:
        given, train, groups = split.fit_arguments(), split.train, split.train_groups
        counted, rows, others = semi_supervised.first_count(
            train, self.method, given["families"], given["missing"]
        )
        counted = self._with_priors_scaled(complete(counted, given["class_prior"]))
        groups = None if groups is None else groups[train.y >= 0]
        return Model(semi_supervised.learn(counted, rows, others, groups).checked())

    def _fit_program(self, split: Split) -> Model:
        classes = pd.CategoricalDtype(as_index(split.train.classes), ordered=True)
        return fit(
            _features(split.train.table),
            pd.Categorical.from_codes(split.train.y, dtype=classes),
            method=self.method,
            classes=pd.Categorical(classes.categories, dtype=classes),
            sample_weight=split.train.weight,
            groups=split.train_groups,
            **split.fit_arguments(),
        )

    def _with_priors_scaled(self, counted: Fit) -> Fit:
        if self.prior_strength == 1:
            return counted
        if fixed := [block.name for term in counted.terms if not term.conjugate for block in term.blocks]:
            warn(
                f"No prior is varied for {listing(fixed, 10)}, so the results say nothing of any prior "
                "there: only conjugate priors have a strength. Give `compare` a method for each prior "
                "instead."
            )
        return counted.with_stronger_priors(self.prior_strength)


@dataclass(frozen=True, eq=False)
class Classifier:
    """A scikit-learn classifier. A clone gets the columns as they are: preparing them is part of a method."""

    estimator: Any

    def __post_init__(self) -> None:
        if isinstance(self.estimator, type):
            raise TypeError(f"Give a classifier, {self.estimator.__name__}(), and not its class.")
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(
                f"{self.name} has no predict_proba, and most scores judge probabilities. "
                "Wrap a classifier in scikit-learn's CalibratedClassifierCV."
            )

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def predict_proba(self, split: Split) -> np.ndarray:
        from sklearn.base import clone

        train = split.train
        if len(train.seen()) == 1:  # most classifiers refuse this, and there is only one thing to say
            return ZeroR().predict_proba(split)
        weights = {} if train.weight is None else {_weight_argument(self.estimator): train.weight}
        labels = as_index(train.classes).to_numpy()[train.y]
        x_train, x_test = _features(train.table), _features(split.test.table)
        try:
            fitted = clone(self.estimator).fit(x_train, labels, **weights)
            own = fitted.predict_proba(x_test)
        except (TypeError, ValueError) as error:
            advice = _on_preparing(x_train, x_test)
            raise ValueError(f"{self.name} failed on a fold.{advice} It said: {error}") from error
        proba = np.zeros((len(own), len(train.classes)))
        proba[:, positions_of(fitted.classes_, train.classes)] = own
        return proba


def _weight_argument(estimator: Any) -> str:
    """The keyword by which `fit` takes weights. A pipeline hands them to its last step."""
    from sklearn import get_config
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    parameters = inspect.signature(estimator.fit).parameters.values()
    if not any(own.name == "sample_weight" or own.kind is own.VAR_KEYWORD for own in parameters):
        raise ValueError(
            f"{type(estimator).__name__} takes no sample_weight, so it would learn from other data than the "
            "rest. Repeat the rows instead, with `groups` to keep the copies in one fold."
        )
    return "sample_weight"


def _on_preparing(*parts: Any) -> str:
    if not isinstance(parts[0], pd.DataFrame):
        return ""
    table = pd.concat(parts)
    needs = {
        "an encoder": table.select_dtypes(exclude=["number", "bool"]).columns,
        "an imputer": table.columns[table.isna().any()],
    }
    steps = " and ".join(f"{step} for {listing(names)}" for step, names in needs.items() if len(names))
    return steps and f" It gets the columns as they are, so it may need a pipeline with {steps}."


Estimator = ZeroR | NaiveBayes | Classifier


def suited(names: Sequence[str], strata: Any) -> list[str]:
    """Those of some methods that go with the strata, if there are any."""
    return [name for name in names if strata is None or name != "point"]


def all_methods(strata: Any = None) -> list[str]:
    """The default ones, and then every other that needs no sampler."""
    closed = [name for name, kind in METHODS.items() if kind not in (NUTS, SVI)]
    return suited(list(dict.fromkeys([*DEFAULT_METHODS, *closed])), strata)


def read_methods(
    methods: Any, default: tuple[str, ...] = DEFAULT_METHODS, strata: Any = None
) -> dict[Any, Estimator]:
    """The `methods` argument: one method, a list of them, `{name: method}` or "all"."""
    if isinstance(methods, str | Method) or hasattr(methods, "fit"):
        methods = [methods]
    methods = suited(default, strata) if methods is None else methods
    if not isinstance(methods, Mapping | list | tuple):
        raise TypeError(f"methods takes a list of names or {{name: method}}, not {quote(methods)}.")
    if not methods:
        raise ValueError(f"methods is empty. Name one or more of {listing([ZERO_R, *METHODS], 10)}.")
    if isinstance(methods, Mapping):
        return {name: _read_method(method) for name, method in methods.items()}
    read = [
        _read_method(each) for given in methods for each in (all_methods(strata) if given == ALL else [given])
    ]
    names = pd.Index([method.name for method in read])
    if names.has_duplicates:
        twice = listing(names[names.duplicated()].unique())
        raise ValueError(f"methods has {twice} more than once. Name each with {{name: method}}.")
    return dict(zip(names, read, strict=True))


def _read_method(method: Any) -> Estimator:
    if isinstance(method, Mapping):
        arguments = dict(method)
        method, unlabelled = arguments.pop("method", "point"), arguments.pop("unlabelled", "drop")
        return NaiveBayes(as_method(method), arguments, unlabelled)
    if hasattr(method, "fit") and hasattr(method, "get_params"):
        return Classifier(method)
    if isinstance(method, Method) or (isinstance(method, str) and method in METHODS):
        return NaiveBayes(as_method(method))
    if isinstance(method, str) and method == ZERO_R:
        return ZeroR()
    raise (ValueError if isinstance(method, str) else TypeError)(
        f"Unknown method {quote(method)}. Use {listing([ZERO_R, *METHODS], 10)}, an object such as Point(), "
        "a dict of fit's arguments, or a scikit-learn classifier."
    )
