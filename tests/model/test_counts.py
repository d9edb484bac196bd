"""Totals of labels, against the beta-binomial distribution and against real counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb


@pytest.fixture(scope="module")
def coin():
    """Its only column is constant, so the count of heads in n more throws is BetaBinomial(n, 7, 15)."""
    return bnb.fit(pd.DataFrame({"x": "same", "y": ["heads"] * 6 + ["tails"] * 14}), "y", method="posterior")


def test_a_count_has_the_beta_binomial_distribution(coin):
    found = coin.predict_counts(pd.DataFrame({"x": ["same"] * 200}), level=0.8, draws=4000)
    expected = stats.betabinom(200, 7, 15)
    assert found.index.tolist() == ["heads", "tails"]
    assert found.estimate.tolist() == pytest.approx([expected.mean(), 200 - expected.mean()])
    np.testing.assert_allclose(found.loc["heads", ["lower", "upper"]], expected.interval(0.8), atol=3)


def test_subgroups_go_by_a_column_or_by_values_and_no_row_is_lost(coin):
    table = pd.DataFrame({"x": "same", "shop": ["b", "a", None, "b"]}, index=[9, 8, 7, 6])
    found = coin.predict_counts(table, by="shop")
    assert found.index.names == ["shop", "class"]
    assert found.estimate.groupby("shop", dropna=False).sum().tolist() == pytest.approx([1, 2, 1])
    np.testing.assert_array_equal(coin.predict_counts(table, table.shop.tolist()), found)
    assert coin.predict_counts(table[:0]).to_numpy().tolist() == [[0, 0, 0]] * 2
    assert coin.predict_counts(table[:0], "shop").empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shp"}, "shp"),
        ({"by": [1]}, "a value for each of the 2 rows"),
        ({"by": pd.Series([1, 2], [1, 0], name="s")}, "another index"),
        ({"level": 90}, "level"),
    ],
)
def test_bad_arguments_are_named(coin, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        coin.predict_counts(pd.DataFrame({"x": "same", "shop": [1, 2]}), **options)


def test_a_point_fit_is_refused():
    with pytest.raises(ValueError, match="predict_counts needs a posterior"):
        bnb.fit(np.arange(4.0)[:, None], [0, 0, 1, 1]).predict_counts(np.ones((2, 1)))


def test_real_counts_are_held_where_the_model_is_wrong():
    held = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(2400, 3))
        y, by = (
            rng.binomial(1, special.expit(x[:, 0] + x[:, 0] * x[:, 1] - 1)),
            np.digitize(x[400:, 1], [-0.7, 0, 0.7]),
        )
        found = (
            bnb.fit(x[:400], y[:400], method="calibrated").predict_counts(x[400:], by).xs(1, level="class")
        )
        held += pd.Series(np.bincount(by, y[400:]), found.index).between(found.lower, found.upper).tolist()
    assert 0.8 <= np.mean(held) < 1
