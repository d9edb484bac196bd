"""Fit a NumPyro program that the user wrote, or refuse one whose structure predictions would ignore."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions import MaskedDistribution as Masked
from numpyro.infer import init_to_uniform
from numpyro.infer.util import log_density
from scipy import special

from bayesnb.inference.draws import log_densities
from bayesnb.inference.fit import Fit, Samples
from bayesnb.messages import listing, quote
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.compiling import run_once
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.terms.predictor import Predictor
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import site_shapes

PRIOR_DRAWS = 1000


def bind_program(fit: Fit, batch: Rows) -> partial[Any]:
    """The user's program on these rows, checked. Here `batch.y` may hold -1."""
    assert fit.user_program is not None
    if fit.class_prior is not None:
        raise ValueError("Your own program sets the prior of `class_probs` itself. Drop class_prior.")
    if None in fit.layout.columns:
        raise ValueError(
            "Your own program gets a plain array, which holds no Text. Pass counts with Multinomial()."
        )
    x = np.empty((len(batch.y), fit.num_columns))
    for term in fit.terms:
        x[:, list(term.columns)] = as_floats(plain(batch.x.cells(term)))
    try:
        inspect.signature(fit.user_program).bind(x, batch.y, sample_weight=None)
    except TypeError as error:
        raise TypeError(
            f"The program must take (x=None, y=None, *, sample_weight=None, num_rows=None): {error}."
        ) from None
    program = partial(fit.user_program, x, batch.y, sample_weight=batch.weight)
    _check_shapes(_parameter_shapes(program), fit)
    if batch.weight is not None and (batch.weight != 1).any():
        _check_weights_count(program, batch.weight)
    return program


def _parameter_shapes(program: Callable[[], Any]) -> dict[str, tuple[int, ...]]:
    """Those of the sites that are not observed, found without running them."""

    def feasible(site: dict[str, Any]) -> Array | None:  # an improper prior cannot be drawn from
        if site["type"] != "sample" or site["is_observed"]:
            return None
        return jnp.zeros(site["fn"].shape(), int if site["fn"].support.is_discrete else float)

    def sites() -> dict[str, Array]:
        trace = handlers.trace(
            handlers.substitute(handlers.seed(program, 0), substitute_fn=feasible)
        ).get_trace()
        _check_labels(trace.get("y", {}))
        kept = {name: s for name, s in trace.items() if s["type"] in ("sample", "deterministic")}
        return {name: jnp.asarray(s["value"]) for name, s in kept.items() if not s.get("is_observed")}

    with jax.enable_x64(True), numpyro_alone():
        return {name: value.shape for name, value in jax.eval_shape(sites).items()}


def _check_labels(site: dict[str, Any]) -> None:
    """As an index, -1 is the last class, so a program that took it for a label would fail silently."""
    if isinstance(y := site.get("value"), np.ndarray) and (y < 0).any() and type(site["fn"]) is not Masked:
        raise ValueError(
            f"{(y < 0).sum():,} of the rows have no label, and the program's site 'y' observes their -1 as a "
            "class. Leave those rows out of the data, mask them, or sum their class out."
        )


def _check_weights_count(program: Callable[..., Any], weight: np.ndarray) -> None:
    """Refuse a program whose density is the same under other weights. They are uneven, as it may rescale."""

    def densities() -> list[Array]:
        anywhere = handlers.substitute(handlers.seed(program, 0), substitute_fn=init_to_uniform)
        return [
            log_density(anywhere, (), {"sample_weight": own}, {})[0]
            for own in (weight, weight + 1 + np.arange(len(weight)) % 3)
        ]

    with jax.enable_x64(True):
        given, other = jax.device_get(run_once(densities))
    if np.isfinite(given) and given == other:
        raise ValueError(
            "The rows have weights, and the program ignores its sample_weight. Put its observed sites under "
            "numpyro.handlers.scale(scale=sample_weight), or fit without weights."
        )


def public_sites(fit: Fit) -> dict[str, tuple[int, ...]]:
    """The shapes of the sites from which predictions are made. What any other means, only the user knows."""
    shapes: dict[str, tuple[int, ...]] = {"class_probs": (fit.num_classes,)}
    for term in fit.generative_terms:
        blank = {name: np.broadcast_to(0, own) for name, own in site_shapes(term, fit.num_classes).items()}
        shapes |= {name: value.shape for name, value in term.by_site(blank, axis=1).items()}
    return shapes


def own_sites(fit: Fit) -> dict[str, np.ndarray]:
    """The draws of the sites that only a user's program has."""
    if fit.user_program is None or fit.samples is None:
        return {}
    public = public_sites(fit)
    return {name: draws for name, draws in fit.samples.flat.items() if name not in public}


def _check_shapes(found: dict[str, tuple[int, ...]], fit: Fit) -> None:
    """Refuse a program that lacks a site from which predictions are made."""
    needed = public_sites(fit)
    if lacking := [name for name in needed if name not in found]:
        raise ValueError(
            f"The program lacks sites from which predictions are made: {listing(lacking, 10)}. Add each with "
            "numpyro.sample or numpyro.deterministic, or give its column another family with `families`."
        )
    for name, shape in needed.items():
        if [n for n in found[name] if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(
                f"The site {quote(name)} must have shape {shape}, classes first, not {found[name]}."
            )


def with_prior_draws(samples: Samples, program: Callable[[], Any]) -> Samples:
    """With the prior's density too. Both are taken at once, since the program may need its data to run."""
    sampled = {name: draws for name, draws in samples.flat.items() if name not in samples.derived}
    samples = replace(samples, log_prior=log_densities(program, sampled))

    def one(seed: Array) -> dict[str, Array]:
        trace = handlers.trace(handlers.seed(program, jax.random.key(seed))).get_trace()
        return {name: trace[name]["value"] for name in samples.sites}

    with jax.enable_x64(True):
        try:
            prior = run_once(partial(jax.lax.map, one), np.arange(PRIOR_DRAWS))
        except NotImplementedError:  # an improper prior has no draws
            return samples
    return replace(samples, prior=jax.device_get(prior))


# Refuse a user's program whose own class probabilities are not those that predictions would give.
# Predictions read only `class_probs` and each column's sites. Under one draw, the program's density tells
# what it makes of a training row: change that row's label, and see how the density moves.


Scores = Float[np.ndarray, "rows classes"]

LEAST_ROWS, ROWS_PER_CLASS = 24, 4
TOLERANCE = 0.02  # of probability, in the mean row


def check_agreement(fit: Fit, program: partial[Any]) -> None:
    """`program` is `bind_program`'s, and the fit has its draws."""
    assert fit.samples is not None
    (x, y), rng = program.args, np.random.default_rng(0)
    draw = {name: draws[-1] for name, draws in fit.samples.flat.items()}
    predictor = replace(fit, samples=Samples({k: a[None, None] for k, a in draw.items()}, {})).predictor
    sampled = {name: value for name, value in draw.items() if name not in fit.samples.derived}
    unweighted = {"sample_weight": None if program.keywords["sample_weight"] is None else np.ones(len(y))}

    def density(labels: np.ndarray) -> Array:
        return log_density(program.func, (x, labels), unweighted, sampled)[0]

    # Most programs pass at once: with all labels drawn anew, their density moves as the predictions' does.
    rows, other = np.flatnonzero(y >= 0), np.where(y >= 0, rng.integers(fit.num_classes, size=len(y)), y)
    with jax.enable_x64(True):
        joint, change = jax.device_get(
            run_once(lambda: (Predictor.joint_log_proba(predictor, x), density(other) - density(y)))
        )
    if np.isclose(change, (joint[rows, other[rows]] - joint[rows, y[rows]]).sum(), rtol=1e-9, atol=1e-6):
        return
    rows = rng.permutation(rows)[: max(LEAST_ROWS, ROWS_PER_CLASS * fit.num_classes)]
    if (gap := _disagreement(_by_label(density, y, rows, fit.num_classes), joint[rows])) > TOLERANCE:
        extra = f" Its other sites are {listing(own)}." if (own := own_sites(fit)) else ""
        raise ValueError(
            "The program has structure that predictions would ignore: on its training rows, its own class "
            f"probabilities differ from theirs by {gap:.2f} on average. Predictions come only from "
            f"`class_probs` and each column's sites, through that column's family.{extra} Express a group's "
            "effect as the `probs` of a Categorical column, fit each group apart, or give `families` the "
            "program's likelihood."
        )


def _by_label(density: Callable[..., Array], y: np.ndarray, rows: np.ndarray, num_classes: int) -> Scores:
    """The labels stay NumPy arrays, as in the fit, since a program may index or branch by them."""
    with jax.enable_x64(True), numpyro_alone():
        return np.array(
            [[density(np.where(np.arange(len(y)) == i, c, y)) for c in range(num_classes)] for i in rows]
        )


def _disagreement(program: Scores, predicted: Scores) -> float:
    """The mean total variation, after what a program may do to all rows alike.

    It may take labels for noisy copies of the classes, or temper its likelihood and leave out the shares.
    """
    logs = [special.log_softmax(scores.clip(-1e300), 1).clip(-700) for scores in (program, predicted)]
    theirs, ours = np.exp(logs)
    confused = ours @ np.linalg.lstsq(ours, theirs, rcond=1e-2)[0]
    their_odds, our_odds = (own - own.mean(1, keepdims=True) for own in logs)
    spread = our_odds - our_odds.mean(0)
    power = (spread * their_odds).sum() / max((spread**2).sum(), 1e-12)
    tempered = special.softmax(power * spread + their_odds.mean(0), 1)
    return min(np.abs(theirs - own).sum(1).mean() / 2 for own in (ours, confused, tempered))
