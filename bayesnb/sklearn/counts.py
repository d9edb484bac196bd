"""The drop-ins for counts of words, and for their presence."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from bayesnb.families.counts.density import MostlyZeros
from bayesnb.families.levels.discrete import Lookup
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide
from bayesnb.sklearn.base import Evidence, add_up
from bayesnb.sklearn.discrete import DiscreteDropIn, linear, log_shares
from bayesnb.sklearn.parameters import BOOLEAN, NONE, NOT_NEGATIVE, Rules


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
            "feature_log_prob_": log_shares(counts + self._alpha(counts.shape[1])),
        }

    def _evidence(self, relative: bool) -> Evidence:
        return linear(self.feature_log_prob_)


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
        weights = -log_shares(overall - counts + self._alpha(len(overall)))
        if self.norm:
            # With no smoothing a weight may be infinite, and in the limit such weights share the whole.
            np.minimum(weights, 1e290, out=weights)
            weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
        return {"feature_count_": counts, "feature_all_": overall, "feature_log_prob_": weights}

    def _log_prior(self) -> np.ndarray:
        return (
            np.multiply(self.class_log_prior_, 1.0)
            if len(self.classes_) == 1
            else np.zeros(len(self.classes_))
        )

    def _evidence(self, relative: bool) -> Evidence:
        return linear(self.feature_log_prob_)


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
        log_odds, all_absent = linear(present - absent), absent.sum(1)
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
