"""The drop-ins for counts, presence and level codes."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.families.counts.tokens import Tokens
from bayesnb.families.density import MostlyZeros
from bayesnb.families.levels.categorical import Lookup
from bayesnb.messages import warn
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide, log
from bayesnb.sklearn.base import (
    ARRAY,
    BOOLEAN,
    COUNTING,
    NONE,
    NOT_NEGATIVE,
    DropIn,
    Evidence,
    Rules,
    add_up,
    read_priors,
)

LEAST_ALPHA = 1e-10


class DiscreteDropIn(DropIn):
    """Counts plus `alpha`, as frequencies."""

    _accepts: ClassVar[dict[str, Any]] = {"accept_sparse": "csr"}
    _allowed: ClassVar[Rules] = {
        "alpha": [NOT_NEGATIVE, ARRAY],
        "force_alpha": [BOOLEAN],
        "fit_prior": [BOOLEAN],
        "class_prior": [ARRAY, NONE],
    }

    def __init__(
        self, *, alpha: Any = 1.0, force_alpha: bool = True, fit_prior: bool = True, class_prior: Any = None
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    @abstractmethod
    def _features(self, rows: Batch, class_count: np.ndarray, first: bool) -> dict[str, Any]:
        """The attributes that describe the columns, once these rows are added."""

    def _learn(self, rows: Batch, first: bool) -> dict[str, Any]:
        counts = rows.class_counts + (0 if first else self.class_count_)
        if self.class_prior is not None:
            prior = read_priors(self.class_prior, len(counts))
        else:
            prior = counts / counts.sum() if self.fit_prior else np.full(len(counts), 1 / len(counts))
        return {"class_count_": counts, "class_log_prior_": log(prior)} | self._features(rows, counts, first)

    def _log_prior(self) -> np.ndarray:
        return np.asarray(self.class_log_prior_, float)

    def _evidence(self, relative: bool) -> Evidence:
        return _linear(self.feature_log_prob_)

    def _alpha(self, num_columns: int) -> np.ndarray:
        alpha = np.asarray(self.alpha, float)
        if alpha.shape not in ((), (num_columns,)):
            raise ValueError(
                f"When alpha is an array, it should contains `n_features`. Got {alpha.size} elements instead "
                f"of {num_columns}."
            )
        if not alpha.min() >= 0:
            raise ValueError(f"All values in alpha must be greater than 0. One is {alpha.min():g}.")
        if self.force_alpha or alpha.min() >= LEAST_ALPHA:
            return alpha
        warn(
            f"alpha too small will result in numeric errors, setting alpha = {LEAST_ALPHA:.1e}. "
            "Use `force_alpha=True` to keep alpha unchanged."
        )
        return np.maximum(alpha, LEAST_ALPHA)

    def _refuse_negative(self, x: Array) -> None:
        values = x.data if scipy.sparse.issparse(x) else x
        if values.min(initial=0) < 0:
            at = values.argmin()
            raise ValueError(
                f"Negative values in data passed to {type(self).__name__} (input X). Column "
                f"{self._column(at % x.shape[1] if values is x else x.indices[at])} holds {values.min():g}. "
                "Correct it, or use GaussianNB."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = tags.classifier_tags.poor_score = True
        return tags


def _linear(weights: Float[Array, "classes columns"]) -> Evidence:
    """Σ cell · weight, with 0 log 0 = 0."""
    return Tokens(
        log_probs=np.ascontiguousarray(np.transpose(weights), float), weight=np.ones((1, 1))
    ).on_host


def _log_shares(counts: Float[np.ndarray, "classes levels"]) -> Float[np.ndarray, "classes levels"]:
    """Each class's log frequencies, which are equal where it has no counts.

    They are stored column by column, as `_linear` reads them, so that a prediction copies nothing.
    """
    totals = counts.sum(1, keepdims=True)
    if not totals.all():
        return _log_shares(counts + (totals == 0))
    shares = np.divide(counts, totals, order="F")
    with np.errstate(divide="ignore"):
        return np.log(shares, out=shares)


class MultinomialNB(DiscreteDropIn):
    """Counts, dense or sparse, with the parameters and numbers of `sklearn.naive_bayes.MultinomialNB`.

    Args:
        alpha: What is added to every count: one number, or one for each column.
        force_alpha: If False, an `alpha` below 1e-10 is raised to that.
        fit_prior: If False, the classes are equally probable.
        class_prior: The class probabilities, in the order of `classes_`. They override `fit_prior`.

    Attributes:
        classes_, class_count_, class_log_prior_: Each class's label, weight and log probability.
        feature_count_, feature_log_prob_: Counts and smoothed log frequencies, as (classes, columns).

    >>> from bayesnb.sklearn import MultinomialNB
    >>> MultinomialNB().fit([[3, 1], [1, 3]], ["a", "b"]).predict_proba([[2, 0]])
    array([[0.8, 0.2]])
    """

    def _features(self, rows: Batch, class_count: np.ndarray, first: bool) -> dict[str, Any]:
        self._refuse_negative(rows.x)
        counts = _counts(self, rows, first)
        return {
            "feature_count_": counts,
            "feature_log_prob_": _log_shares(counts + self._alpha(counts.shape[1])),
        }


class ComplementNB(DiscreteDropIn):
    """Counts, scored by how badly they fit all other classes, as in `sklearn.naive_bayes.ComplementNB`.

    It suits unbalanced text. The parameters and attributes are those of `MultinomialNB`, but
    `feature_log_prob_` holds the words' weights, which `norm` makes sum to 1 in each class, and
    `feature_all_` their counts over all classes. The class prior is not used unless there is one class.

    >>> from bayesnb.sklearn import ComplementNB
    >>> ComplementNB().fit([[3, 1], [1, 3]], ["a", "b"]).predict([[2, 0]]).tolist()
    ['a']
    """

    _allowed: ClassVar[Rules] = DiscreteDropIn._allowed | {"norm": [BOOLEAN]}

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        norm: bool = False,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.norm = norm

    def _features(self, rows: Batch, class_count: np.ndarray, first: bool) -> dict[str, Any]:
        self._refuse_negative(rows.x)
        counts = _counts(self, rows, first)
        overall = counts.sum(0)
        weights = -_log_shares(overall - counts + self._alpha(len(overall)))
        if self.norm:
            # With no smoothing a weight may be infinite, and in the limit such weights share the whole.
            np.minimum(weights, 1e290, out=weights)
            weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
        return {"feature_count_": counts, "feature_all_": overall, "feature_log_prob_": weights}

    def _log_prior(self) -> np.ndarray:
        return super()._log_prior() if len(self.classes_) == 1 else np.zeros(len(self.classes_))


class BernoulliNB(DiscreteDropIn):
    """Presence and absence, with the parameters and numbers of `sklearn.naive_bayes.BernoulliNB`.

    A cell above `binarize` is present; with None, cells are taken as they are. The other parameters and
    the attributes are those of `MultinomialNB`, with `feature_log_prob_` the log probability of presence.

    >>> from bayesnb.sklearn import BernoulliNB
    >>> BernoulliNB().fit([[3, 0], [0, 3]], ["a", "b"]).predict_proba([[2, 0]])
    array([[0.8, 0.2]])
    """

    _allowed: ClassVar[Rules] = DiscreteDropIn._allowed | {"binarize": [NONE, NOT_NEGATIVE]}

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.binarize = binarize

    def _presence(self, x: Array) -> Array:
        if self.binarize is None:
            return x
        if scipy.sparse.issparse(x):
            return scipy.sparse.csr_array((1.0 * (x.data > self.binarize), x.indices, x.indptr), x.shape)
        return (x > self.binarize).astype(float)

    def _features(self, rows: Batch, class_count: np.ndarray, first: bool) -> dict[str, Any]:
        counts = _counts(self, rows, first, self._presence)
        alpha = self._alpha(counts.shape[1])
        probs, absent = (
            divide(n + alpha, class_count[:, None] + 2 * alpha, otherwise=0.5)
            for n in (counts, class_count[:, None] - counts)
        )
        if self.binarize is None and (wrong := ((probs < 0) | (probs > 1 + 1e-9)).any(0)).any():
            raise ValueError(
                f"Column {self._column(wrong.argmax())} has a mean outside 0 to 1 in some class, which is no "
                "probability. Set `binarize` to a threshold, or use MultinomialNB for counts."
            )
        with np.errstate(divide="ignore"):
            log_probs = np.log(probs.clip(0, 1), order="F")
        # The probability of absence is read back from this, so near 1 it must keep its digits.
        np.log1p(-absent.clip(0), out=log_probs, where=absent < 0.5)
        return {"feature_count_": counts, "feature_log_prob_": log_probs}

    def _evidence(self, relative: bool) -> Evidence:
        present = np.asarray(self.feature_log_prob_, float)
        if present.max() >= 0:  # some absence is impossible, and -inf cannot be taken back
            density = MostlyZeros.of(Lookup.of(np.stack([-np.expm1(present), np.exp(present)], -1)))
            return lambda x: density.on_host(scipy.sparse.csr_array(self._presence(x), dtype=float))
        absent = np.log(-np.expm1(present))
        log_odds, all_absent = _linear(present - absent), absent.sum(1)
        return lambda x: log_odds(self._presence(x)) + all_absent

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = False
        return tags


def _counts(
    estimator: DiscreteDropIn, rows: Batch, first: bool, cells: Callable[[Array], Array] = lambda x: x
) -> np.ndarray:
    """`feature_count_` once these rows are added."""

    def of_chunk(chunk: Batch) -> np.ndarray:
        x = cells(chunk.x)
        return chunk.by_entry(x.data) if scipy.sparse.issparse(x) else chunk.by_class(x)

    counts = add_up(of_chunk, rows, rows.num_classes * rows.x.shape[1])
    return counts if first else counts + estimator.feature_count_


class CategoricalNB(DiscreteDropIn):
    """Columns of codes 0, 1, ..., with the parameters and numbers of `sklearn.naive_bayes.CategoricalNB`.

    A column has categories up to its greatest code, and at least `min_categories`: one number, or one
    for each column. The other parameters are those of `MultinomialNB`, with one `alpha` for all columns.

    Attributes:
        classes_, class_count_, class_log_prior_: Each class's label, weight and log probability.
        category_count_, feature_log_prob_: For each column, an array of (classes, categories).
        n_categories_: Each column's number of categories.

    >>> from bayesnb.sklearn import CategoricalNB
    >>> CategoricalNB().fit([[0], [0], [1], [1]], ["a", "a", "b", "b"]).predict_proba([[0]])
    array([[0.75, 0.25]])
    """

    _accepts: ClassVar[dict[str, Any]] = {"dtype": "int"}
    _allowed: ClassVar[Rules] = DiscreteDropIn._allowed | {
        "alpha": [NOT_NEGATIVE],
        "min_categories": [NONE, ARRAY, COUNTING],
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.min_categories = min_categories

    def _features(self, rows: Batch, class_count: np.ndarray, first: bool) -> dict[str, Any]:
        self._refuse_negative(rows.x)
        sizes = np.maximum(rows.x.max(0) + 1, self._least_sizes(rows.x.shape[1]))
        if not first:
            sizes = np.maximum(sizes, _sizes(self.category_count_))
        counts = add_up(
            lambda chunk: replace(chunk, x=_tokens(chunk.x, sizes)).by_entry(),
            rows,
            rows.num_classes * sizes.sum(),
        )
        by_column, alpha = np.hsplit(counts, sizes.cumsum()[:-1]), self._alpha(len(sizes))
        for own, earlier in zip(by_column, [] if first else self.category_count_, strict=False):
            own[:, : np.shape(earlier)[1]] += earlier
        return {
            "n_categories_": sizes,
            "category_count_": by_column,
            "feature_log_prob_": [_log_shares(own + alpha) for own in by_column],
        }

    def _least_sizes(self, num_columns: int) -> np.ndarray:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu":
            raise ValueError(f"'min_categories' should have integral type. Got {least.dtype} instead.")
        if least.shape not in ((), (1,), (num_columns,)):
            raise ValueError(
                f"'min_categories' should have shape ({num_columns},) when an array-like is provided. "
                f"Got {least.shape} instead."
            )
        return least.astype(np.int64)

    def _evidence(self, relative: bool) -> Evidence:
        sizes, score = _sizes(self.feature_log_prob_), _linear(np.concatenate(self.feature_log_prob_, 1))

        def evidence(x: np.ndarray) -> np.ndarray:
            self._refuse_negative(x)
            if (unseen := x >= sizes).any():
                row, column = np.argwhere(unseen)[0]
                raise IndexError(
                    f"Column {self._column(column)} holds category {x[row, column]}, which is out of bounds "
                    f"for the {sizes[column]} seen in training. Declare more with `min_categories`, or use "
                    "NaiveBayesClassifier, which takes an unseen level as missing."
                )
            return score(_tokens(x, sizes))

        return evidence

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.categorical = False, True
        return tags


def _sizes(tables: list[np.ndarray]) -> np.ndarray:
    return np.array([len(table[0]) for table in tables])


def _tokens(codes: np.ndarray, sizes: np.ndarray) -> scipy.sparse.csr_array:
    """One-hot rows. The columns' levels lie end to end, so that a column with many pads no other."""
    places = np.add(codes, sizes.cumsum() - sizes, order="C").ravel()
    pointers = np.arange(0, len(places) + 1, len(sizes))
    return scipy.sparse.csr_array((np.ones(len(places)), places, pointers), (len(codes), sizes.sum()))
