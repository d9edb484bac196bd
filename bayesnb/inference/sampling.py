"""Get what has no closed form: by NUTS, by SVI, or for a point fit as the posterior's mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float, Int
from numpyro import handlers

from bayesnb.blocks import Group
from bayesnb.families.base import Parameters
from bayesnb.inference import samplers
from bayesnb.inference.fit import Fit, Samples, site_shapes
from bayesnb.inference.programs import by_site
from bayesnb.inference.rows import Rows
from bayesnb.inference.standardised import Standardised
from bayesnb.messages import listing, quote
from bayesnb.methods import NUTS, SVI, Point, Posterior
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, log, weigh
from bayesnb.program import Feature


def sample(fit: Fit, rows: Rows) -> Fit:
    """The fit with draws of every group that needs them."""
    groups = [group for group in fit.groups if fit.is_drawn(group) and site_shapes(group, fit.num_classes)]
    if not groups and not (fit.is_sampled and not fit.prior_on_classes.fixed and fit.num_classes > 1):
        return fit
    start = {f"{g.first.name}.{name}": value for g in groups for name, value in _start(g).items()}
    drawn = _run(grouped_program(fit, groups, rows), start | {"class_probs": fit.class_probs}, fit)
    sites = {name: draws for name, draws in drawn.sites.items() if name == "class_probs"}
    for group in groups:
        own = {
            name: drawn.sites[f"{group.first.name}.{name}"] for name in site_shapes(group, fit.num_classes)
        }
        sites |= by_site(group, own, axis=3)
    return replace(fit, samples=Samples(sites, drawn.sampler))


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
    assert fit.user_program is not None
    if None in fit.layout.columns:
        raise ValueError(
            "Your own program gets a plain array, which holds no Text. Pass counts with Multinomial()."
        )
    x = np.empty((len(rows.y), fit.num_columns))
    for group in fit.groups:
        cells = plain(rows.source.reader(group)(slice(None)))
        x[:, list(group.columns)] = np.where(cells < 0, np.nan, cells) if cells.dtype.kind != "f" else cells
    program = partial(fit.user_program, x, rows.y, sample_weight=rows.weight)
    _check_sites(program, fit)
    start = {name: value for g in fit.groups for name, value in by_site(g, _start(g), axis=1).items()}
    samples = _run(program, start | {"class_probs": fit.class_probs}, fit)
    return replace(fit, samples=replace(samples, prior=_prior_draws(program, list(samples.sites))))


def _prior_draws(program: Callable[[], Any], sites: list[str]) -> dict[str, np.ndarray]:
    """Taken now, since the program may need its data to run at all."""
    with jax.enable_x64(True), numpyro.validation_enabled(False):
        try:
            draws = jax.jit(numpyro.infer.Predictive(program, num_samples=1000, return_sites=sites))(
                jax.random.key(0)
            )
        except NotImplementedError:  # an improper prior has no draws
            return {}
    return jax.device_get(draws)


def _start(group: Group) -> dict[str, Array]:
    return group.prior._start(group.evidence if group.conjugate else group.statistics)


def _check_sites(program: Callable[[], Any], fit: Fit) -> None:
    """Refuse a program that lacks a site from which predictions are made."""

    def sites() -> dict[str, Array]:
        seeded = handlers.substitute(handlers.seed(program, 0), substitute_fn=numpyro.infer.init_to_feasible)
        trace = handlers.trace(seeded).get_trace()
        kept = {name: s for name, s in trace.items() if s["type"] in ("sample", "deterministic")}
        return {name: jnp.asarray(s["value"]) for name, s in kept.items() if not s.get("is_observed")}

    with jax.enable_x64(True):
        found = {name: value.shape for name, value in jax.eval_shape(sites).items()}
    needed: dict[str, tuple[int, ...]] = {"class_probs": (fit.num_classes,)}
    for group in fit.groups:
        blank = {
            name: np.broadcast_to(0, shape) for name, shape in site_shapes(group, fit.num_classes).items()
        }
        needed |= {name: value.shape for name, value in by_site(group, blank, axis=1).items()}
    if lacking := [name for name in needed if name not in found]:
        raise ValueError(
            f"The program lacks the sites {listing(lacking, 10)}, from which predictions are made. Add each with "
            "numpyro.sample or numpyro.deterministic, or give its column another family with `families`."
        )
    for name, shape in needed.items():
        if [n for n in found[name] if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(
                f"The site {quote(name)} must have shape {shape}, classes first, not {found[name]}."
            )


def _run(program: Callable[[], Any], start: dict[str, Array], fit: Fit) -> Samples:
    method = fit.method.nuts if isinstance(fit.method, Posterior) else fit.method
    if not isinstance(method, Point | SVI | NUTS):
        method = NUTS(seed=method.seed)
    # The mode of a user's program may be the neck of a funnel, which is no place to start a chain.
    climb = fit.user_program is None or isinstance(method, SVI)
    with jax.enable_x64(True), numpyro.validation_enabled(False):
        model = Standardised(program, start, climb)
        if isinstance(method, Point):
            z, sampler = np.zeros((1, 1, len(model.centre))), dict[str, np.ndarray]()
        else:
            z, sampler = (
                samplers.run_nuts(model, method)
                if isinstance(method, NUTS)
                else samplers.run_svi(model, method)
            )
        sites = model.constrain(z)
    return Samples(sites, sampler, derived=tuple(name for name in sites if name not in model.shapes))
