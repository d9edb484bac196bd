import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import bayesnb as bnb
from bayesnb.evaluation import estimators
from bayesnb.methods import METHODS

HALVES = {"folds": 2, "shuffle": False}


def regression():
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder=SimpleImputer())
    return make_pipeline(columns, LogisticRegression(class_weight={"owl": 2}))


def test_a_pipeline_gets_the_features_labels_and_weights_of_its_fold(birds):
    table, given = birds.assign(times=np.arange(60) % 3 + 1, tag="x", nest=np.arange(60) // 3), regression()
    options = {"sample_weight": "times", "families": {"tag": None}, "groups": "nest", **HALVES}
    scores = bnb.compare(table, "kind", methods=["zero_r", given], by_fold=True, **options)
    x, y = birds.drop(columns="kind"), birds.kind
    peer = regression().fit(x[30:], y[30:], logisticregression__sample_weight=table.times[30:])
    expected = metrics.log_loss(y[:30], peer.predict_proba(x[:30]), sample_weight=table.times[:30])
    assert scores.log_loss["Pipeline", 0] == pytest.approx(expected)
    assert not hasattr(given[-1], "coef_")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_an_array_loses_its_target_column(form):
    counts = np.random.default_rng(0).integers(3, size=(40, 4))
    methods = [MultinomialNB(), "point"]
    scores = bnb.compare(form(counts), 1, methods=methods, families=bnb.Multinomial(), **HALVES)
    assert scores.log_loss["MultinomialNB"] == pytest.approx(scores.log_loss["point"])


def test_classes_that_a_classifier_never_saw_get_no_probability():
    folds = [([0, 2, 3], [1]), ([2, 3], [1])]
    held = bnb.held_out_predictions(np.ones((4, 1)), list("abcc"), methods=LogisticRegression(), folds=folds)
    np.testing.assert_allclose(held.proba, [[1 / 3, 0, 2 / 3], [0, 0, 1]], atol=1e-3)


def test_a_dict_replaces_the_shared_arguments_but_not_the_columns_left_out(birds):
    table = birds.assign(
        kind=pd.Categorical(birds.kind, ["wren", "owl", "kite"], ordered=True), leak=birds.kind
    )
    own = {"method": "posterior", "families": {"eggs": bnb.Poisson()}}
    shared = {"class_prior": "uniform", "sample_weight": np.arange(60) % 3 + 1, "folds": 1}
    scores = bnb.compare(
        table, "kind", methods=[own], families={"leak": None, "eggs": bnb.Binned()}, **shared
    )
    pd.testing.assert_frame_equal(
        scores, bnb.compare(birds, "kind", methods="posterior", families=own["families"], **shared), atol=1e-5
    )


@pytest.mark.parametrize(
    ("groups", "unlabelled"), [(None, [[0, 59], [0, 59]]), (np.arange(60) // 2, [[59], [0]])]
)
def test_a_program_trains_on_the_rows_with_no_label_too(birds, monkeypatch, groups, unlabelled):
    seen = []

    @functools.wraps(bnb.fit)
    def fit(data, target, program, groups, **options):  # a sampler would take too long here
        seen.append(data.index[target.isna()].tolist())
        return bnb.fit(data[target.notna()], target.dropna(), **options)

    monkeypatch.setattr(estimators, "fit", fit)
    table = pd.DataFrame({"eggs": birds.eggs.to_numpy(), "kind": [None, *birds.kind[1:-1], None]})
    held = bnb.held_out_predictions(table, "kind", methods=[{"program": print}], groups=groups, **HALVES)
    assert seen == unlabelled
    assert held.index.get_level_values("row").tolist() == list(range(1, 59))


def test_all_is_the_default_and_any_further_closed_form(monkeypatch):
    monkeypatch.setitem(METHODS, "further", bnb.Posterior)
    assert estimators.all_methods()[:4] == ["zero_r", "point", "posterior", "calibrated"]
    assert {"further", "nuts", "svi"} & set(estimators.all_methods()) == {"further"}


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (LogisticRegression(), {}, "an encoder for 'colour' and an imputer for 'wing'"),
        (LogisticRegression, {}, "not its class"),
        (LinearSVC(), {}, "no predict_proba.*CalibratedClassifierCV"),
        (KNeighborsClassifier(), {"sample_weight": "eggs"}, "takes no sample_weight"),
        ({"familes": None}, {}, "takes 'method', 'families'.* not 'familes'"),
        ({"sample_weight": "eggs"}, {}, "the same for all methods"),
        ({"unlabelled": "keep"}, {}, "'drop' or 'learn'"),
        (3, {}, "Unknown method 3"),
    ],
)
def test_refusals(birds, method, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.compare(birds, "kind", methods=[method], **options)
