import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_wine
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import bayesnb as bnb

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


@pytest.mark.filterwarnings("ignore:Some columns have a better family")
def test_the_glass_figures(shared):
    glass = pd.read_csv(shared / "raw/glass-200.csv", header=None).drop(columns=0)
    for folds, point in [(1, [0.9]), (5, [0.925, 0.875, 0.95, 0.85, 0.9])]:
        scores = bnb.compare(glass, 10, methods=["zero_r", "point"], folds=folds, shuffle=False, by_fold=True)
        assert scores.accuracy["point"].tolist() == pytest.approx(point)
        assert scores.accuracy["zero_r"].mean() == pytest.approx(0.745)


@pytest.mark.parametrize(
    ("peer", "options", "form"),
    [
        (DummyClassifier(), {"methods": "zero_r"}, np.asarray),
        (GaussianNB(var_smoothing=0), {"methods": bnb.Point(ddof=0, var_smoothing=0)}, np.asarray),
        (MultinomialNB(), {"methods": "point", "families": bnb.Multinomial()}, scipy.sparse.csr_matrix),
    ],
)
def test_scores_and_errors_are_those_of_scikit_learns_cross_validation(peer, options, form):
    x, y = load_wine(return_X_y=True)
    x = x[:, :4]
    expected = cross_validate(peer, x, y, cv=FOLDS, scoring=["accuracy", "neg_log_loss"])
    accuracy, log_loss = expected["test_accuracy"], -expected["test_neg_log_loss"]
    scores = bnb.compare(form(x), y, **options).iloc[0]
    assert scores.iloc[:4].tolist() == pytest.approx(
        [accuracy.mean(), stats.sem(accuracy), log_loss.mean(), stats.sem(log_loss)]
    )


@pytest.mark.parametrize(
    ("method", "eggs"),
    [(m, bnb.Poisson()) for m in ("point", "posterior", "calibrated")] + [("point", bnb.KernelDensity())],
)
def test_each_fold_is_a_fit_and_its_predictions(birds, method, eggs):
    birds = birds.assign(times=np.arange(60) % 3 + 1.0)
    options = {"families": {"eggs": eggs}, "class_prior": "uniform", "sample_weight": "times"}
    scores = bnb.compare(birds, "kind", methods=[method], folds=2, shuffle=False, by_fold=True, **options)
    test = birds[:30]
    proba = bnb.fit(birds[30:], "kind", method=method, **options).predict_proba(test)
    expected = metrics.log_loss(test.kind, proba, sample_weight=test.times)
    assert scores.log_loss[method, 0] == pytest.approx(expected)


def test_the_default_table(birds):
    scores = bnb.compare(birds, "kind")
    assert scores.index.tolist() == ["zero_r", "point", "posterior", "calibrated"]
    names = ["accuracy", "log_loss", "brier", "ece", "log_loss_diff", "accuracy_diff"]
    names += ["roc_auc", "average_precision", "balanced_accuracy"]
    assert scores.columns.tolist() == [name + suffix for name in names for suffix in ("", "_se")]


def test_other_kinds_of_table_give_the_same_scores(birds):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    numbers, labels = birds[["wing", "eggs"]], birds.kind.tolist()
    expected = bnb.compare(numbers, labels, methods="posterior")
    sparse = scipy.sparse.coo_array(numbers.to_numpy())
    for data in (pl.from_pandas(numbers), pa.Table.from_pandas(numbers), sparse):
        pd.testing.assert_frame_equal(bnb.compare(data, labels, methods="posterior"), expected)


def test_weight_two_is_the_row_twice_and_zero_is_no_row(birds):
    times = np.arange(60) % 3
    weighted = bnb.compare(birds, "kind", methods=["zero_r", "posterior"], folds=1, sample_weight=times)
    repeated = bnb.compare(
        birds.loc[birds.index.repeat(times)], "kind", methods=["zero_r", "posterior"], folds=1
    )
    pd.testing.assert_frame_equal(weighted, repeated)


@pytest.mark.parametrize(("ties", "accuracy"), [("first", 1.0), ("last", 0.0)])
def test_ties(ties, accuracy):
    options = {"methods": ["zero_r", "point"], "folds": 2, "shuffle": False, "by_fold": True, "ties": ties}
    scores = bnb.compare(np.full((4, 1), 7.0), list("aaab"), **options)
    assert scores.accuracy.xs(0, level="fold").tolist() == [accuracy, accuracy]


def test_a_class_that_a_fold_never_saw_is_scored():
    scores = bnb.compare(np.ones((4, 1)), list("aaab"), folds=4, shuffle=False, by_fold=True)
    assert scores.log_loss["point", 3] == scores.log_loss["zero_r", 3] == pytest.approx(-np.log(1e-15))
    assert scores.log_loss["posterior", 3] == pytest.approx(np.log(5))
    of_ranks = ["roc_auc", "average_precision"]  # one row cannot be ranked
    assert np.isfinite(scores.drop(columns=of_ranks).to_numpy()).all()
    assert scores[of_ranks].isna().all(axis=None)


def test_an_impossible_row_gets_the_class_prior():
    table = pd.DataFrame({"u": list("pppq" * 2), "v": list("qppqpppq"), "y": list("aaab" * 2)})
    with pytest.warns(bnb.BayesNBWarning, match="impossible in every class"):
        scores = bnb.compare(table, "y", methods=bnb.Point(alpha=0), folds=2, shuffle=False, by_fold=True)
    assert scores.log_loss["point", 0] == pytest.approx(-np.log(3 / 4) / 4)


def test_each_kind_of_warning_comes_once_and_points_at_the_caller(birds):
    odd = birds.assign(
        tag=[f"t{k}" for k in range(60)], ring=["y"] * 59 + ["x"], kind=[None, "emu", *birds.kind[2:]]
    )
    with pytest.warns(bnb.BayesNBWarning) as caught:
        bnb.compare(odd, "kind", methods=["point", "posterior"])
    first_words = sorted(str(note.message).split()[0] for note in caught)
    assert first_words == ["1", "Left", "Levels", "Some"]
    assert {note.filename for note in caught} == {__file__}


def test_closed_form_folds_compile_nothing(birds, caplog):
    table = birds[:53].assign(note=(birds.colour + " bird")[:53])
    with jax.log_compiles():
        bnb.compare(table, "kind", folds=3, families={"note": bnb.Text(), "eggs": bnb.Poisson()})
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


def test_paired_differences_give_the_paired_t_test(birds):
    methods = {"none": "zero_r", "smooth": bnb.Point(alpha=9), 3: "posterior"}
    by_fold = bnb.compare(birds, "kind", methods=methods, by_fold=True)
    pairs = bnb.paired_differences(by_fold)
    assert pairs.index.tolist() == [("smooth", "none"), (3, "none"), (3, "smooth")]
    for (method, baseline), row in pairs.iterrows():
        peer = stats.ttest_rel(by_fold.brier.xs(method), by_fold.brier.xs(baseline))
        assert row.brier / row.brier_se == pytest.approx(peer.statistic)

    scores = bnb.compare(birds, "kind", methods=methods)
    best = scores.log_loss.idxmin()
    against = bnb.paired_differences(by_fold, baseline=best).droplevel("baseline")
    np.testing.assert_allclose(
        scores.filter(like="_diff").drop(best),
        against[["log_loss", "log_loss_se", "accuracy", "accuracy_se"]],
    )
    assert not scores.filter(like="_diff").loc[best].any()
    with pytest.raises(ValueError, match="by_fold=True"):
        bnb.paired_differences(scores)
    with pytest.raises(ValueError, match="'nuts' is not among"):
        bnb.paired_differences(by_fold, baseline="nuts")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 61}, "only 60 rows"),
        ({"folds": 0}, "folds must be at least 1"),
        ({"folds": 2.5}, "folds must be a whole number"),
        ({"methods": []}, "methods is empty"),
        ({"methods": ["pont"]}, "'pont'. Use 'zero_r', 'point'"),
        ({"methods": ["point", bnb.Point(alpha=2)]}, "'point' more than once"),
        ({"methods": 3}, "methods takes a list"),
        ({"ties": "random"}, "ties must be"),
        ({"families": {"wings": None}}, "Did you mean 'wing'"),
    ],
)
def test_refusals(birds, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.compare(birds, "kind", **options)


@pytest.mark.filterwarnings("ignore:Some columns have a better family")
def test_the_example_gives_the_glass_figures(shared, monkeypatch, capsys):
    script = Path(__file__).parents[2] / "examples" / "compare_glass.py"
    monkeypatch.setattr("sys.argv", [str(script), str(shared / "raw" / "glass-200.csv")])
    runpy.run_path(str(script))
    lines = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ["zero_r", "74.5%", "74.5%"] in lines
    assert ["point", "90.0%", "90.0%"] in lines
