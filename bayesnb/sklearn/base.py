"""What the five drop-in estimators share.

Their state is their public attributes. Predictions and later batches read those afresh, so that an
attribute which the user edits, or restores by hand, takes effect.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from numbers import Integral, Number, Real
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesnb.data.labels import positions_of
from bayesnb.inference.scoring import warn_of_impossible
from bayesnb.messages import listing, quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import take_rows
from bayesnb.numerics.chunks import CELLS, map_chunks, row_chunks
from bayesnb.numerics.functions import Array, below_best

Summed = TypeVar("Summed")
Scores = Float[np.ndarray, "classes rows"]  # NumPy is slow to reduce a short last axis
Evidence = Callable[[Array], Float[np.ndarray, "rows classes"]]


# Checks of parameters, in scikit-learn's words. Its own checker is private.


class InvalidParameterError(ValueError, TypeError):
    """Both at once, as scikit-learn's is, so that a handler of either catches it."""


class Allowed(NamedTuple):
    description: str
    admits: Callable[[Any], bool]


def _is_array_like(value: Any) -> bool:
    sized = any(hasattr(value, name) for name in ("__len__", "shape", "__array__"))
    return sized and not np.isscalar(value) and not scipy.sparse.issparse(value)


NONE = Allowed("None", lambda value: value is None)
ARRAY = Allowed("an array-like", _is_array_like)
BOOLEAN = Allowed(
    "an instance of 'bool' or an instance of 'numpy.bool'", lambda value: isinstance(value, bool | np.bool_)
)
NOT_NEGATIVE = Allowed(
    "a float in the range [0.0, inf)", lambda value: isinstance(value, Real) and 0 <= float(value) < math.inf
)
COUNTING = Allowed(
    "an int in the range [1, inf)", lambda value: isinstance(value, Integral) and int(value) >= 1
)

Rules = dict[str, list[Allowed]]


def check_parameters(estimator: Any, rules: Rules) -> None:
    """Refuse a parameter that none of its alternatives admits. A subclass's own parameters pass."""
    for name, value in estimator.get_params(deep=False).items():
        if name in rules and not any(allowed.admits(value) for allowed in rules[name]):
            *others, last = (allowed.description for allowed in rules[name])
            choices = f"{', '.join(others)} or {last}" if others else last
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {choices}. "
                f"Got {value!r} instead."
            )


class DropIn(ClassifierMixin, BaseEstimator, ABC):
    """A subclass says how a batch changes the attributes, and what density the attributes stand for."""

    _accepts: ClassVar[dict[str, Any]] = {}  # options of `check_array`
    _allowed: ClassVar[Rules]
    # Those of a call that was refused. The fit is as it was, but as in scikit-learn they count as the last
    # that were named, and `partial_fit` may not name others.
    _refused_classes: np.ndarray | None = None

    @abstractmethod
    def _learn(self, rows: Batch, first: bool) -> dict[str, Any]:
        """The fitted attributes once these rows are added. Nothing is set, in case they are refused."""

    @abstractmethod
    def _log_prior(self) -> Float[np.ndarray, " classes"]: ...

    @abstractmethod
    def _evidence(self, relative: bool) -> Evidence:
        """The log likelihood. If `relative`, it may lack terms that are the same in every class."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows alone. A weight of 2 is the row twice."""
        return self._add(X, y, sample_weight, None, first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows; the result equals one `fit` on all. The first call must give all `classes`."""
        earlier = getattr(self, "classes_", None)
        if earlier is not None and self._refused_classes is not None:
            classes_of_batch(self._refused_classes, classes)
        return self._add(X, y, sample_weight, classes_of_batch(earlier, classes), first=earlier is None)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        positions = self._score(X, lambda scores: scores.argmax(0))
        return np.asarray(self.classes_)[positions]

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """p(class given row), in the order of `classes_`."""
        return self._score(X, _softmax)

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(class given row)."""
        return self._score(X, lambda scores: scores - np.log(np.exp(scores).sum(0)))

    def predict_joint_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(class, row)."""
        return self._score(X, None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _add(self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None, first: bool) -> Self:
        check_parameters(self, self._allowed)
        X, y = validate_data(self, X, y, reset=first, **self._accepts)
        y, classes = read_labels(y, classes)
        rows = Batch(X, y, read_weights(sample_weight, len(y)), len(classes))
        self._refused_classes = classes
        for name, value in self._learn(rows, first).items():
            setattr(self, name, value)
        self.classes_ = classes
        del self._refused_classes
        return self

    def _score(self, X: Any, finish: Callable[[Scores], np.ndarray] | None) -> np.ndarray:
        """The joint, or `finish` of the joint less each row's greatest."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **self._accepts)
        log_prior, evidence = self._log_prior()[:, None], self._evidence(relative=finish is not None)

        def run(rows: slice) -> tuple[np.ndarray, int]:
            scores = np.add(evidence(take_rows(X, rows)).T, log_prior, order="C")
            if finish is None:
                return scores.T, 0
            scores, impossible = below_best(scores, log_prior)
            return finish(scores).T, impossible.sum()

        parts, impossible = zip(*map_chunks(run, _chunks(X, len(log_prior))), strict=True)
        warn_of_impossible(sum(impossible), "alpha=1")
        return np.concatenate(parts)

    def _column(self, position: Any) -> str:
        return quote(self.feature_names_in_[position] if hasattr(self, "feature_names_in_") else position)


def add_up(statistics: Callable[[Batch], Summed], rows: Batch, size: int) -> Summed:
    """The `statistics`, which hold `size` numbers, of all rows: from chunks that outnumber those."""

    def of_chunk(chunk: slice) -> Summed:
        return statistics(rows.part(take_rows(rows.x, chunk), chunk))

    return reduce(operator.add, map_chunks(of_chunk, _chunks(rows.x, 0, max(CELLS, size))))


def read_priors(given: Any, num_classes: int) -> Float[np.ndarray, " classes"]:
    priors = np.array(given, float)
    if priors.shape != (num_classes,):
        raise ValueError(
            f"Number of priors must match number of classes. There are {num_classes} classes, and the "
            f"priors are {quote(given)}."
        )
    if not (priors >= 0).all():
        raise ValueError(f"Priors must be non-negative. They are {quote(given)}.")
    return priors


def _chunks(x: Array, extra: int, cells: int = CELLS) -> list[slice]:
    return row_chunks(x.shape[0], x.size / x.shape[0] + extra, cells)


def _softmax(scores: Scores) -> Scores:
    np.exp(scores, out=scores)
    scores /= scores.sum(0)
    return scores


def classes_of_batch(earlier: np.ndarray | None, given: Any) -> np.ndarray:
    """The classes for a call of `partial_fit`: the first declares them, and no later one changes them."""
    if given is None:
        if earlier is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return earlier
    classes = unique_labels(given)
    if earlier is not None and not np.array_equal(classes, earlier):
        raise ValueError(
            f"`classes={given!r}` is not the same as on last call to partial_fit, was: {earlier!r}"
        )
    return classes


def read_labels(y: np.ndarray, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the classes, and the classes, which default to those seen."""
    codes, seen = pd.factorize(y, use_na_sentinel=False)
    classes = unique_labels(seen) if classes is None else classes
    place = positions_of(seen, classes)
    if (place < 0).any():
        raise ValueError(
            f"The target label(s) {listing(seen[place < 0])} in y do not exist in the initial classes "
            f"{listing(classes)}. Declare all classes in the first call to partial_fit."
        )
    return place[codes], classes


def read_weights(sample_weight: Any, num_rows: int) -> np.ndarray | None:
    """A weight for each row, from one number or from as many as there are rows."""
    if sample_weight is None:
        return None
    given = np.full(num_rows, sample_weight) if isinstance(sample_weight, Number) else sample_weight
    weight = check_array(given, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight")
    if weight.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got {weight.ndim}D array.")
    if len(weight) != num_rows:
        raise ValueError(f"sample_weight.shape == {weight.shape}, expected {(num_rows,)}!")
    if not weight.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if weight.min() < 0:
        raise ValueError(f"Negative values in data passed to `sample_weight`. One is {weight.min():g}.")
    return weight
