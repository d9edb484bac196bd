import numpy as np
import pytest
from sklearn import metrics

from bayesnb.evaluation.metrics import Predictions


def test_weighted_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    proba, y, weight = rng.dirichlet(np.ones(3), 50), rng.integers(3, size=50), rng.random(50)
    predictions = Predictions(proba, y, weight)
    scores = predictions.scores()
    assert [scores["accuracy"], scores["log_loss"], scores["brier"]] == pytest.approx(
        [
            metrics.accuracy_score(y, proba.argmax(1), sample_weight=weight),
            metrics.log_loss(y, proba, sample_weight=weight),
            sum(metrics.brier_score_loss(y == k, proba[:, k], sample_weight=weight) for k in range(3)),
        ]
    )
    expected = metrics.confusion_matrix(y, proba.argmax(1), sample_weight=weight)
    np.testing.assert_allclose(predictions.confusion(), expected)


def test_calibration_error_by_hand():
    first = np.array([0.95, 1.0, 0.35, 0.7])  # two bins: confidence 0.95 and 1; 0.65 and 0.7
    predictions = Predictions(np.c_[first, 1 - first], np.array([0, 1, 1, 0]), np.array([3.0, 1, 2, 2]))
    assert predictions.scores()["ece"] == pytest.approx((3.85 - 3) / 8 + (4 - 2.7) / 8)


def test_log_loss_is_clipped():
    certain = Predictions(np.array([[1.0, 0.0]]), np.array([1]), np.ones(1))
    assert certain.scores()["log_loss"] == pytest.approx(15 * np.log(10))


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize(
    ("classes", "present"), [(2, [0, 1]), (4, [0, 1, 2, 3]), (4, [0, 2, 3]), (3, [0, 2])]
)
def test_scores_by_class_are_scikit_learns_over_the_classes_that_occur(classes, present):
    rng = np.random.default_rng(classes)
    proba = rng.dirichlet(np.ones(classes), 15)[rng.integers(15, size=60)]  # with ties
    y, weight = rng.choice(present, 60), rng.random(60)
    scores = Predictions(proba, y, weight).scores()
    truth, ranked = (y, proba[:, 1]) if classes == 2 else (y[:, None] == present, proba[:, present])
    assert [scores["roc_auc"], scores["average_precision"], scores["balanced_accuracy"]] == pytest.approx(
        [
            metrics.roc_auc_score(truth, ranked, sample_weight=weight),
            metrics.average_precision_score(truth, ranked, sample_weight=weight),
            metrics.balanced_accuracy_score(y, proba.argmax(1), sample_weight=weight),
        ]
    )
