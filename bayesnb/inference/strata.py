"""The sites of a fit with strata: its program, its guide, and draws. A last stratum stands for a new one."""

from collections.abc import Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from bayesnb import program
from bayesnb.families.belief import Belief
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.numerics.functions import Array
from bayesnb.terms.strata.base import Stratified
from bayesnb.terms.strata.shares import Shares
from bayesnb.terms.term import Term


def blocks_of(fit: Fit) -> Iterator[Stratified]:
    """A term for each block of the program but that of the strata."""
    return (own for term in fit.generative_terms for own in term.split() if isinstance(own, Stratified))


def _beliefs(fit: Fit, prior: bool) -> tuple[Array, dict[Term, Belief]]:
    if fit.class_prior is not None:
        raise ValueError(
            "Each stratum's class shares are drawn toward the other strata's, which leaves the program no "
            "place for a class_prior. Use that of model.with_class_prior(None)."
        )
    shares = cast(Shares, fit.shares)
    beliefs = {t.population: t.prior_of_strata() if prior else t.posterior for t in blocks_of(fit)}
    for term in (term for term, belief in beliefs.items() if type(belief).sites is Belief.sites):
        raise TypeError(
            f"In column {quote(term.first.name)}, a stratum's prior is a belief, so the program needs "
            f"{type(beliefs[term]).__name__} to have `sites`."
        )
    for term in (term for term in beliefs if term.shares_parameters):
        raise ValueError(
            f"Each site of the program is for one class, and the classes of {quote(term.first.name)} "
            'share a covariance. Use covariance="class", or the draws of to_arviz.'
        )
    return (shares.prior_of_strata() if prior else shares.posterior).concentration, beliefs


def run_program(fit: Fit, cells: dict[str, Any], y: Any, weight: Array) -> None:
    """`cells` has each column's by its name, or None."""
    shares, (concentration, priors) = cast(Shares, fit.shares), _beliefs(fit, prior=True)
    if (given := cells[shares.first.name]) is None:
        sizes = jnp.asarray(shares.rows[:, 0, :-1].sum(0))
        with program.rows(weight):
            stratum = numpyro.sample(f"{shares.first.name}.x", dist.Categorical(sizes / sizes.sum()))
    else:
        stratum = shares.slots(given)
    if y is not None:  # a training row with no stratum is in the priors alone
        weight = weight * (stratum < shares.num_strata)
    program.in_strata(concentration, priors, {t: cells[t.first.name] for t in priors}, stratum, y, weight)


def run_guide(fit: Fit) -> None:
    concentration, posteriors = _beliefs(fit, prior=False)
    numpyro.sample("class_probs", dist.Dirichlet(jnp.asarray(concentration)).to_event())
    for term, belief in posteriors.items():
        with handlers.scope(prefix=term.first.name, divider="."):
            belief.sites(concentration.shape[::-1])


def draw_sites(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> dict[str, np.ndarray]:
    """Each of (draws, classes, strata, ...). The class probabilities are under the fit's own class prior."""
    shares = cast(Shares, fit.shares)
    belief, size = shares.prior_of_strata() if prior else shares.posterior, (draws, shares.num_slots)
    odds = belief.draw(rng, size)["probs"] * fit.class_probs / shares.population_shares
    sites = {"class_probs": (odds / odds.sum(2, keepdims=True)).swapaxes(1, 2)}
    for term in blocks_of(fit):
        drawn = term.draw_sites(term.prior_of_strata() if prior else term.posterior, rng, draws)
        sites |= {f"{term.first.name}.{name}": value for name, value in drawn.items()}
    return jax.device_get(sites)
