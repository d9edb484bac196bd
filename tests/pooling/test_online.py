"""Weights that are learned under a trace, and that go on learning."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesnb as bnb
from bayesnb.data.counting import first_count
from bayesnb.data.labels import read_training
from bayesnb.pooling.method import of_rows
from bayesnb.pooling.pool import combined


def rows(size, seed):
    """Three copies of one weak column, a column that tells more, and noise. The best loss is known."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=size)
    weak, strong = rng.normal(0.8 * y), rng.normal(1.2 * y)
    x = np.c_[weak[:, None] + rng.normal(0, 0.01, (size, 3)), strong, rng.normal(size=(size, 2))]
    return x, y, special.log_expit((0.8 * (weak - 0.4) + 1.2 * (strong - 0.6)) * (2 * y - 1))


X, Y, _ = rows(1540, 0)
NEW, TRUTH, BEST = rows(4000, 1)


def excess(log_proba):
    return BEST.mean() - np.asarray(log_proba)[range(len(TRUTH)), TRUTH].mean()


def fitted(x, y, **options):
    return bnb.fit_state(x, y, num_classes=2, method="calibrated", **options)


def test_a_traced_fit_counts_copies_once_under_jit_and_vmap():
    assert excess(bnb.fit(X, Y, method="posterior").predict_log_proba(NEW)) > 0.04
    each = jax.jit(jax.vmap(lambda x, y: fitted(x, y).predictor().log_proba(NEW)))
    for log_proba in each(X[:1500].reshape(3, 500, 6), Y[:1500].reshape(3, 500)):
        assert excess(log_proba) < 0.015


def test_too_many_rows_to_score_are_sampled_whatever_their_order(monkeypatch):
    monkeypatch.setattr("bayesnb.pooling.online.MAX_SCORES", 12 * 400)
    order = np.argsort(Y[:1201], kind="stable")
    state = fitted(X[order], Y[order])
    assert excess(state.predictor().log_proba(NEW)) < 0.015
    assert state._fit.pool.relative == pytest.approx(0.45, rel=0.01)  # that of 400 rows


def test_its_gradient_is_that_of_differences():
    def loss(strength):
        state = fitted(X[:100], Y[:100], families=bnb.Gaussian(loc_strength=strength))
        return state.predictor().log_proba(NEW[:200])[np.arange(200), TRUTH[:200]].mean()

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(loss))
        np.testing.assert_allclose(both(20.0)[1], (both(20.01)[0] - both(19.99)[0]) / 0.02, rtol=0.02)


def test_a_traced_fit_takes_noise_for_noise_and_a_wild_cell_for_the_largest():
    noise = np.random.default_rng(2).normal(size=(1300, 30))
    predictor = fitted(noise[:300], Y[:300]).predictor()
    assert -predictor.log_proba(noise[300:])[np.arange(1000), Y[300:1300]].mean() < np.log(2) + 0.02
    np.testing.assert_allclose(*predictor.log_proba(np.array([[1e6] * 30, [10] * 30])), atol=1e-6)


def test_a_traced_fit_has_the_misfit_of_columns_that_interact():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(2400, 3))
    true = special.expit(x[:, 0] + 2 * x[:, 1] * x[:, 2])
    y, train, new = rng.binomial(1, true), slice(2000), slice(2000, None)

    state = fitted(x[train], y[train])
    doubt, misfit = state.uncertainty(jax.random.key(0), x[new]), state._fit.pool.misfit
    truth = np.where(doubt["prediction"] == 1, true[new], 1 - true[new])
    assert ((doubt["lower"] <= truth) & (truth <= doubt["upper"])).mean() > 0.85
    shared = (
        misfit.basis.of_cells(state._fit.terms, [x[new]]) @ misfit.rotation @ np.diff(misfit.mean, axis=0)[0]
    )
    assert np.corrcoef(shared, x[new, 1] * x[new, 2])[0, 1] > 0.5


@pytest.fixture(scope="module")
def begun():
    return bnb.fit(X[:40], Y[:40], method="calibrated")


def test_a_state_keeps_learning_its_weights_in_a_scan(begun):
    state, _ = jax.lax.scan(lambda state, row: (state.update(*row), None), begun.state, (X[40:], Y[40:]))
    assert excess(state.predictor().log_proba(NEW)) < 0.015 < excess(begun.predict_log_proba(NEW))
    np.testing.assert_allclose(
        begun.with_state(state).predict_log_proba(NEW), state.predictor().log_proba(NEW), atol=1e-4
    )


def test_a_states_loo_takes_each_row_out_of_the_weights_too():
    """`Pool` does the same on the host, by other formulas."""
    pool = of_rows(*first_count(read_training(X[:700], Y[:700]), bnb.Calibrated(), bnb.Gaussian()), None).pool
    expected = pool.labels.log_proba(pool.held_out)[pool.labels.y, range(700)]
    held = pool.labels.log_proba(combined(pool.scores, pool.mode))[pool.labels.y, range(700)]
    found = bnb.fit(X[:700], Y[:700], method="calibrated", families=bnb.Gaussian()).state.loo(
        X[:700], Y[:700]
    )
    assert abs(found.sum() - expected.sum()) < 0.1 < 1 < held.sum() - expected.sum()


@pytest.mark.parametrize("size", [100, 1500])
def test_so_does_update(begun, size, tmp_path):
    model = begun
    for start in range(40, 1540, size):
        model = model.update(X[start : start + size], Y[start : start + size])
    assert excess(model.predict_log_proba(NEW)) < 0.015
    model.save(tmp_path / "m.bnb")
    again = bnb.load(tmp_path / "m.bnb")
    pd.testing.assert_frame_equal(*(own.update(NEW, TRUTH).predict_proba(X) for own in (model, again)))


def test_intervals_narrow_as_a_stream_grows(begun):
    def width(model):
        return model.uncertainty(NEW[:300]).eval("upper - lower").mean()

    assert width(begun.update(X[40:], Y[40:])) < 0.8 * width(begun)
    assert width(begun.update(X[40:], Y[40:])) > width(bnb.fit(X, Y, method="calibrated"))


def test_columns_that_the_first_rows_took_for_noise_get_their_weights_later():
    model = bnb.fit(np.random.default_rng(0).normal(size=(40, 6)), Y[:40], method="calibrated")
    assert excess(model.update(X, Y).predict_log_proba(NEW)) < 0.02


def test_new_levels_and_classes_leave_the_misfit_with_its_own_levels():
    """Only the level "q" flips the sign of x, which no sum over columns can say."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=900), "level": rng.choice(list("pqr"), 900), "other": "u"})
    table["y"] = np.where((table.x > 0) != (table.level == "q"), "m", "n")
    model = bnb.fit(table.assign(other=rng.choice(list("uvw"), 900)), "y", method="calibrated")
    later = model.update(pd.DataFrame({"x": [0.0], "level": ["a"], "other": ["u"], "y": ["k"]}), "y")
    before, after = (
        own.sample_proba(table[:50], 1000).sel({"class": "m"}).mean("draw") for own in (model, later)
    )
    assert abs(before - model.predict_proba(table[:50]).m.to_numpy()).mean() > 0.1
    np.testing.assert_allclose(after, before, atol=0.08)


def test_a_fixed_class_prior_gains_no_offsets(tmp_path):
    model = bnb.fit(X[:40], Y[:40], method="calibrated", class_prior={0: 0.9, 1: 0.1}).update(X[40:], Y[40:])
    np.testing.assert_allclose(model.predict_proba(np.full((1, 6), np.nan)), [[0.9, 0.1]])
    model.save(tmp_path / "m.bnb")
    pd.testing.assert_frame_equal(bnb.load(tmp_path / "m.bnb").uncertainty(X[:9]), model.uncertainty(X[:9]))
    assert "offsets" not in model.to_arviz(draws=5).posterior
    traced = fitted(X[:300], Y[:300], class_prior=[0.9, 0.1]).predictor()
    np.testing.assert_allclose(np.exp(traced.log_proba(np.full(6, np.nan))), [0.9, 0.1], rtol=1e-5)
