"""Draws of all parameter sites, from the fit or from its prior, and the prior's density at them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers

from bayesnb.inference.fit import Fit
from bayesnb.inference.strata import draw_sites
from bayesnb.methods import Point
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import quick_jit, run_once
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.terms.sites import sampled_sites, site_shapes
from bayesnb.terms.term import Term

Sites = dict[str, Float[np.ndarray, "draws ..."]]


def draw_posterior(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """Exact blocks are drawn afresh. Stored draws keep their order, and are thinned or repeated evenly."""
    if fit.shares is not None:
        return draw_sites(fit, rng, draws, prior=False)
    sites = {} if fit.samples is None else _evenly(fit.samples.flat, draws)
    exact = [term for term in fit.generative_terms if not fit.is_drawn(term)]
    if isinstance(fit.method, Point):
        point = {"class_probs": fit.class_probs}
        for term in exact:
            point |= term.by_site(term.point_estimate(fit.method), axis=1)
        return sites | {name: np.broadcast_to(value, (draws, *value.shape)) for name, value in point.items()}
    for term in exact:
        sites |= term.by_site(term.posterior.draw(rng, (draws, *term.belief_shape(fit.num_classes))), axis=2)
    return {"class_probs": fit.posterior_on_classes.draw(rng, draws)} | sites


def draw_prior(fit: Fit, rng: np.random.Generator, draws: int) -> Sites:
    """Empty for a user's program with an improper prior."""
    if fit.shares is not None:
        return draw_sites(fit, rng, draws, prior=True)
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


def log_prior(fit: Fit, sites: Sites) -> Sites:
    """For each sampled site, a number for each draw."""
    if fit.user_program is not None and fit.samples is not None:
        return fit.samples.log_prior
    found: Sites = {}
    if not fit.prior_on_classes.fixed:
        found |= log_densities(fit.prior_on_classes.sample, {"class_probs": sites["class_probs"]})
    for term in fit.generative_terms:
        found |= _of_term(term, sites, fit.num_classes)
    return found


def log_densities(
    program: Callable[[], Any],
    sites: Sites,
    arrange: Callable[[Sites], Sites] = dict,
    by_column: bool = False,
) -> Sites:
    """Each site's log density under the program, at the values that `arrange` makes of some draws."""

    @numpyro_alone()
    def at(values: dict[str, Array]) -> dict[str, Array]:
        trace = handlers.trace(handlers.substitute(handlers.seed(program, 0), values)).get_trace()
        densities = {name: _by_entry(trace[name]) for name in values}
        return {
            name: a.sum([k for k in range(a.ndim) if k != 1 or not by_column])
            for name, a in densities.items()
        }

    if not sites:
        return {}
    run, draws = quick_jit(jax.vmap(at)), len(next(iter(sites.values())))
    with jax.enable_x64(True):
        parts = [
            jax.device_get(run(arrange({name: a[some] for name, a in sites.items()})))
            for some in row_chunks(draws, sum(a[0].size for a in sites.values()), 2**21)
        ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _by_entry(site: dict[str, Any]) -> Array:
    prior = site["fn"]
    while isinstance(prior, dist.Independent):
        prior = prior.base_dist
    return prior.log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])


def _of_term(term: Term, sites: Sites, num_classes: int) -> Sites:
    """Alike columns are computed together, if their prior is one for each class and column."""
    shapes, names = site_shapes(term, num_classes), [block.name for block in term.blocks]
    own = {key: sites[key] for key in (f"{name}.{site}" for name in names for site in shapes)}

    def arrange(some: Sites) -> Sites:
        each = {site: [some[f"{name}.{site}"] for name in names] for site in shapes}
        stacked = {
            k: np.stack([a.reshape(len(a), num_classes, -1) for a in e], 2) if e[1:] else e[0]
            for k, e in each.items()
        }
        return {site: a.reshape(len(a), *shapes[site]) for site, a in stacked.items()}

    found = log_densities(
        partial(term.sample_parameters, num_classes), own, arrange, by_column=len(names) > 1
    )
    if any(a[0].size != len(names) for a in found.values()):
        return {k: a for single in term.split() for k, a in _of_term(single, sites, num_classes).items()}
    return {
        f"{name}.{site}": a.reshape(len(a), -1)[:, j]
        for j, name in enumerate(names)
        for site, a in found.items()
    }
