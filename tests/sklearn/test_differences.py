"""Where the drop-ins part from scikit-learn, in order to be right."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit

from bayesnb import BayesNBWarning
from bayesnb.sklearn import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB

ALL = [GaussianNB, MultinomialNB, ComplementNB, BernoulliNB, CategoricalNB]
G, LABELS = np.array([[0.0], [2], [3], [5]]), list("aabb")
AT_TWO = expit(1.5)  # the log odds of N(1, 1) against N(4, 1) at 2
forms = pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])


def test_float32_rows_are_summed_in_float64():
    X = np.tile(G + 1000, (250_000, 2)).astype(np.float32)
    proba = GaussianNB().fit(X, np.tile([0, 0, 1, 1], 250_000)).predict_proba(np.float32([[1002, 1002]]))
    assert proba[0, 0] == pytest.approx(expit(3), abs=1e-8)


@pytest.mark.parametrize("far", [1e17, -1e200])
def test_a_far_row_sums_to_one(far):
    assert GaussianNB().fit(G, LABELS).predict_proba([[far]]).sum() == pytest.approx(1)


def test_a_constant_column_cancels():
    fitted = GaussianNB().partial_fit(np.c_[G, [7] * 4], LABELS, classes=["a", "b", "never seen"])
    assert fitted.predict_proba([[2, 1e5]])[0] == pytest.approx([AT_TWO, 1 - AT_TWO, 0])
    only = GaussianNB().fit([[7]] * 4, list("abbb"))
    np.testing.assert_allclose(only.predict_proba([[7], [8]]), [[1 / 4, 3 / 4]] * 2)


def test_a_class_with_no_variance_is_a_point_mass():
    fitted = GaussianNB(var_smoothing=0).fit(np.r_[G + 1e6, [[1], [1]]], [*LABELS, "c", "c"])
    np.testing.assert_allclose(fitted.predict_proba([[1], [1e6 + 2]]), [[0, 0, 1], [AT_TWO, 1 - AT_TWO, 0]])


@pytest.mark.parametrize("wild", [1e6, 1e300])
def test_a_row_of_no_weight_is_no_row(wild):
    fitted = GaussianNB().fit(np.r_[G, [[wild]]], [*LABELS, "b"], [1, 1, 1, 1, 0])
    assert fitted.predict_proba([[2]])[0, 0] == pytest.approx(AT_TWO, abs=1e-8)


def test_tiny_weights_still_count():
    assert GaussianNB().fit(G, LABELS, [1e-12] * 4).predict_proba([[2]])[0, 0] == pytest.approx(AT_TWO)


@forms
def test_zero_log_zero_is_zero(form):
    fitted = MultinomialNB(alpha=0).fit(form([[2, 0], [1, 1]]), ["a", "b"])
    np.testing.assert_allclose(fitted.predict_proba(form([[1, 0], [1, 1]])), [[2 / 3, 1 / 3], [0, 1]])


@forms
def test_certain_presence_and_absence(form):
    fitted = BernoulliNB(alpha=0).fit(form([[1, 0], [1, 0], [1, 1], [0, 0]]), LABELS)
    expected = [[4 / 5, 1 / 5], [0, 1], [0, 1]]
    np.testing.assert_allclose(fitted.predict_proba(form([[1, 0], [0, 0], [1, 1]])), expected)


@forms
@pytest.mark.parametrize(("norm", "expected"), [(False, [0, 1]), (True, [expit(-0.5), expit(0.5)])])
def test_a_word_that_only_one_class_has(form, norm, expected):
    fitted = ComplementNB(alpha=0, norm=norm).fit(form([[2, 0], [1, 1]]), ["a", "b"])
    np.testing.assert_allclose(fitted.predict_proba(form([[0, 1], [0, 0]])), [expected, [0.5, 0.5]])


@pytest.mark.parametrize("estimator", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_an_impossible_row_gets_the_prior(estimator):
    fitted = estimator(alpha=0).fit([[1, 0], [0, 1], [0, 1]], list("abb"))
    with pytest.warns(BayesNBWarning, match="1 of the rows are impossible"):
        np.testing.assert_allclose(fitted.predict_proba([[1, 1], [1, 0]]), [[1 / 3, 2 / 3], [1, 0]])
    assert np.isneginf(fitted.predict_joint_log_proba([[1, 1]])).all()


@pytest.mark.parametrize("estimator", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_an_empty_class_without_smoothing(estimator):
    fitted = estimator(alpha=0).partial_fit([[1, 0], [0, 1]], ["a", "b"], classes=["a", "b", "c"])
    np.testing.assert_allclose(fitted.predict_proba([[1, 0]]), [[1, 0, 0]])


@pytest.mark.parametrize("alpha", [1e-10, 1e-20])
def test_a_nearly_impossible_absence_keeps_its_digits(alpha):
    joint = BernoulliNB(alpha=alpha).fit([[1], [1], [0], [1]], LABELS).predict_joint_log_proba([[0]])
    assert joint[0, 0] == pytest.approx(np.log(1 / 2 * alpha / (2 + 2 * alpha)), abs=1e-12)


def test_bernoulli_takes_an_alpha_for_each_column():
    fitted = BernoulliNB(alpha=[1, 2, 3]).fit([[1, 1, 0], [0, 0, 1]], ["a", "b"])
    np.testing.assert_allclose(np.exp(fitted.feature_log_prob_[0]), [2 / 3, 3 / 5, 3 / 7])


@pytest.mark.parametrize("estimator", ALL)
def test_a_refused_batch_leaves_the_fit_as_it_was(estimator):
    fitted = estimator().fit(G, LABELS)
    with pytest.raises(ValueError, match="'z' in y do not exist in the initial classes 'a', 'b'"):
        fitted.partial_fit(G, list("aabz"))
    with pytest.raises(ValueError, match=r"Negative values .*sample_weight"):
        fitted.partial_fit(G, LABELS, sample_weight=[1, 1, 1, -1])
    assert fitted.class_count_.tolist() == [2, 2]


def test_errors_name_the_column():
    X = pd.DataFrame({"fine": [0, 1, 0, 1], "odd": [0, 9, 0, 1]})
    with pytest.raises(ValueError, match="Column 'odd' holds -9"):
        MultinomialNB().fit(X * [1, -1], LABELS)
    with pytest.raises(ValueError, match="Column 1 holds -9"):
        ComplementNB().fit(scipy.sparse.csc_array(X * [1, -1]), LABELS)
    with pytest.raises(ValueError, match="Column 'odd' has a mean outside 0 to 1"):
        BernoulliNB(binarize=None).fit(X, LABELS)
    with pytest.raises(ValueError, match="Column 'odd' has values so large"):
        GaussianNB().fit(X * [1, 1e200], LABELS)
    with pytest.raises(IndexError, match=r"Column 'fine' holds category 2.*min_categories"):
        CategoricalNB().fit(X, LABELS).predict(X * [2, 1])
    with pytest.raises(ValueError, match="Priors must be non-negative"):
        MultinomialNB(class_prior=[2, -1]).fit(X, LABELS)
