import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import bayesnb as bnb
from bayesnb import plots

PROBA = pd.DataFrame({"a": [0.9, 0.2, 0.6, 0.6], "b": [0.1, 0.8, 0.4, 0.4]})


@pytest.mark.parametrize("by_fold", [False, True])
def test_a_comparison_has_means_and_standard_errors(birds, ax, by_fold):
    folds = bnb.compare(birds, "kind", methods=["zero_r", "point"], by_fold=True).brier["point"]
    scores = bnb.compare(birds, "kind", methods=["zero_r", "point"], by_fold=by_fold)
    assert plots.comparison(scores, "brier", ax=ax) is ax
    np.testing.assert_allclose(
        ax.collections[1].get_segments()[0][:, 0], folds.mean() + folds.sem() * np.array([-1, 1])
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == ["zero_r", "point"]


@pytest.mark.parametrize("by_fold", [False, True])
@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("learning_curve", "rows", {"sizes": [20, 30]}),
        ("prior_sensitivity", "strength", {"strengths": [1, 9]}),
    ],
)
def test_curves_have_a_line_and_a_band_for_each_method(birds, ax, name, x, options, by_fold):
    options = options | {"methods": ["zero_r", "posterior"], "folds": 4}
    folds = getattr(bnb, name)(birds, "kind", by_fold=True, **options)
    assert getattr(plots, name)(getattr(bnb, name)(birds, "kind", by_fold=by_fold, **options), ax=ax) is ax
    own = folds[folds.method == "posterior"].groupby(x).log_loss
    np.testing.assert_allclose(ax.lines[1].get_xydata(), own.mean().reset_index())
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        (own.mean() + own.sem()).max()
    )


def test_reliability_is_scikit_learns_calibration_curve_of_the_top_label(ax):
    rng = np.random.default_rng(0)
    proba, labels = (
        pd.DataFrame(rng.dirichlet([1, 1, 1], 300), columns=list("cab")),
        rng.choice(list("abc"), 300),
    )
    assert plots.reliability(proba, labels, bins=5, ax=ax) is ax
    accuracy, confidence = calibration_curve(
        proba.idxmax(axis=1) == labels, proba.max(axis=1), n_bins=5, strategy="uniform"
    )
    np.testing.assert_allclose(ax.lines[0].get_data(), [confidence, accuracy])


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (None, {0: 1 / 2, 25: 1.5 / 3, 50: 1 / 2, 75: 1}),
        ([4, 2, 3, 1], {0: 7 / 10, 20: 5.5 / 8, 40: 4 / 6, 60: 1}),
    ],
)
def test_referral_by_hand_with_tied_rows(ax, weight, expected):
    assert plots.referral({"fit": PROBA}, list("aaab"), sample_weight=weight, ax=ax) is ax
    np.testing.assert_allclose(
        ax.lines[0].get_xydata()[list(expected)], [(k / 100, v) for k, v in expected.items()]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.reliability(PROBA.to_numpy(), list("aaab")), "what predict_proba gives"),
        (lambda: plots.reliability(np.log(PROBA), list("aaab")), "summing to 1"),
        (lambda: plots.referral(PROBA, list("aaac")), "'c' are not among the classes"),
        (lambda: plots.referral(PROBA, list("aab")), "4 rows"),
        (lambda: plots.roc(PROBA, list("aaaa")), "rows of two classes"),
        (lambda: plots.roc(PROBA, list("aaab"), classes=["c"]), "not one of 'a', 'b'"),
        (lambda: plots.precision_recall(PROBA.assign(c=0), list("aaab"), classes="c"), "No row has"),
        (lambda: plots.comparison(PROBA), r"what bnb\.compare gives"),
        (lambda: plots.learning_curve(PROBA), r"what bnb\.learning_curve gives"),
        (
            lambda: plots.comparison(pd.DataFrame({"ece": 1, "ece_se": 0}, pd.Index(["m"], name="method"))),
            "'ece'",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("names", "drawn"), [("ab", "b"), ("cab", "cab")])
def test_roc_and_precision_recall_curves_are_scikit_learns(ax, names, drawn):
    rng = np.random.default_rng(0)
    proba = pd.DataFrame(rng.dirichlet([1] * len(names), 20)[rng.integers(20, size=50)], columns=list(names))
    labels, weight = rng.choice(list(names), 50), {"sample_weight": rng.random(50)}
    assert plots.roc(proba, labels, ax=ax, **weight) is ax
    for line, text, name in zip(ax.lines[:-1], ax.get_legend().get_texts(), drawn, strict=True):
        truth = labels == name, proba[name]
        np.testing.assert_allclose(
            line.get_data(), metrics.roc_curve(*truth, drop_intermediate=False, **weight)[:2]
        )
        assert text.get_text() == f"{metrics.roc_auc_score(*truth, **weight):.3f} for {name}"
    ax.clear()
    assert plots.precision_recall({"fit": proba}, labels, classes=["a"], ax=ax, **weight) is ax
    precision, recall, _ = metrics.precision_recall_curve(labels == "a", proba.a, **weight)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[:0:-1], np.c_[recall, precision][:-1])
