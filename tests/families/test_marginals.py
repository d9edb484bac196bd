"""A missing cell in a user's joint family."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesnb as bnb

COVARIANCE, LOC = np.array([[2.0, 0.8], [0.8, 1]]), np.array([[0.0, 0], [5, 1]])
ROOT = np.linalg.cholesky(COVARIANCE)


def joint_family(likelihood, loc=LOC):
    class Joint(bnb.Family):
        def sample_parameters(self, num_classes, num_columns):
            return {"loc": numpyro.deterministic("loc", jnp.asarray(loc[:num_classes]))}

        def likelihood(self, parameters):
            return likelihood(parameters["loc"])

    return Joint()


def mixture(loc):
    parts = dist.MultivariateNormal(loc[..., None, :] + np.array([[0.0], [1]]), COVARIANCE)
    return dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), parts)


def normal(gap):
    return stats.norm.pdf(gap, scale=2**0.5)


@pytest.mark.parametrize(
    ("likelihood", "marginal"),
    [
        (lambda loc: dist.MultivariateNormal(loc, COVARIANCE), normal),
        (lambda loc: dist.MultivariateStudentT(4, loc, ROOT), lambda gap: stats.t.pdf(gap, 4, scale=2**0.5)),
        (lambda loc: dist.Laplace(loc, 1).to_event(1), stats.laplace.pdf),
        (mixture, lambda gap: 0.3 * normal(gap) + 0.7 * normal(gap - 1)),
    ],
)
def test_the_other_cells_still_count(likelihood, marginal):
    model = bnb.fit(LOC, [0, 1], families=joint_family(likelihood))
    expected = special.softmax(np.log(marginal(5 - LOC[:, 0])))
    np.testing.assert_allclose(
        model.predict_proba(np.array([[5, np.nan], [np.nan] * 2])), [expected, [0.5] * 2]
    )


def test_a_likelihood_with_no_known_marginal_warns():
    family = joint_family(dist.Dirichlet, loc=LOC + 1)
    model = bnb.fit(np.array([[0.5, 0.5], [0.8, 0.2]]), [0, 1], families=family)
    with pytest.warns(bnb.BayesNBWarning, match="Joint cannot marginalise one cell"):
        np.testing.assert_allclose(model.predict_proba(np.array([[0.9, np.nan]])), [[0.5, 0.5]])
