"""Intervals and the split of entropy, against closed forms and against tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb
from benchmarks import coverage
from tests.families.cases import CASES, CONJUGATE, random_table

COIN = pd.DataFrame({"x": [1, 1, 1, 0, 0, 0, 1], "y": list("aaaabbb")})


@pytest.mark.parametrize("name", CONJUGATE)
def test_the_mean_of_the_draws_is_the_predictive(name):
    table, draws = random_table(CASES[name], rows=12), 4000
    model = bnb.fit(table, "y", method="posterior", families=CASES[name].fixed)
    new = random_table(CASES[name], rows=10, seed=1)
    drawn = model.sample_proba(new, draws=draws).to_numpy()
    error = drawn.std(0) / np.sqrt(draws)
    assert (np.abs(drawn.mean(0) - model.predict_proba(new).to_numpy()) <= 4.5 * error + 1e-3).all()


def test_the_mean_holds_with_few_rows_and_many_columns():
    """Here draws that are not conditioned on the row are far off."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 20)), np.arange(10) % 2
    model = bnb.fit(x[:10], y, method="posterior")
    drawn = model.sample_proba(x[10:], draws=4000)
    np.testing.assert_allclose(drawn.mean("draw"), model.predict_proba(x[10:]), atol=0.03)


def test_a_row_with_no_cells_has_the_interval_of_the_class_probability():
    # The row's unknown class gives a mixture of Beta(6, 4) and Beta(5, 5), which is Beta(5, 4) again.
    model = bnb.fit(COIN, "y", method="posterior", families=bnb.Bernoulli())
    found = model.uncertainty(pd.DataFrame({"x": [np.nan]}), level=0.8, draws=20_000).iloc[0]
    beta = stats.beta(5, 4)
    aleatoric = beta.expect(lambda p: special.entr(p) + special.entr(1 - p))
    assert (found.prediction, found.num_missing) == ("a", 1)
    assert found.probability == pytest.approx(5 / 9)
    assert found.entropy == pytest.approx(stats.entropy([5, 4]))
    assert [found.lower, found.upper] == pytest.approx(beta.ppf([0.1, 0.9]), abs=0.01)
    assert found.aleatoric == pytest.approx(aleatoric, abs=0.003)


def test_an_interval_is_that_of_draws_weighted_by_the_rows_density():
    rng, size = np.random.default_rng(0), 400_000
    share, in_a, in_b = rng.beta(5, 4, size), rng.beta(4, 2, size), rng.beta(2, 3, size)
    density = share * in_a + (1 - share) * in_b
    bounds = np.quantile(share * in_a / density, [0.05, 0.95], weights=density, method="inverted_cdf")
    model = bnb.fit(COIN, "y", method="posterior", families=bnb.Bernoulli())
    found = model.uncertainty(pd.DataFrame({"x": [1]}), draws=20_000).iloc[0]
    assert [found.lower, found.upper] == pytest.approx(bounds, abs=0.01)
    assert found.log_density == pytest.approx(np.log(5 / 9 * 4 / 6 + 4 / 9 * 2 / 5))


@pytest.mark.parametrize("name", coverage.WORLDS)
def test_intervals_cover_with_ten_rows_and_twenty_columns(name):
    assert 0.87 <= coverage.coverage(coverage.WORLDS[name], rows=10, columns=20, tables=150).mean() <= 0.93


@pytest.mark.parametrize("name", ["Gaussian", "Bernoulli", "Poisson", "Exponential"])
def test_the_ranks_of_true_parameters_are_uniform(name):
    ranks = coverage.parameter_ranks(coverage.WORLDS[name], rows=20, columns=100, method="posterior")
    assert min(map(coverage.uniformity, ranks.values())) > 0.001


def test_the_ranks_of_true_probabilities_are_uniform():
    ranks = coverage.probability_ranks(coverage.WORLDS["Gaussian"], rows=10, columns=20, tables=150)
    assert coverage.uniformity(ranks) > 0.001


@pytest.mark.parametrize(("method", "factor"), [("posterior", 3), ("calibrated", 1.5)])
def test_epistemic_doubt_is_never_negative_and_shrinks_with_rows(method, factor):
    """Doubt about the model's misfit fades more slowly than that about its parameters."""
    table, new = random_table(CASES["Gaussian"], rows=2000), random_table(CASES["Gaussian"], seed=1)
    found = [bnb.fit(table[:rows], "y", method=method).uncertainty(new) for rows in (20, 200, 2000)]
    for each in found:
        assert (each.epistemic >= 0).all() and (each.lower <= each.upper).all()
    few, more, many = (each.epistemic.mean() for each in found)
    assert few > factor * more > 3 * factor * many > 0


@pytest.mark.parametrize("name", ["Gaussian", "Categorical"])
def test_the_parts_of_entropy_are_those_of_the_draws(name):
    table, new = random_table(CASES[name], rows=12), random_table(CASES[name], rows=10, seed=1)
    model = bnb.fit(table, "y", method="posterior")
    found, drawn = model.uncertainty(new, draws=4000), model.sample_proba(new, 4000, seed=1).to_numpy()
    aleatoric = stats.entropy(drawn, axis=2).mean(0)
    np.testing.assert_allclose(found.aleatoric, aleatoric, atol=0.02)
    np.testing.assert_allclose(found.epistemic, stats.entropy(drawn.mean(0), axis=1) - aleatoric, atol=0.015)
    assert found.epistemic.max() > 0.06


def test_rows_keep_their_index_and_count_their_gaps():
    table = pd.DataFrame({"size": [1.0, 2, 5, 6], "shade": list("ppqq"), "y": list("aabb")})
    new = pd.DataFrame({"size": [1.5, np.nan, 400], "shade": ["p", "r", None]}, index=["k", "l", "m"])
    model = bnb.fit(table, "y", method="posterior")
    with pytest.warns(bnb.BayesNBWarning, match="'r'"):
        found, drawn = model.uncertainty(new), model.sample_proba(new, draws=7)
    assert found.index.tolist() == drawn["row"].values.tolist() == ["k", "l", "m"]
    assert (found.num_missing.tolist(), found.num_unseen.tolist()) == ([0, 1, 1], [0, 1, 0])
    assert found.log_density.idxmin() == "m"
    assert dict(drawn.sizes) == {"draw": 7, "row": 3, "class": 2}
    assert model.uncertainty(new[:0]).shape == (0, found.shape[1])


def test_the_seed_decides_the_draws():
    model = bnb.fit(COIN, "y", method="posterior")
    assert model.sample_proba(COIN, seed=3).equals(model.sample_proba(COIN, seed=3))
    assert not model.sample_proba(COIN, seed=3).equals(model.sample_proba(COIN, seed=4))


@pytest.mark.parametrize("member", ["sample_proba", "uncertainty"])
def test_a_point_fit_has_no_draws(member):
    with pytest.raises(ValueError, match='method="posterior"'):
        getattr(bnb.fit(COIN, "y"), member)(COIN)


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_the_probability_lies_in_its_interval(level, read_shared):
    """The draws of a confident row are skewed, so their mean is below most of them."""
    table = read_shared("tables/iris.csv")
    cells = table.iloc[:, :-1]
    model = bnb.fit(cells, table.iloc[:, -1], method="posterior")
    found = model.uncertainty(pd.concat([cells, cells * [1, 1e6, 1, 1]]), level=level)
    assert ((found.lower <= found.probability) & (found.probability <= found.upper)).all()
