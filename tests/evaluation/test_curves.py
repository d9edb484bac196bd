import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from sklearn import metrics, model_selection
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import shuffle

import bayesnb as bnb


def test_an_unshuffled_learning_curve_is_scikit_learns():
    x, y = shuffle(*load_iris(return_X_y=True), random_state=0)
    sizes, _, expected = model_selection.learning_curve(
        GaussianNB(var_smoothing=0), x, y, train_sizes=[30, 60, 120], cv=model_selection.KFold(5)
    )
    method = bnb.Point(ddof=0, var_smoothing=0)
    curve = bnb.learning_curve(x, y, sizes=[1.0, 30, 0.5], methods=method, shuffle=False, by_fold=True)
    assert curve.rows.unique().tolist() == sizes.tolist()
    assert curve.accuracy.tolist() == pytest.approx(expected.ravel())


def test_the_default_curve_ends_at_the_comparison(birds):
    methods = ["zero_r", "posterior"]
    curve = bnb.learning_curve(birds, "kind", methods=methods)
    assert curve.method.tolist() == ["zero_r"] * 6 + ["posterior"] * 6
    last = curve[curve.rows == 48].drop(columns="rows").set_index("method")
    pd.testing.assert_frame_equal(last, bnb.compare(birds, "kind", methods=methods)[last.columns])


def test_rows_sorted_by_class_are_sampled_at_random_by_the_seed():
    x, y = load_iris(return_X_y=True)
    first, again, other = (bnb.learning_curve(x, y, sizes=30, methods="posterior", seed=s) for s in (0, 0, 1))
    assert first.accuracy[0] > 0.85  # the first 30 rows hold one class, which would give a third
    assert first.log_loss[0] == again.log_loss[0] != other.log_loss[0]


@pytest.mark.parametrize("kind", ["point", "posterior"])
def test_a_strength_is_the_fit_with_every_prior_scaled(birds, kind):
    birds = birds.assign(note=birds.colour + " " + birds.eggs.astype(str) + "eggs", span=birds.wing)

    def options(s):
        families = {
            "wing": bnb.Gaussian(loc_strength=s, scale_strength=2 * s),
            "eggs": bnb.Poisson(strength=3 * s),
            "span": bnb.Binned(edges=[0.5], concentration=(s, 2 * s)),
            "note": bnb.Text(concentration=0.5 * s),
        }
        if kind == "point":
            return bnb.Point(alpha=2 * s, class_alpha=s), {"families": families}
        families["colour"] = bnb.Categorical(concentration=s)
        return kind, {"families": families, "class_prior": dist.Dirichlet(np.full(3, s)) if s > 1 else None}

    usual, strong = (
        bnb.fit(birds, "kind", method=method, **rest).predict_proba(birds).to_numpy()
        for method, rest in map(options, (1.0, 16.0))
    )
    method, rest = options(1.0)
    row = bnb.prior_sensitivity(birds, "kind", strengths=[16], methods=method, folds=1, **rest).iloc[0]
    assert row.log_loss == pytest.approx(metrics.log_loss(birds.kind, strong))
    assert row.changed == pytest.approx((strong.argmax(1) != usual.argmax(1)).mean())
    assert row.moved == pytest.approx(np.maximum(strong - usual, 0).sum(1).mean())
    assert row.changed > 0


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (bnb.learning_curve, {"sizes": [49]}, "a fold trains on 48 rows"),
        (bnb.learning_curve, {"sizes": [1.5]}, "shares up to 1.0"),
        (bnb.learning_curve, {"sizes": []}, "sizes is empty"),
        (bnb.prior_sensitivity, {"strengths": [1, 0]}, "strengths must be a finite number above 0"),
        (bnb.prior_sensitivity, {"methods": ["calibrated"]}, "learns its priors"),
        (bnb.prior_sensitivity, {"methods": [{"method": "calibrated"}]}, "learns its priors"),
        (bnb.prior_sensitivity, {"methods": [{"program": print}]}, "with 'program' cannot be varied"),
        (bnb.prior_sensitivity, {"methods": DummyClassifier()}, "has no priors"),
    ],
)
def test_refusals(birds, function, options, message):
    with pytest.raises(ValueError, match=message):
        function(birds, "kind", **options)


def test_a_dicts_priors_are_varied_as_the_shared_ones_are(birds):
    options = {"families": {"eggs": bnb.Poisson(strength=3)}, "class_prior": "uniform"}
    pd.testing.assert_frame_equal(
        bnb.prior_sensitivity(birds, "kind", strengths=9, methods=[{"method": "posterior", **options}]),
        bnb.prior_sensitivity(birds, "kind", strengths=9, methods="posterior", **options),
    )


def test_priors_are_varied_in_a_fit_that_learns_from_unlabelled_rows():
    y = np.arange(120) % 2
    x = pd.DataFrame(np.random.default_rng(0).normal(y[:, None], size=(120, 8)))
    labels, groups = pd.Series(y, dtype="Int64").mask(x.index >= 16), np.arange(120) // 2

    def options(s):
        families = bnb.Gaussian(loc_strength=s, scale_strength=2 * s)
        return {"method": bnb.Posterior(), "families": families, "class_prior": "uniform"}

    def log_loss(**rest):
        model = bnb.fit(x[8:], labels[8:], **options(9), groups=groups[8:], **rest)
        return metrics.log_loss(y[:8], model.predict_proba(x[:8]))

    method, folds = options(1) | {"unlabelled": "learn"}, [(range(8, 16), range(8))]
    found = bnb.prior_sensitivity(x, labels, strengths=9, methods=[method], folds=folds, groups=groups)
    assert found.log_loss[0] == pytest.approx(log_loss(unlabelled="learn"))
    with pytest.warns(bnb.BayesNBWarning, match="no label"):
        assert found.log_loss[0] != pytest.approx(log_loss())


def test_columns_whose_priors_stay_as_they_are_are_named(birds):
    families = {"eggs": bnb.KernelDensity()}
    with pytest.warns(bnb.BayesNBWarning, match="No prior is varied for 'eggs', so") as caught:
        bnb.prior_sensitivity(birds, "kind", strengths=[2, 9], methods="point", folds=2, families=families)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("function", "options"), [(bnb.learning_curve, {"sizes": 1.0}), (bnb.prior_sensitivity, {"strengths": 1})]
)
@pytest.mark.parametrize("cutting", [{"folds": 3, "repeats": 2}, {"folds": model_selection.GroupKFold(3)}])
def test_curves_take_the_folds_that_compare_takes(birds, function, options, cutting):
    shared = {"methods": "posterior", "groups": np.arange(60) // 4, **cutting}
    expected = bnb.compare(birds, "kind", **shared)[["log_loss", "log_loss_se"]]
    np.testing.assert_allclose(function(birds, "kind", **options, **shared)[expected.columns], expected)
