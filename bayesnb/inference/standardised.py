"""A program in coordinates where every parameter's posterior is about Normal(0, 1).

Sites are in the data's units, so one may spread over 1e-4 and the next over 1e6. NUTS adapts to that
slowly and SVI not at all. Here each unconstrained coordinate is centred, and scaled by its curvature.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_median
from numpyro.infer.util import constrain_fn, potential_energy

from bayesnb.messages import quote
from bayesnb.numerics.functions import Array

# Curvatures are probed in this many passes at most. Coordinates that share a pass lie this far apart,
# and so in different columns, which naive Bayes makes independent.
MAX_PROBES = 251


class Standardised:
    """Use it with JAX in float64."""

    def __init__(self, program: Callable[[], Any], start: dict[str, Array], seed: int, climb: bool) -> None:
        self.program = program
        values = jax.jit(partial(_unconstrained_start, program, start))(jax.random.key(seed))
        self.sites = [name for name in sorted(values) for _ in range(values[name].size)]
        self.latent = set(values)
        centre, self._unravel = ravel_pytree(values)
        self.centre, self.scale = np.asarray(centre), np.ones(len(centre))
        self._probe = jax.jit(lambda at, along: jax.jvp(jax.value_and_grad(self._energy), (at,), (along,)))
        if not all(np.isfinite(part).all() for part in self._probe(self.centre, self.scale)[0]):
            raise ValueError(
                "The program's density or its gradient is not finite where inference starts. Check that "
                "the likelihood allows every value in the data, and that missing cells (NaN) are masked."
            )
        self._rescale()
        for _ in range(2 * climb):
            self._climb()
            self._rescale()

    def _energy(self, flat: Array) -> Array:
        return potential_energy(self.program, (), {}, self._unravel(flat))

    def _rescale(self) -> None:
        probe = np.arange(len(self.centre)) % MAX_PROBES
        curvature = np.zeros(len(probe))
        for used in (probe == k for k in np.unique(probe)):
            curvature[used] = (
                np.abs(self._probe(self.centre, self.scale * used)[1][1])[used] / self.scale[used]
            )
        usable = np.isfinite(curvature) & (curvature > 0)
        self.scale[usable] = curvature[usable] ** -0.5

    def _climb(self) -> None:
        """Move the centre to the mode."""
        from scipy.optimize import minimize

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            energy, gradient = self._probe(self.centre + self.scale * z, self.scale)[0]
            finite = np.isfinite(energy) and np.isfinite(gradient).all()
            return (float(energy), np.asarray(gradient) * self.scale) if finite else (1e30, np.zeros_like(z))

        options = {"maxiter": 500, "ftol": 1e-15, "gtol": 1e-7}
        best = minimize(objective, np.zeros_like(self.centre), jac=True, method="L-BFGS-B", options=options)
        self.centre = self.centre + self.scale * best.x

    def __call__(self) -> None:
        """The same posterior, as a NumPyro model of the one site `z`."""
        z = numpyro.sample("z", dist.Normal(jnp.zeros(len(self.centre))).to_event().mask(False))
        numpyro.factor("program", -self._energy(self.centre + self.scale * z))

    def constrain(self, z: Float[Array, "chains draws coordinates"]) -> dict[str, np.ndarray]:
        """The program's sites, deterministic ones too, at each `z`."""

        def sites(flat: Array) -> dict[str, Array]:
            return constrain_fn(self.program, (), {}, self._unravel(flat), return_deterministic=True)

        flat = self.centre + self.scale * np.asarray(z).reshape(-1, len(self.centre))
        values = jax.jit(partial(jax.lax.map, sites))(flat)
        return {name: np.asarray(a).reshape(z.shape[:2] + a.shape[1:]) for name, a in values.items()}


def _unconstrained_start(program: Callable[[], Any], start: dict[str, Array], key: Array) -> dict[str, Array]:
    """`start` where it fits a site, and the prior's median elsewhere."""

    def is_latent(site: dict[str, Any]) -> bool:
        return site["type"] == "sample" and not site["is_observed"]

    def choose(site: dict[str, Any]) -> Array | None:
        if not is_latent(site):
            return None
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"The site {quote(site['name'])} is discrete and unobserved, so it cannot be sampled. "
                "Sum it out, and add the result with numpyro.factor."
            )
        value, shape = start.get(site["name"]), site["fn"].shape()
        if value is None or np.size(value) != np.prod(shape):
            return init_to_median(site)
        value, support = jnp.reshape(value, shape), site["fn"].support
        return jnp.where(
            support(value).all(),
            value,
            biject_to(support)(jnp.zeros(biject_to(support).inverse_shape(shape))),
        )

    trace = handlers.trace(handlers.substitute(handlers.seed(program, key), substitute_fn=choose)).get_trace()
    return {name: biject_to(s["fn"].support).inv(s["value"]) for name, s in trace.items() if is_latent(s)}
