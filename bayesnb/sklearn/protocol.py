"""scikit-learn's conventions for labels, weights and batches."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import _check_sample_weight

from bayesnb.data.labels import positions_of
from bayesnb.messages import listing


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


def read_weights(sample_weight: Any, X: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    return _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
