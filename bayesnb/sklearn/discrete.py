"""What the drop-ins for counts and categories share: smoothing, and a class prior kept in logs."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from jaxtyping import Float

from bayesnb.families.counts.density import Tokens
from bayesnb.messages import warn
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, log
from bayesnb.sklearn.base import DropIn, Evidence, read_priors
from bayesnb.sklearn.parameters import ARRAY, BOOLEAN, NONE, NOT_NEGATIVE, Rules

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


def linear(weights: Float[Array, "classes columns"]) -> Evidence:
    """Σ cell · weight, with 0 log 0 = 0."""
    return Tokens(
        log_probs=np.ascontiguousarray(np.transpose(weights), float), weight=np.ones((1, 1))
    ).on_host


def log_shares(counts: Float[np.ndarray, "classes levels"]) -> Float[np.ndarray, "classes levels"]:
    """Each class's log frequencies, which are equal where it has no counts.

    They are stored column by column, as `linear` reads them, so that a prediction copies nothing.
    """
    totals = counts.sum(1, keepdims=True)
    if not totals.all():
        return log_shares(counts + (totals == 0))
    shares = np.divide(counts, totals, order="F")
    with np.errstate(divide="ignore"):
        return np.log(shares, out=shares)
