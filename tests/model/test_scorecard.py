import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesnb as bnb


@pytest.fixture(scope="module")
def loans():
    rng, y = np.random.default_rng(0), np.arange(800) % 3 == 0
    columns = {
        "income": rng.lognormal(10 + y / 2, 0.5),
        "age": rng.integers(18, 60, 800) + 8 * y,
        "debt": rng.lognormal(5 - y) * (rng.random(800) < 0.4 - 0.2 * y),
        "home": np.where(rng.random(800) < 0.3 + 0.3 * y, "own", "rent"),
    }
    table = pd.DataFrame(columns)
    return table.mask(rng.random(table.shape) < 0.05 + 0.1 * y[:, None]).assign(good=y)


def lines_of(card, rows):
    """The base line, and each column's line for each row, as a clerk would look them up."""
    found = [np.zeros(len(rows), int)]
    for name, own in card[1:].groupby("column"):
        x = rows[name].to_numpy(object)[:, None]
        if own.lower.notna().any():
            matches = (own.lower.to_numpy() <= x.astype(float)) & (x.astype(float) < own.upper.to_numpy())
        else:
            matches = own.step.to_numpy() == x
        matches |= pd.isna(x) & (own.step == "(missing)").to_numpy()
        assert (matches.sum(1) == 1).all()
        found.append(own.index[matches.argmax(1)])
    return np.transpose(found)


def test_points_by_hand():
    days = pd.DataFrame({"wind": list("sssww") + list("swwwwwww"), "play": [0] * 5 + [1] * 8})
    card = bnb.fit(days, "play").scorecard(base=500, odds=2, double=40)
    # The odds are 8/5 at first, times (2/10) / (4/7) or (8/10) / (3/7).
    exact = [500 + 40 * np.log2(8 / 5 / 2), 40 * np.log2(14 / 40), 40 * np.log2(56 / 30), 0]
    assert card.step.tolist() == ["", "s", "w", "(missing)"]
    assert card.points.tolist() == np.round(exact).tolist()
    np.testing.assert_allclose(card.error, abs(exact - np.round(exact)), atol=0.05)


@pytest.mark.parametrize("missing", ["ignore", "evidence"])
def test_points_add_up_to_the_probability_within_what_the_card_says(loans, missing):
    model = bnb.fit(loans, "good", method="calibrated", missing=missing)
    card = model.scorecard()
    lines, exact = lines_of(card, loans), model.predict_proba(loans)[True].to_numpy()
    points = card.points.to_numpy()[lines].sum(1)
    moved = abs(1 / (1 + 2 ** ((600 - points) / 20) / 50) - exact)
    assert moved.mean() < 0.015 and card.attrs["rounding"]["mean"] == pytest.approx(moved.mean(), rel=0.3)
    assert (
        abs(points - 600 - 20 * np.log2(exact / (1 - exact) / 50)) < card.error.to_numpy()[lines].sum(1) + 1
    ).all()
    assert (card.lower[card.column == "age"].dropna()[1:] % 1 == 0).all()
    assert model.scorecard(steps=2).attrs["rounding"]["mean"] > 2 * card.attrs["rounding"]["mean"]


def test_thirteen_columns_of_numbers_make_under_150_lines():
    rng, y = np.random.default_rng(0), np.arange(500) % 2
    assert 100 < len(bnb.fit(rng.normal(y[:, None], size=(500, 13)), y).scorecard()) < 150


def test_monotone_bins_keep_their_edges_and_their_order(loans):
    family = bnb.Binned(edges=np.arange(20.5, 66, 3), monotone=True)
    card = bnb.fit(loans[["age", "good"]], "good", families=family).scorecard(steps=5)[1:-1]
    assert 3 <= len(card) <= 5 and set(card.lower[1:]) < set(family.edges)
    assert (np.diff(card.points) > 0).all()


def test_each_of_three_classes_has_its_points(loans):
    model = bnb.fit(loans[["home", "income"]], np.digitize(loans.index % 6, [1, 3]))
    card = model.scorecard(double=200)
    points = card[["points_0", "points_1", "points_2"]].to_numpy()[lines_of(card, loans)].sum(1)
    assert (
        abs(special.softmax(points * np.log(2) / 200, axis=1) - model.predict_proba(loans)).mean(axis=None)
        < 0.01
    )


def test_a_constant_and_an_empty_column_have_no_points(loans):
    card = bnb.fit(loans[["home", "good"]].assign(same=2.5, none=np.nan), "good").scorecard()
    assert card[card.column.isin(["same", "none"])].points.tolist() == [0, 0, 0, 0]


def test_refusals():
    model = bnb.fit(pd.DataFrame({"a": list("xy")}), [0, 1], method=bnb.Point(alpha=0))
    with pytest.raises(ValueError, match="rules a class out, as column 'a' does"):
        model.scorecard()
    with pytest.raises(ValueError, match="double must be a finite number above 0"):
        model.scorecard(double=0)
