"""The prior on class probabilities."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from bayesnb.families import dirichlet
from bayesnb.numerics.functions import Array, log, weigh


@dataclass(frozen=True, eq=False)
class ClassPrior:
    """Dirichlet(`values`), or with `fixed` the probabilities themselves."""

    values: Float[Array, " classes"]
    fixed: bool = False
    uniform: bool = False  # fixed, and to stay uniform when classes are added

    @classmethod
    def equal(cls, num_classes: int) -> "ClassPrior":
        return cls(np.full(num_classes, 1 / num_classes), fixed=True, uniform=True)

    def sample(self) -> Array:
        if self.fixed:
            return numpyro.deterministic("class_probs", jnp.asarray(self.values))
        return numpyro.sample("class_probs", dist.Dirichlet(jnp.asarray(self.values)))

    def update(self, counts: Array) -> "ClassPrior":
        return self if self.fixed else ClassPrior(counts + self.values.astype(counts.dtype))

    @property
    def mean(self) -> Array:
        return dirichlet.mean(self.values)

    def log_evidence(self, counts: np.ndarray) -> float:
        if self.fixed:
            return float(weigh(counts, log(self.values)).sum())
        return float(dirichlet.log_evidence(self.values, counts))

    def leave_out(
        self, y: np.ndarray, taken: Float[np.ndarray, "rows 1"]
    ) -> Float[np.ndarray, "rows classes"]:
        """Log class probabilities without `taken` of each row."""
        taken = 0 * taken if self.fixed else taken
        total = log(self.values.sum() - taken)
        result = log(self.values) - total
        result[np.arange(len(y)), y] = (log(self.values[y, None] - taken) - total)[:, 0]
        return result

    def draw(self, rng: np.random.Generator, draws: int) -> Float[np.ndarray, "draws classes"]:
        size = (draws, len(self.values))
        return np.broadcast_to(self.values, size) if self.fixed else dirichlet.draw(rng, self.values, size)
