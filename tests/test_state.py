"""Learning, evidence and uncertainty inside JAX. The oracle is the host's float64 fit, or a formula."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from scipy import special, stats

import bayesnb as bnb

FAMILIES = {0: bnb.Gaussian(), 1: bnb.Categorical(levels=range(3)), 2: bnb.Poisson()}
OPTIONS = {"num_classes": 2, "families": FAMILIES, "method": "posterior"}


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    x = np.stack([rng.normal(1000 + y, 1 + y), rng.binomial(2, 0.3 + 0.3 * y), rng.poisson(2 + y)], 1)
    return np.where(rng.random(x.shape) < 0.1, np.nan, x).astype(np.float32).astype(float), y


X, Y = rows(20)
MODEL = bnb.fit(X, Y, families=FAMILIES, method="posterior")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def assert_fits(state, x=X, y=Y, atol=1e-10, **options):
    expected = bnb.fit(x, y, **{"families": FAMILIES, "method": "posterior"} | options).predict_proba(X)
    np.testing.assert_allclose(np.exp(state.predictor().log_proba(X)), expected, atol=atol)


@pytest.mark.parametrize(("wide", "tolerance"), [(True, 1e-9), (False, 1e-4)], ids=["float64", "float32"])
def test_ten_thousand_updates_in_a_scan_are_one_fit(wide, tolerance):
    x, y = rows(10_000)
    with jax.enable_x64(wide):
        prior = bnb.fit_state(x[:0], y[:0], **OPTIONS)
        state, _ = jax.lax.scan(lambda state, row: (state.update(*row), None), prior, (x, y))
        assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(state)} == {8 if wide else 4}
        assert_fits(state, x, y, tolerance)


def test_merging_and_decay(float64):
    other = rows(20, seed=1)
    both = jax.jit(lambda a, b: a.decay(0.25).merge(b).decay(4))(
        MODEL.state, bnb.fit_state(*other, **OPTIONS)
    )
    weight = np.repeat([1, 4], 20)
    assert_fits(both, np.vstack([X, other[0]]), np.append(Y, other[1]), sample_weight=weight)


def test_soft_labels_are_each_row_in_each_class(float64):
    shares = np.random.default_rng(0).multinomial(8, [0.5, 0.5], 20) / 8
    state = bnb.fit_state(X, shares, sample_weight=np.full(20, 8.0), **OPTIONS)
    assert_fits(state, np.vstack([X, X]), np.repeat([0, 1], 20), sample_weight=8 * shares.T.ravel())


def test_a_row_with_no_label_adds_nothing(float64):
    assert_fits(MODEL.state.update(X, np.full(20, -1)))


@pytest.mark.parametrize("fit", [bnb.fit_arrays, lambda *a, **k: bnb.fit_state(*a, **k).predictor()])
def test_a_class_prior_is_what_a_blank_row_gets(fit):
    def of_blank(prior):
        predictor = fit(X[:, :1], Y, num_classes=2, class_prior=prior)
        return jnp.exp(predictor.log_proba(jnp.array([np.nan])))

    np.testing.assert_allclose(jax.jit(of_blank)(jnp.array([0.9, 0.1])), [0.9, 0.1], rtol=1e-5)
    expected = (np.bincount(Y) + np.array([5, 1])) / 26
    np.testing.assert_allclose(of_blank(dist.Dirichlet(np.array([5.0, 1]))), expected, rtol=1e-5)


def test_the_evidence_and_loo_are_the_models(float64):
    assert MODEL.state.log_evidence() == pytest.approx(MODEL.log_evidence, rel=1e-11)
    np.testing.assert_allclose(MODEL.state.loo(X, Y), MODEL.loo(X, Y), atol=1e-9)


def test_vmap_sweeps_a_prior_and_grad_follows_it(float64):
    def families(strength):
        return FAMILIES | {
            0: bnb.Gaussian(loc_strength=strength),
            1: bnb.Categorical(levels=range(3), concentration=strength),
        }

    def traced(strength):
        state = bnb.fit_state(X, Y, **OPTIONS | {"families": families(strength)})
        return jnp.array([state.log_evidence(), state.loo(X, Y).mean()])

    def on_host(strength):
        model = bnb.fit(X, Y, families=families(strength), method="posterior")
        return np.array([model.log_evidence, model.loo(X, Y).mean()])

    strengths = [0.1, 3.0]
    values, slopes = jax.jit(jax.vmap(lambda s: (traced(s), jax.jacrev(traced)(s))))(jnp.array(strengths))
    np.testing.assert_allclose(values, [on_host(s) for s in strengths], rtol=1e-9)
    differences = [(on_host(s + 1e-5) - on_host(s - 1e-5)) / 2e-5 for s in strengths]
    np.testing.assert_allclose(slopes, differences, rtol=1e-4)


def test_draws_are_conditioned_on_their_row():
    """With one column of levels, a row's draws are a known mixture of ratios of Betas."""
    x, y = np.array([[0.0], [0], [1], [1], [1]]), np.array([0, 0, 0, 1, 1])
    options = {"families": bnb.Categorical(levels=range(2)), "method": "posterior", "class_prior": "uniform"}
    state, key = bnb.fit_state(x, y, num_classes=2, **options), jax.random.key(0)
    drawn = jax.jit(lambda state: state.sample_proba(key, x[:1], draws=4000))(state)
    assert drawn.shape == (4000, 1, 2)
    rng = np.random.default_rng(0)
    first = rng.random(40_000) < 0.6 / (0.6 + 0.25)
    own, other = rng.beta(3 + first, 2), rng.beta(1 + ~first, 3)
    expected = own / (own + other)
    assert stats.ks_2samp(drawn[:, 0, 0], expected).statistic < 0.025

    found = state.uncertainty(key, x[0], draws=4000, level=0.8)
    aleatoric = (special.entr(expected) + special.entr(1 - expected)).mean()
    answers = [0, 12 / 17, *np.quantile(expected, [0.1, 0.9]), aleatoric, np.log(0.425)]
    names = ["prediction", "probability", "lower", "upper", "aleatoric", "log_density"]
    np.testing.assert_allclose([found[name] for name in names], answers, atol=0.02)


def test_a_calibrated_state_carries_its_weights(float64):
    x, y = rows(60)
    table = pd.DataFrame({"x": x[:, 0], "copy": x[:, 0], "y": y})
    model = bnb.fit(table, "y", method="calibrated")
    state, encoded = model.state, model.encode(table)
    np.testing.assert_allclose(np.exp(state.predictor().log_proba(encoded)), model.predict_proba(table))
    expected = model.update(table, "y").predict_proba(table)
    found = model.with_state(state.update(encoded, y)).predict_proba(table)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_with_state_gives_back_names_and_a_tuned_prior(float64):
    table = pd.DataFrame({"size": X[:, 0], "kind": np.array(["b", "a"])[1 - Y]})
    model = bnb.fit(table, "kind", method="posterior")
    tuned = bnb.Gaussian(loc_strength=jnp.asarray(4.0))
    state = bnb.fit_state(X[:, :1], Y, num_classes=2, families=tuned, method="posterior")
    expected = bnb.fit(table, "kind", method="posterior", families=bnb.Gaussian(loc_strength=4))
    assert model.with_state(state).schema == expected.schema
    pd.testing.assert_frame_equal(model.with_state(state).predict_proba(table), expected.predict_proba(table))


@pytest.mark.parametrize(
    "call",
    [MODEL.predict_proba, MODEL.sample_proba, MODEL.uncertainty, lambda x: MODEL.update(x, Y), MODEL.explain],
)
def test_a_model_that_is_handed_a_tracer_points_to_its_state(call):
    with pytest.raises(TypeError, match=r"use model\.state"):
        jax.eval_shape(call, X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bnb.fit(X, Y).state.log_evidence(), "needs a posterior"),
        (lambda: MODEL.state.merge(bnb.fit(X, Y).state), "same classes, columns, families"),
        (lambda: MODEL.with_state(bnb.fit(X[:, :2], Y).state), "does not suit this model"),
        (lambda: MODEL.state.update(X, Y[:3]), r"y must have shape \(20,\)"),
        (lambda: MODEL.state.update(X, Y + 1), "y must hold classes 0 to 1"),
        (lambda: MODEL.state.decay(-1), "factor must be"),
        (lambda: bnb.fit(X, Y, families=bnb.KernelDensity()).state, "no sufficient statistics"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sparse_rows_that_would_not_fit_as_dense_are_refused():
    x = scipy.sparse.eye_array(400, 100_000, format="csr")
    model = bnb.fit(x, np.arange(400) % 2, families=bnb.Multinomial())
    with pytest.raises(ValueError, match=r"0\.16 GB for each copy\. Pass at most 335 rows"):
        model.state.update(model.encode(x), np.arange(400) % 2)


BAD_ROWS = [
    (Y + 1, np.ones(20), "y must hold classes 0 to 1"),
    (Y - 2, np.ones(20), "y must hold classes 0 to 1"),
    (Y / 2, np.ones(20), "y must hold classes 0 to 1"),
    (np.where(Y, np.nan, 0), np.ones(20), "y must hold classes 0 to 1"),
    *((Y, np.where(Y, bad, 1), "sample_weight must be finite") for bad in (-1, np.nan, np.inf)),
]
NARROW = bnb.fit(X[:, :1], Y, method="posterior")


@jax.jit
def learn_and_answer(state, y, weight):
    """A fault must outlast later rows, a merge and decay."""
    x = X[:, :1]
    later = state.merge(state.update(x, y, weight).update(x, Y).decay(0.5))
    fitted = bnb.fit_state(x, y, num_classes=2, method="posterior", sample_weight=weight)
    answers = later.predictor().log_proba(x), later.predictor().log_density(x), fitted.log_evidence()
    return later, (*answers, state.loo(x, y, weight))


@pytest.mark.parametrize(("y", "weight", "message"), BAD_ROWS)
def test_bad_labels_and_weights_raise_where_they_can_and_give_nan_before(y, weight, message):
    x, y, weight = X[:, :1], jnp.asarray(y, float), jnp.asarray(weight, float)
    state, answers = learn_and_answer(NARROW.state, y, weight)
    assert all(np.isnan(answer).all() for answer in answers)
    for call in (
        lambda: NARROW.with_state(state),
        state.predictor,
        lambda: NARROW.state.update(x, y, weight),
        lambda: NARROW.state.loo(x, y, weight),
        lambda: bnb.fit_state(x, y, num_classes=2, method="posterior", sample_weight=weight),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_negative_shares_a_traced_factor_below_zero_and_a_merge_of_other_bins_are_faults():
    with pytest.raises(ValueError, match="Soft labels must be finite"):
        NARROW.state.update(X[:, :1], jnp.asarray(np.eye(2)[Y] - 0.1))
    with pytest.raises(ValueError, match="factor of decay"):
        NARROW.with_state(jax.jit(bnb.State.decay)(NARROW.state, -1.0))
    ours, theirs = (bnb.fit(X[:, :1], Y, families=bnb.Binned(edges=[at])).state for at in (1000, 1001))
    with pytest.raises(ValueError, match="same edges"):
        ours.merge(theirs)


def test_a_fault_reaches_every_answer_of_a_calibrated_predictor():
    ours, theirs = (
        bnb.fit(X[:, :1], Y, families=bnb.Binned(edges=[at]), method="calibrated").state
        for at in (1000, 1001)
    )

    @jax.jit
    def answers(state, other):
        own, x = state.merge(other).predictor(), X[:, :1]
        return own.log_proba(x), own.joint_log_proba(x), own.log_density(x)

    assert all(np.isnan(answer).all() for answer in answers(ours, theirs))
    assert all(np.isfinite(answer).all() for answer in answers(ours, ours))


def test_single_rows_count_after_float32_has_run_out_of_whole_numbers():
    (x, y), weight = rows(100_000, seed=1), np.full(20, 2.0**22)
    x[:, 0] += 5
    full = bnb.fit_state(X, Y, sample_weight=weight, **OPTIONS)
    state, _ = jax.lax.scan(lambda state, row: (state.update(*row), None), full, (x, y))
    found = MODEL.with_state(state)._fit
    np.testing.assert_allclose(found.class_counts - 2**22 * np.bincount(Y), np.bincount(y), atol=4)
    gaussian, levels, _ = (term.statistics for term in found.terms)
    for c in (0, 1):
        before, after = X[c == Y], x[y == c]
        mean = (2**22 * np.nansum(before[:, 0]) + np.nansum(after[:, 0])) / gaussian["count"][c, 0]
        assert gaussian["origin"][c, 0] + gaussian["offset"][c, 0] == pytest.approx(mean, abs=5e-4)
        added = levels["counts"][c, 0] - 2**22 * (before[:, 1, None] == range(3)).sum(0)
        np.testing.assert_allclose(added, (after[:, 1, None] == range(3)).sum(0), atol=4)


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_a_large_offset_costs_a_float32_predictor_nothing(method):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = 1.7e9 + 30 * rng.normal(y, 1 + y)[:, None] ** 3
    if method == "calibrated":
        x = np.hstack([x, x * (rng.random((200, 1)) < 0.3)])  # a time that is 0 for never
    model = bnb.fit(x, y, method=method)
    found = jax.jit(bnb.Predictor.log_proba)(model.predictor, model.encode(x))
    np.testing.assert_allclose(np.exp(found), model.predict_proba(x), atol=1e-4)


def test_a_large_offset_costs_the_bins_of_a_tree_nothing():
    model = bnb.fit(x := 1.7e9 + np.nan_to_num(X[:, 1:]), Y, families=bnb.TreeAugmented(parts=bnb.Binned()))
    for predictor in (model.predictor, model.state.predictor()):
        found = jax.jit(bnb.Predictor.log_proba)(predictor, model.encode(x))
        np.testing.assert_allclose(np.exp(found), model.predict_proba(x), atol=1e-5)


def test_a_large_offset_costs_a_float32_state_nothing(read_shared):
    table = read_shared("tables/iris.csv")
    x, y = 30 * table.iloc[:, :4].to_numpy(), pd.factorize(table.iloc[:, -1], sort=True)[0]

    def fit(offset, rows=slice(None)):
        families = {
            0: bnb.Gaussian(loc=offset + 170),
            1: bnb.Binned(edges=offset + np.array([84, 90, 99.5])),
            (2, 3): bnb.MultivariateGaussian(),
        }
        return bnb.fit(offset + x[rows], y[rows], method="posterior", families=families)

    first, second, whole = fit(1.7e9, slice(0, None, 2)), fit(1.7e9, slice(1, None, 2)), fit(0.0)
    encoded = first.encode(1.7e9 + x)

    @jax.jit
    def answers(first, second, encoded):
        updated = first.decay(1.0).update(encoded, np.where(np.arange(150) % 2, y, -1))
        return updated, first.merge(second), updated.predictor().log_proba(encoded)

    *states, log_proba = answers(first.state, second.state, encoded)
    np.testing.assert_allclose(np.exp(log_proba), whole.predict_proba(x), atol=1e-4)
    for model in map(first.with_state, states):
        assert model.schema == first.schema
        np.testing.assert_allclose(model.predict_proba(1.7e9 + x), whole.predict_proba(x), atol=1e-4)
