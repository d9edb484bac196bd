"""Naive Bayes as a NumPyro program, and the pool that corrects it as another."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers

from bayesnb.families.base import observe
from bayesnb.families.belief import Belief, Parameters
from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.numerics.functions import Array
from bayesnb.terms.term import Term

AMPLITUDES = (0.25, 0.5, 1.0, 2.0)  # of the misfit, in log odds: equal steps of its prior


def naive_bayes(
    class_prior: ClassPrior,
    terms: Sequence[Term],
    cells: Mapping[Term, Array | None],
    y: Array | None,
    weight: Array,
    discount: Array,
) -> None:
    """
    class_probs   ~ Dirichlet
    parameters[c] ~ the family's prior                       for each term and class c
    y             ~ Categorical(class_probs)                 for each row
    x             ~ the family's likelihood(parameters[y])   for each row and term, independently

    A row counts `weight` times, and its cells count less by its class's `discount`.
    For a term that is not among the `cells`, its sufficient statistics stand for them.
    """
    class_probs = class_prior.sample()
    parameters = {term: sample_parameters(term, len(class_probs)) for term in terms}
    with rows(weight):
        y = numpyro.sample("y", dist.Categorical(class_probs), obs=y)
        with handlers.scale(scale=jnp.asarray(discount)[y]):
            for term, x in cells.items():
                sample_cells(term, {name: jnp.asarray(a)[y] for name, a in parameters[term].items()}, x)
    for term in (term for term in terms if term not in cells):
        numpyro.factor(f"{term.first.name}.x", term.log_likelihood_of(parameters[term]))


def in_strata(
    concentration: Float[Array, "strata classes"],
    priors: Mapping[Term, Belief],
    cells: Mapping[Term, Array | None],
    stratum: Array,
    y: Array | None,
    weight: Array,
) -> None:
    """
    class_probs[s]   ~ Dirichlet(the other strata's labels, as `strength` rows)     for each stratum s
    parameters[c, s] ~ the family's prior, and `strength` rows of the other strata   for each column too
    y                ~ Categorical(class_probs[stratum])                             for each row
    x                ~ the family's likelihood(parameters[y, stratum])               for each row and column

    The population and the strengths are estimated from the rows and then held fixed: empirical Bayes.
    """
    class_probs = numpyro.sample("class_probs", dist.Dirichlet(jnp.asarray(concentration)).to_event())
    parameters: dict[Term, Any] = {}
    for term, prior in priors.items():
        with handlers.scope(prefix=term.first.name, divider="."):
            parameters[term] = prior.sites(concentration.shape[::-1])
    with rows(weight):
        y = numpyro.sample("y", dist.Categorical(jnp.asarray(class_probs)[stratum]), obs=y)
        for term, x in cells.items():
            own = {name: jnp.asarray(a)[y, stratum] for name, a in parameters[term].items()}
            by_column = term.wide and not term.family.joint
            sample_cells(term, {name: a[:, None] for name, a in own.items()} if by_column else own, x)


def pool(
    scores: Float[Array, "rows classes views"],
    log_prior: Float[Array, "rows classes"],
    basis: Float[Array, "rows basis"],
    y: Array,
    weight: Array,
    loc: Float[Array, " views"],
    scale: Float[Array, " views"],
    offset_scale: Float[Array, " classes"],
) -> None:
    """
    weights   ~ Normal(loc, scale), none below 0             for each view
    offsets   ~ Normal(0, offset_scale)                      for each class
    misfit    ~ a Gaussian process of unknown amplitude      for each class
    y         ~ Categorical(logits = log prior + offsets + weights · held-out scores + misfit(x))

    As in Platt's scaling, one row's worth of the labels is spread over all classes.
    """
    weights = numpyro.sample("weights", dist.TruncatedNormal(loc, scale, low=0).to_event())
    offsets = numpyro.sample("offsets", dist.Normal(0, offset_scale).to_event())
    amplitude = numpyro.sample("amplitude", dist.LogUniform(AMPLITUDES[0] / 2**0.5, AMPLITUDES[-1] * 2**0.5))
    misfit = numpyro.sample("misfit", dist.Normal().expand((basis.shape[1], len(offsets))).to_event())
    logits = log_prior + offsets + scores @ weights + amplitude / 2**0.5 * basis @ misfit
    log_proba = numpyro.deterministic("log_proba", jax.nn.log_softmax(logits))
    numpyro.factor("smoothing", weight @ log_proba.mean(1) / (weight.sum() + 1))
    with rows(weight * weight.sum() / (weight.sum() + 1)):
        numpyro.sample("y", dist.Categorical(logits=log_proba), obs=y)


def sample_parameters(term: Term, num_classes: int) -> Parameters:
    """The sites `{name}.{parameter}`."""
    with handlers.scope(prefix=term.first.name, divider="."):
        return term.sample_parameters(num_classes, column_axis=term.wide)


def sample_cells(term: Term, parameters: Parameters, x: Array | None) -> None:
    """The site `{name}.x`: drawn, or observed with the missing cells marginalised out."""
    likelihood = term.fitted.likelihood(parameters)
    if x is not None:
        x = term.as_observed(jnp.where(term.informative, x, jnp.nan))
        likelihood, x = observe(likelihood, x if term.wide else x[..., 0])
    within_row = int(term.wide and not likelihood.event_dim)
    numpyro.sample(f"{term.first.name}.x", likelihood.to_event(within_row), obs=x)


@contextmanager
def rows(weight: Array) -> Iterator[None]:
    """The plate of rows, in which a row of weight 2 counts twice and one of weight 0 not at all.

    With two axes, the rows along the first share their label, so that its parameters are looked up once.
    """
    used = weight > 0
    with (
        numpyro.plate("rows", weight.shape[-1]),
        numpyro.plate("alike", len(weight)) if weight.ndim == 2 else nullcontext(),
        handlers.mask(mask=used),
        handlers.scale(scale=jnp.where(used, weight, 1)),
    ):
        yield
