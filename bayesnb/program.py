"""Naive Bayes as one NumPyro program. Every method is a way to get this program's parameters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from bayesnb.families.class_prior import ClassPrior
from bayesnb.families.likelihood import Parameters, observe
from bayesnb.numerics.functions import Array
from bayesnb.terms import Term


def naive_bayes(
    class_prior: ClassPrior,
    blocks: Sequence[Term],
    cells: Sequence[Array | None],
    y: Array | None,
    weight: Array,
    discount: Array,
) -> None:
    """
    class_probs   ~ Dirichlet
    parameters[c] ~ the family's prior                       for each block and class c
    y             ~ Categorical(class_probs)                 for each row
    x             ~ the family's likelihood(parameters[y])   for each row and block, independently

    A row counts `weight` times, and its cells count less by its class's `discount`.
    """
    class_probs = class_prior.sample()
    parameters = [sample_parameters(block, len(class_probs)) for block in blocks]
    with rows(weight):
        y = numpyro.sample("y", dist.Categorical(class_probs), obs=y)
        with handlers.scale(scale=discount[y]):
            for block, of_classes, x in zip(blocks, parameters, cells, strict=True):
                sample_cells(block, {name: jnp.asarray(value)[y] for name, value in of_classes.items()}, x)


def sample_parameters(block: Term, num_classes: int) -> Parameters:
    """The sites `{name}.{parameter}`."""
    with handlers.scope(prefix=block.first.name, divider="."):
        return block.sample_parameters(num_classes, column_axis=block.first.wide)


def sample_cells(block: Term, parameters: Parameters, x: Array | None) -> None:
    """The site `{name}.x`: drawn, or observed with the missing cells marginalised out."""
    likelihood = block.fitted.likelihood(parameters)
    if x is not None:
        x = block.family.as_observed(jnp.where(block.informative, x, jnp.nan))
        likelihood, x = observe(likelihood, x if block.first.wide else x[:, 0])
    numpyro.sample(f"{block.first.name}.x", likelihood.to_event(len(likelihood.batch_shape) - 1), obs=x)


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
