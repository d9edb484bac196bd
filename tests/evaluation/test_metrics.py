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
            metrics.brier_score_loss(y, proba, sample_weight=weight),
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
