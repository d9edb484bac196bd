"""A program in coordinates where every parameter's posterior is about Normal(0, 1).

Sites are in the data's units, so one may spread over 1e-4 and the next over 1e6. NUTS adapts to that
slowly and SVI not at all. Here each unconstrained coordinate is centred, and scaled by its curvature.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_median
from numpyro.infer.util import compute_log_probs, constrain_fn, potential_energy

from bayesnb.messages import quote
from bayesnb.numerics.functions import Array

# Curvatures are probed in this many passes at most. Coordinates that share a pass lie this far apart,
# and so in different columns, which naive Bayes makes independent.
MAX_PROBES = 251


class NotFinite(ValueError):
    """The density, or its gradient, is not finite where inference starts."""


class Standardised:
    """Use it with JAX in float64."""

    def __init__(self, program: Callable[[], Any], start: dict[str, Array], climb: bool) -> None:
        self.program = program
        values = jax.device_get(jax.jit(partial(_unconstrained_start, program, start))())
        self.shapes = {name: value.shape for name, value in values.items()}
        self.sites = [name for name, value in values.items() for _ in range(value.size)]
        self.centre = np.concatenate([np.zeros(0), *(value.ravel() for value in values.values())])
        self.scale = np.ones(len(self.centre))
        # Under `jit` the program is traced once, and its sites stay hidden from the handlers outside.
        self._energy = jax.jit(handlers.block(lambda at: potential_energy(program, (), {}, self._split(at))))
        self._probe = jax.jit(lambda at, along: jax.jvp(jax.value_and_grad(self._energy), (at,), (along,)))
        if not np.isfinite(self._objective(0 * self.centre)[0]):
            raise NotFinite(self._culprits())
        self._rescale()
        for _ in range(2 if climb and len(self.centre) else 0):
            self._climb()
            self._rescale()

    def _split(self, flat: Array) -> dict[str, Array]:
        ends = np.cumsum([0] + [math.prod(shape) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), ends, ends[1:], strict=False)
        return {name: flat[first:last].reshape(shape) for (name, shape), first, last in pieces}

    def _culprits(self) -> dict[str, np.ndarray]:
        """The sites whose density, or else whose gradient, is not finite, with where it is not."""
        values = constrain_fn(self.program, (), {}, self._split(self.centre))
        terms, _ = compute_log_probs(self.program, (), {}, values, sum_log_prob=False)
        gradient = self._split(np.asarray(self._probe(self.centre, self.scale)[0][1]))
        found = (
            {k: ~np.isfinite(a) for k, a in of.items() if not np.isfinite(a).all()}
            for of in (terms, gradient)
        )
        return next(found) or next(found)

    def _objective(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        energy, gradient = jax.device_get(self._probe(self.centre + self.scale * z, self.scale)[0])
        finite = np.isfinite(energy) and np.isfinite(gradient).all()
        return (float(energy), gradient * self.scale) if finite else (np.inf, np.zeros_like(z))

    def _rescale(self) -> None:
        probe = np.arange(len(self.centre)) % MAX_PROBES
        curvature = np.zeros(len(probe))
        for used in (probe == k for k in np.unique(probe)):
            change = np.asarray(self._probe(self.centre, self.scale * used)[1][1])
            curvature[used] = np.abs(change[used]) / self.scale[used]
        usable = np.isfinite(curvature) & (curvature > 0)
        self.scale[usable] = curvature[usable] ** -0.5

    def _climb(self) -> None:
        """Move the centre to the mode."""
        from scipy.optimize import minimize

        origin = np.zeros_like(self.centre)
        wall = self._objective(origin)[0] + 1e3  # a line search backs away from this, but stops at infinity

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            energy, gradient = self._objective(z)
            return (wall if energy == np.inf else energy), gradient

        options = {"maxiter": 500, "ftol": 1e-15, "gtol": 1e-7}
        best = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
        self.centre = self.centre + self.scale * best.x

    def scatter(self, rng: np.random.Generator) -> Float[np.ndarray, " coordinates"]:
        """A start for one chain: away from the centre, so that R-hat means something, but not impossible."""
        z = rng.uniform(-2, 2, len(self.centre))
        while self._objective(z)[0] == np.inf:
            z /= 2
        return z

    def energy(self, z: Array) -> Array:
        """Minus the log posterior, up to a constant."""
        return self._energy(self.centre + self.scale * z)

    def __call__(self) -> None:
        """The same posterior, as a NumPyro model of the one site `z`."""
        z = numpyro.sample("z", dist.Normal(jnp.zeros(len(self.centre))).to_event().mask(False))
        numpyro.factor("program", -self.energy(z))

    def constrain(self, z: Float[Array, "chains draws coordinates"]) -> dict[str, np.ndarray]:
        """The program's sites, deterministic ones too, at each `z`."""

        def sites(flat: Array) -> dict[str, Array]:
            return constrain_fn(self.program, (), {}, self._split(flat), return_deterministic=True)

        values = jax.jit(partial(jax.lax.map, sites))(self.centre + self.scale * np.concatenate(z))
        return {name: np.asarray(a).reshape(z.shape[:2] + a.shape[1:]) for name, a in values.items()}


def _unconstrained_start(program: Callable[[], Any], start: dict[str, Array]) -> dict[str, Array]:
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

    trace = handlers.trace(handlers.substitute(handlers.seed(program, 0), substitute_fn=choose)).get_trace()
    return {name: biject_to(s["fn"].support).inv(s["value"]) for name, s in trace.items() if is_latent(s)}
