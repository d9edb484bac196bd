"""A fit's NumPyro program and guide, with a site for each column."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from bayesnb.inference import strata
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import weights_in
from bayesnb.inference.weights import Weights
from bayesnb.methods import Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array
from bayesnb.numerics.random import Keys
from bayesnb.program import naive_bayes
from bayesnb.terms.term import Term


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`naive_bayes` with a fit's priors."""

    fit: Fit

    def __call__(
        self, x: Any = None, y: Any = None, *, sample_weight: Any = None, num_rows: int | None = None
    ) -> None:
        fit = self.fit
        alpha = (fit.method.alpha or 1.0) if isinstance(fit.method, Point) else 1.0
        parts: list[Any] = [None] * len(fit.terms)
        if x is not None:
            parts = [plain(part) for part in fit.layout.split(x).parts]
        blocks, cells = list[Term](), list[Any]()
        for term, part in zip(fit.terms, parts, strict=True):
            if term.generative:
                blocks += term.stronger(1, alpha).split()
                own = part if part is None else part[:, : term.width]  # without the row's stratum
                cells += [own] * len(term.blocks) if own is None else jnp.split(own, len(term.blocks), axis=1)
        sizes = {len(given) for given in (parts[0], y, sample_weight) if given is not None}
        if num_rows is not None:
            sizes.add(num_rows)
        if len(sizes) > 1:
            raise ValueError(f"x, y, sample_weight and num_rows disagree on the number of rows: {sizes}.")
        weight = jnp.ones(next(iter(sizes), 1)) if sample_weight is None else jnp.asarray(sample_weight)
        if y is not None:  # a row with no label, y = -1, is left out
            weight, y = weight * (jnp.asarray(y) >= 0), jnp.maximum(jnp.asarray(y), 0)
        discount = jnp.ones(fit.num_classes)
        if y is not None and sample_weight is not None:
            weights = weights_in(fit).thinned(0) + Weights.of(Batch(None, y, 1.0 * weight, fit.num_classes))
            discount = jnp.asarray(weights.discount(fit.method))
        if fit.shares is not None:
            by_name = {block.first.name: x for block, x in zip(blocks, cells, strict=True)}
            return strata.run_program(fit, by_name, y, weight if y is None else weight * discount[y])
        return naive_bayes(
            fit.prior_on_classes,
            blocks,
            dict(zip(blocks, cells, strict=True)),
            y,
            weight * discount.max(),
            discount / discount.max(),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Guide:
    """The fit as a distribution over the program's parameter sites."""

    fit: Fit

    def __call__(
        self, x: Any = None, y: Any = None, *, sample_weight: Any = None, num_rows: int | None = None
    ) -> None:
        fit, values = self.fit, self._one_draw()
        if fit.shares is not None:
            strata.run_guide(fit)
            return
        exact = [term for term in fit.generative_terms if not fit.is_drawn(term)]
        if isinstance(fit.method, Point):
            values["class_probs"] = fit.class_probs
            for term in exact:
                values |= term.by_site(term.point_estimate(fit.method), axis=1)
        elif not fit.is_sampled:
            if not fit.prior_on_classes.fixed:
                fit.posterior_on_classes.sample()
            for block in (block for term in exact for block in term.split()):
                values |= _sample_posterior(block, fit.num_classes)
        if fit.prior_on_classes.fixed and fit.user_program is None:
            values.pop("class_probs", None)
        for name, value in values.items():
            numpyro.sample(name, dist.Delta(jnp.asarray(value), event_dim=jnp.ndim(value)))

    def _one_draw(self) -> dict[str, Array]:
        """One of the stored draws, picked at random."""
        if (samples := self.fit.samples) is None:
            return {}
        count = samples.shape[0] * samples.shape[1]
        pick = jax.random.randint(numpyro.prng_key(), (), 0, count) if count > 1 else 0
        return {name: jnp.asarray(a)[pick] for name, a in samples.flat.items() if name not in samples.derived}


def _sample_posterior(block: Term, num_classes: int) -> dict[str, Array]:
    """The belief's own sites. If it has none, a draw from it is returned, for the guide's `Delta` sites."""
    belief, shape = block.posterior, block.belief_shape(num_classes)
    if not block.first.wide:
        belief, shape = jax.tree.map(lambda array: array[:, 0], belief), shape[:1]
    with handlers.scope(prefix=block.first.name, divider="."):
        if belief.sites(shape):
            return {}
    drawn = belief.draw(Keys(numpyro.prng_key()), (1, *shape))
    return {f"{block.first.name}.{name}": value[0] for name, value in drawn.items()}
