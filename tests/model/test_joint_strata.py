"""Partial pooling of blocks that describe several columns or words at once."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import special, stats

import bayesnb as bnb
from bayesnb.data import merging
from bayesnb.numerics.compiling import quick_jit
from tests.model.test_strata import assert_same, fit, log_loss, strength_of_4  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:Some columns have a better family")
WORDS = np.array(["ache", "cough", "fever", "rash", "tired"])


def clinics(rows=240, sites=4, spread=1.0, seed=0):
    """Sites differ in how each class's two numbers, two levels and words go."""
    rng = np.random.default_rng(seed)
    site, y = rng.integers(sites, size=rows), rng.integers(2, size=rows)
    loc = (y[:, None] / 2 + spread * rng.normal(size=(sites, 2, 9))[site, y]).T
    u, a = rng.normal(loc[0]), rng.random(rows) < special.expit(2 * loc[2])
    counts = rng.multinomial(4, special.softmax(loc[4:].T, axis=1))
    return pd.DataFrame(
        {
            "u": u,
            "v": u + rng.normal(loc[1]),
            "site": [f"s{own}" for own in site],
            "a": np.where(a, "yes", "no"),
            "b": np.where(rng.random(rows) < special.expit(2 * loc[3] + a), "yes", "no"),
            "note": [" ".join(WORDS.repeat(own)) for own in counts],
            **dict(zip(WORDS.tolist(), counts.T, strict=True)),
            "y": np.array(["ill", "well"])[y],
        }
    )


NORMAL = {"loc": 0, "scale": 1}
BLOCKS = {
    "normal": (("u", "v"), bnb.MultivariateGaussian(**NORMAL)),
    "shared": (("u", "v"), bnb.MultivariateGaussian("shared", **NORMAL)),
    "tree": (("a", "b"), bnb.TreeAugmented()),
    "text": (("note",), bnb.Text()),
    "counts": (tuple(WORDS.tolist()), bnb.Multinomial()),
}
each_block = pytest.mark.parametrize("block", BLOCKS)


def case(block, **options):
    columns, family = BLOCKS[block]
    return clinics(**options)[[*columns, "site", "y"]], {columns: family}


@each_block
@pytest.mark.usefixtures("strength_of_4")
def test_a_stratum_is_a_plain_fit_to_its_rows_and_the_others_at_a_lower_weight(block):
    table, families = case(block, rows=36)
    table = table.assign(y=list("ny") * 18, site=list("aabbaa") * 6)
    model, own, plain = fit(table, families=families), table[table.site == "b"], table.drop(columns="site")
    ours, theirs = (
        bnb.fit(plain[rows], "y", method="posterior", families=families)._fit
        for rows in (table.site == "b", table.site != "b")
    )
    mixed = bnb.Model(merging.add(ours, theirs.reweighted(4 / (4 + 12))))
    assert_allclose(model.predict_proba(own), mixed.predict_proba(own), atol=1e-9)
    whole = bnb.fit(plain, "y", method="posterior", families=families)
    assert_allclose(model.predict_proba(own.assign(site="new")), whole.predict_proba(own), atol=1e-9)


@each_block
@pytest.mark.usefixtures("strength_of_4")
def test_leave_one_out_is_a_fit_without_the_row(block):
    table, families = case(block, rows=30)
    table = table.assign(site=table.site.mask(table.index == 0, "alone").mask(table.index == 1))
    found = fit(table, families=families).loo(table, "y")
    for row in range(6):
        without = fit(table.drop(row), families=families).predict_log_proba(table.loc[[row]])
        assert found[row] == pytest.approx(without.loc[row, table.y[row]], abs=1e-9)


@each_block
def test_strata_that_differ_gain_and_random_ones_are_pooled(block):
    table, families = case(block, rows=900, sites=6)
    train, test = table[:300], table[300:]
    model, as_column = (
        fit(train, families=families),
        bnb.fit(train, "y", method="posterior", families=families),
    )
    assert log_loss(model, test) < log_loss(as_column, test) - 0.05
    shuffled = fit(train.assign(site=np.random.default_rng(0).permutation(train.site)), families=families)
    assert model.pooling().strength.iloc[1] < 10 < 50 < shuffled.pooling().strength.iloc[1]


@each_block
def test_merges_files_explanations_and_draws_agree_with_the_prediction(block, tmp_path):
    table, families = case(block)
    model, new = fit(table, families=families), pd.concat([table[:8], table[8:10].assign(site="elsewhere")])
    ordered = table.sort_values(["site", table.columns[0]])
    first, second = (fit(part, families=families) for part in (ordered[:3], ordered[3:100]))
    assert_same(bnb.merge([first, second]).update(ordered[100:], "y"), model, new)
    model.save(tmp_path / "model.bnb")
    assert_same(bnb.load(tmp_path / "model.bnb"), model, new)
    assert_allclose(model.explain(new).groupby("row").sum(), model.predict_joint_log_proba(new), atol=1e-9)
    assert_allclose(model.sample_proba(new, draws=1500).mean("draw"), model.predict_proba(new), atol=0.04)
    assert model.predict_counts(new, draws=20).estimate.sum() == pytest.approx(10)
    estimates = model.pooling(table.columns[0]).dropna(subset="own")
    gaps = estimates[["own", "pooled"]].sub(estimates.population, axis=0).abs().mean()
    assert gaps.pooled < gaps.own
    assert "stratum" in model.to_arviz(table, "y", draws=10).posterior.dims
    assert log_loss(model, model.sample(300)) == pytest.approx(log_loss(model, table), abs=0.12)


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_pooled_methods_take_them_all_at_once(method, tmp_path):
    table = clinics(1300).drop(columns=WORDS)
    families, train, new = dict(BLOCKS[name] for name in ("normal", "tree", "text")), table[:300], table[300:]
    model = fit(train, method, families=families)
    assert (
        log_loss(model, new) < log_loss(bnb.fit(train, "y", method="calibrated", families=families), new) / 2
    )
    new = new[:8].assign(note=new.note[:8] + " cough" * 9)
    joint = model.predict_joint_log_proba(new)
    assert_allclose(model.explain(new).groupby("row").sum(), joint, atol=1e-9)
    compiled = quick_jit(lambda predictor, x: predictor.joint_log_proba(x))
    assert_allclose(compiled(model.predictor, model.encode(new)), joint, atol=1e-3)
    model.save(tmp_path / "model.bnb")
    assert_same(bnb.load(tmp_path / "model.bnb"), model, new)
    assert (model.update(new, "y").uncertainty(new, draws=20).eval("upper - lower") > 0).all()


def test_own_estimates_of_a_blocks_column_are_the_stratums():
    table = clinics()[["u", "v", "a", "b", "site", "y"]]
    model, keys = fit(table, families=dict(BLOCKS[name] for name in ("normal", "tree"))), ["site", "y"]
    means = model.pooling("v").query("parameter == 'loc'").own
    assert_allclose(means, table.groupby(keys).v.mean(), atol=1e-4)
    shares = model.pooling("b").query("level == 'yes given a = no'").own.to_numpy()
    expected = (table.b == "yes").where(table.a == "no").astype(float).groupby([table.site, table.y]).mean()
    assert_allclose(shares[expected.notna()], expected.dropna(), atol=1e-4)


def test_a_gap_is_filled_given_the_stratum_and_the_rest_of_the_block():
    table, families = case("normal", rows=2000, sites=2, spread=3)
    rows = table[:50].assign(v=np.nan)
    expected = rows.u + (table.v - table.u).groupby([table.site, table.y]).transform("mean")[:50]
    assert abs(fit(table, families=families).impute(rows).v - expected).mean() < 0.15


@pytest.mark.parametrize("block", ["normal", "counts"])
def test_a_state_learns_and_answers_as_the_model_does(block):
    table, families = case(block, rows=80)
    model, whole, rows = fit(table[:70], families=families), fit(table, families=families), table[70:]
    x, y = model.encode(rows), model.classes.get_indexer(rows.y)
    state = model.state.update(x, y)
    assert_allclose(np.exp(state.predictor().log_proba(x)), whole.predict_proba(rows), atol=2e-3)
    if block == "counts":
        assert_allclose(state.loo(x, y), whole.loo(table, "y")[70:], atol=2e-3)


def test_the_closed_form_is_the_programs_posterior():
    table = clinics(60).drop(columns="note")
    model = fit(table, families=dict(BLOCKS[name] for name in ("normal", "tree", "counts")))
    arguments = model.encode(table), model.classes.get_indexer(table.y)

    def gap(key):
        trace = handlers.trace(handlers.seed(model.guide, key)).get_trace()
        sites = {name: site["value"] for name, site in trace.items()}
        joint, guide = (log_density(f, arguments, {}, sites)[0] for f in (model.program, model.guide))
        return joint - guide

    with jax.enable_x64(True):
        compiled = quick_jit(gap)
        assert np.ptp([float(compiled(jax.random.key(seed))) for seed in range(3)]) < 1e-6


@dataclass(frozen=True)
class Mean(bnb.Belief):
    total: jax.Array
    count: jax.Array

    def update(self, s):
        return Mean(self.total + s["total"], self.count + s["n"])

    def log_normalizer(self):
        return (self.total**2 / self.count / 2 - jnp.log(self.count) / 2).sum()

    def sample(self, key):
        return {"loc": self.total / self.count + jax.random.normal(key, self.total.shape) / self.count**0.5}

    def point(self):
        return {"loc": self.total / self.count}


@dataclass(frozen=True)
class Sphere(bnb.Conjugate):
    strength: float = 1.0
    joint = True
    strengths = ("strength",)

    def statistics(self, x, w):
        return {"total": w @ x, "n": w.sum() + 0 * x[0], "log_base": -(w @ (x**2 + jnp.log(2 * jnp.pi)) / 2)}

    def log_base(self, s):
        return s["log_base"].sum()

    def prior(self, p):
        return Mean(0 * p["total"], self.strength + 0 * p["n"])

    def likelihood(self, p):
        return dist.Normal(p["loc"], 1).to_event(1)

    def sample_parameters(self, c, d):
        return {"loc": numpyro.sample("loc", dist.Normal(0, self.strength**-0.5).expand((c, d)).to_event())}


@pytest.mark.usefixtures("strength_of_4")
def test_a_users_own_joint_family_is_pooled_too():
    table = clinics(12)[["u", "v"]].assign(y=list("ny") * 6, site=list("aabbaa") * 2)
    model, row = fit(table, families={("u", "v"): Sphere()}), table[2:3]
    # The prior has 1 row at 0. Site b has 2 rows of each class, and site a's 4 count as 2.
    sums = table.groupby(["site", "y"]).sum()
    loc = (sums.loc["b"] + sums.loc["a"] / 2) / 5
    expected = stats.norm.logpdf(row[["u", "v"]], loc, (1 + 1 / 5) ** 0.5).sum(1) + np.log(0.5)
    assert_allclose(model.predict_joint_log_proba(row), [expected])
