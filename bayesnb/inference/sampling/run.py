"""Get what has no closed form: by NUTS, by SVI, or for a point fit as a mode of the posterior.

That mode is in unconstrained coordinates, such as log scale. So it never lies on a boundary, and for a
Gamma or Dirichlet posterior it is the mean, as the conjugate families' point estimates are.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.fit import Fit, Samples
from bayesnb.inference.sampling import samplers
from bayesnb.inference.sampling.standardised import NotFinite, Standardised
from bayesnb.inference.sampling.user_program import bind_program, check_agreement, with_prior_draws
from bayesnb.messages import listing
from bayesnb.methods import NUTS, SVI, Point, Posterior
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.functions import Array
from bayesnb.program import naive_bayes
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import site_shapes
from bayesnb.terms.term import Term


def sample(fit: Fit, batch: Rows) -> Fit:
    """The fit with draws of every term that needs them."""
    terms = [term for term in fit.terms if fit.is_drawn(term) and site_shapes(term, fit.num_classes)]
    is_learned = fit.is_sampled and not fit.prior_on_classes.fixed
    if not terms and not (is_learned and fit.num_classes > 1):
        return fit
    start = {f"{t.first.name}.{name}": value for t in terms for name, value in _start(t).items()}
    try:
        drawn = _run(bound_program(fit, terms, batch), start | {"class_probs": fit.class_probs}, fit)
    except NotFinite as error:
        raise _no_start(terms, error.sites) from None
    sites = {name: draws for name, draws in drawn.sites.items() if name == "class_probs" and is_learned}
    for term in terms:
        own = {
            name: drawn.sites[f"{term.first.name}.{name}"].reshape(drawn.shape + shape)
            for name, shape in site_shapes(term, fit.num_classes).items()
        }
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


def bound_program(fit: Fit, terms: Sequence[Term], rows: Rows) -> Callable[[], None]:
    """`naive_bayes` of these rows, with one site for alike columns and statistics for cells where they serve.

    So the cost of a step grows with neither the conjugate columns' rows nor, much, their number.
    """
    y, weight = np.arange(fit.num_classes), fit.class_counts
    cells: dict[Term, Array | None] = {}
    if reading := [term for term in terms if _reads_rows(term)]:
        tiles = _tiles(rows)
        y, weight = rows.y[tiles[0]], (tiles >= 0) * rows.weights[tiles]
        for term in reading:
            x = as_floats(plain(rows.x.cells(term)))[tiles]
            cells[term] = np.where(weight[..., None] > 0, x, np.nan)
    scale = np.broadcast_to(fit.class_scale, fit.num_classes)
    class_prior = fit.prior_on_classes
    if class_prior.fixed or not fit.is_sampled:  # the labels then say nothing of what is sampled
        class_prior = ClassPrior.equal(fit.num_classes)
    return partial(naive_bayes, class_prior, terms, cells, y, weight * scale[y], 1 / scale)


def _tiles(rows: Rows) -> Int[np.ndarray, "alike tiles"]:
    """The rows' positions in runs of one class, padded with -1."""
    size = len(rows.y) // (4 * rows.num_classes) + 1
    members = (np.flatnonzero(rows.y == c) for c in range(rows.num_classes))
    padded = [np.pad(own, (0, -len(own) % size), constant_values=-1) for own in members]
    tiles = np.concatenate(padded).reshape(-1, size)
    # As many as any labels could need, so that like fits have one shape.
    spare = (len(rows.y) + rows.num_classes * (size - 1)) // size - len(tiles)
    return np.pad(tiles, ((0, spare), (0, 0)), constant_values=-1).T


def sample_user_program(fit: Fit, batch: Rows) -> Fit:
    """The fit with draws of all sites of the user's program. Here `batch.y` may hold -1."""
    program = bind_program(fit, batch)
    start = {name: value for t in fit.terms for name, value in t.by_site(_start(t), axis=1).items()}
    samples = _run(program, start | {"class_probs": fit.class_probs}, fit)
    check_agreement(replace(fit, samples=samples), program)
    return replace(fit, samples=with_prior_draws(samples, program))


def _start(term: Term) -> dict[str, Array]:
    return term.initial_values()


def _reads_rows(term: Term) -> bool:
    """Whether its statistics do not give its likelihood."""
    return not term.has_sufficient_statistics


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
