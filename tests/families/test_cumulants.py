"""Draws from cumulants, held to the exact draws."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb
from bayesnb.families import cumulants
from bayesnb.inference import uncertainty
from bayesnb.numerics.random import Keys
from tests.families.cases import CASES, CONJUGATE, random_table


def wide(rows, seed, numbers=10, levels=8):
    rng, y = np.random.default_rng(seed), np.arange(rows) % 3
    table = pd.DataFrame(rng.normal(0.4 * y[:, None], 1, (rows, numbers))).add_prefix("number")
    for j, cells in enumerate(rng.binomial(2, 0.3 + 0.2 * y[:, None], (rows, levels)).T):
        table[j] = pd.Categorical(cells)
    return table.mask(rng.random(table.shape) < 0.1).assign(y=y)


@pytest.mark.parametrize("name", CONJUGATE)
def test_cumulants_are_those_of_the_exact_draws(name):
    table = random_table(CASES[name], rows=24)
    model = bnb.fit(table, "y", method="posterior", families=CASES[name].fixed)
    term, rng, draws = model._fit.terms[0], np.random.default_rng(0), 40_000
    weight = np.linspace(0.5, 1.5, len(term.weight))
    if (of_cells := term.cumulants(weight)) is None:
        pytest.skip("this family has only exact draws")
    x = model._cells(table[:3]).cells(term)
    exact, found = term.conditioned(rng, draws, weight), of_cells(x)
    for chosen, own in zip((1, 0), found, strict=True):  # class 0 without the row, and with it
        scores = exact(x, np.full((3, draws), chosen), rng)
        # Only differences between classes matter.
        mean = own[0, 0] - found[0 if chosen == 0 else 1, 0, 1]
        np.testing.assert_allclose(mean, (scores[0] - scores[1]).mean(1), atol=0.04)
        np.testing.assert_allclose(own[1, 0], stats.kstat(scores[0], 2, axis=1), rtol=0.06, atol=1e-9)
        np.testing.assert_allclose(own[2, 0], stats.kstat(scores[0], 3, axis=1), rtol=0.2, atol=0.01)


@pytest.mark.parametrize("shape", [1, 5, 100])
def test_the_draws_have_a_gamma_distributions_quantiles(shape):
    own = np.array([-shape, shape, -2 * shape], float)[None, :, None, None].repeat(2, 0)
    drawn = cumulants.drawing(np.random.default_rng(0), np.zeros((2, 1, 200_000)))(
        own, np.zeros((1, 200_000), int)
    )
    shares = [0.05, 0.5, 0.95]
    np.testing.assert_allclose(
        np.quantile(shape - drawn, shares), stats.gamma.ppf(shares, shape), atol=0.04 * shape**0.5
    )


@pytest.mark.parametrize(("rows", "method"), [(9, "posterior"), (300, "posterior"), (60, "calibrated")])
def test_intervals_and_doubt_are_those_of_the_exact_draws(rows, method, monkeypatch):
    model, new = bnb.fit(wide(rows, 0), "y", method=method), wide(rows, 0)[:9].assign(number0=2.5)
    monkeypatch.setattr(cumulants, "ROOM", np.inf)
    found = model.uncertainty(new, draws=10_000)
    monkeypatch.setattr(uncertainty, "MANY_COLUMNS", 1000)
    exact = model.uncertainty(new, draws=10_000)
    assert not found.equals(exact)
    # With 200 draws, the default, each end is uncertain by 4.5% of the interval's width.
    ends, exact_ends = (special.logit(each[["lower", "upper"]].to_numpy()) for each in (found, exact))
    assert (np.abs(ends - exact_ends) < 0.04 * np.diff(exact_ends)).all()
    np.testing.assert_allclose(found.epistemic, exact.epistemic, rtol=0.08, atol=0.003)


def test_jax_gives_the_hosts_cumulants():
    table = wide(30, 0)
    model = bnb.fit(table, "y", method="posterior")
    for term in model._fit.terms:
        x = model._cells(table).cells(term)

        def draw(term, x):
            own = term.cumulants(term.weight)(x)
            draw = cumulants.drawing(Keys(jax.random.key(0)), np.zeros((2, 3, 2000), np.float32))
            return own, draw(own, np.zeros((30, 2000), int))

        found, drawn = jax.jit(draw)(term, np.where(x < 0, np.nan, x) if x.dtype.kind == "i" else x)
        expected = term.cumulants(term.weight)(x)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(drawn.var(2), [expected[1, 1, 0], *expected[0, 1, 1:]], rtol=0.2)


def test_a_column_of_very_many_levels_needs_no_draw_for_each():
    x = pd.DataFrame({"shop": [0, 0, 0, 1, 0, 1, 1]})
    family = bnb.Categorical(levels=range(150_000), concentration=1)
    model = bnb.fit(x, list("aaaabbb"), method="posterior", families=family, class_prior="uniform")
    rng = np.random.default_rng(0)
    in_a, in_b = rng.beta(4, 150_000, 400_000), rng.beta(2, 150_001, 400_000)
    bounds = np.quantile(in_a / (in_a + in_b), [0.05, 0.95], weights=in_a + in_b, method="inverted_cdf")
    found = model.uncertainty(x[:1], draws=20_000).iloc[0]
    assert [found.lower, found.upper] == pytest.approx(bounds, abs=0.015)


def test_an_interval_near_one_keeps_its_digits(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    model = bnb.fit(rng.normal(1.6 * y[:, None], 1, (4000, 20)), y, method="posterior")
    found = model.uncertainty(np.zeros((1, 20)), draws=5000).iloc[0]
    monkeypatch.setattr(uncertainty, "MANY_COLUMNS", 1000)
    exact = model.uncertainty(np.zeros((1, 20)), draws=5000).iloc[0]
    assert 0 < 1 - exact.upper < 1 - exact.lower < 1e-9
    assert [1 - found.lower, 1 - found.upper] == pytest.approx([1 - exact.lower, 1 - exact.upper], 0.1, 0)


@pytest.mark.parametrize("far", [1e3, 1e12, 1e200])
def test_a_row_far_from_every_class_gets_finite_figures(far):
    model = bnb.fit(wide(60, 0), "y", method="posterior", class_prior={0: 0.5, 1: 0.5, 2: 0.0})
    found = model.uncertainty(wide(3, 1).assign(number0=far)).drop(columns="prediction")
    assert np.isfinite(found).all(axis=None)
    assert (found.upper >= found.probability - 1e-6).all()


@pytest.mark.parametrize("rows", [30, 600])
def test_a_mean_of_stars_has_the_intervals_of_its_exact_draws(rows, monkeypatch):
    table = wide(rows, 0, numbers=0, levels=5)
    model = bnb.fit(table, "y", method="posterior", families=bnb.OneDependence())
    new = table[:8].mask(np.arange(8)[:, None] == np.full(6, 7))  # the last row is blank
    monkeypatch.setattr(cumulants, "ROOM", np.inf)
    exact = model.uncertainty(new, draws=4000)
    monkeypatch.setattr(cumulants, "ROOM", 0)
    found = model.uncertainty(new, draws=4000)
    assert not found.equals(exact) and model.uncertainty(new[:0]).empty
    ends, exact_ends = (special.logit(each[["lower", "upper"]].to_numpy()) for each in (found, exact))
    assert (np.abs(ends - exact_ends) < 0.06 * np.diff(exact_ends)).all()
    np.testing.assert_allclose(found.epistemic, exact.epistemic, rtol=0.1, atol=0.001)
