"""Each drop-in gives the attributes, probabilities and errors of its namesake."""

import contextlib
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import naive_bayes

from bayesnb import sklearn as ours

NAMES = naive_bayes.__all__
SPARSE = ["MultinomialNB", "ComplementNB", "BernoulliNB"]
DISCRETE = [*SPARSE, "CategoricalNB"]
PRIOR = [0.2, 0.5, 0.3]
SETTINGS = [
    *((name, {}) for name in NAMES),
    *((name, {"alpha": 0.03, "fit_prior": False}) for name in DISCRETE),
    *((name, {"class_prior": PRIOR, "force_alpha": False}) for name in DISCRETE),
    ("MultinomialNB", {"alpha": [0.1, 1, 2, 3, 4, 5]}),
    ("ComplementNB", {"alpha": np.arange(1, 7), "norm": True}),
    ("BernoulliNB", {"binarize": 1.5}),
    ("CategoricalNB", {"min_categories": 8}),
    ("CategoricalNB", {"min_categories": [1, 9, 3, 40, 5, 2]}),
    ("GaussianNB", {"priors": PRIOR}),
    ("GaussianNB", {"var_smoothing": 0.2}),
    ("GaussianNB", {"var_smoothing": 0}),
]
SCORES = ["predict_proba", "predict_log_proba", "predict_joint_log_proba"]


def table(name, rows=120):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=rows)
    if name == "GaussianNB":
        X = (rng.normal(size=(rows, 6)) + rng.normal(size=(3, 6))[y]) * [1, 10, 0.1, 100, 1, 3]
    else:
        X = rng.binomial([1, 2, 5, 3, 2, 6], rng.uniform(0.1, 0.6, (3, 6))[y])
    return X, np.array(["b", "c", "a"])[y], rng.uniform(0.1, 3, rows)


def both(name, **options):
    return getattr(ours, name)(**options), getattr(naive_bayes, name)(**options)


def assert_same(mine, theirs, X):
    attributes = [sorted(a for a in vars(e) if a.endswith("_") and a[0] != "_") for e in (mine, theirs)]
    assert attributes[0] == attributes[1]
    for attribute in attributes[0]:
        a, b = getattr(mine, attribute), getattr(theirs, attribute)
        assert type(a) is type(b), attribute
        for left, right in zip(a, b, strict=True) if isinstance(b, list) else [(a, b)]:
            if np.asarray(right).dtype.kind == "f":
                np.testing.assert_allclose(
                    left, right, rtol=1e-10, atol=1e-12, strict=True, err_msg=attribute
                )
            else:
                np.testing.assert_array_equal(left, right, strict=True, err_msg=attribute)
    assert_same_scores(mine, theirs, X)


def assert_same_scores(mine, theirs, X):
    for method in SCORES:
        a, b = getattr(mine, method)(X), getattr(theirs, method)(X)
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-8, strict=True, err_msg=method)
    np.testing.assert_array_equal(mine.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_one_fit_and_batches_equal_the_namesakes_fit(name, options, weighted):
    X, y, weight = table(name)
    mine, theirs = both(name, **options)
    theirs.fit(X, y, weight if weighted else None)
    for rows in np.split(np.argsort(y), [1, 2, 30, 31, 90]):  # single rows, and classes that come late
        mine.partial_fit(X[rows], y[rows], ["c", "a", "b"], weight[rows] if weighted else None)
    assert_same(mine, theirs, X)
    assert_same(mine.fit(X, y, weight if weighted else None), theirs, X)  # which forgets the batches


@pytest.mark.parametrize(
    "form", ["csr_matrix", "csr_array", "csc_matrix", "coo_array", "lil_matrix", "dok_array"]
)
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_input(name, form):
    X, y, weight = table(name)
    X, sparse = X * 0.7, getattr(scipy.sparse, form)
    mine, theirs = both(name)
    mine.fit(sparse(X[:50]), y[:50], weight[:50]).partial_fit(
        sparse(X[50:]), y[50:], sample_weight=weight[50:]
    )
    assert_same(mine, theirs.fit(X, y, weight), sparse(X))


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, np.asfortranarray) for name in NAMES] + [(n, scipy.sparse.csr_array) for n in SPARSE],
)
def test_a_table_of_several_chunks(name, form):
    X, y, weight = table(name, 70_000)
    X = form(X)
    assert_same(*(e.fit(X, y, weight) for e in both(name)), X)


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_input_stays_sparse(name):
    rows, width = 100_000, 400_000  # 320 GB if dense
    y = np.arange(rows) % 2
    X = scipy.sparse.csr_array((np.ones(rows), y * (width - 1), np.arange(rows + 1)), (rows, width))
    assert getattr(ours, name)().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_dataframe_and_every_kind_of_label(name):
    X, y, _ = table(name)
    X, code = pd.DataFrame(X, columns=list("uvwxyz")), pd.factorize(y)[0]
    kinds = [pd.Series(y), pd.Categorical(y, ["c", "b", "a"]), y.astype(object), y.tolist(), code > 0]
    for labels in [*kinds, code * 2.0, (code - 1).astype(np.int8), pd.Series(code, dtype="Int64"), code * 0]:
        assert_same(*(e.fit(X, labels) for e in both(name)), X)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize("name", NAMES)
def test_narrow_cells_are_summed_as_float64(name, dtype):
    X, y, _ = table("BernoulliNB", 3000)
    X, (mine, theirs) = X.astype(dtype), both(name)
    mine.fit(X, y), theirs.fit(X.astype(float), y)
    np.testing.assert_allclose(mine.predict_proba(X), theirs.predict_proba(X.astype(float)), atol=1e-12)


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning")  # the namesake's
@pytest.mark.parametrize("name", NAMES)
def test_a_declared_class_with_no_rows(name):
    X, y, _ = table(name)
    mine, theirs = (e.partial_fit(X, y, list("abcd")) for e in both(name))
    assert_same(mine, theirs, X)


def test_cells_that_are_neither_counts_nor_binary():
    X, y, _ = table("BernoulliNB")
    assert_same(*(e.fit(X / 6, y) for e in both("BernoulliNB", binarize=None)), X / 6)
    assert_same(*(e.fit(X, y) for e in both("MultinomialNB")), X - 0.5)  # as a scaler gives for new rows


@pytest.mark.parametrize("name", DISCRETE)
def test_a_tiny_alpha_is_raised_unless_forced(name):
    X, y, _ = table(name)
    mine, theirs = both(name, alpha=0, force_alpha=False)
    for estimator in (mine, theirs):
        with pytest.warns(UserWarning, match="alpha too small will result in numeric errors"):
            estimator.fit(X, y)
    np.testing.assert_allclose(mine.predict_proba(X), theirs.predict_proba(X), rtol=0, atol=1e-8)
    np.testing.assert_allclose(*(np.hstack(e.feature_log_prob_) for e in (mine, theirs)), rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_edited_attributes_take_effect(name):
    X, y, _ = table(name)
    mine, theirs = (e.fit(X, y) for e in both(name))
    for estimator in (mine, theirs):
        estimator.predict(X)
        estimator.classes_ = np.array([7, 8, 9])
        if name == "GaussianNB":
            estimator.class_prior_ = PRIOR
            estimator.theta_[0] += 1
            estimator.var_ = estimator.var_ * 2
        else:
            estimator.class_log_prior_ = np.log(PRIOR)
            estimator.feature_log_prob_[1][0] -= 1
    assert_same_scores(mine, theirs, X)


@pytest.mark.parametrize("name", NAMES)
def test_a_namesakes_attributes_can_be_copied_over_and_trained_on(name):
    X, y, _ = table(name)
    mine, theirs = both(name)
    vars(mine).update(vars(theirs.fit(X[:60], y[:60])))
    assert_same_scores(mine, theirs, X[:60])
    assert_same_scores(mine.partial_fit(X[60:], y[60:]), theirs.fit(X, y), X)


X3, Y3 = np.array([[0, 1], [1, 0], [2, 1]]), [0, 1, 1]


def other_classes_after_a_refused_fit(estimator):
    estimator.fit(X3, Y3)
    with contextlib.suppress(ValueError):
        estimator.fit(X3, [0, 1, 2])
    estimator.partial_fit(X3, Y3, classes=[0, 1])


MISTAKES = [
    *((n, {}, lambda e: e.partial_fit(X3, Y3)) for n in NAMES),
    *((n, {}, lambda e: e.fit(X3, Y3).partial_fit(X3, Y3, [0, 1, 2])) for n in NAMES),
    *((n, {}, lambda e: e.fit(X3, Y3).partial_fit(X3[:, :1], Y3)) for n in NAMES),
    *((n, {}, lambda e: e.fit(X3, Y3, [1, 1])) for n in NAMES),
    *((n, {}, lambda e: e.predict_joint_log_proba(X3)) for n in NAMES),
    *((n, {"class_prior": [1.0]}, None) for n in DISCRETE),
    *((n, {"class_prior": [0.5, 0.5]}, other_classes_after_a_refused_fit) for n in DISCRETE),
    ("GaussianNB", {"priors": [0.5, 0.5]}, other_classes_after_a_refused_fit),
    *((n, {"alpha": -1}, None) for n in DISCRETE),
    *((n, {"fit_prior": "yes"}, None) for n in DISCRETE),
    *((n, {"alpha": [1, 1, 1]}, None) for n in SPARSE),
    *((n, {"alpha": [1, -1]}, None) for n in SPARSE),
    *((n, {}, lambda e: e.fit(-X3, Y3)) for n in ["MultinomialNB", "ComplementNB", "CategoricalNB"]),
    *(("GaussianNB", {"priors": priors}, None) for priors in ([1.0], [0.5, 0.6], [2, -1])),
    *(("CategoricalNB", {"min_categories": least}, None) for least in (0, [1.5, 2], [[3, 2], [2, 4]])),
    ("GaussianNB", {"var_smoothing": -1}, None),
    *(("GaussianNB", {"var_smoothing": wrong}, None) for wrong in (np.nan, np.inf, "1", None)),
    ("GaussianNB", {"priors": "uniform"}, None),
    ("ComplementNB", {"norm": 1}, None),
    ("BernoulliNB", {"binarize": -1}, None),
    ("CategoricalNB", {}, lambda e: e.fit(X3, Y3).predict(-X3)),
]


@pytest.mark.parametrize(("name", "options", "mistake"), MISTAKES)
def test_errors_begin_as_the_namesakes_do(name, options, mistake):
    mine, theirs = both(name, **options)
    mistake = mistake or (lambda e: e.fit(X3, Y3))
    with pytest.raises(ValueError) as expected:
        mistake(theirs)
    with pytest.raises(ValueError, match=re.escape(str(expected.value))) as raised:
        mistake(mine)
    assert [kind.__name__ for kind in raised.type.__mro__] == [
        kind.__name__ for kind in expected.type.__mro__
    ]
