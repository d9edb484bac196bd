"""A fit's NumPyro program and guide, with a site for each column."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesnb.blocks import Group
from bayesnb.inference.fit import Fit
from bayesnb.methods import Point
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array
from bayesnb.program import Feature, naive_bayes


def features_of(group: Group, family: Any) -> list[Feature]:
    """The group's blocks apart again, each with its share of `family`."""
    if group.first.wide:
        return [Feature(group.first.name, family, group.width, group.informative)]
    return [
        Feature(b.name, family._column(j), None, group.informative[j]) for j, b in enumerate(group.blocks)
    ]


def by_site(group: Group, values: dict[str, Array], axis: int) -> dict[str, Array]:
    """A group's arrays under their public names; `axis` is their column axis."""
    if group.first.wide:
        return {f"{group.first.name}.{name}": value for name, value in values.items()}
    blocks = enumerate(group.blocks)
    return {f"{b.name}.{name}": value.take(j, axis) for j, b in blocks for name, value in values.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`naive_bayes` with a fit's priors."""

    fit: Fit

    def __call__(
        self, x: Any = None, y: Any = None, *, sample_weight: Any = None, num_rows: int | None = None
    ) -> None:
        fit = self.fit
        alpha = (fit.method.alpha or 1.0) if isinstance(fit.method, Point) else 1.0
        parts: list[Any] = [None] * len(fit.groups)
        if x is not None:
            parts = [plain(part) for part in fit.layout.split(x).parts]
        features, cells = [], []
        for group, part in zip(fit.groups, parts, strict=True):
            if group.first.generative:
                features += features_of(group, group.family._prior(group.statistics, alpha))
                whole = part is None or group.first.wide
                cells += [part] * len(group.blocks) if whole else list(jnp.unstack(part, axis=1))
        sizes = {len(given) for given in (parts[0], y, sample_weight) if given is not None}
        if num_rows is not None:
            sizes.add(num_rows)
        if len(sizes) > 1:
            raise ValueError(f"x, y, sample_weight and num_rows disagree on the number of rows: {sizes}.")
        weight = jnp.ones(next(iter(sizes), 1)) if sample_weight is None else jnp.asarray(sample_weight)
        if y is not None:  # a row with no label, y = -1, is left out
            weight, y = weight * (jnp.asarray(y) >= 0), jnp.maximum(jnp.asarray(y), 0)
        naive_bayes(fit.prior_on_classes, features, cells, y, weight)


@dataclass(frozen=True, eq=False, repr=False)
class Guide:
    """The fit as a distribution over the program's parameter sites."""

    fit: Fit

    def __call__(
        self, x: Any = None, y: Any = None, *, sample_weight: Any = None, num_rows: int | None = None
    ) -> None:
        fit, values = self.fit, self._one_draw()
        exact = [group for group in fit.generative_groups if not fit.is_drawn(group)]
        if isinstance(fit.method, Point):
            values["class_probs"] = fit.class_probs
            for group in exact:
                values |= by_site(group, group.family._point(group.statistics, fit.method), axis=1)
        elif not fit.is_sampled:
            if not fit.prior_on_classes.fixed:
                fit.posterior_on_classes.sample()
            for feature in (feature for group in exact for feature in features_of(group, group.posterior)):
                feature.sample_parameters(fit.num_classes)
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
