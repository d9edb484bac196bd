"""A program in coordinates where every parameter's posterior is about Normal(0, 1).

Sites are in the data's units, so one may spread over 1e-4 and the next over 1e6. NUTS adapts to that
slowly and SVI not at all. Here each unconstrained coordinate is centred, and scaled by its spread.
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

from bayesnb.messages import listing, quote
from bayesnb.numerics.compiling import reusing_jit, run_once
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone

# Scales are probed in this many passes at most. Coordinates that share a pass lie this far apart,
# and so in different columns, which naive Bayes makes independent.
MAX_PROBES = 101
FEW_COORDINATES = 500


class NotFinite(ValueError):
    """The density, or its gradient, is not finite where inference starts."""

    def __init__(self, sites: dict[str, np.ndarray]) -> None:
        self.sites = sites  # for each site at fault, which of its entries are
        super().__init__(
            "The program's density or its gradient is not finite where inference starts, at "
            f"{listing(sites)}. Check that the likelihood allows every value in the data, and that missing "
            "cells (NaN) and labels (-1) are replaced before it is computed, as well as masked."
        )


class Standardised:
    """Use it with JAX in float64."""

    def __init__(
        self, program: Callable[[], Any], start: dict[str, Array], climb: bool, reads_rows: bool
    ) -> None:
        self.program = program
        values = jax.device_get(run_once(partial(_unconstrained_start, program, start)))
        self.shapes = {name: value.shape for name, value in values.items()}
        self.sites = [name for name, value in values.items() for _ in range(value.size)]
        self.centre = np.concatenate([np.zeros(0), *(value.ravel() for value in values.values())])
        self.scale = np.ones(len(self.centre))
        # Under `jit` the program is traced once, and its sites stay hidden from the handlers outside.
        energy = handlers.block(lambda at: potential_energy(program, (), {}, self._split(at)))
        self._value_and_grad = reusing_jit(jax.value_and_grad(energy), self.centre)
        # On statistics alone, a small model's run takes far less time than optimising its machine code.
        self.jit = partial(reusing_jit, quick=not reads_rows and len(self.centre) <= FEW_COORDINATES)
        if not np.isfinite(self.objective(0 * self.centre)[0]):
            raise NotFinite(self._culprits())
        self._rescale()
        for _ in range(2 if climb and len(self.centre) else 0):
            self._climb()
            self._rescale()

    def _split(self, flat: Array) -> dict[str, Array]:
        ends = np.cumsum([0] + [math.prod(shape) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), ends, ends[1:], strict=False)
        return {name: flat[first:last].reshape(shape) for (name, shape), first, last in pieces}

    @numpyro_alone()
    def _culprits(self) -> dict[str, np.ndarray]:
        """The sites whose density, or else whose gradient, is not finite, with where it is not."""
        values = constrain_fn(self.program, (), {}, self._split(self.centre))
        terms, _ = compute_log_probs(self.program, (), {}, values, sum_log_prob=False)
        gradient = self._split(np.asarray(self._value_and_grad(self.centre)[1]))
        found = (
            {k: ~np.isfinite(a) for k, a in of.items() if not np.isfinite(a).all()}
            for of in (terms, gradient)
        )
        return next(found) or next(found)

    def objective(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The energy and its gradient on the host; an infinite energy if either is not finite."""
        energy, gradient = jax.device_get(self._value_and_grad(self.centre + self.scale * z))
        finite = np.isfinite(energy) and np.isfinite(gradient).all()
        return (float(energy), gradient * self.scale) if finite else (np.inf, np.zeros_like(z))

    def _rescale(self) -> None:
        probe = np.arange(len(self.centre)) % MAX_PROBES
        for used in (probe == k for k in np.unique(probe)):
            self._fit_scales(used)

    def _fit_scales(self, used: np.ndarray) -> None:
        """Find the steps over which these coordinates' standardised gradients change by 1, as a normal's do.

        Unlike a second derivative, that also suits a density with corners, such as the Laplace.
        """
        too_small, too_large = np.zeros(used.sum()), np.full(used.sum(), np.inf)
        for _ in range(12):
            (high, ahead), (low, behind) = (self.objective(sign * used) for sign in (1.0, -1.0))
            change = np.abs(ahead - behind)[used] / 2 if high + low < np.inf else np.full(used.sum(), 100.0)
            scale, settled = self.scale[used], (change > 0.5) & (change < 2)
            too_small, too_large = (
                np.where(change < 0.5, scale, too_small),
                np.where(change > 2, scale, too_large),
            )
            guess = scale / change.clip(1e-6, 1e6) ** 0.5
            outside = (guess <= too_small) | (guess >= too_large)
            guess[outside] = (too_small[outside] * too_large[outside]) ** 0.5
            self.scale[used] = guess
            if settled.all():
                break

    def _climb(self) -> None:
        """Move the centre to the mode."""
        from scipy.optimize import minimize

        origin = np.zeros_like(self.centre)
        wall = self.objective(origin)[0] + 1e3  # a line search backs away from this, but stops at infinity

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            energy, gradient = self.objective(z)
            return (wall if energy == np.inf else energy), gradient

        options = {"maxiter": 500, "ftol": 1e-15, "gtol": 1e-7}
        best = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
        self.centre = self.centre + self.scale * best.x

    def scatter(self, rng: np.random.Generator) -> Float[np.ndarray, " coordinates"]:
        """A start for one chain: away from the centre, so that R-hat means something, but not impossible."""
        z = rng.uniform(-2, 2, len(self.centre))
        while self.objective(z)[0] == np.inf:
            z /= 2
        return z

    def energy(self, z: Array) -> Array:
        """Minus the log posterior, up to a constant."""
        # Going through the one gradient spares each caller from differentiating the program anew.
        energy = jax.custom_jvp(lambda at: self._value_and_grad(at)[0])

        @energy.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            value, gradient = self._value_and_grad(*primals)
            return value, (gradient * tangents[0]).sum()

        return energy(self.centre + self.scale * z)

    def __call__(self) -> None:
        """The same posterior, as a NumPyro model of the one site `z`."""
        z = numpyro.sample("z", dist.Normal(jnp.zeros(len(self.centre))).to_event().mask(False))
        numpyro.factor("program", -self.energy(z))

    def constrain(self, z: Float[Array, "chains draws coordinates"]) -> dict[str, np.ndarray]:
        """The program's sites, deterministic ones too, at each `z`."""

        def sites(flat: Array) -> dict[str, Array]:
            return constrain_fn(self.program, (), {}, self._split(flat), return_deterministic=True)

        values = run_once(partial(jax.lax.map, sites), self.centre + self.scale * np.concatenate(z))
        return {name: np.asarray(a).reshape(z.shape[:2] + a.shape[1:]) for name, a in values.items()}


def _unconstrained_start(program: Callable[[], Any], start: dict[str, Array]) -> dict[str, Array]:
    """`start` where it fits a site, and the prior's median elsewhere."""

    def is_latent(site: dict[str, Any]) -> bool:
        return site["type"] == "sample" and not site["is_observed"]

    def choose(site: dict[str, Any]) -> Array | None:
        if site["type"] == "param":
            raise ValueError(
                f"The site {quote(site['name'])} is a numpyro.param, which would never be fitted. "
                "Give it a prior with numpyro.sample."
            )
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"The plate {quote(site['name'])} subsamples. Drop its subsample_size.")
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
