"""The prior on class probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from bayesnb.families import dirichlet
from bayesnb.messages import listing, quote
from bayesnb.numerics.functions import Array, in_jax, is_traced, log, namespace, weigh
from bayesnb.numerics.pytrees import pytree, static
from bayesnb.numerics.random import Random
from bayesnb.options import check_number


@pytree
class ClassPrior:
    """Dirichlet(`values`), or with `fixed` the probabilities themselves."""

    values: Float[Array, " classes"]
    fixed: bool = static(default=False)
    uniform: bool = static(default=False)  # fixed, and to stay uniform when classes are added

    @classmethod
    def equal(cls, num_classes: int) -> "ClassPrior":
        return cls(values=np.full(num_classes, 1 / num_classes), fixed=True, uniform=True)

    def sample(self) -> Array:
        if self.fixed:
            return numpyro.deterministic("class_probs", jnp.asarray(self.values))
        return numpyro.sample("class_probs", dist.Dirichlet(jnp.asarray(self.values)))

    def update(self, counts: Array) -> "ClassPrior":
        return self if self.fixed else replace(self, values=counts + self.values)

    @property
    def mean(self) -> Array:
        return dirichlet.mean(self.values)

    def log_evidence(self, counts: Array) -> Array:
        return (
            weigh(counts, log(self.values)).sum()
            if self.fixed
            else dirichlet.log_evidence(self.values, counts)
        )

    def leave_out(self, taken: Float[Array, "classes rows"]) -> Float[Array, "classes rows"]:
        """Log class probabilities for each row, without what is `taken` of it from each class."""
        left = self.values[:, None] - taken * (not self.fixed)
        return log(left / left.sum(0))

    def draw(self, rng: Random, draws: int) -> Float[np.ndarray, "draws classes"]:
        if self.fixed:
            return np.broadcast_to(self.values, (draws, len(self.values)))
        return dirichlet.Dirichlet(self.values).draw(rng, (draws,))["probs"]

    def conditioned(self, rng: Random, draws: int) -> Float[Array, "2 classes draws"]:
        """Draws of the log class probabilities, up to a constant: without a new row, and with it."""
        xp = namespace(self.values)
        if self.fixed:
            return xp.broadcast_to(log(self.values)[:, None], (2, len(self.values), draws))
        without, extra = dirichlet.Dirichlet(self.values).gamma_draws(rng, draws)
        return namespace(without).stack([without, namespace(without).logaddexp(without, extra)])


def read_class_prior(given: Any, classes: Sequence[Any]) -> ClassPrior | None:
    if given is None:
        return None
    if isinstance(given, str) and given == "uniform":
        return ClassPrior.equal(len(classes))
    if isinstance(given, dist.Dirichlet):
        if given.concentration.shape != (len(classes),):
            raise ValueError(
                f"class_prior has a concentration of shape {given.concentration.shape}, but needs one number "
                f"for each of the {len(classes)} classes, {listing(classes)}."
            )
        check_number("The concentration of class_prior", given.concentration.min(), above=0)
        return ClassPrior(values=_on_host(given.concentration))
    if not hasattr(given, "items"):
        error = ValueError if isinstance(given, str) else TypeError
        raise error(
            f"class_prior takes None, 'uniform', {{label: probability}} or a Dirichlet, not {quote(given)}."
        )
    given = dict(given.items())
    if odd := set(given) ^ set(classes):
        raise ValueError(
            f"class_prior must name exactly the classes {listing(classes)}, and differs in "
            f"{listing(sorted(odd, key=str))}. Declare classes that the data lacks with `classes`."
        )
    for label, probability in given.items():
        check_number(f"class_prior[{quote(label)}]", probability, least=0)
    probs = _on_host([given[label] for label in classes])
    if not in_jax(probs) and abs(probs.sum() - 1) > 1e-6:
        raise ValueError(f"The probabilities in class_prior must sum to 1, not {probs.sum():g}.")
    return ClassPrior(values=probs / probs.sum(), fixed=True)


def _on_host(values: Any) -> Array:
    """As float64, unless they are traced."""
    return jnp.asarray(values) if is_traced(values) else np.asarray(values, float)
