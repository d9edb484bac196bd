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

from bayesnb.blocks import Group
from bayesnb.families.base import Parameters
from bayesnb.inference import samplers
from bayesnb.inference.fit import Fit, Samples, site_shapes
from bayesnb.inference.programs import by_site
from bayesnb.inference.rows import Rows
from bayesnb.inference.standardised import NotFinite, Standardised
from bayesnb.inference.user_program import bind_program, with_prior_draws
from bayesnb.messages import listing
from bayesnb.methods import NUTS, SVI, Point, Posterior
from bayesnb.numerics.functions import Array, log, weigh
from bayesnb.program import Feature


def sample(fit: Fit, rows: Rows) -> Fit:
    """The fit with draws of every group that needs them."""
    groups = [group for group in fit.groups if fit.is_drawn(group) and site_shapes(group, fit.num_classes)]
    if not groups and not (fit.is_sampled and not fit.prior_on_classes.fixed and fit.num_classes > 1):
        return fit
    start = {f"{g.first.name}.{name}": value for g in groups for name, value in _start(g).items()}
    try:
        drawn = _run(grouped_program(fit, groups, rows), start | {"class_probs": fit.class_probs}, fit)
    except NotFinite as error:
        raise _no_start(groups, error.sites) from None
    sites = {name: draws for name, draws in drawn.sites.items() if name == "class_probs"}
    for group in groups:
        own = {
            name: drawn.sites[f"{group.first.name}.{name}"] for name in site_shapes(group, fit.num_classes)
        }
        sites |= by_site(group, own, axis=3)
    return replace(fit, samples=Samples(sites, drawn.sampler))


def _no_start(groups: Sequence[Group], faults: dict[str, np.ndarray]) -> ValueError:
    """The refusal for a density that is not finite. A group's sites bear only its first column's name."""
    name, wrong = next(iter(faults.items()))
    group = max((g for g in groups if name.startswith(f"{g.first.name}.")), key=lambda g: len(g.first.name))
    by_block = wrong.shape[-1:] == (len(group.blocks),)
    blocks = [b for j, b in enumerate(group.blocks) if not by_block or wrong[..., j].any()]
    return ValueError(
        f"Column {listing(block.name for block in blocks)} has no finite density, or no finite gradient, "
        f"under {type(group.family).__name__} at the middle of its priors, where inference starts. "
        "Choose priors under which every value is possible, or correct the values."
    )


def grouped_program(fit: Fit, groups: Sequence[Group], rows: Rows) -> Callable[[], None]:
    """The program's density with a site for each group, and conjugate likelihoods from statistics.

    So the cost of a step grows with neither the conjugate columns' rows nor, much, their number.
    """
    tiles = None if all(group.conjugate for group in groups) else Tiles.of(rows)
    cells = [
        None if g.conjugate or tiles is None else tiles.cut(rows.source.reader(g)(slice(None)))
        for g in groups
    ]

    def program() -> None:
        if fit.is_sampled and not fit.prior_on_classes.fixed:
            numpyro.factor("y", weigh(fit.class_counts, log(fit.prior_on_classes.sample())).sum())
        for group, x in zip(groups, cells, strict=True):
            feature = Feature(group.first.name, group.prior, group.width, group.informative)
            parameters = feature.sample_parameters(fit.num_classes)
            if x is None or tiles is None:
                log_likelihood = group.prior._log_likelihood_of(parameters, group.evidence)
            else:
                log_likelihood = tiles.log_likelihood(group, parameters, x)
            numpyro.factor(f"{feature.name}.x", log_likelihood)

    return program


@dataclass(frozen=True, eq=False)
class Tiles:
    """Rows in runs of one class. What a likelihood does with its parameters alone is then done once a run."""

    rows: Int[np.ndarray, "tiles rows"]
    weight: Float[np.ndarray, "tiles rows"]  # 0 for padding
    y: Int[np.ndarray, " tiles"]

    @classmethod
    def of(cls, rows: Rows) -> "Tiles":
        size = len(rows.y) // (4 * rows.num_classes) + 1
        members = (np.flatnonzero(rows.y == c) for c in range(rows.num_classes))
        padded = [np.pad(own, (0, -len(own) % size), constant_values=-1) for own in members]
        tiles = np.concatenate(padded).reshape(-1, size)
        weight = (tiles >= 0) * (1.0 if rows.weight is None else rows.weight[tiles])
        return cls(tiles, weight, rows.y[tiles[:, 0]])

    def cut(self, x: np.ndarray) -> Float[np.ndarray, "tiles rows columns"]:
        return np.where(self.weight[..., None] > 0, x[self.rows], np.nan)

    def log_likelihood(self, group: Group, parameters: Parameters, x: np.ndarray) -> Float[Array, " columns"]:
        own = {name: value[self.y, None] for name, value in parameters.items()}
        terms = jax.vmap(group.prior._log_likelihood)(own, np.where(group.informative, x, np.nan))
        return (self.weight[..., None] * terms[:, :, 0]).sum((0, 1))


def sample_user_program(fit: Fit, rows: Rows) -> Fit:
    """The fit with draws of all sites of the user's program. Here `rows.y` may hold -1."""
    program = bind_program(fit, rows)
    start = {name: value for g in fit.groups for name, value in by_site(g, _start(g), axis=1).items()}
    samples = _run(program, start | {"class_probs": fit.class_probs}, fit)
    return replace(fit, samples=with_prior_draws(samples, program))


def _start(group: Group) -> dict[str, Array]:
    return group.prior._start(group.evidence if group.conjugate else group.statistics)


def _run(program: Callable[[], Any], start: dict[str, Array], fit: Fit) -> Samples:
    method = fit.method.nuts if isinstance(fit.method, Posterior) else fit.method
    if not isinstance(method, Point | SVI | NUTS):
        method = NUTS(seed=method.seed)
    # The mode of a user's program may be the neck of a funnel, which is no place to start a chain.
    climb = fit.user_program is None or isinstance(method, SVI)
    reads_rows = fit.user_program is not None or not all(group.conjugate for group in fit.groups)
    with jax.enable_x64(True), numpyro.validation_enabled(False):
        model = Standardised(program, start, climb, reads_rows)
        if isinstance(method, Point) or not model.shapes:
            z, sampler = np.zeros((1, 1, len(model.centre))), dict[str, np.ndarray]()
        elif isinstance(method, NUTS):
            z, sampler = samplers.run_nuts(model, method)
        else:
            z, sampler = samplers.run_svi(model, method)
        sites = model.constrain(z)
    return Samples(sites, sampler, derived=tuple(name for name in sites if name not in model.shapes))
