"""Draws of all parameter sites, from the fit or from its prior, on the host."""

import jax
import numpy as np
from jaxtyping import Float
from numpyro import handlers

from bayesnb.blocks import Group
from bayesnb.inference.fit import Fit
from bayesnb.inference.programs import by_site
from bayesnb.methods import Point
from bayesnb.numerics.compiling import quick_jit

Sites = dict[str, Float[np.ndarray, "draws ..."]]


def draw_posterior(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """Exact blocks are drawn afresh. Stored draws keep their order, and are thinned or repeated evenly."""
    sites = {} if fit.samples is None else _evenly(fit.samples.flat, draws)
    exact = [group for group in fit.generative_groups if not fit.is_drawn(group)]
    if isinstance(fit.method, Point):
        point = {"class_probs": fit.class_probs}
        for group in exact:
            point |= by_site(group, group.family._point(group.statistics, fit.method), axis=1)
        return sites | {name: np.broadcast_to(value, (draws, *value.shape)) for name, value in point.items()}
    for group in exact:
        sites |= by_site(group, group.posterior._draw(rng, draws, (fit.num_classes, group.width)), axis=2)
    return {"class_probs": fit.posterior_on_classes.draw(rng, draws)} | sites


def draw_prior(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """Empty for a user's program with an improper prior."""
    if fit.user_program is not None and fit.samples is not None:
        return _evenly(fit.samples.prior, draws)
    sites = {"class_probs": fit.prior_on_classes.draw(rng, draws)}
    for group in fit.generative_groups:
        shape = (fit.num_classes, group.width)
        drawn = (
            group.prior._draw(rng, draws, shape) if group.conjugate else _run_prior(group, rng, draws, shape)
        )
        sites |= by_site(group, drawn, axis=2)
    return sites


def _evenly(sites: Sites, draws: int) -> Sites:
    return {name: stored[np.arange(draws) * len(stored) // draws] for name, stored in sites.items()}


def _run_prior(group: Group, rng: np.random.Generator, draws: int, shape: tuple[int, int]) -> Sites:
    def one(seed: jax.Array) -> dict[str, jax.Array]:
        trace = handlers.trace(handlers.seed(group.prior._parameters, jax.random.key(seed))).get_trace(*shape)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

    with jax.enable_x64(True):
        return jax.device_get(quick_jit(jax.vmap(one))(rng.integers(2**63, size=draws)))
