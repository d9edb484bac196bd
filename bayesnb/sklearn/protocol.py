"""scikit-learn's conventions for labels, weights and batches."""

from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.multiclass import unique_labels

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
