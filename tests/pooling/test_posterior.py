"""The pool's posterior: against NUTS on its program, against a known truth, and against held-out rows."""

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import infer
from scipy import special

import bayesnb as bnb


def rows(size, seed, log_odds):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 3)), columns=list("abc"))
    true = special.expit(log_odds(table)).to_numpy()
    return table.assign(y=rng.binomial(1, true)), true


def additive(table):
    return table.a + table.b / 2


def interacting(table):
    return table.a + 1.5 * table.a * table.b


def cover_and_width(model, log_odds):
    new, true = rows(300, 99, log_odds)
    found = model.uncertainty(new)
    true = np.where(found.prediction == 1, true, 1 - true)
    assert (found.lower <= found.probability).all() and (found.probability <= found.upper).all()
    return np.mean((found.lower <= true) & (true <= found.upper)), np.mean(found.upper - found.lower)


@pytest.fixture(scope="module")
def train():
    return rows(600, 0, additive)[0]


@pytest.fixture(scope="module")
def model(train):
    return bnb.fit(train, "y", method="calibrated", families=bnb.Gaussian())


def test_laplace_agrees_with_nuts_on_the_pools_program(train):
    train = train.drop(columns="c")[:300]
    model = bnb.fit(train, "y", method="calibrated", families=bnb.Gaussian())
    program = model.pool_program(train, "y")

    mcmc = infer.MCMC(
        infer.NUTS(program, max_tree_depth=6), num_warmup=150, num_samples=500, progress_bar=False
    )

    def sample(key):
        mcmc.run(key)
        return mcmc.get_samples()["log_proba"]

    optimised = jax.jit(sample, compiler_options={"xla_backend_optimization_level": 2})
    exact = np.diff(optimised(jax.random.key(0)))[..., 0]

    ours, given, misfit = model.to_arviz(draws=500).posterior, program.keywords, model._fit.pool.misfit
    assert ours.view.to_numpy().tolist() == ["a", "b"]
    weights, offsets = (ours[name].to_numpy().reshape(-1, 2) for name in ("weights", "offsets"))
    pooled = (
        np.diff(given["log_prior"]).T + np.diff(offsets) + weights @ np.diff(given["scores"], axis=1)[:, 0].T
    )
    rotated = given["basis"] @ misfit.rotation
    mean = pooled.mean(0) + rotated @ np.diff(misfit.mean, axis=0)[0]
    spread = (pooled.var(0) + rotated**2 @ misfit.variance.sum(0)) ** 0.5
    assert np.mean(abs(mean - exact.mean(0)) / exact.std(0)) < 0.3
    # Each of the two parts is found with the other held, so what they share counts twice.
    assert 1 < np.median(spread / exact.std(0)) < 1.5


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_intervals_hold_where_columns_interact(method):
    train = rows(1000, 1, interacting)[0]
    assert cover_and_width(bnb.fit(train, "y", method="posterior"), interacting)[0] < 0.5
    assert cover_and_width(bnb.fit(train, "y", method=method), interacting)[0] > 0.85


def test_intervals_narrow_as_rows_grow_only_where_the_model_is_right(model):
    right, wrong = (
        bnb.fit(rows(20_000, 2, own)[0], "y", method="calibrated") for own in (additive, interacting)
    )
    (cover, width), (wrong_cover, wrong_width) = (
        cover_and_width(right, additive),
        cover_and_width(wrong, interacting),
    )
    assert cover > 0.9 and width < 0.6 * cover_and_width(model, additive)[1]
    assert wrong_cover > 0.85 and wrong_width > 2 * width


def test_intervals_are_wider_far_from_the_training_rows(model):
    found = model.uncertainty(pd.DataFrame({"a": [0, 3], "b": [0, -6], "c": [0, 6]}), draws=4000)
    near, far = special.logit(found.upper) - special.logit(found.lower)
    assert far > 1.15 * near


def test_draws_centre_on_the_probability_and_each_row_has_an_error_of_its_own(model, train):
    drawn = model.sample_proba(train.iloc[[*range(30), 0]], draws=2000).to_numpy()[..., 1]
    assert abs(drawn.mean(0)[:30] - model.predict_proba(train[:30])[1]).mean() < 0.025
    assert 0 < np.corrcoef(drawn[:, 0], drawn[:, -1])[0, 1] < 0.5


def test_a_state_and_a_saved_model_have_the_same_doubt(model, train, tmp_path):
    expected = model.uncertainty(train[:20], draws=4000)
    found = model.state.uncertainty(jax.random.key(0), model.encode(train[:20]), draws=4000)
    for end in ("lower", "upper"):
        np.testing.assert_allclose(found[end], expected[end], atol=0.04)
    model.save(tmp_path / "m.bnb")
    pd.testing.assert_frame_equal(bnb.load(tmp_path / "m.bnb").uncertainty(train[:20], draws=4000), expected)


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_loo_and_arviz_give_the_loss_on_new_rows(method):
    """Among 200 rows some of 20 columns of noise are lucky, which flatters any score that chose them."""
    noise = np.random.default_rng(0).normal(size=(5200, 20))
    table = rows(5200, 3, interacting)[0].join(pd.DataFrame(noise).add_prefix("noise"))
    train, new = table[:200], table[200:]
    model = bnb.fit(train, "y", method=method)
    on_new, on_train = (
        model.predict_log_proba(x).to_numpy()[range(len(x)), x.y].mean() for x in (new, train)
    )
    loo = model.loo(train, "y")
    assert abs(loo.mean() - on_new) < 1.5 * loo.sem() and loo.mean() < on_train - 0.01
    exported = model.to_arviz(train, "y", draws=250)
    found = az.loo(exported)
    assert (found.elpd if hasattr(found, "elpd") else found.elpd_loo) == pytest.approx(loo.sum(), abs=0.3)
    assert ("calibrated" in exported.posterior.view) == (method == "stacked")


def test_arviz_ranks_the_methods_as_new_rows_do():
    table = rows(3200, 6, interacting)[0]
    train, new = table[:200], table[200:]
    models = {"posterior": bnb.fit(train, "y", method="posterior")}
    models["stacked"] = bnb.fit(train, "y", method=bnb.Stacked(views=["quadratic"]))
    on_new = {
        name: own.predict_log_proba(new).to_numpy()[range(3000), new.y].mean() for name, own in models.items()
    }
    found = az.compare({name: own.to_arviz(train, "y", draws=250) for name, own in models.items()})
    assert found.index.tolist() == ["stacked", "posterior"]
    gap = abs(found.elpd_diff["posterior"])
    assert abs(gap - 200 * (on_new["stacked"] - on_new["posterior"])) < 2 * found.dse["posterior"] < gap


@pytest.mark.parametrize("design", ["groups", "copies", "counts"])
def test_loo_lets_no_row_vouch_for_its_group_or_copy(design):
    """The labels are noise, so nothing can beat log 2."""
    table = rows(60, 4, lambda table: 0 * table.a)[0].assign(patient=range(60))
    thrice = table.loc[table.index.repeat(3)]
    jitter = np.random.default_rng(0).normal(0, 0.1, 180)
    train, options = {
        "groups": (thrice.assign(a=thrice.a + jitter), {"groups": "patient"}),
        "copies": (thrice.drop(columns="patient"), {}),
        "counts": (table.drop(columns="patient"), {"sample_weight": np.full(60, 3)}),
    }[design]
    model = bnb.fit(train, "y", method=bnb.Stacked(views=["neighbours"]), **options)
    assert model.loo(train, "y", **options).mean() == pytest.approx(-np.log(2), abs=0.06)


def test_copies_are_held_out_together():
    train = rows(150, 5, interacting)[0]
    loo = bnb.fit(thrice := pd.concat([train] * 3), "y", method="calibrated").loo(thrice, "y")
    np.testing.assert_allclose(loo[:150], loo[300:])


def test_loo_of_a_table_of_counts_takes_out_only_some_of_a_row():
    table = pd.DataFrame({"x": list("ppqq"), "y": [0, 1, 0, 1], "n": [90, 10, 20, 80]})
    model = bnb.fit(table, "y", method="calibrated", sample_weight="n")
    np.testing.assert_allclose(np.exp(model.loo(table, "y", "n")), table.n / 100, atol=0.03)


def test_what_has_no_pool_says_so(train):
    model = bnb.fit(train, "y", method="posterior")
    with pytest.raises(ValueError, match="Only a pooled model"):
        model.pool_program(train, "y")
    with pytest.raises(ValueError, match="leaves out groups"):
        model.loo(train, "y", groups=np.arange(600) // 2)
