"""Naive Bayes as one NumPyro program. Every method is a way to get this program's parameters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from bayesnb.families.base import Family, Parameters
from bayesnb.families.class_prior import ClassPrior
from bayesnb.numerics.functions import Array


def naive_bayes(
    class_prior: ClassPrior,
    features: Sequence["Feature"],
    cells: Sequence[Array | None],
    y: Array | None,
    weight: Array,
) -> None:
    """
    class_probs   ~ Dirichlet
    parameters[c] ~ the family's prior                       for each feature and class c
    y             ~ Categorical(class_probs)                 for each row
    x             ~ the family's likelihood(parameters[y])   for each row and feature, independently
    """
    class_probs = class_prior.sample()
    parameters = [feature.sample_parameters(len(class_probs)) for feature in features]
    with rows(weight):
        y = numpyro.sample("y", dist.Categorical(class_probs), obs=y)
        for feature, of_classes, x in zip(features, parameters, cells, strict=True):
            feature.sample_cells({name: value[y] for name, value in of_classes.items()}, x)


@dataclass(frozen=True)
class Feature:
    """A block of columns in the program. Its sites are `{name}.{parameter}` and `{name}.x`."""

    name: str
    family: Family
    num_columns: int | None  # None for one column whose sites have no column axis
    informative: Array = True

    def sample_parameters(self, num_classes: int) -> Parameters:
        with handlers.scope(prefix=self.name, divider="."):
            return self.family._parameters(num_classes, self.num_columns)

    def sample_cells(self, parameters: Parameters, x: Array | None) -> None:
        """Draw the cells, or observe them with the missing ones marginalised out."""
        if x is None:
            likelihood = self.family.likelihood(parameters)
        else:
            likelihood, x = self.family._observe(parameters, jnp.where(self.informative, x, jnp.nan))
        numpyro.sample(f"{self.name}.x", likelihood.to_event(len(likelihood.batch_shape) - 1), obs=x)


@contextmanager
def rows(weight: Array) -> Iterator[None]:
    """The plate of rows, in which a row of weight 2 counts twice and one of weight 0 not at all."""
    used = weight > 0
    with (
        numpyro.plate("rows", len(weight)),
        handlers.mask(mask=used),
        handlers.scale(scale=jnp.where(used, weight, 1)),
    ):
        yield
