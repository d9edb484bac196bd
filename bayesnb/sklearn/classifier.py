"""`bayesnb.fit` as a scikit-learn estimator."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from bayesnb.data.table import Table
from bayesnb.messages import quote
from bayesnb.methods import Method
from bayesnb.model import fit
from bayesnb.sklearn.base import classes_of_batch, read_labels, read_weights


class NaiveBayesClassifier(ClassifierMixin, BaseEstimator):
    """Any method and families of `bayesnb.fit`, on a raw table of numbers, strings, texts and gaps.

    Attributes:
        model_: The fitted `Model`, for `explain`, `uncertainty`, `summary` and the rest.
        classes_: The labels, sorted.

    >>> from bayesnb.sklearn import NaiveBayesClassifier
    >>> days = tennis[["outlook", "wind"]]
    >>> classifier = NaiveBayesClassifier(method="posterior").fit(days, tennis.play)
    >>> classifier.predict(days[:3]).tolist()
    ['yes', 'no', 'yes']
    >>> classifier.model_.schema["wind"].levels
    ('strong', 'weak')
    """

    def __init__(
        self,
        *,
        method: str | Method = "point",
        families: Any = None,
        class_prior: Any = None,
        missing: str = "ignore",
        strata: Any = None,
    ) -> None:
        self.method = method
        self.families = families
        self.class_prior = class_prior
        self.missing = missing
        self.strata = strata

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows alone. A weight of 2 is the row twice."""
        return self._add(X, y, sample_weight, None, first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows with `Model.update`. The first call must give all `classes`."""
        earlier = getattr(self, "classes_", None)
        return self._add(X, y, sample_weight, classes_of_batch(earlier, classes), first=earlier is None)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        positions = self.predict_log_proba(X).argmax(1)
        return self.classes_[positions]

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """p(class given row), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(class given row)."""
        rows = self._rows(X)
        return self.model_.predict_log_proba(rows).to_numpy(copy=True)

    def predict_joint_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(class, row); in a calibrated model, the weighted score."""
        rows = self._rows(X)
        return self.model_.predict_joint_log_proba(rows).to_numpy(copy=True)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _add(self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None, first: bool) -> Self:
        rows = self._rows(X, y, first)
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_consistent_length(rows, labels)
        classes, weight = read_labels(labels, classes)[1], read_weights(sample_weight, len(labels))
        target = pd.Series(labels, getattr(rows, "index", None), name=getattr(y, "name", None))
        if first:
            names = "method", "families", "class_prior", "missing", "strata"
            options = {name: getattr(self, name) for name in names}
            self.model_ = fit(rows, target, classes=classes.tolist(), sample_weight=weight, **options)
            self._columns = rows.columns if isinstance(rows, pd.DataFrame) else pd.RangeIndex(rows.shape[1])
        else:
            self.model_ = self.model_.update(rows, target, weight)
        self.classes_ = classes
        return self

    def _rows(self, X: Any, y: Any = "no_validation", first: bool = False) -> Any:
        """The rows under the column names that the model knows, with their dtypes as they are."""
        if not first:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            X = np.array(X, object) if isinstance(X, list | tuple) else X  # or mixed cells would become text
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self)
            _refuse_containers(X)
        rows = Table.of(X).data
        validate_data(self, rows, y, reset=first, skip_check_array=True)
        if first or set(getattr(rows, "columns", range(rows.shape[1]))) == set(self._columns):
            return rows
        return pd.DataFrame(rows).set_axis(self._columns, axis=1)  # scikit-learn then goes by position


def _refuse_containers(X: Any) -> None:
    """In the words that scikit-learn expects of an estimator."""
    for (_, column), cell in np.ndenumerate(X) if X.dtype == object else ():
        if not isinstance(cell, Hashable):
            raise TypeError(
                f"Column {column} holds {quote(cell)}, but each cell of the X argument must be a string, a "
                "number or missing."
            )
