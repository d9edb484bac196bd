"""What can be compared: methods, Zero-R, sets of `fit`'s arguments, and scikit-learn's classifiers."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import as_index, positions_of
from bayesnb.messages import listing, quote
from bayesnb.methods import METHODS, NUTS, SVI, Method, as_method, name_of
from bayesnb.model import Model, fit

if TYPE_CHECKING:
    from bayesnb.evaluation.experiment import Trial

ZERO_R, ALL = "zero_r", "all"
DEFAULT_METHODS = (ZERO_R, "point", "posterior", "calibrated")
_OF_THE_ROWS = ("data", "target", "classes", "sample_weight", "groups")


class ZeroR:
    """The training rows' class frequencies, for every row."""

    name = ZERO_R

    def proba(self, trial: "Trial") -> np.ndarray:
        counts = np.bincount(trial.train.y, trial.train.weight, len(trial.train.classes))
        return np.tile(counts / counts.sum(), (len(trial.test.y), 1))


@dataclass(frozen=True, eq=False)
class Arguments:
    """Keyword arguments for `fit`, which replace those that all methods share."""

    given: Mapping[str, Any]

    def __post_init__(self) -> None:
        known = [name for name in inspect.signature(fit).parameters if name not in _OF_THE_ROWS]
        if odd := [name for name in self.given if name not in known]:
            raise ValueError(
                f"A method's dict takes {listing(known, 10)}, not {listing(odd)}. "
                "Classes, weights and groups are the same for all methods, so give them beside `methods`."
            )

    @property
    def method(self) -> Method:
        return as_method(self.given.get("method", "point"))

    @property
    def name(self) -> str:
        return name_of(self.method)

    @property
    def takes_unlabelled(self) -> bool:
        return self.given.get("program") is not None or self.given.get("unlabelled") == "learn"

    def fit(self, trial: "Trial") -> Model:
        trial = trial.with_unlabelled() if self.takes_unlabelled else trial
        classes = pd.CategoricalDtype(as_index(trial.train.classes), ordered=True)
        return fit(
            trial.train_features,
            pd.Categorical.from_codes(trial.train.y, dtype=classes),
            classes=pd.Categorical(classes.categories, dtype=classes),
            sample_weight=trial.train.weight,
            groups=trial.groups,
            **trial.experiment.arguments_under(self.given),
        )

    def proba(self, trial: "Trial") -> np.ndarray:
        return self.fit(trial).predict_proba(trial.test_features).to_numpy(float)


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

    def proba(self, trial: "Trial") -> np.ndarray:
        from sklearn.base import clone

        train = trial.train
        if len(train.seen()) == 1:  # most classifiers refuse this, and there is only one thing to say
            return ZeroR().proba(trial)
        weights = {} if train.weight is None else {_weight_argument(self.estimator): train.weight}
        labels = as_index(train.classes).to_numpy()[train.y]
        try:
            fitted = clone(self.estimator).fit(trial.train_features, labels, **weights)
            own = fitted.predict_proba(trial.test_features)
        except (TypeError, ValueError) as error:
            advice = _on_preparing(trial.train_features, trial.test_features)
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


Contender = Method | ZeroR | Arguments | Classifier
Contenders = dict[Any, Contender]  # by the names under which they are reported


def all_methods() -> list[str]:
    """The default ones, and then every other that needs no sampler."""
    closed = [name for name, kind in METHODS.items() if kind not in (NUTS, SVI)]
    return list(dict.fromkeys([*DEFAULT_METHODS, *closed]))


def read_methods(methods: Any, default: tuple[str, ...] = DEFAULT_METHODS) -> Contenders:
    """The `methods` argument: one method, a list of them, `{name: method}` or "all"."""
    if isinstance(methods, str | Method) or hasattr(methods, "fit"):
        methods = [methods]
    methods = default if methods is None else methods
    if not isinstance(methods, Mapping | list | tuple):
        raise TypeError(f"methods takes a list of names or {{name: method}}, not {quote(methods)}.")
    if not methods:
        raise ValueError(f"methods is empty. Name one or more of {listing([ZERO_R, *METHODS], 10)}.")
    if isinstance(methods, Mapping):
        return {name: _read_method(method) for name, method in methods.items()}
    read = [_read_method(each) for given in methods for each in (all_methods() if given == ALL else [given])]
    names = pd.Index([name_of(method) if isinstance(method, Method) else method.name for method in read])
    if names.has_duplicates:
        twice = listing(names[names.duplicated()].unique())
        raise ValueError(f"methods has {twice} more than once. Name each with {{name: method}}.")
    return dict(zip(names, read, strict=True))


def _read_method(method: Any) -> Contender:
    if isinstance(method, Mapping):
        return Arguments(method)
    if hasattr(method, "fit") and hasattr(method, "get_params"):
        return Classifier(method)
    if isinstance(method, Method) or (isinstance(method, str) and method in METHODS):
        return as_method(method)
    if isinstance(method, str) and method == ZERO_R:
        return ZeroR()
    raise (ValueError if isinstance(method, str) else TypeError)(
        f"Unknown method {quote(method)}. Use {listing([ZERO_R, *METHODS], 10)}, an object such as Point(), "
        "a dict of fit's arguments, or a scikit-learn classifier."
    )
