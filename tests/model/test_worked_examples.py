"""Textbook examples, and the output of R's e1071 and of Weka."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import bayesnb as bnb

UNSMOOTHED = bnb.Point(alpha=0)
LAPLACE = bnb.Point(alpha=1, class_alpha=1)


def joints(table, query, method):
    model = bnb.fit(table, "class", method=method)
    row = pd.DataFrame([query], columns=table.columns.drop("class"))
    return np.exp(model.predict_joint_log_proba(row).iloc[0]).to_dict()


def test_bayes_rule():
    table = pd.DataFrame({"texture": ["clear", "blurry"] * 2, "class": ["good", "good", "bad", "bad"]})
    weight = [0.6 * 0.8, 0.6 * 0.2, 0.4 * 0.4, 0.4 * 0.6]
    model = bnb.fit(table, "class", method=UNSMOOTHED, sample_weight=weight)
    assert model.predict_proba(table).loc[0, "good"] == pytest.approx(0.75, abs=1e-14)


@pytest.mark.parametrize(
    ("name", "query", "method", "expected", "tolerance"),
    [
        ("watermelon10", ["clear", "green", "dull"], UNSMOOTHED, {"good": 4 / 45, "bad": 1 / 160}, 1e-13),
        ("watermelon10", ["clear", "green", "dull"], LAPLACE, {"good": 175 / 2304, "bad": 5 / 378}, 1e-13),
        (
            "playtennis",
            ["sunny", "cool", "high", "strong"],
            UNSMOOTHED,
            {"yes": 1 / 189, "no": 18 / 875},
            1e-13,
        ),
        ("wikipedia_sex", [6, 130, 8], "point", {"male": 6.197072e-9, "female": 5.377909e-4}, 1e-6),
        (
            "watermelon3",
            ["青绿", "蜷缩", "浊响", "清晰", "凹陷", "硬滑", 0.697, 0.46],
            UNSMOOTHED,
            {"是": 0.05237872, "否": 6.858424e-5},
            1e-6,
        ),
    ],
)
def test_textbook_joints(read_shared, name, query, method, expected, tolerance):
    found = joints(read_shared(f"textbook/{name}.csv"), query, method)
    assert found == pytest.approx(expected, rel=tolerance, abs=0)


def test_titanic_from_counts_and_from_rows(read_shared):
    rows, counts = read_shared("textbook/titanic_2201.csv"), read_shared("textbook/titanic_counts.csv")
    by_rows = bnb.fit(rows, "class", method=UNSMOOTHED)
    by_counts = bnb.fit(counts, "class", method=UNSMOOTHED, sample_weight="count")
    pd.testing.assert_frame_equal(by_counts.predict_proba(rows), by_rows.predict_proba(rows), rtol=1e-12)
    confusion = pd.crosstab(by_counts.predict(rows).to_numpy(), rows["class"])
    assert confusion.to_numpy().tolist() == [[1364, 362], [126, 349]]


@pytest.mark.filterwarnings("ignore:Some columns have a better family")
def test_glass_has_the_labels_of_scikit_learn(read_shared):
    glass = read_shared("raw/glass-200.csv", header=None).drop(columns=0)
    predicted, x = bnb.fit(glass, 10).predict(glass), glass.drop(columns=10)
    assert (predicted == glass[10]).sum() == 180
    assert predicted.tolist() == GaussianNB().fit(x, glass[10]).predict(x).tolist()


@pytest.mark.parametrize(
    ("name", "alpha"),
    [("credit-a", 1), ("house-votes-84", 0), ("house-votes-84", 1), ("house-votes-84", 3), ("iris", 1)],
)
@pytest.mark.filterwarnings("ignore:Some columns have a better family")
def test_probabilities_of_e1071(read_shared, name, alpha):
    table, expected = (
        read_shared(f"tables/{name}.csv"),
        read_shared(f"reference/e1071_{name}_laplace{alpha}.csv"),
    )
    found = bnb.fit(table, "class", method=bnb.Point(alpha=alpha)).predict_proba(table)
    np.testing.assert_allclose(found[expected.columns], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["house-votes-84", "mushroom", "soybean", "kr-vs-kp", "splice", "car", "tic-tac-toe"]
)
def test_counts_of_weka(read_shared, name):
    table = read_shared(f"tables/{name}.csv", dtype=str)
    expected = read_shared("reference/weka_naivebayes.csv", index_col="name").loc[name, "train_correct"]
    assert (bnb.fit(table, "class", method=LAPLACE).predict(table) == table["class"]).sum() == expected


@pytest.mark.filterwarnings("ignore:Some columns have a better family")
def test_every_public_table_gives_finite_probabilities(shared, read_shared):
    paths = sorted((shared / "tables").glob("*.csv"))
    assert len(paths) == 30
    for path in paths:
        table = read_shared(path)
        for method in ("point", "posterior"):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Some classes have too few values")
                log_proba = bnb.fit(table, "class", method=method).predict_log_proba(table[:100])
            assert np.isfinite(log_proba).all(axis=None), (path.name, method)
            np.testing.assert_allclose(np.exp(log_proba).sum(axis=1), 1, rtol=1e-12)
