"""NUTS and SVI, against exact posteriors and numerical integrals."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.autoguide import AutoMultivariateNormal
from scipy import stats

import bayesnb as bnb
from benchmarks.coverage import real_table
from tests.families.cases import CASES, random_table

SHORT = bnb.NUTS(num_warmup=200, num_samples=500, num_chains=2)


@pytest.fixture(scope="module")
def table():
    kinds = ("Gaussian", "Categorical", "Poisson")
    columns = {kind: random_table(CASES[kind], rows=60).u for kind in kinds}
    return pd.DataFrame(columns).assign(y=random_table(CASES["Gaussian"], rows=60).y)


def fit(table, method):
    return bnb.fit(
        table, "y", method=method, families={name: CASES[name].family for name in table.columns[:-1]}
    )


@pytest.fixture(scope="module")
def sampled(table):
    return fit(table, "nuts")


@pytest.mark.filterwarnings("ignore:Some columns have a better family")  # two of glass's are mostly zeros
@pytest.mark.parametrize("name", ["heart-c", "glass-200"])
@pytest.mark.parametrize(("method", "gap"), [("nuts", 0.02), ("svi", 0.05)])
def test_default_settings_come_near_the_exact_probabilities(shared, name, method, gap):
    table = real_table(shared, name)
    exact = bnb.fit(table, "class", method="posterior").predict_proba(table)
    found = bnb.fit(table, "class", method=method).predict_proba(table)
    np.testing.assert_allclose(found, exact, atol=gap, rtol=0)


def test_nuts_finds_the_exact_posterior_of_a_mixed_table(table, sampled):
    exact = fit(table, "posterior")
    np.testing.assert_allclose(sampled.predict_proba(table), exact.predict_proba(table), atol=0.02)
    ours, theirs = sampled.summary(), exact.summary()
    width = (theirs.upper - theirs.lower).to_numpy()
    for figure in ("estimate", "lower", "upper"):
        assert (np.abs(ours[figure] - theirs[figure]).to_numpy() < 0.1 * width).all()


def test_svi_takes_another_guide(table):
    found = fit(table, bnb.SVI(guide=AutoMultivariateNormal)).predict_proba(table)
    np.testing.assert_allclose(found, fit(table, "posterior").predict_proba(table), atol=0.05)


def test_a_sampled_fit_has_the_exact_fits_intervals(table, sampled):
    found, exact = (model.uncertainty(table[:8], draws=2000) for model in (sampled, fit(table, "posterior")))
    columns = ["lower", "upper", "epistemic"]
    np.testing.assert_allclose(found[columns], exact[columns], atol=0.04)


def test_a_sampled_predictor_works_under_jit_and_grad(table, sampled):
    x = table.drop(columns="y").to_numpy(np.float32)[:8]
    found = jax.jit(bnb.Predictor.log_proba)(sampled.predictor, x)
    np.testing.assert_allclose(found, sampled.predict_log_proba(table[:8]), atol=1e-4)
    assert np.isfinite(jax.jit(jax.grad(lambda x: sampled.predictor.log_proba(x)[:, 0].sum()))(x)).all()


def test_the_samplers_statistics_reach_arviz(sampled):
    statistics = sampled.to_arviz().sample_stats
    assert statistics["diverging"].shape == (4, 1000) and not statistics["diverging"].any()
    assert 0.7 < statistics["acceptance_rate"].mean() < 1


def test_sampled_conjugate_families_keep_their_closed_forms(table, sampled):
    exact = fit(table, "posterior")
    assert sampled.log_evidence == exact.log_evidence
    np.testing.assert_allclose(sampled.loo(table, "y"), exact.loo(table, "y"))


def test_a_posterior_samples_only_the_block_with_no_closed_form():
    table = pd.DataFrame({"x": [-1.0, 0.5, 9, 2, 3, 4], "shade": list("ppqqqq"), "y": list("aaabbb")})
    family = bnb.Custom(dist.Cauchy, priors={"loc": dist.Normal(0, 3), "scale": 1.0})
    model = bnb.fit(table, "y", method="posterior", families={"x": family})

    grid = np.linspace(-20, 20, 4001)

    def evidence(cells):
        return (stats.norm.pdf(grid, 0, 3) * stats.cauchy.pdf(np.c_[cells], grid).prod(0)).sum()

    density = [evidence([*cells, 1.5]) / evidence(cells) for cells in ([-1, 0.5, 9], [2, 3, 4])]
    new = pd.DataFrame({"x": [1.5, np.nan], "shade": "p"})
    joint = np.exp(model.predict_joint_log_proba(new).to_numpy())
    np.testing.assert_allclose(joint[1], [3 / 10, 1 / 10], rtol=1e-12)
    np.testing.assert_allclose(joint[0] / joint[1], density, rtol=0.08)
    with pytest.raises(ValueError, match=r"az\.loo"):
        model.loo(table, "y")


def test_the_seed_decides_the_draws(table):
    first, again, other = (
        fit(table[["Poisson", "y"]], bnb.NUTS(num_warmup=200, num_samples=300, seed=seed)).summary()
        for seed in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)


def test_a_poor_run_gives_one_warning_with_the_remedy(table):
    with pytest.warns(bnb.BayesNBWarning, match="effective draws.*raise NUTS") as caught:
        fit(table[["Gaussian", "y"]], bnb.NUTS(num_warmup=20, num_samples=10, num_chains=2))
    assert len(caught) == 1


def test_divergences_are_counted(table):
    with pytest.warns(bnb.BayesNBWarning, match="diverged.*target_accept_prob"):
        fit(table[["Gaussian", "y"]], bnb.NUTS(num_warmup=100, num_samples=200, target_accept_prob=0.02))


def test_a_short_svi_run_warns(table):
    with pytest.warns(bnb.BayesNBWarning, match="num_steps"):
        fit(table[["Poisson", "y"]], bnb.SVI(num_steps=10))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(table, terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    fit(table[["Poisson", "y"]], SHORT)
    assert ("NUTS" in capsys.readouterr().err) == terminal
