"""A conjugate family from public names alone. docs/extending.md shows this file."""

from dataclasses import dataclass

import jax
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln

import bayesnb as bnb


@dataclass(frozen=True)
class Beta(bnb.Belief):
    successes: jax.Array
    failures: jax.Array

    def update(self, statistics):
        return Beta(self.successes + statistics["rows"], self.failures + statistics["failures"])

    def log_normalizer(self):
        return gammaln(self.successes) + gammaln(self.failures) - gammaln(self.successes + self.failures)

    def sample(self, key):
        return {"probs": jax.random.beta(key, self.successes, self.failures)}

    def point(self):
        return {"probs": self.successes / (self.successes + self.failures)}


@dataclass(frozen=True)
class Geometric(bnb.Conjugate, name="Geometric"):
    """Failures before the first success, with probs ~ Beta(strength, strength)."""

    strength: float = 1.0

    reads = "numbers"
    strengths = ("strength",)

    def statistics(self, x, weight):
        return {"rows": weight.sum(), "failures": weight @ x}

    def prior(self, pooled):
        return Beta(self.strength, self.strength)

    def sample_parameters(self, num_classes, num_columns):
        prior = dist.Beta(self.strength, self.strength).expand((num_classes, num_columns))
        return {"probs": numpyro.sample("probs", prior.to_event())}

    def likelihood(self, parameters):
        return dist.Geometric(probs=parameters["probs"])
