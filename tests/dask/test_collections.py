"""Rows keep their own labels and weights, whatever Dask's optimiser would make of each collection."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

RNG = np.random.default_rng(0)
Y = RNG.integers(0, 2, 240)
TABLE = pd.DataFrame({"key": range(240), "a": RNG.normal(3 * Y), "y": Y, "w": RNG.integers(1, 4, 240)})
LEFT, RIGHT = TABLE[["key", "a"]], TABLE.drop(columns="a").sample(frac=1, random_state=0, ignore_index=True)
EXPECTED = bnb.fit(TABLE[["a"]], TABLE.y, sample_weight=TABLE.w).predict_proba(TABLE[["a"]])


def merged():
    return dd.from_pandas(LEFT, npartitions=4).merge(dd.from_pandas(RIGHT, npartitions=3), on="key")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    dd.from_pandas(TABLE.assign(b=0.0, c=0.0, d=0.0), npartitions=12).to_parquet(folder)
    return dd.read_parquet(folder)


def assert_right(model, rows=TABLE):
    np.testing.assert_allclose(model.predict_proba(rows), EXPECTED, atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda files: files,
        lambda files: merged(),
        lambda files: merged().query("w > 0").repartition(npartitions=2),
        lambda files: files.shuffle("w", npartitions=2),
    ],
    ids=["files", "merge", "repartition", "shuffle"],
)
def test_columns_of_one_frame_are_the_fit_of_its_rows(make, files):
    frame = make(files)
    assert_right(bnb.dask.fit(frame[["a"]], frame.y, sample_weight=frame.w))
    assert_right(bnb.dask.fit(frame[["a", "y"]], "y", sample_weight=frame.w))
    assert_right(model := bnb.dask.fit(frame[["a", "y", "w"]], "y", sample_weight="w"))
    found = frame.assign(p=bnb.dask.predict_proba(model, frame[["a"]])[1])[["key", "p"]].compute()
    np.testing.assert_allclose(found.sort_values("key").p, EXPECTED[1], atol=1e-12)


def test_a_real_table_after_a_merge(read_shared):
    table = read_shared("tables/diabetes.csv")
    cells, target = table.iloc[:, :-1], table.columns[-1]
    left, right = (dd.from_pandas(part.reset_index(), npartitions=3) for part in (cells, table[target][::-1]))
    frame = left.merge(right, on="index")
    model = bnb.dask.fit(frame[list(cells)], frame[target])
    np.testing.assert_allclose(model.predict_proba(cells), bnb.fit(table, target).predict_proba(cells))


def test_frames_sorted_apart_are_paired_by_their_index():
    left, right = (dd.from_pandas(t, 3).set_index("key", divisions=[0, 99, 239]) for t in (LEFT, RIGHT))
    assert_right(bnb.dask.fit(left, right.y, sample_weight=right.w))


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_collections_that_are_shuffled_apart_are_refused(method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = merged()
        again = frame[["key", "y"]].merge(dd.from_pandas(LEFT[["key"]], npartitions=4))
        shuffled = dd.from_pandas(TABLE, npartitions=3).shuffle("w")
        for data, target in [
            (frame[["a"]].values, frame.y.values),
            (frame[["a"]], frame.y.values),
            (frame[["a"]], again.y),
            (shuffled[["a"]].values, shuffled.y),
        ]:
            with pytest.raises(ValueError, match="do not come from the same shuffle"):
                bnb.dask.fit(data, target)


def test_arrays_of_a_persisted_merge():
    frame = merged().persist()
    assert_right(
        bnb.dask.fit(frame[["a"]].values, frame.y.values, sample_weight=frame.w.values), TABLE[["a"]].values
    )
