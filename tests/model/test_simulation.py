"""Synthetic rows, and predictive checks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bayesnb as bnb

TABLE = pd.DataFrame({"size": [0.0, 2, 4, 10, 12], "shade": list("ppqqq"), "y": list("aaabb")})


def test_a_point_fit_samples_its_own_estimates():
    rows = bnb.fit(TABLE, "y").sample(40_000)
    by_class = rows.groupby("y")
    assert list(rows) == ["size", "shade", "y"]
    assert (rows.y == "a").mean() == pytest.approx(3 / 5, abs=0.01)
    np.testing.assert_allclose(by_class["size"].agg(["mean", "var"]), [[2, 4], [11, 2]], atol=0.12)
    np.testing.assert_allclose((rows.shade == "p").groupby(rows.y).mean(), [3 / 5, 1 / 4], atol=0.015)


def test_the_prior_has_seen_no_labels():
    rows = bnb.fit(TABLE[["shade", "y"]], "y", method="posterior").sample(20_000, prior=True)
    np.testing.assert_allclose(pd.crosstab(rows.y, rows.shade, normalize=True), 0.25, atol=0.03)


def test_samples_are_seeded_and_in_the_columns_own_terms():
    table = TABLE.assign(note=["ab cd", "ab", "cd ab", "ef", "ef ef"], constant=7.0)
    model = bnb.fit(table, "y", method="posterior", families={"note": bnb.Text()})
    rows = model.sample(50, seed=1)
    assert rows.equals(model.sample(50, seed=1)) and not rows.equals(model.sample(50, seed=2))
    assert set(" ".join(rows.note).split()) == {"ab", "cd", "ef"}
    assert (rows.constant == 7).all()


def test_a_check_finds_the_wrong_shape_and_passes_the_right_one():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.lognormal(size=600), "y": np.arange(600) % 2})
    wrong, right = (
        bnb.fit(table, "y", method="posterior", families=family).predictive_check(table, "y")
        for family in (bnb.Gaussian(), bnb.LogNormal())
    )
    minimum = wrong[wrong.statistic == "min"]
    assert minimum.observed.tolist() == table.groupby("y").x.min().tolist()
    assert (minimum.p_value == 0).all() and (minimum.upper < 0).all()
    assert right.p_value.between(0.005, 0.995).all()


def test_a_prior_check_finds_a_prior_far_from_the_data():
    family = bnb.Gaussian(loc=1000, scale=1, scale_strength=50)
    model = bnb.fit(TABLE, "y", method="posterior", families={"size": family})
    found = model.predictive_check(TABLE, "y", prior=True)
    assert (found[found.statistic == "mean"].p_value == 1).all()


@pytest.fixture(scope="module")
def visits():
    """Weight follows height within each class, age follows only the class, and most spend nothing."""
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    height, spent = rng.normal(3 * y), rng.lognormal(size=300) * (rng.random(300) < 0.3)
    table = pd.DataFrame({"height": height, "age": rng.normal(3 * y), "weight": rng.normal(-height)})
    return table.assign(spent=spent).mask(rng.random((300, 4)) < 0.1).assign(y=y)


def test_a_check_finds_zeros_and_correlation_within_classes(visits):
    found = bnb.fit(visits, "y", method="posterior", families=bnb.Gaussian()).predictive_check(visits, "y")
    zeros = found[found.statistic == "zeros"]
    assert (zeros.column.tolist(), zeros.p_value.tolist()) == (["spent"] * 2, [0, 0])
    assert zeros.observed.tolist() == [(own.dropna() == 0).mean() for _, own in visits.groupby("y").spent]
    correlation = found[found.statistic == "correlation"].set_index("column")
    assert correlation.level["height"].tolist() == ["weight"] * 2
    for c, rows in visits.groupby("y"):
        greatest = (rows.drop(columns="y").corr().abs() - np.eye(4)).max()
        np.testing.assert_allclose(correlation.observed[correlation["class"] == c], greatest)
    assert (correlation.p_value[["height", "weight"]] == 0).all()
    assert (correlation.p_value["age"] > 0.05).all()


def test_a_check_takes_the_users_own_statistic(visits):
    model = bnb.fit(visits, "y", method="posterior", families=bnb.Gaussian())
    found = model.predictive_check(visits, "y", statistics={"median": np.median})
    median = found.query("statistic == 'median' and column == 'spent'")
    assert median.observed.tolist() == visits.groupby("y").spent.median().tolist()
    assert (median.lower > 0).all()
    for statistics, words in [
        (np.median, "by name"),
        ({"sd": np.std}, "another name"),
        ({"all": abs}, "one number"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            model.predictive_check(visits, "y", statistics=statistics)


def test_a_check_that_would_not_fit_in_memory_is_refused_with_the_way_out():
    table = pd.DataFrame({"code": pd.Categorical(np.arange(100_000)), "y": np.arange(100_000) % 5})
    with pytest.raises(ValueError, match=r"0.8 GB, .*'code.probs'. Give draws=33,"):
        bnb.fit(table, "y", method="posterior", families=bnb.Categorical()).predictive_check(table[:10], "y")


def test_a_sparse_block_is_neither_sampled_into_a_huge_table_nor_drawn_for_a_check():
    counts = scipy.sparse.eye_array(2, 200_000, format="csr")
    model = bnb.fit(counts, [0, 1], method="posterior", families=bnb.Multinomial())
    with pytest.raises(ValueError, match=r"200,000 columns and 1.6 GB.*Predictive"):
        model.sample(1000)
    assert model.predictive_check(counts, [0, 1]).empty


def test_a_check_leaves_dates_out():
    table = TABLE.assign(day=pd.date_range("2026-01-01", periods=5))
    assert set(bnb.fit(table, "y").predictive_check(table, "y").column) == {"size", "shade"}
