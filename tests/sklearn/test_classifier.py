"""`NaiveBayesClassifier` is `bayesnb.fit` on raw tables."""

import pickle

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import scipy.sparse
from sklearn import naive_bayes
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import bayesnb as bnb
from bayesnb.sklearn import NaiveBayesClassifier

X = pd.DataFrame(
    {
        "size": [1.0, 2, np.nan, 1.5, 4, 5, 6, 4.5] * 2,
        "colour": ["red", "red", "blue", None, "blue", "blue", "red", "blue"] * 2,
        "note": ["so small", "tiny", None, "small", "so big", "big big", "huge", ""] * 2,
    },
    index=range(116, 100, -1),
)
Y = pd.Series(pd.Categorical(list("yyyyxxxx" * 2), ["y", "x"], ordered=True), X.index, name="kind")
OPTIONS = {"method": "posterior", "families": {"note": bnb.Text()}, "class_prior": {"x": 0.3, "y": 0.7}}


@pytest.fixture(scope="module")
def fitted():
    return NaiveBayesClassifier(**OPTIONS).fit(X, Y)


def test_it_gives_the_models_numbers_with_classes_sorted(fitted):
    model = bnb.fit(X, Y, **OPTIONS)
    assert fitted.classes_.tolist() == fitted.model_.classes.tolist() == ["x", "y"]
    assert fitted.model_.target == "kind"
    for method in ["predict_proba", "predict_log_proba", "predict_joint_log_proba"]:
        np.testing.assert_allclose(getattr(fitted, method)(X), getattr(model, method)(X)[["x", "y"]])
    assert fitted.predict(X).tolist() == Y.tolist()


def test_batches_weights_clones_and_pickles(fitted):
    batches = clone(fitted).partial_fit(X[:4], Y[:4], ["x", "y"], [2] * 4)
    batches = pickle.loads(pickle.dumps(batches)).partial_fit(X[4:8], Y[4:8], sample_weight=2)
    np.testing.assert_allclose(batches.predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize("convert", [polars.from_pandas, lambda x: pyarrow.table(x.reset_index(drop=True))])
def test_polars_and_arrow_tables(fitted, convert):
    other = clone(fitted).fit(convert(X), Y.to_numpy())
    assert other.feature_names_in_.tolist() == list(X)
    np.testing.assert_allclose(other.predict_proba(convert(X)), fitted.predict_proba(X))


def test_arrays_and_tables_are_matched_by_position(fitted):
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_allclose(fitted.predict_proba(X.to_numpy()), fitted.predict_proba(X))
    unnamed = clone(fitted).set_params(families={2: bnb.Text()}).fit(X.to_numpy().tolist(), Y)
    with pytest.warns(UserWarning, match="was fitted without feature names"):
        np.testing.assert_allclose(unnamed.predict_proba(X), fitted.predict_proba(X))


def test_a_grid_of_methods_on_a_raw_table():
    grid = {"method": [bnb.Point(alpha=1000), bnb.Point(alpha=0.1)]}
    search = GridSearchCV(NaiveBayesClassifier(families={"size": None, "note": bnb.Text()}), grid, cv=2)
    assert search.set_params(scoring="neg_log_loss").fit(X, Y).best_params_ == {
        "method": bnb.Point(alpha=0.1)
    }


def test_sparse_counts_from_a_pipeline():
    texts, estimators = (
        X.note.fillna(""),
        [NaiveBayesClassifier(families=bnb.Multinomial()), naive_bayes.MultinomialNB()],
    )
    mine, theirs = (make_pipeline(CountVectorizer(), e).fit(texts, Y) for e in estimators)
    assert scipy.sparse.issparse(mine[0].transform(texts))
    np.testing.assert_allclose(mine.predict_proba(texts), theirs.predict_proba(texts))
