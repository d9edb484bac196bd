"""NumPyro's NUTS and SVI on a standardised program, and the warning when they go badly."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpyro import diagnostics, infer, optim
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import ParamInfo

from bayesnb.inference.sampling.standardised import Standardised
from bayesnb.messages import quote, warn
from bayesnb.methods import NUTS, SVI
from bayesnb.numerics.chunks import map_chunks
from bayesnb.numerics.compiling import reusing_jit, run_once
from bayesnb.numerics.locking import numpyro_alone

Chains = Float[np.ndarray, "chains draws coordinates"]

MAX_R_HAT = 1.05
MIN_EFFECTIVE_DRAWS = 100
# Steps in one compiled call. Between calls the progress bar moves, and Ctrl-C is heard.
STRIDE = 50
# ArviZ's names for the sampler's statistics, and NumPyro's.
SAMPLER_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "num_steps",
    "acceptance_rate": "accept_prob",
    "step_size": "adapt_state.step_size",
}


def run_nuts(model: Standardised, method: NUTS) -> tuple[Chains, dict[str, np.ndarray]]:
    """Each chain runs on a thread of its own, so none waits for another's longest trajectory."""
    kernel = infer.NUTS(potential_fn=model.energy, target_accept_prob=method.target_accept_prob)

    def step(state: Any, _: None) -> tuple[Any, dict[str, jax.Array]]:
        state = kernel.sample(state, (), {})
        statistics = {ours: attrgetter(theirs)(state) for ours, theirs in SAMPLER_STATISTICS.items()}
        return state, statistics | {"z": state.z}

    def init(seed: Any, at: ParamInfo) -> Any:
        return kernel.init(jax.random.key(seed), method.num_warmup, at)

    rng, steps = np.random.default_rng(method.seed), method.num_warmup + method.num_samples
    starts = [model.scatter(rng) for _ in range(method.num_chains)]
    points = [(rng.integers(2**63), ParamInfo(z, *model.objective(z))) for z in starts]
    states = list(starmap(reusing_jit(init, *points[0], quick=True), points))
    stride = model.jit(partial(jax.lax.scan, step, length=STRIDE), states[0])
    strides = []
    for _ in _progress("NUTS", steps):
        results = list(map_chunks(lambda state: jax.block_until_ready(stride(state)), states))
        states = [state for state, _ in results]
        strides.append(jax.device_get([kept for _, kept in results]))
    chains = {
        name: np.hstack([[chain[name] for chain in kept] for kept in strides]) for name in strides[0][0]
    }
    sampler = {name: values[:, method.num_warmup : steps] for name, values in chains.items()}
    z = sampler.pop("z")
    _check_chains(z, int(sampler["diverging"].sum()), model.sites)
    return z, sampler


def _progress(name: str, steps: int) -> Iterator[int]:
    """The first step of each stride, with a bar if standard error is a terminal."""
    strides = range(0, steps, STRIDE)
    if sys.stderr is None or not sys.stderr.isatty():
        return iter(strides)
    from rich.console import Console
    from rich.progress import track

    return iter(track(strides, name, console=Console(stderr=True), transient=True))


def _check_chains(z: Chains, divergences: int, sites: list[str]) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has no variance
        r_hat = np.nan_to_num(diagnostics.split_gelman_rubin(z), nan=np.inf, posinf=np.inf)
        effective = np.nan_to_num(diagnostics.effective_sample_size(z))
    # Anticorrelated draws can make the estimate negative; they are better than independent ones.
    effective[effective < 0] = z.shape[0] * z.shape[1]
    problems, remedies = [], []
    if divergences:
        problems.append(f"{divergences:,} of its transitions diverged")
        remedies.append(
            "raise NUTS(target_accept_prob=...) towards 0.99, or use tighter or non-centred priors"
        )
    if r_hat.max() > MAX_R_HAT:
        problems.append(f"R-hat is {r_hat.max():.2f} at site {quote(sites[r_hat.argmax()])}")
    if effective.min() < MIN_EFFECTIVE_DRAWS:
        site = quote(sites[effective.argmin()])
        problems.append(f"site {site} has only {effective.min():.0f} effective draws")
    if len(problems) > len(remedies):
        remedies.append("raise NUTS(num_warmup=..., num_samples=...)")
    if problems:
        warn(
            f"NUTS may not have converged: {'; '.join(problems)}. To mend it, {'; '.join(remedies)}. "
            "See az.summary(model.to_arviz())."
        )


def run_svi(model: Standardised, method: SVI) -> tuple[Chains, dict[str, np.ndarray]]:
    guide = (method.guide or AutoNormal)(model)
    if not hasattr(guide, "sample_posterior"):
        raise TypeError(f"guide must make a NumPyro autoguide from a model, but it made {quote(guide)}.")
    optimiser = optim.Adam(lambda step: 0.1 * 0.01 ** (step / method.num_steps))
    svi = infer.SVI(model, guide, optimiser, infer.Trace_ELBO(num_particles=4))
    with numpyro_alone():
        state = svi.init(jax.random.key(method.seed))
    stride = model.jit(partial(jax.lax.scan, lambda state, _: svi.stable_update(state), length=STRIDE), state)
    losses = []
    for _ in _progress("SVI", method.num_steps):
        state, loss = stride(state)
        losses.append(np.asarray(loss))
    _check_losses(np.concatenate(losses))
    draw = partial(guide.sample_posterior, sample_shape=(method.num_samples,))
    return np.asarray(run_once(draw, state.rng_key, svi.get_params(state))["z"])[None], {}


def _check_losses(losses: np.ndarray) -> None:
    earlier, last = np.array_split(losses, 4)[2:]
    with np.errstate(invalid="ignore"):
        settled = len(losses) >= 100 and earlier.mean() - last.mean() < 1 + last.std()
    if not settled:
        warn("SVI may not have converged: its loss had not settled. Raise SVI(num_steps=...), or use NUTS.")
