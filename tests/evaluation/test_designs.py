"""Splitters, groups and repeats, and the predictions that they hold out."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as splitters
from sklearn.naive_bayes import GaussianNB

import bayesnb as bnb

CLASSIC = bnb.Point(ddof=0, var_smoothing=0)


@pytest.fixture(scope="module")
def visits():
    """Eight nearly equal visits for each of 40 patients, whose treatment was drawn at random."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.repeat(range(40), 8))
    table = pd.DataFrame(rng.normal(size=(40, 12))[patient] + rng.normal(0, 0.05, (320, 12))).add_prefix("x")
    return table.assign(patient=[f"p{k}" for k in patient], treated=rng.integers(2, size=40)[patient])


def blurred(visits):
    """The measurements, so noisy that no visit is a near copy of another."""
    return visits.filter(like="x") + np.random.default_rng(1).normal(size=(320, 12))


@pytest.fixture(scope="module")
def by_patient(visits):
    return bnb.compare(visits, "treated", methods="all", groups="patient", by_fold=True)


def test_no_method_predicts_a_random_treatment_of_patients_that_it_has_not_seen(visits, by_patient):
    by_visit = bnb.compare(visits.drop(columns="patient"), "treated", methods="all", by_fold=True)
    assert (bnb.paired_differences(by_visit, baseline="zero_r").p_better > 0.9).all()
    grouped = bnb.paired_differences(by_patient, baseline="zero_r")
    assert (grouped.p_better < 0.5).all()
    assert (grouped.log_loss > 0).all()


def test_groups_reach_the_calibration_inside_each_fit(visits, by_patient):
    assert by_patient.log_loss["calibrated"].mean() < np.log(2) + 0.1
    own = {"method": "calibrated", "missing": "ignore"}
    scores = bnb.compare(visits, "treated", methods={"own": own}, groups="patient", folds=3)
    assert scores.log_loss["own"] < np.log(2) + 0.1


@pytest.mark.parametrize(
    ("splitter", "grouped"),
    [
        (splitters.GroupKFold(3), True),
        (splitters.GroupShuffleSplit(2, random_state=0), True),
        (splitters.TimeSeriesSplit(3, gap=5), False),
    ],
)
def test_a_splitter_gives_scikit_learns_scores(visits, splitter, grouped):
    x, groups = blurred(visits), visits.patient if grouped else None
    names = ["accuracy", "roc_auc", "average_precision", "balanced_accuracy"]
    peer = splitters.cross_validate(
        GaussianNB(var_smoothing=0), x, visits.treated, groups=groups, cv=splitter, scoring=names
    )
    for folds in (splitter, splitter.split(x, visits.treated, groups)):
        scores = bnb.compare(x, visits.treated, methods=CLASSIC, folds=folds, groups=groups, by_fold=True)
        np.testing.assert_allclose(scores[names].T, [peer[f"test_{name}"] for name in names])


def test_a_column_of_groups_is_no_feature(visits):
    options = {"methods": "posterior", "folds": 3}
    expected = bnb.compare(
        visits.drop(columns="patient"), "treated", groups=visits.patient.tolist(), **options
    )
    for families in (None, {"patient": None}):
        scores = bnb.compare(visits, "treated", groups="patient", families=families, **options)
        pd.testing.assert_frame_equal(scores, expected)


def test_splits_count_in_the_users_rows_whichever_of_them_are_left_out(birds):
    table = birds.assign(kind=birds.kind.mask(birds.index == 101), times=birds.index != 104)
    for test_fold, dropped in [(np.arange(60) % 2 - 1, 101), (-(np.arange(60) % 2), 104)]:
        options = {"folds": splitters.PredefinedSplit(test_fold).split(), "groups": test_fold}
        with pytest.warns(bnb.BayesNBWarning, match="no label"):
            held = bnb.held_out_predictions(table, "kind", methods="zero_r", sample_weight="times", **options)
        assert held.loc["zero_r", 0].index.tolist() == birds.index[test_fold == 0].drop(dropped).tolist()


@pytest.mark.parametrize(
    "options",
    [{"folds": 3, "repeats": 4}, {"folds": splitters.RepeatedKFold(n_splits=3, n_repeats=4, random_state=0)}],
)
def test_repeats_do_not_shrink_the_standard_error(birds, options):
    options = {"methods": ["zero_r", "posterior"], **options}
    losses = bnb.compare(birds, "kind", by_fold=True, **options).log_loss
    scores, gaps = bnb.compare(birds, "kind", **options), losses["zero_r"] - losses["posterior"]
    assert losses["posterior"].nunique() == 12
    assert scores.log_loss_se["posterior"] == pytest.approx(losses["posterior"].std() / np.sqrt(3))
    assert scores.log_loss_diff_se["zero_r"] == pytest.approx(gaps.std() / np.sqrt(3))


@pytest.mark.parametrize("labels", [[False, True], ["label", "proba"], [1, "one"]])
def test_held_out_predictions_are_scikit_learns(visits, labels):
    x, y = blurred(visits).set_axis(range(1000, 680, -1)), visits.treated.to_numpy()
    folds = splitters.StratifiedKFold(5, shuffle=True, random_state=0)
    expected = splitters.cross_val_predict(
        GaussianNB(var_smoothing=0), x, y, cv=folds, method="predict_proba"
    )
    held = bnb.held_out_predictions(x, [labels[c] for c in y], methods={"none": "zero_r", 3: CLASSIC})
    own = held.xs(3).droplevel("fold").loc[x.index]
    np.testing.assert_allclose(own.proba, expected)
    assert own.proba.columns.tolist() == labels
    assert own.label.tolist() == [labels[c] for c in y]
    assert own.prediction.tolist() == [labels[c] for c in expected.argmax(1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "colour"}, "only 2 groups"),
        ({"groups": "color"}, r"\(groups\). Did you mean 'colour'"),
        ({"groups": "kind"}, "groups is the target"),
        ({"groups": "wing"}, r"Row 1\d\d has no group"),
        ({"groups": [1, 2]}, "groups has 2 values"),
        ({"groups": "eggs", "folds": [(range(30), range(30, 60))]}, "rows of the same group"),
        ({"repeats": 0}, "repeats must be at least 1"),
        ({"repeats": 2, "shuffle": False}, "the same folds"),
        ({"repeats": 2, "folds": splitters.KFold()}, "RepeatedKFold"),
        ({"folds": "5"}, "folds must be a whole number"),
        ({"folds": [0, 1] * 30}, r"must be \(train, test\)"),
        ({"folds": [([0], [60])]}, "among the 60 rows"),
        ({"folds": [([0, 0], [1])]}, "a row twice"),
        ({"folds": [([], [1])]}, "no labelled row to train on"),
        ({"folds": []}, "No fold"),
    ],
)
def test_refusals(birds, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.compare(birds, "kind", **options)


def test_gaps_count_in_a_comparison_where_they_are_asked_to():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    table = pd.DataFrame(
        {"x": np.where(rng.random(200) < 0.1 + 0.8 * y, np.nan, rng.normal(size=200)), "y": y}
    )
    methods = {"named": "posterior", "dict": {"method": "posterior"}, "own": {"missing": "ignore"}}
    found = bnb.compare(table, "y", methods=methods, missing="evidence").accuracy
    np.testing.assert_allclose(found[:2], (table.x.isna() == y).mean(), atol=0.01)
    assert found.own < 0.6


@pytest.mark.parametrize("shift", [0.5, 9], ids=["in doubt", "beyond doubt"])
def test_a_small_calibrated_fit_predicts_in_a_fold_as_it_does_alone(shift):
    y = np.arange(70) % 7
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(shift * y), "y": y})
    found = bnb.held_out_predictions(table, "y", methods=["calibrated"], folds=[(range(56), range(56, 70))])
    expected = bnb.fit(table[:56], "y", method="calibrated").predict_proba(table[56:])
    np.testing.assert_allclose(found.proba, expected, atol=1e-12)
