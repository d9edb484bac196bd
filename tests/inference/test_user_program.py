"""A NumPyro program of the user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb

TABLE = pd.DataFrame({"n": [0, 1, 2, 4, 7], "y": list("aaabb")})


def counting(x=None, y=None, *, sample_weight=None, num_rows=None, site="n.rate"):
    class_probs = numpyro.sample("class_probs", dist.Dirichlet(jnp.ones(2)))
    rate = numpyro.sample(site, dist.Gamma(2, 1).expand([2]).to_event())
    with (
        numpyro.plate("rows", len(y)),
        numpyro.handlers.scale(scale=1 if sample_weight is None else sample_weight),
    ):
        numpyro.sample("y", dist.Categorical(class_probs), obs=y)
        numpyro.sample("n.x", dist.Poisson(rate[y]), obs=x[:, 0])


def fit(table=TABLE, **options):
    return bnb.fit(table, "y", **{"method": "nuts", "families": bnb.Poisson(), "program": counting} | options)


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_a_conjugate_program_finds_its_closed_form(method):
    weight = [1, 2, 1, 3, 1]
    model = fit(method=method, sample_weight=weight)
    exact = fit(method="posterior", families=bnb.Poisson(rate=2), program=None, sample_weight=weight)
    np.testing.assert_allclose(model.predict_proba(TABLE), exact.predict_proba(TABLE), atol=0.03)
    rate = model.to_arviz().posterior["n.rate"].mean(["chain", "draw"])
    np.testing.assert_allclose(rate, [(2 + 4) / (1 + 4), (2 + 19) / (1 + 4)], rtol=0.05)
    found = jax.jit(bnb.Predictor.log_proba)(model.predictor, model.encode(TABLE))
    np.testing.assert_allclose(found, model.predict_log_proba(TABLE), atol=1e-4)
    assert model.program is counting
    with pytest.warns(bnb.BayesNBWarning, match="draws count"):
        model.predict(pd.DataFrame({"n": [500]}))


def test_unlabelled_rows_arrive_as_minus_one():
    seen = []

    def masked(x=None, y=None, *, sample_weight=None, num_rows=None):
        seen.append(y.tolist())
        counting(x[y >= 0], y[y >= 0])

    fit(TABLE.assign(y=["a", None, "a", "b", "b"]), program=masked, method="svi")
    assert seen[0] == [0, -1, 0, 1, 1]


def test_minus_one_is_not_taken_for_the_last_class():
    with pytest.raises(ValueError, match="1 of the rows have no label"):
        fit(TABLE.assign(y=["a", None, "a", "b", "b"]))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"program": lambda *a, **k: counting(*a, **k, site="rate")}, ValueError, "lacks sites.*'n.rate'"),
        ({"classes": list("abc")}, ValueError, r"'class_probs' must have shape \(3,\)"),
        ({"program": lambda x: None}, TypeError, "sample_weight=None"),
        ({"program": "counting"}, TypeError, "function"),
        ({"method": "posterior"}, ValueError, "method='nuts' or 'svi'"),
        ({"class_prior": "uniform"}, ValueError, "Drop class_prior"),
    ],
)
def test_a_program_that_cannot_serve_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        fit(**options)


def test_a_program_that_ignores_weights_is_refused_when_there_are_some():
    def unweighted(x=None, y=None, *, sample_weight=None, num_rows=None):
        counting(x, y)

    with pytest.raises(ValueError, match="ignores its sample_weight"):
        fit(program=unweighted, sample_weight=[2] * 5)


@pytest.fixture(scope="module")
def shifted():
    """Its own site meets no data, and so keeps its prior. To rescale the weights is to use them."""

    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        shift = numpyro.sample("shift", dist.Normal(jnp.array([3, -1]), 0.5).to_event())
        numpyro.deterministic("twice", 2 * shift[0])
        counting(x, y, sample_weight=sample_weight / sample_weight.mean())

    return fit(program=program, method="svi", sample_weight=[2] * 5)


def test_the_log_prior_is_that_of_the_programs_sampled_sites(shifted):
    exported = shifted.to_arviz()
    assert set(exported.log_prior.data_vars) == {"class_probs", "n.rate", "shift"}
    for name, prior in {"n.rate": stats.gamma(2), "shift": stats.norm([3, -1], 0.5)}.items():
        np.testing.assert_allclose(exported.log_prior[name], prior.logpdf(exported.posterior[name]).sum(-1))


def test_the_summary_lists_the_programs_own_parameters(shifted):
    own = shifted.summary().query("family.isna() and parameter != 'class_probs'")
    assert sorted(zip(own.parameter, own.level, strict=True)) == [("shift", 0), ("shift", 1), ("twice", None)]
    shift = own[own.parameter == "shift"]
    expected = [stats.norm.ppf([0.5, 0.05, 0.95], loc, 0.5) for loc in (3, -1)]
    np.testing.assert_allclose(shift[["estimate", "lower", "upper"]], expected, atol=0.15)


def test_an_intercept_for_each_district_is_refused(read_shared):
    table = read_shared("strata/contraception.csv")[:400]
    district = pd.factorize(table.district)[0]

    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        overall = numpyro.sample("overall", dist.Normal())
        numpyro.deterministic("class_probs", jax.nn.softmax(jnp.array([0, overall])))
        intercept = numpyro.sample("intercept", dist.Normal(jnp.zeros(district.max() + 1)).to_event())
        probs = numpyro.sample("urban.probs", dist.Dirichlet(jnp.ones((2, 2))).to_event())
        numpyro.sample("y", dist.Bernoulli(logits=overall + intercept[district]), obs=y)
        numpyro.sample("urban.x", dist.Categorical(probs[y]), obs=x[:, 0].astype(int))

    with pytest.raises(ValueError, match=r"structure that predictions would ignore.*'intercept'"):
        bnb.fit(table[["urban"]], table["class"], method="svi", program=program, families=bnb.Categorical())
