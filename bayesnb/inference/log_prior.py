"""The prior's density at draws of the posterior, which is what ArviZ's power scaling needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from bayesnb.inference.draws import Sites
from bayesnb.inference.fit import Fit
from bayesnb.inference.sites import site_shapes
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import quick_jit
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.terms import Term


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
