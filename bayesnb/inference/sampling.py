"""Get what has no closed form: by NUTS, by SVI, or for a point fit as a mode of the posterior.

That mode is in unconstrained coordinates, such as log scale. So it never lies on a boundary, and for a
Gamma or Dirichlet posterior it is the mean, as the conjugate families' point estimates are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import numpyro
from jaxtyping import Float, Int
from numpyro import handlers

from bayesnb.families.likelihood import LogLikelihood, Parameters
from bayesnb.inference import samplers
from bayesnb.inference.agreement import check_agreement
from bayesnb.inference.fit import Fit, Samples
from bayesnb.inference.sites import site_shapes
from bayesnb.inference.standardised import NotFinite, Standardised
from bayesnb.inference.user_program import bind_program, with_prior_draws
from bayesnb.messages import listing
from bayesnb.methods import NUTS, SVI, Point, Posterior
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.functions import Array, log, weigh
from bayesnb.terms import Term


def sample(fit: Fit, batch: Batch) -> Fit:
    """The fit with draws of every term that needs them."""
    terms = [term for term in fit.terms if fit.is_drawn(term) and site_shapes(term, fit.num_classes)]
    if not terms and not (fit.is_sampled and not fit.prior_on_classes.fixed and fit.num_classes > 1):
        return fit
    start = {f"{t.first.name}.{name}": value for t in terms for name, value in _start(t).items()}
    try:
        drawn = _run(grouped_program(fit, terms, batch), start | {"class_probs": fit.class_probs}, fit)
    except NotFinite as error:
        raise _no_start(terms, error.sites) from None
    sites = {name: draws for name, draws in drawn.sites.items() if name == "class_probs"}
    for term in terms:
        own = {name: drawn.sites[f"{term.first.name}.{name}"] for name in site_shapes(term, fit.num_classes)}
        sites |= term.by_site(own, axis=3)
    return replace(fit, samples=Samples(sites, drawn.sampler))


def _no_start(terms: Sequence[Term], faults: dict[str, np.ndarray]) -> ValueError:
    """The refusal for a density that is not finite. A term's sites bear only its first column's name."""
    name, wrong = next(iter(faults.items()))
    term = max((t for t in terms if name.startswith(f"{t.first.name}.")), key=lambda t: len(t.first.name))
    by_block = wrong.shape[-1:] == (len(term.blocks),)
    blocks = [b for j, b in enumerate(term.blocks) if not by_block or wrong[..., j].any()]
    return ValueError(
        f"Column {listing(block.name for block in blocks)} has no finite density, or no finite gradient, "
        f"under {type(term.family).__name__} at the middle of its priors, where inference starts. "
        "Choose priors under which every value is possible, or correct the values."
    )


def grouped_program(fit: Fit, terms: Sequence[Term], batch: Batch) -> Callable[[], None]:
    """The program's density with a site for each term, and conjugate likelihoods from statistics.

    So the cost of a step grows with neither the conjugate columns' rows nor, much, their number.
    """
    reading = [term for term in terms if _reads_rows(term)]
    tiles: Any = Tiles.of(batch) if reading else None
    cells = {term: tiles.cut(as_floats(plain(batch.x.reader(term)(slice(None))))) for term in reading}

    def program() -> None:
        if fit.is_sampled and not fit.prior_on_classes.fixed:
            numpyro.factor("y", weigh(fit.class_weights, log(fit.prior_on_classes.sample())).sum())
        for term in terms:
            with handlers.scope(prefix=term.first.name, divider="."):
                parameters = term.sample_parameters(fit.num_classes)
                if term in cells:
                    numpyro.factor("x", tiles.log_likelihood(term, parameters, cells[term]))
                else:
                    numpyro.factor("x", term.family.log_likelihood_of(parameters, term.evidence))

    return program


@dataclass(frozen=True, eq=False)
class Tiles:
    """Rows in runs of one class. What a likelihood does with its parameters alone is then done once a run."""

    rows: Int[np.ndarray, "tiles rows"]
    weight: Float[np.ndarray, "tiles rows"]  # 0 for padding
    y: Int[np.ndarray, " tiles"]

    @classmethod
    def of(cls, batch: Batch) -> "Tiles":
        size = len(batch.y) // (4 * batch.num_classes) + 1
        members = (np.flatnonzero(batch.y == c) for c in range(batch.num_classes))
        padded = [np.pad(own, (0, -len(own) % size), constant_values=-1) for own in members]
        tiles = np.concatenate(padded).reshape(-1, size)
        # As many as any labels could need, so that like fits have one shape.
        spare = (len(batch.y) + batch.num_classes * (size - 1)) // size - len(tiles)
        tiles = np.pad(tiles, ((0, spare), (0, 0)), constant_values=-1)
        weight = (tiles >= 0) * batch.weights[tiles]
        return cls(tiles, weight, batch.y[tiles[:, 0]])

    def cut(self, x: np.ndarray) -> Float[np.ndarray, "tiles rows columns"]:
        return np.where(self.weight[..., None] > 0, x[self.rows], np.nan)

    def log_likelihood(self, term: Term, parameters: Parameters, x: np.ndarray) -> Float[Array, " columns"]:
        own = {name: value[self.y, None] for name, value in parameters.items()}
        terms = jax.vmap(LogLikelihood(term.family))(own, np.where(term.informative, x, np.nan))
        return (self.weight[..., None] * terms[:, :, 0]).sum((0, 1))


def sample_user_program(fit: Fit, batch: Batch) -> Fit:
    """The fit with draws of all sites of the user's program. Here `batch.y` may hold -1."""
    program = bind_program(fit, batch)
    start = {name: value for t in fit.terms for name, value in t.by_site(_start(t), axis=1).items()}
    samples = _run(program, start | {"class_probs": fit.class_probs}, fit)
    check_agreement(replace(fit, samples=samples), program)
    return replace(fit, samples=with_prior_draws(samples, program))


def _start(term: Term) -> dict[str, Array]:
    return term.fitted.initial_values(term.statistics)


def _reads_rows(term: Term) -> bool:
    """Whether its statistics do not give its likelihood."""
    return not term.conjugate or term.family.log_likelihood_of(_start(term), term.evidence) is None


def _run(program: Callable[[], Any], start: dict[str, Array], fit: Fit) -> Samples:
    method = fit.method.nuts if isinstance(fit.method, Posterior) else fit.method
    if not isinstance(method, Point | SVI | NUTS):
        method = NUTS(seed=method.seed)
    # The mode of a user's program may be the neck of a funnel, which is no place to start a chain.
    climb = fit.user_program is None or isinstance(method, SVI)
    reads_rows = fit.user_program is not None or any(map(_reads_rows, fit.terms))
    with jax.enable_x64(True):
        model = Standardised(program, start, climb, reads_rows)
        if isinstance(method, Point) or not model.shapes:
            z, sampler = np.zeros((1, 1, len(model.centre))), dict[str, np.ndarray]()
        elif isinstance(method, NUTS):
            z, sampler = samplers.run_nuts(model, method)
        else:
            z, sampler = samplers.run_svi(model, method)
        sites = model.constrain(z)
    return Samples(sites, sampler, derived=tuple(name for name in sites if name not in model.shapes))
