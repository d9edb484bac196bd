"""A class balance that moves: `with_class_prior` and `estimate_class_prior`."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import special

import bayesnb as bnb


def patients(num_rows, share, seed, copies=1):
    """x ~ Normal(±1, 1), so that the true log odds are 2x plus those of the share."""
    rng = np.random.default_rng(seed)
    ill = rng.random(num_rows) < share
    x = rng.normal(2 * ill - 1)
    return pd.DataFrame({f"x{k}": x for k in range(copies)} | {"y": np.where(ill, "ill", "well")})


TRAIN, NEW, RARE = patients(3000, 0.24, 0), patients(3000, 0.03, 1), {"ill": 0.03, "well": 0.97}


@pytest.fixture(scope="module")
def calibrated():
    return bnb.fit(TRAIN, "y", method="calibrated")


@pytest.mark.parametrize("method", ["point", "posterior"])
@pytest.mark.parametrize(
    "prior",
    [RARE, "uniform", None, dist.Dirichlet(np.array([500.0, 2]))],
    ids=["rare", "uniform", "learned", "Dirichlet"],
)
def test_a_new_prior_is_as_if_it_had_been_given_to_the_fit(method, prior):
    moved = bnb.fit(TRAIN, "y", method=method, class_prior={"ill": 0, "well": 1}).with_class_prior(prior)
    expected = bnb.fit(TRAIN, "y", method=method, class_prior=prior)
    pd.testing.assert_frame_equal(moved.predict_proba(NEW), expected.predict_proba(NEW))


def test_a_loaded_model_moves_to_the_true_odds_in_every_face(calibrated, tmp_path):
    calibrated.save(tmp_path / "before.bnb")
    bnb.load(tmp_path / "before.bnb").with_class_prior(RARE).save(tmp_path / "after.bnb")
    moved, rows = bnb.load(tmp_path / "after.bnb"), pd.DataFrame({"x0": [-1, 0, 1, 2.0]})
    found = moved.predict_proba(rows).ill
    np.testing.assert_allclose(special.logit(found), 2 * rows.x0 + special.logit(0.03), atol=0.3)
    jitted = jax.jit(lambda predictor, x: predictor.log_proba(x))(moved.predictor, moved.encode(rows))
    np.testing.assert_allclose(np.exp(jitted[:, 0]), found, atol=1e-5)
    np.testing.assert_allclose(moved.sample_proba(rows).mean("draw")[:, 0], found, atol=0.02)
    np.testing.assert_allclose(
        moved.explain(rows).groupby(level=0).sum(), moved.predict_joint_log_proba(rows)
    )


@pytest.mark.filterwarnings("ignore:These sets cover")
@pytest.mark.parametrize("share", [0.03, 0.8])
def test_sets_follow_the_balance(calibrated, share):
    new, moved = patients(3000, share, 2), calibrated.with_class_prior({"ill": share, "well": 1 - share})
    sets = moved.predict_set(new, allow_empty=True)
    assert np.where(new.y == "ill", sets.ill, sets.well).mean() == pytest.approx(0.9, abs=0.025)


def test_stored_draws_of_the_class_probabilities_are_replaced():
    sampled = bnb.fit(TRAIN[:200], "y", method=bnb.SVI(num_steps=300, num_samples=100))
    blank = pd.DataFrame({"x0": [np.nan]})
    np.testing.assert_allclose(sampled.with_class_prior(RARE).predict_proba(blank), [[0.03, 0.97]])
    heavy = sampled.with_class_prior(dist.Dirichlet(np.array([1e5, 1e5])))
    np.testing.assert_allclose(heavy.predict_proba(blank), [[0.5, 0.5]], atol=0.002)


def test_intervals_hold_the_true_share_and_are_no_wider_than_its_errors():
    found = pd.DataFrame(
        bnb.fit(patients(500, 0.24, seed), "y", method="calibrated")
        .estimate_class_prior(patients(500, 0.1, 100 + seed))
        .loc["ill"]
        for seed in range(30)
    )
    assert found.estimate.mean() == pytest.approx(0.1, abs=0.012)
    assert ((found.lower < 0.1) & (found.upper > 0.1)).mean() >= 0.8
    assert (found.upper - found.lower).mean() == pytest.approx(2 * 1.645 * found.estimate.std(), rel=0.35)


def test_held_out_rows_correct_a_model_that_is_far_too_sure():
    train, known, new = (
        patients(3000, share, seed, copies=8) for seed, share in enumerate([0.24, 0.5, 0.03])
    )
    model = bnb.fit(train, "y")
    assert model.estimate_class_prior(new, calibration=(known, known.y)).estimate.ill < 0.05
    with pytest.warns(bnb.BayesNBWarning, match="at their word"):
        assert model.estimate_class_prior(new).estimate.ill > 0.1


def test_a_model_that_is_right_needs_no_held_out_rows():
    model = bnb.fit(TRAIN, "y", class_prior={"ill": 0, "well": 1})
    with pytest.warns(bnb.BayesNBWarning, match="at their word"):
        found = model.estimate_class_prior(NEW).loc["ill"]
    assert 0.005 < found.lower < 0.03 < found.upper < 0.06


def test_columns_that_tell_nothing_leave_the_balance_open():
    noise = TRAIN.assign(x0=np.random.default_rng(5).normal(size=3000))
    found = bnb.fit(noise, "y", method="calibrated").estimate_class_prior(noise[:500]).loc["ill"]
    assert found.upper - found.lower > 0.8


def test_classes_that_come_late_or_have_no_rows(calibrated):
    declared = bnb.fit(TRAIN, "y", method="calibrated", classes=["dead", "ill", "well"])
    np.testing.assert_allclose(declared.estimate_class_prior(NEW).estimate, [0, 0.03, 0.97], atol=0.015)
    later = calibrated.update(pd.DataFrame({"x0": [40.0, 41], "y": "dead"}), "y")
    sets = later.predict_set(NEW, by_class=True)
    assert sets.dead.all()
    assert sets.well[NEW.y == "well"].mean() == pytest.approx(0.93, abs=0.04)
    with pytest.raises(ValueError, match="No calibration row is of the classes 'dead'"):
        later.estimate_class_prior(NEW)


def test_what_cannot_be_done_is_refused(calibrated):
    with pytest.raises(ValueError, match="must name exactly the classes"):
        calibrated.with_class_prior({"ill": 1})
    with pytest.raises(ValueError, match="no rows"):
        calibrated.estimate_class_prior(NEW[:0])
    many = bnb.fit(np.arange(603.0)[:, None], np.arange(603) // 3)
    with pytest.raises(ValueError, match="at most 200 classes"):
        many.estimate_class_prior(np.zeros((1, 1)))
