"""NumPyro's NUTS and SVI on a standardised program, and the warning when they go badly."""

import sys

import jax
import numpy as np
from jaxtyping import Float
from numpyro import diagnostics, infer, optim
from numpyro.infer.autoguide import AutoNormal

from bayesnb.inference.standardised import Standardised
from bayesnb.messages import quote, warn
from bayesnb.methods import NUTS, SVI

Chains = Float[np.ndarray, "chains draws coordinates"]

MAX_R_HAT = 1.05
MIN_EFFECTIVE_DRAWS = 100
# NumPyro's names for the sampler's statistics, and ArviZ's.
SAMPLER_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "num_steps": "n_steps",
    "accept_prob": "acceptance_rate",
    "adapt_state.step_size": "step_size",
}


def run_nuts(model: Standardised, method: NUTS) -> tuple[Chains, dict[str, np.ndarray]]:
    mcmc = infer.MCMC(
        infer.NUTS(model, target_accept_prob=method.target_accept_prob),
        num_warmup=method.num_warmup,
        num_samples=method.num_samples,
        num_chains=method.num_chains,
        chain_method="vectorized",
        progress_bar=sys.stderr.isatty(),
    )

    # Compiled as a whole, unless the bar needs the steps one by one: NumPyro's set-up is otherwise eager.
    def run(key: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        mcmc.run(key, extra_fields=tuple(SAMPLER_STATISTICS))
        return mcmc.get_samples(group_by_chain=True)["z"], mcmc.get_extra_fields(group_by_chain=True)

    z, extra = jax.device_get((run if mcmc.progress_bar else jax.jit(run))(jax.random.PRNGKey(method.seed)))
    sampler = {ours: extra[theirs] for theirs, ours in SAMPLER_STATISTICS.items()}
    _check_chains(z, int(sampler["diverging"].sum()), model.sites)
    return z, sampler


def _check_chains(z: Chains, divergences: int, sites: list[str]) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has no variance
        r_hat = np.nan_to_num(diagnostics.split_gelman_rubin(z), nan=np.inf, posinf=np.inf)
        effective = np.nan_to_num(diagnostics.effective_sample_size(z))
    # Anticorrelated draws can make the estimate negative; they are better than independent ones.
    effective[effective < 0] = z.shape[0] * z.shape[1]
    problems, remedies = [], []
    if divergences:
        problems.append(f"{divergences} transitions diverged")
        remedies.append(
            "raise NUTS(target_accept_prob=...) towards 0.99, or use tighter or non-centred priors"
        )
    if r_hat.max() > MAX_R_HAT:
        problems.append(f"R-hat is {r_hat.max():.2f} near site {quote(sites[r_hat.argmax()])}")
    if effective.min() < MIN_EFFECTIVE_DRAWS:
        problems.append(f"some parameters have only {effective.min():.0f} effective draws")
    if len(problems) > len(remedies):
        remedies.append("raise NUTS(num_warmup=..., num_samples=...)")
    if problems:
        advice = "; ".join(remedies)
        warn(
            f"NUTS may not have converged: {'; '.join(problems)}. To mend it, {advice}. See az.summary(model.to_arviz())."
        )


def run_svi(model: Standardised, method: SVI) -> tuple[Chains, dict[str, np.ndarray]]:
    guide = (method.guide or AutoNormal)(model)
    optimiser = optim.Adam(lambda step: 0.1 * 0.01 ** (step / method.num_steps))
    fit_key, draw_key = jax.random.split(jax.random.PRNGKey(method.seed))
    svi = infer.SVI(model, guide, optimiser, infer.Trace_ELBO(num_particles=4))
    result = svi.run(fit_key, method.num_steps, progress_bar=sys.stderr.isatty(), stable_update=True)
    z = guide.sample_posterior(draw_key, result.params, sample_shape=(method.num_samples,))["z"]
    _check_losses(np.asarray(result.losses))
    return np.asarray(z)[None], {}


def _check_losses(losses: np.ndarray) -> None:
    window = max(len(losses) // 4, 1)
    earlier, last = losses[-2 * window : -window], losses[-window:]
    if len(losses) < 100 or not earlier.mean() - last.mean() < 1 + last.std():
        warn("SVI may not have converged: its loss had not settled. Raise SVI(num_steps=...), or use NUTS.")
