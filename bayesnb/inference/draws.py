"""Draws of all parameter sites, from the fit or from its prior, on the host."""

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.inference.fit import Fit
from bayesnb.inference.sites import sampled_sites
from bayesnb.methods import Point
from bayesnb.numerics.reusing import run_once
from bayesnb.terms import Term

Sites = dict[str, Float[np.ndarray, "draws ..."]]


def draw_posterior(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """Exact blocks are drawn afresh. Stored draws keep their order, and are thinned or repeated evenly."""
    sites = {} if fit.samples is None else _evenly(fit.samples.flat, draws)
    exact = [term for term in fit.generative_terms if not fit.is_drawn(term)]
    if isinstance(fit.method, Point):
        point = {"class_probs": fit.class_probs}
        for term in exact:
            point |= term.by_site(term.family.point_estimate(term.statistics, fit.method), axis=1)
        return sites | {name: np.broadcast_to(value, (draws, *value.shape)) for name, value in point.items()}
    for term in exact:
        sites |= term.by_site(term.posterior.draw(rng, (draws, *term.belief_shape(fit.num_classes))), axis=2)
    return {"class_probs": fit.posterior_on_classes.draw(rng, draws)} | sites


def draw_prior(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """Empty for a user's program with an improper prior."""
    if fit.user_program is not None and fit.samples is not None:
        return _evenly(fit.samples.prior, draws)
    sites = {"class_probs": fit.prior_on_classes.draw(rng, draws)}
    for term in fit.generative_terms:
        if term.conjugate:
            drawn = term.prior_by_class.draw(rng, (draws, *term.belief_shape(fit.num_classes)))
        else:
            drawn = _run_prior(term, rng, draws, fit.num_classes)
        sites |= term.by_site(drawn, axis=2)
    return sites


def _evenly(sites: Sites, draws: int) -> Sites:
    return {name: stored[np.arange(draws) * len(stored) // draws] for name, stored in sites.items()}


def _run_prior(term: Term, rng: np.random.Generator, draws: int, num_classes: int) -> Sites:
    def one(seed: jax.Array) -> dict[str, jax.Array]:
        return sampled_sites(term.sample_parameters, jax.random.key(seed), num_classes)

    with jax.enable_x64(True):
        return jax.device_get(run_once(jax.vmap(one), rng.integers(2**63, size=draws)))
