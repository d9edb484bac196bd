"""`bayesnb.dask.fit` on the local scheduler, against `bayesnb.fit` on the same rows."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bayesnb as bnb
from bayesnb.dask import partitions
from tests.model.mixed import FAMILIES, assert_same, mixed_table

TABLE = mixed_table()
SMALL = pd.DataFrame({"x": [0.0, 2, 3, 5], "c": list("pqpq"), "y": list("aabb")})


def cut(table, *ends):
    """A Dask DataFrame whose partitions end at these rows."""
    bounds = [0, *ends, len(table)]
    return dd.from_map(lambda start, stop: table.iloc[start:stop], bounds[:-1], bounds[1:], meta=table[:0])


@pytest.mark.parametrize(
    "ends", [(), (18,), range(1, 36), (0, 0, 5, 5, 20, 36)], ids=["one", "two", "single rows", "some empty"]
)
@pytest.mark.parametrize("method, weight", [("point", None), ("posterior", "w")])
def test_any_partitions_give_the_one_fit(ends, method, weight):
    table = TABLE if weight else TABLE.drop(columns="w")
    options = {"method": method, "families": FAMILIES, "sample_weight": weight}
    assert_same(bnb.dask.fit(cut(table, *ends), "y", **options), bnb.fit(table, "y", **options), table)


def test_a_fit_by_hand():
    rows = pd.DataFrame({"x": list("ppqrq"), "y": list("aaabb")})
    joint = bnb.dask.fit(cut(rows, 3), "y").predict_joint_log_proba(pd.DataFrame({"x": ["r"]}))
    np.testing.assert_allclose(np.exp(joint), [[3 / 5 * 1 / 6, 2 / 5 * 2 / 5]])


@pytest.mark.parametrize(
    "options",
    [
        {"class_prior": {"a": 0.25, "b": 0.75}},
        {"class_prior": "uniform", "classes": ("z", "b", "a"), "method": "posterior"},
        {"families": {"c": bnb.Categorical(concentration=[1, 5]), "x": None}},
    ],
)
def test_options_hold_for_the_table_though_no_partition_has_all_classes_or_levels(options):
    assert_same(bnb.dask.fit(cut(SMALL, 1, 2, 3), "y", **options), bnb.fit(SMALL, "y", **options), SMALL)


def test_the_target_and_weights_may_be_collections():
    frame = cut(SMALL, 1, 3)
    model = bnb.dask.fit(frame[["x", "c"]], frame.y, sample_weight=(frame.x + 2).values)
    assert_same(model, bnb.fit(SMALL, "y", sample_weight=SMALL.x + 2), SMALL)
    assert model.target == "y"


def test_parquet_files_whose_categories_differ(tmp_path):
    for number, part in enumerate([SMALL[:1], SMALL[1:]]):
        part.astype({"c": "category", "y": "category"}).to_parquet(tmp_path / f"{number}.parquet")
    assert_same(bnb.dask.fit(dd.read_parquet(tmp_path), "y"), bnb.fit(SMALL, "y"), SMALL)


@pytest.mark.parametrize(
    "family, form",
    [(None, np.asarray), (bnb.Categorical(), np.asarray), (bnb.Multinomial(), scipy.sparse.csr_matrix)],
)
def test_arrays_are_paired_with_their_labels_however_they_are_chunked(family, form):
    rng = np.random.default_rng(2)
    x, y, weight = rng.poisson(0.7, (30, 4)), rng.integers(0, 3, 30), rng.random(30) + 0.5
    x[:12, 0], x[-1, 1] = 0, 9
    blocks = da.from_array(x, chunks=((1, 0, 11, 18), (3, 1))).map_blocks(form)
    options = {"method": "posterior", "families": family, "sample_weight": weight}
    assert_same(bnb.dask.fit(blocks, da.from_array(y, 7), **options), bnb.fit(form(x), y, **options), form(x))


def test_arrays_of_unknown_length():
    frame = cut(SMALL, 3)
    assert_same(bnb.dask.fit(frame[["x"]].values, frame.y), bnb.fit(SMALL[["x"]].values, SMALL.y), [[2.0]])


@pytest.mark.parametrize("fit", [bnb.fit, lambda table, y: bnb.dask.fit(cut(table, *range(7, 70, 7)), y)])
def test_warnings_speak_once_and_of_the_whole_table(fit):
    columns = {
        "id": [f"n{i}" for i in range(70)],
        "note": [f"this is note number {i // 2 if i > 50 else i}" for i in range(70)],
        "town": [f"t{i % 12}" for i in range(70)],  # in any one partition, these too are all distinct
    }
    with pytest.warns(bnb.BayesNBWarning) as caught:
        fit(pd.DataFrame(columns).assign(y=[None] * 10 + ["a", "b"] * 30), "y")
    identifiers, unlabelled = sorted((str(warning.message) for warning in caught), reverse=True)
    assert "10 of 70 rows have no label" in unlabelled
    assert "Left out 'id', 'note', whose" in identifiers


@pytest.mark.parametrize("method, passes", [("posterior", 1), (bnb.Calibrated(max_rows=100), 4)])
def test_what_reaches_the_client_does_not_grow_with_the_rows(method, passes):
    def bytes_received(rows):
        def scheduler(graph, keys, **options):
            sizes.append(len(pickle.dumps(results := dask.get(graph, keys, **options))))
            return results

        rng, sizes = np.random.default_rng(0), []
        table = pd.DataFrame({"x": rng.normal(size=rows), "y": rng.integers(0, 2, rows)})
        with dask.config.set(scheduler=scheduler):
            bnb.dask.fit(cut(table, rows // 2), "y", method=method)
        assert len(sizes) == 1 + passes  # after a look at the first partition
        return sum(sizes)

    assert bytes_received(100_000) < 1.1 * bytes_received(1000)


def test_many_classes_are_not_taken_for_identifiers_in_a_small_partition():
    table = pd.DataFrame({"c": "p", "y": np.tile(np.arange(150), 3)})
    assert len(bnb.dask.fit(cut(table, 150, 300), "y").classes) == 150
    with pytest.raises(ValueError, match=r"450 distinct values in 450 rows.*not a classification"):
        bnb.dask.fit(cut(table.assign(y=range(450)), 150, 300), "y")


def test_results_are_added_in_order_and_in_a_tree():
    def depth(item):
        return 1 + max(map(depth, item)) if isinstance(item, tuple) else 0

    letters = [dask.delayed(str)(n % 10) for n in range(64)]
    assert partitions.in_a_tree(lambda a, b: a + b, letters) == ("0123456789" * 7)[:64]
    assert depth(partitions.in_a_tree(lambda a, b: (a, b), letters)) == 14  # a chain would be 63 deep


def calibration_table(rows):
    rng = np.random.default_rng(5)
    y = np.sort(rng.choice(list("abc"), rows, p=[0.6, 0.3, 0.1]))[::-1]
    columns = {
        "lumpy": (rng.normal(y == "a") * (1 + (y == "b"))) ** 3,
        "unused": 1.0,
        "level": np.where(rng.random(rows) < 0.3 + 0.4 * (y == "a"), "p", "q"),
        "note": [" ".join(rng.choice([label * 3, "ant", "bee"], 3)) for label in y],
    }
    return pd.DataFrame(columns).mask(rng.random((rows, 4)) < 0.05).assign(y=y, w=rng.random(rows) + 0.5)


@pytest.mark.parametrize("max_rows", [1000, 150], ids=["all rows", "a sample"])
def test_a_calibrated_fit_is_that_of_one_machine(max_rows):
    table = calibration_table(600)
    options = {
        "method": bnb.Calibrated(max_rows=max_rows),
        "families": {"unused": None, "note": bnb.Text()},
        "sample_weight": "w",
    }
    model, whole = bnb.dask.fit(cut(table, 0, 1, 40, 40, 333), "y", **options), bnb.fit(table, "y", **options)
    np.testing.assert_allclose(model.predict_proba(table), whole.predict_proba(table), atol=1e-7)
    pd.testing.assert_frame_equal(model.predict_set(table), whole.predict_set(table))
    # loo refuses rows that do not reproduce the statistics of every view, the new histograms among them.
    assert any(isinstance(term.family, bnb.Binned) for term in model._fit.terms)
    assert len(model.loo(table, "y", "w")) == 600
    assert len(model._fit.calibration.scores) <= min(600, 1.1 * max_rows)  # a point for each observation


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_calibrated_fit_of_arrays(form):
    rng = np.random.default_rng(6)
    y = rng.integers(0, 2, 300)
    x = rng.poisson(1 + np.outer(y, [0, 1, 2, 0]))
    options = {"method": bnb.Calibrated(max_rows=100), "families": {0: None, (1, 2, 3): bnb.Multinomial()}}
    model = bnb.dask.fit(da.from_array(x, chunks=70).map_blocks(form), y, **options)
    expected = bnb.fit(form(x), y, **options).predict_proba(form(x))
    np.testing.assert_allclose(model.predict_proba(form(x)), expected, atol=1e-7)


def never_read(number):
    raise AssertionError("the data was read")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "nuts"}, r"method='nuts' is a set of draws.*`bayesnb.fit`"),
        ({"families": bnb.StudentT()}, r"'x', StudentT\(\), has no sufficient statistics"),
        ({"families": {"x": bnb.Binned()}}, r"'x' is Binned with no edges.*Binned\(edges=...\)"),
        ({"families": {"xx": None}}, "no column 'xx'.*Did you mean 'x'"),
        ({"sample_weight": np.ones(4)}, "sample_weight as a column's name, or as a Dask Series"),
        ({"sample_weight": cut(SMALL, 1, 2).x}, "the same 2 partitions"),
    ],
)
def test_what_partitions_cannot_fit_is_refused_before_any_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        bnb.dask.fit(dd.from_map(never_read, range(2), meta=SMALL[["y", "x"]][:0]), "y", **options)


@pytest.mark.parametrize(
    "data, target, error, message",
    [
        (SMALL, "y", TypeError, "not a DataFrame.*use bayesnb.fit"),
        (da.ones(4), np.ones(4), ValueError, "two axes"),
        (da.ones((4, 1)), np.ones(5), ValueError, "4 rows, but the target has 5 values"),
        (da.ones((4, 1)), da.ones((4, 1)), ValueError, "a value for each row"),
        (cut(SMALL, 2), "Y", ValueError, "no column 'Y'.*Did you mean 'y'"),
        (cut(SMALL[:0], 0), "y", ValueError, "no rows to learn from"),
        (cut(SMALL.replace(5, np.inf), 2), "y", ValueError, r"(?s)'x' holds inf in row 3.*partition 1"),
        (da.ones((50, 1)), np.arange(50) + 0.5, ValueError, "not a classification"),
    ],
)
def test_bad_data_is_refused(data, target, error, message):
    with pytest.raises(error, match=message):
        bnb.dask.fit(data, target)
