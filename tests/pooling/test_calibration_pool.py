"""The optimiser behind the calibrated method, against SciPy and against refitting."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import optimize, special

from bayesnb import program
from bayesnb.pooling.online import laplace_step
from bayesnb.pooling.pool import Labels, NormalPrior, Pool, combined

PRIOR = NormalPrior(loc=np.r_[np.full(4, 0.3), np.zeros(3)], scale=np.full(7, 0.5))


@pytest.fixture
def problem():
    """Four views of three classes, of which the last misleads."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=150)
    signal = np.array([1, 0.5, 0.3, -1])[:, None, None] * (np.arange(3)[:, None] == y)
    return signal + rng.normal(size=(4, 3, 150)), y, np.log([[0.2], [0.3], [0.5]]) + np.zeros(150)


def test_the_mode_is_the_one_that_scipy_finds(problem):
    scores, y, log_prior = problem
    weight = np.linspace(0.2, 3, len(y))

    def objective(parameters):
        joint = log_prior + np.einsum("v,vcr->cr", parameters[:4], scores) + parameters[4:, None]
        log_proba, total = special.log_softmax(joint, axis=0), weight.sum()
        smoothed = (total * log_proba[y, np.arange(len(y))] + log_proba.mean(0)) / (total + 1)
        return -weight @ smoothed + (((parameters - PRIOR.loc) / PRIOR.scale) ** 2).sum() / 2

    expected = optimize.minimize(
        objective, PRIOR.loc, bounds=[(0, None)] * 4 + [(None, None)] * 3, tol=1e-12
    ).x
    found = Pool(scores, Labels(y, weight, log_prior), PRIOR).mode
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert found[3] == 0


@pytest.mark.parametrize("size", [1, 2])
def test_held_out_scores_lose_what_refitting_without_the_group_costs(problem, size):
    scores, y, log_prior = problem
    labels, rows = Labels(y, np.ones(len(y)), log_prior), np.arange(len(y))

    def own(weight):
        mode = Pool(scores, Labels(y, weight, log_prior), PRIOR).mode
        return labels.log_proba(combined(scores, mode))[y, rows]

    refitted = np.array([own(1.0 * (rows // size != row // size))[row] for row in rows])
    groups = None if size == 1 else rows // size
    found = labels.log_proba(Pool(scores, labels, PRIOR, groups).held_out)[y, rows]
    in_sample = own(labels.weight)
    np.testing.assert_allclose(in_sample - found, in_sample - refitted, rtol=0.15, atol=2e-3 * size)


def test_the_covariance_is_the_inverse_of_the_programs_curvature(problem):
    """JAX differentiates `program.pool`, and so does one Laplace step from the prior."""
    scores, y, log_prior = problem[0][:3], *problem[1:]
    prior, labels = (
        NormalPrior.of(np.full(3, 0.3), np.full(3, 0.5), 3, 0.5),
        Labels(y, np.ones(150), log_prior),
    )
    data = scores.transpose(2, 1, 0), log_prior.T, np.zeros((150, 1)), y, labels.weight

    def energy(at):
        sites = {"weights": at[:3], "offsets": at[3:], "amplitude": 1.0, "misfit": np.zeros((1, 3))}
        return -log_density(program.pool, (*data, prior.loc[:3], *np.split(prior.scale, 2)), {}, sites)[0]

    pool = Pool(scores, labels, prior)
    gradient, hessian = jax.jit(lambda at: (jax.grad(energy)(at), jax.hessian(energy)(at)))(pool.mode)
    assert abs(gradient).max() < 0.1
    np.testing.assert_allclose(pool.covariance @ hessian, np.eye(6), atol=1e-3)
    mode, precision = laplace_step(prior.loc, np.diag(prior.scale**-2), scores, labels)
    np.testing.assert_allclose(mode, pool.mode, atol=2e-3)
    np.testing.assert_allclose(precision, hessian, rtol=0.01, atol=0.02)
