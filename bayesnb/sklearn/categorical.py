"""The drop-in for level codes.

All columns' levels lie end to end, so that a row is one token from each column, and a column with many
levels pads no other.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from bayesnb.numerics.batch import Batch
from bayesnb.sklearn.base import Evidence, add_up
from bayesnb.sklearn.discrete import DiscreteDropIn, linear, log_shares
from bayesnb.sklearn.parameters import ARRAY, COUNTING, NONE, NOT_NEGATIVE, Rules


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
            "feature_log_prob_": [log_shares(own + alpha) for own in by_column],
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
        sizes, score = _sizes(self.feature_log_prob_), linear(np.concatenate(self.feature_log_prob_, 1))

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
    """One-hot rows, for columns of these many levels."""
    places = np.add(codes, sizes.cumsum() - sizes, order="C").ravel()
    pointers = np.arange(0, len(places) + 1, len(sizes))
    return scipy.sparse.csr_array((np.ones(len(places)), places, pointers), (len(codes), sizes.sum()))
