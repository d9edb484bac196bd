"""What ArviZ reads, in whichever version is installed."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=120)
    shade = np.where(rng.random(120) < 0.3 + 0.4 * y, "deep", "pale")
    columns = {"km/h": rng.normal(y), "km_h": rng.normal(size=120), "shade": shade}
    return pd.DataFrame(columns | {"y": np.array(["no", "yes"])[y]}, index=np.arange(120) + 500)


@pytest.fixture(scope="module")
def model(table):
    return bnb.fit(table, "y", method="posterior")


@pytest.fixture(scope="module")
def exported(model, table):
    return model.to_arviz(table, "y")


def test_sites_have_named_dimensions_and_distinct_names(exported, table):
    names = {"class_probs", "shade.probs", "km_h.loc", "km_h.scale", "km_h.loc_", "km_h.scale_"}
    assert set(exported.posterior.data_vars) == set(exported.prior.data_vars) == names
    probs = exported.posterior["shade.probs"]
    assert dict(probs.sizes) == {"chain": 4, "draw": 1000, "class": 2, "shade.level": 2}
    deep = table.shade[table.y == "yes"] == "deep"
    found = probs.sel({"class": "yes", "shade.level": "deep"}).mean()
    assert found == pytest.approx((deep.sum() + 1) / (len(deep) + 2), abs=0.005)
    assert exported.prior["shade.probs"].std() == pytest.approx(12**-0.5, abs=0.02)


def test_summary_and_forest_plot(exported, table):
    found = az.summary(exported, var_names=["class_probs"], round_to=4)
    assert found.loc["class_probs[yes]", "mean"] == pytest.approx(
        ((table.y == "yes").sum() + 1) / 122, abs=0.005
    )
    az.plot_forest(exported)
    assert plt.gcf().axes
    plt.close("all")


def test_the_pointwise_likelihood_is_of_the_label_given_the_row(exported, table):
    pointwise = exported.log_likelihood["y"]
    assert pointwise.dtype == np.float64 and pointwise["row"].values.tolist() == table.index.tolist()
    draw = {name: values.to_numpy()[2, 7] for name, values in exported.posterior.data_vars.items()}
    joint = (
        draw["class_probs"]
        * stats.norm.pdf(table[["km/h"]], draw["km_h.loc_"], draw["km_h.scale_"])
        * stats.norm.pdf(table[["km_h"]], draw["km_h.loc"], draw["km_h.scale"])
        * draw["shade.probs"].T[(table.shade == "pale").astype(int)]
    )
    own = joint[np.arange(120), (table.y == "yes").astype(int)]
    np.testing.assert_allclose(pointwise[2, 7], np.log(own / joint.sum(1)))


def test_arviz_loo_agrees_with_the_exact_one(exported, model, table):
    found = az.loo(exported, pointwise=True)
    pointwise = found.loo_i if az.__version__.startswith("0.") else found.elpd_i
    exact = model.loo(table, "y")
    assert pointwise.sum() == pytest.approx(exact.sum(), abs=0.5)
    np.testing.assert_allclose(pointwise, exact, atol=0.1)


def test_compare_prefers_the_model_with_the_telling_columns(exported, table):
    noise = bnb.fit(table[["km_h", "y"]], "y", method="posterior").to_arviz(table, "y")
    assert az.compare({"noise": noise, "all": exported}).index[0] == "all"


def test_predictive_groups_replicate_each_column(model, table):
    exported = model.to_arviz(table, "y", draws=100, predictive=True)
    replicas = exported.posterior_predictive["km_h.x_"].mean(["chain", "draw"]).to_numpy()
    np.testing.assert_allclose(replicas, table["km/h"].groupby(table.y).transform("mean"), atol=0.25)
    np.testing.assert_array_equal(exported.observed_data["km_h.x_"], table["km/h"])
    assert exported.prior_predictive["shade.x"].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("member", ["to_arviz", "loo"])
def test_other_rows_than_the_training_rows_are_refused(model, table, member):
    with pytest.raises(ValueError, match="rows"):
        getattr(model, member)(table.assign(km_h=table.km_h + 1), "y")


def test_the_log_prior_is_each_sites_density(table):
    gaussian = bnb.Gaussian(loc=1, scale=2, loc_strength=4, scale_strength=6)
    families = {("km/h", "km_h"): gaussian, "shade": bnb.Categorical(concentration=[2, 3])}
    exported = bnb.fit(table, "y", method="posterior", families=families).to_arviz()
    draw = {name: values.to_numpy()[2, 7] for name, values in exported.posterior.data_vars.items()}
    expected = {"class_probs": 0, "shade.probs": stats.beta.logpdf(draw["shade.probs"][:, 0], 2, 3).sum()}
    for suffix in ("", "_"):
        loc, scale = draw[f"km_h.loc{suffix}"], draw[f"km_h.scale{suffix}"]
        expected[f"km_h.loc{suffix}"] = stats.norm.logpdf(loc, 1, scale / 2).sum()
        of_variance = stats.invgamma.logpdf(scale**2, 3, scale=3 * 2**2)
        expected[f"km_h.scale{suffix}"] = (of_variance + np.log(2 * scale)).sum()
    found = {name: values.to_numpy()[2, 7] for name, values in exported.log_prior.data_vars.items()}
    assert found == pytest.approx(expected)


@pytest.mark.skipif(az.__version__.startswith("0."), reason="power scaling came with ArviZ 1")
def test_arviz_finds_the_parameter_whose_prior_is_strong(table):
    families = {"shade": bnb.Categorical(concentration=[60, 6])}
    exported = bnb.fit(table, "y", method="posterior", families=families).to_arviz(table, "y")
    sensitivity = az.psense(exported, group="prior")
    assert sensitivity["shade.probs"].min() > 0.2
    assert sensitivity["class_probs"].max() < 0.1


def test_too_large_a_result_is_refused_with_its_size_and_the_way_out():
    table = pd.DataFrame({"code": pd.Categorical(np.arange(20_000)), "y": np.arange(20_000) % 5})
    with pytest.raises(
        ValueError, match=r"take 4 GB.*100,005 numbers, mostly in 'code.probs'.*draws=134 takes 0.54 GB"
    ):
        bnb.fit(table, "y", method="posterior", families=bnb.Categorical()).to_arviz()


def test_the_limit_is_on_the_bytes_of_the_result(model):
    size = 8 * 50 * (2 + 4 + 4 * 2)  # five chains of ten draws
    assert model.to_arviz(draws=10, max_bytes=size).posterior.sizes["draw"] == 10
    with pytest.raises(ValueError, match="draws=9 "):
        model.to_arviz(draws=10, max_bytes=size - 1)


def test_gaps_that_are_evidence_are_in_the_pointwise_likelihood(table):
    gappy = table.assign(km_h=table.km_h.mask((table.y == "yes") ^ (np.arange(120) % 5 == 0)))
    model = bnb.fit(gappy, "y", method="posterior", missing="evidence")
    likelihood = np.exp(model.to_arviz(gappy, "y").log_likelihood["y"].to_numpy())
    np.testing.assert_allclose(-np.log((1 / likelihood).mean((0, 1))), model.loo(gappy, "y"), atol=0.1)
