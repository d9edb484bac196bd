"""The estimators keep scikit-learn's conventions, and work inside its tools."""

import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn import config_context, naive_bayes
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from bayesnb import Multinomial
from bayesnb import sklearn as ours

DROP_INS = naive_bayes.__all__
# In 1.6 scikit-learn's own estimators lack their tags for sparse and categorical input.
RELEASE = tuple(map(int, sklearn.__version__.split(".")[:2]))


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[y < 3][:150] // 4, y[y < 3][:150]


def make(module, name):
    return getattr(module, name)(**({"min_categories": 5} if name == "CategoricalNB" else {}))


@pytest.mark.filterwarnings("ignore:Some classes have too few values")
@parametrize_with_checks([getattr(ours, name)() for name in ours.__all__])
def test_scikit_learns_own_checks(estimator, check):
    if (
        sklearn.__version__ == "1.6.0"
        and isinstance(estimator, ours.CategoricalNB)
        and check.func.__name__ == "check_positive_only_tag_during_fit"
    ):
        pytest.skip("this check fails within itself, subtracting a float from integers in place")
    check(estimator)


@pytest.mark.parametrize("name", ours.__all__)
def test_column_names_are_kept_and_checked(name):
    check_dataframe_column_names_consistency(name, getattr(ours, name)())


@pytest.mark.parametrize("name", DROP_INS)
def test_a_drop_in_has_its_namesakes_face_and_none_of_its_code(name):
    mine, theirs = getattr(ours, name)(), getattr(naive_bayes, name)()
    assert mine.get_params() == theirs.get_params()
    assert {member for member in dir(theirs) if not member.startswith("_")} <= set(dir(mine))
    assert RELEASE < (1, 7) or mine.__sklearn_tags__().input_tags == theirs.__sklearn_tags__().input_tags
    assert naive_bayes.__name__ not in {base.__module__ for base in type(mine).__mro__}


def test_nothing_private_is_taken_from_scikit_learn():
    inherited = {name for name in dir(BaseEstimator) if re.match("_[a-z]", name)} - {"_repr_html_"}
    texts = (path.read_text("utf-8") for path in Path(ours.__file__).parent.parent.rglob("*.py"))
    relevant = (text for text in texts if any(word in text for word in ("sklearn", *inherited)))
    nodes = [node for text in relevant for node in ast.walk(ast.parse(text))]
    imported = [
        f"{node.module}.{name.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sklearn")
        for name in node.names
    ]
    assert imported and not [name for name in imported if "._" in name]
    assert not inherited & {node.attr for node in nodes if isinstance(node, ast.Attribute)}


@pytest.mark.parametrize(
    ("weight", "message"),
    [([0, 0], "one non-zero"), ([1, -1], "Negative values"), ([[1], [1]], "1D array"), ([1, np.nan], "NaN")],
)
@pytest.mark.parametrize("name", ["GaussianNB", "NaiveBayesClassifier"])
def test_bad_weights_are_refused(name, weight, message):
    with pytest.raises(ValueError, match=message):
        getattr(ours, name)().fit([[0], [1]], [0, 1], weight)


def test_one_number_weighs_every_row():
    assert ours.MultinomialNB().fit([[0], [1], [1]], [0, 1, 1], 2).class_count_.tolist() == [2, 4]


@pytest.mark.parametrize("name", DROP_INS)
def test_cross_validation_cloning_and_pickling(name, digits):
    mine, theirs = make(ours, name), make(naive_bayes, name)
    scores = [cross_val_score(e, *digits, cv=3, scoring="neg_log_loss") for e in (mine, theirs)]
    np.testing.assert_allclose(*scores, atol=1e-6)
    restored = pickle.loads(pickle.dumps(clone(mine).fit(*digits)))
    np.testing.assert_array_equal(restored.predict(digits[0]), theirs.fit(*digits).predict(digits[0]))


def test_a_parallel_grid_search_over_all_estimators(digits):
    def search(module, jobs):
        grid = [
            {"nb": [make(module, name)], "nb__alpha": [0.1, 2]} for name in DROP_INS if name != "GaussianNB"
        ]
        grid += [{"nb": [module.GaussianNB()], "nb__var_smoothing": [1e-3, 0.1]}]
        raw = ours.NaiveBayesClassifier(families=Multinomial()) if module is ours else module.MultinomialNB()
        grid += [{"nb": [raw]}]
        pipeline = Pipeline([("scale", MinMaxScaler((0, 4), clip=True)), ("nb", None)])
        found = GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs, scoring="neg_log_loss", error_score="raise")
        return found.fit(*digits).cv_results_["mean_test_score"]

    np.testing.assert_allclose(search(ours, 2), search(naive_bayes, 1), atol=1e-8)


@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda nb: CalibratedClassifierCV(nb, cv=2),
        lambda nb: AdaBoostClassifier(nb, n_estimators=3, random_state=0),
        lambda nb: BaggingClassifier(nb, n_estimators=3, random_state=0),
    ],
)
def test_meta_estimators(wrap, digits):
    X, y = digits[0][:, 18:24], digits[1]  # few pixels: logits of probabilities near 1 are all rounding
    fitted = [wrap(module.MultinomialNB()).fit(X, y) for module in (ours, naive_bayes)]
    np.testing.assert_allclose(*(e.predict_proba(X) for e in fitted), atol=1e-6)


def test_weights_can_be_routed(digits):
    weight = np.arange(1.0, 151)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(ours.GaussianNB().set_fit_request(sample_weight=True))
        assert pipeline.fit(*digits, sample_weight=weight)[0].class_count_.sum() == weight.sum()
