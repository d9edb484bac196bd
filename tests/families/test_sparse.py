"""Sparse input gives the numbers of dense input, and stays sparse."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import bayesnb as bnb

FAMILIES = [bnb.Multinomial(), bnb.Bernoulli(), bnb.Gaussian()]
FORMATS = [
    f"{name}_{kind}"
    for name in ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]
    for kind in ["array", "matrix"]
]
Y = np.arange(8) % 2
families = pytest.mark.parametrize("family", FAMILIES, ids=repr)


def cells(family):
    x = np.random.default_rng(0).poisson(0.9, (8, 5)).astype(float)
    x[:, 3] = x[2] = 0  # an empty column and an empty row
    x = np.sign(x) if family == bnb.Bernoulli() else x
    x[5, 1] = np.nan
    return x


@families
@pytest.mark.parametrize("method", ["point", "posterior"])
def test_every_format_equals_dense(family, method):
    x, options = (
        cells(family),
        {"families": family, "method": method, "sample_weight": np.arange(8) / 4 + 0.5},
    )
    dense = bnb.fit(x, Y, **options)
    joint = dense.predict_joint_log_proba(x)
    for name in FORMATS:
        sparse = getattr(scipy.sparse, name)(x)
        model = bnb.fit(sparse, Y, **options)
        for fitted, rows in [(model, sparse), (model, x), (dense, sparse)]:
            np.testing.assert_allclose(fitted.predict_joint_log_proba(rows), joint, err_msg=name)
        np.testing.assert_allclose(model.explain(sparse, top=2).groupby("row").sum(), joint, err_msg=name)
        if method == "posterior":
            weight = options["sample_weight"]
            np.testing.assert_allclose(model.loo(sparse, Y, weight), dense.loo(x, Y, weight), err_msg=name)
            assert model.log_evidence == pytest.approx(dense.log_evidence)


@families
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_narrow_dtypes(family, dtype):
    x = np.nan_to_num(cells(family)).astype(dtype)
    sparse = scipy.sparse.csr_array(x)
    expected = bnb.fit(x.astype(float), Y, families=family).predict_proba(x.astype(float))
    np.testing.assert_allclose(bnb.fit(sparse, Y, families=family).predict_proba(sparse), expected)


def test_entries_stored_twice_add_up_and_the_matrix_is_left_alone():
    messy = scipy.sparse.csr_array(([1.0, 2, 1, 1, 2, 1], [1, 0, 0, 1, 1, 0], [0, 3, 6]))  # (3, 1), (1, 3)
    model = bnb.fit(messy, ["a", "b"], families=bnb.Multinomial(), method="posterior")
    a, b = 4 * 5 * 6 * 2, 2 * 3 * 4 * 4  # rising products of the concentrations (4, 2) and (2, 4)
    assert model.predict_proba(messy).a[0] == pytest.approx(a / (a + b))
    assert messy.indices.tolist() == [1, 0, 0, 1, 1, 0]


def test_families_share_out_a_matrix():
    x = np.nan_to_num(np.hstack([cells(family) for family in FAMILIES]))
    options = {"families": {range(5): bnb.Multinomial(), range(5, 10): bnb.Bernoulli(), 14: None}}
    sparse = scipy.sparse.csc_array(x)
    expected = bnb.fit(x, Y, **options).predict_proba(x)
    np.testing.assert_allclose(bnb.fit(sparse, Y, **options).predict_proba(sparse), expected)


def test_bernoulli_refuses_counts_and_names_the_remedy():
    with pytest.raises(ValueError, match=r"Column 1 holds 3 in row 0.*counts > 0"):
        bnb.fit(scipy.sparse.csr_array([[0, 3], [1, 0]]), ["a", "b"], families=bnb.Bernoulli())


@families
def test_nothing_is_made_dense(family):
    rows, width = 1500, 8000
    y = np.arange(rows) % 2
    columns = np.c_[y * (width - 1), 1 + np.arange(rows)].ravel()  # the second tells only the rows apart
    x = scipy.sparse.coo_array((np.ones(2 * rows), (np.arange(rows).repeat(2), columns)))
    model = bnb.fit(x, y, families=family, method="posterior")
    assert model.predict(x).tolist() == y.tolist()  # compiled here, where it is not traced
    tracemalloc.start()
    try:
        bnb.fit(x, y, families=family, method="posterior").predict(x)
        loo, terms, encoded = model.loo(x, y), model.explain(x), model.encode(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (loo > np.log(0.5)).all() and len(terms) == 4 * rows
    assert sum(leaf.size for leaf in jax.tree.leaves(encoded)) < 100 * rows
    assert peak < rows * width * 8


@families
def test_a_jitted_predictor_takes_encoded_rows(family):
    x = scipy.sparse.csr_array(cells(family))
    model = bnb.fit(x, Y, families=family, method="posterior")
    found = jax.jit(lambda predictor, rows: predictor.log_proba(rows))(model.predictor, model.encode(x))
    np.testing.assert_allclose(found, model.predict_log_proba(x), atol=1e-4)


def test_a_predictor_maps_over_encoded_texts():
    mail = pd.DataFrame({"text": ["win win cash", "lunch", None], "size": [9.0, 1, 2], "spam": [1, 0, 0]})
    model = bnb.fit(mail, "spam", families={"text": bnb.Text()}, method="posterior")
    found = jax.jit(jax.vmap(model.predictor.log_proba))(model.encode(mail))
    np.testing.assert_allclose(found, model.predict_log_proba(mail), atol=1e-4)


def test_a_column_far_from_zero_keeps_its_digits():
    x = np.c_[1e4 + np.array([0, 2, 3, 5]) / 1024, [0, 1, 0, 1]]
    model = bnb.fit(scipy.sparse.csr_array(x), list("aabb"), method=bnb.Point(ddof=0))
    row, expected = scipy.sparse.csr_array(x[1:2]), 0.8175744762
    assert model.predict_proba(row).a[0] == pytest.approx(expected)
    np.testing.assert_allclose(model.explain(row).sum(), model.predict_joint_log_proba(row).iloc[0])
    in_float32 = jax.jit(model.predictor.log_proba)(model.encode(row))
    assert np.exp(in_float32[0, 0]) == pytest.approx(expected, abs=1e-5)


def test_a_zero_in_a_column_far_from_zero_still_counts():
    x = np.c_[[100.0, 102, -1, 1], [0, 1, 0, 1]]
    model = bnb.fit(scipy.sparse.csr_array(x), list("aabb"), method=bnb.Point(ddof=0, var_smoothing=0))
    row = scipy.sparse.csr_array([[0.0, 1.0]])
    expected = np.log(0.5) + stats.norm.logpdf(0, [101, 0]) + stats.norm.logpdf(1, 0.5, 0.5)
    np.testing.assert_allclose(model.predict_joint_log_proba(row).iloc[0], expected)
    np.testing.assert_allclose(model.explain(row).sum(), expected)
