"""From draws of the program's sites to a term's parameters, and to its density averaged over them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from bayesnb.families.base import LogLikelihood
from bayesnb.families.belief import Parameters
from bayesnb.families.density import Draws
from bayesnb.numerics.cells import TwoFloats
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.terms.term import Term


def sampled_sites(program: Callable[..., Any], key: Any, *arguments: Any) -> dict[str, Array]:
    trace = handlers.trace(handlers.seed(program, key)).get_trace(*arguments)
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}


@numpyro_alone()
def site_shapes(term: Term, num_classes: int) -> dict[str, tuple[int, ...]]:
    """The term's sample sites, found without running them."""
    sites = jax.eval_shape(handlers.block(lambda: sampled_sites(term.sample_parameters, 0, num_classes)))
    return {name: value.shape for name, value in sites.items()}


def parameters_at(term: Term, draws: dict[str, np.ndarray], num_classes: int) -> Parameters:
    """A term's parameters, (draws, classes, columns, ...), from draws of the public sites.

    A family with no sites has a single draw. With strata, each class has its slots end to end.
    """
    sites, term, num_classes = {}, term.population, num_classes * term.num_slots
    for name, shape in site_shapes(term, num_classes).items():
        each = [draws[f"{block.name}.{name}"] for block in term.blocks]
        joined = np.stack([a.reshape(len(a), num_classes, -1) for a in each], 2) if each[1:] else each[0]
        sites[name] = joined.reshape(len(joined), *((-1, *shape[1:]) if term.conjugate else shape))
    if term.conjugate:  # classes that share a parameter have one site
        return {name: np.broadcast_to(a, (len(a), num_classes, *a.shape[2:])) for name, a in sites.items()}

    def at(values: dict[str, Array], _: Array) -> Parameters:
        return handlers.substitute(term.sample_parameters, values)(num_classes)

    with numpyro_alone(), jax.core.eval_context(), jax.enable_x64(True):
        parameters = jax.vmap(handlers.block(at))(sites, np.zeros(max(map(len, sites.values()), default=1)))
    return {name: np.asarray(value, float) for name, value in parameters.items()}


def over_draws(term: Term, parameters: Parameters) -> Draws:
    """The term's likelihood, averaged over these draws."""
    centre = None
    if term.is_located and not term.sparse:
        loc = parameters["loc"]
        middle = np.median(np.moveaxis(loc[0], 1, 0).reshape(term.width, -1), axis=1)
        parameters = parameters | {"loc": loc - middle.reshape(-1, *[1] * (loc.ndim - 3))}
        centre = TwoFloats.of(middle)
    return Draws(
        parameters=parameters,
        informative=np.asarray(term.informative, float),
        centre=centre,
        log_likelihood=LogLikelihood(term.fitted if term.conjugate else term.family),
        weight=np.ones((len(term.blocks), 1)),
    )
