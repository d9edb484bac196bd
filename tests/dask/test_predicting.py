import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

# With ddof=0 both classes have variance 1, and means 1 and 4: the log odds of the first are 7.5 - 3 x.
X, METHOD = np.array([[0.0], [2], [3], [5]]), bnb.Point(ddof=0, var_smoothing=0)
FIRST = 1 / (1 + np.exp(3 * X[:, 0] - 7.5))
ROWS = pd.DataFrame({"x": X[:, 0], "other": "p"}, pd.Index([7, 3, 9, 1], name="key"))


def with_an_empty_partition(rows):
    return dd.from_map(lambda part: rows.iloc[part], [slice(1), slice(0), slice(1, 4)], meta=rows[:0])


@pytest.mark.parametrize("labels", [["a", "b"], [2, 10], [False, True], [1, "b"]])
def test_frames_keep_their_index_and_the_labels_their_types(labels):
    y = [labels[0]] * 2 + [labels[1]] * 2
    model, frame = bnb.fit(ROWS[["x"]].assign(y=y), "y", method=METHOD), with_an_empty_partition(ROWS)
    predicted, proba = bnb.dask.predict(model, frame), bnb.dask.predict_proba(model, frame)
    assert predicted.npartitions == proba.npartitions == 3
    expected = pd.Series(y, ROWS.index, name="y")
    assert predicted.dtype == expected.dtype
    pd.testing.assert_series_equal(predicted.compute(), expected)
    expected = pd.DataFrame({labels[0]: FIRST, labels[1]: 1 - FIRST}, ROWS.index)
    pd.testing.assert_frame_equal(proba.compute(), expected, atol=1e-12)


def test_arrays_give_arrays():
    model = bnb.fit(np.hstack([X, X * 0]), [5, 5, 6, 6], method=METHOD)
    x = da.from_array(np.hstack([X, X * 0]), chunks=((1, 0, 3), 1))
    predicted, proba = bnb.dask.predict(model, x), bnb.dask.predict_proba(model, x)
    assert (predicted.shape, predicted.dtype, proba.shape) == ((4,), int, (4, 2))
    assert predicted.compute().tolist() == [5, 5, 6, 6]
    np.testing.assert_allclose(proba.compute()[:, 0], FIRST, atol=1e-12)


def test_costs_choose_among_actions():
    model = bnb.fit(ROWS[["x"]], list("aabb"), method=METHOD)
    cost = pd.DataFrame({"a": [0, 1], "b": [1, 0], "refer": [0.1, 0.1]}, ["a", "b"])
    actions = bnb.dask.predict(model, with_an_empty_partition(ROWS), cost)
    assert actions.compute().tolist() == ["a", "refer", "refer", "b"]


def test_mistakes_are_found_before_anything_is_computed():
    model, frame = bnb.fit(ROWS[["x"]], list("aabb")), with_an_empty_partition(ROWS)
    with pytest.raises(ValueError, match="no column 'x'"):
        bnb.dask.predict(model, frame[["other"]])
    with pytest.raises(TypeError, match="must be a fitted model"):
        bnb.dask.predict_proba(frame, model)
