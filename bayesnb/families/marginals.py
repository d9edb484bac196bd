"""A joint likelihood of the cells that are present, for the distributions whose marginals are known."""

import math
from abc import abstractmethod
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesnb.densities.elliptical import student
from bayesnb.numerics.functions import Array
from bayesnb.numerics.matrices import diagonal, product

ELLIPTICAL = dist.MultivariateNormal, dist.LowRankMultivariateNormal, dist.MultivariateStudentT


class Marginalising(dist.Distribution):
    """A joint distribution that knows its own marginals."""

    @abstractmethod
    def log_prob_of(self, value: Array, present: Array) -> Array: ...

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return self.log_prob_of(value, jnp.ones(value.shape, bool))


def can_marginalise(likelihood: dist.Distribution) -> bool:
    if isinstance(likelihood, dist.MixtureSameFamily):
        return can_marginalise(likelihood.component_distribution)
    if isinstance(likelihood, dist.Independent | dist.ExpandedDistribution):
        return can_marginalise(likelihood.base_dist)
    return likelihood.event_dim == 0 or isinstance(likelihood, (*ELLIPTICAL, Marginalising))


class Marginal(dist.Distribution):
    """For observed cells only: it cannot be drawn from."""

    pytree_data_fields = ("whole", "present")

    def __init__(self, whole: dist.Distribution, present: Array) -> None:
        self.whole, self.present = whole, present
        batch_shape = jnp.broadcast_shapes(whole.batch_shape, present.shape[:-1])
        super().__init__(batch_shape, whole.event_shape, validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self.whole.support

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return _log_prob(self.whole, value, self.present)


def _log_prob(whole: Any, x: Array, present: Array) -> Array:
    if isinstance(whole, Marginalising):
        return whole.log_prob_of(x, present)
    if isinstance(whole, dist.MixtureSameFamily):
        parts = _log_prob(whole.component_distribution, x[..., None, :], present[..., None, :])
        return jax.nn.logsumexp(parts + jax.nn.log_softmax(whole.mixing_distribution.logits), -1)
    if isinstance(whole, dist.ExpandedDistribution):
        return _log_prob(whole.base_dist, x, present)
    if isinstance(whole, dist.Independent):
        return jnp.where(present, whole.base_dist.log_prob(x), 0).sum(-1)
    scale = product(whole.scale_tril, whole.scale_tril.mT)
    of_cells = partial(elliptical, x - whole.loc, scale, df=getattr(whole, "df", None))
    common = present.any(tuple(range(present.ndim - 1)))  # rows with the same gaps share one factorisation
    return jax.lax.cond((present == common).all(), lambda: of_cells(common), lambda: of_cells(present))


def whitened(deviation: Array, scale: Array, present: Array) -> tuple[Array, Array]:
    """The cells that are present, in units of their `scale` matrix; and half its log determinant.

    A missing cell gets the identity's row and column in that matrix, so it adds nothing.
    """
    both = present[..., :, None] & present[..., None, :]
    root = jnp.linalg.cholesky(jnp.where(both, scale, jnp.eye(scale.shape[-1], dtype=scale.dtype)))
    solve = jnp.vectorize(
        lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True), signature="(n,n),(n)->(n)"
    )
    return solve(root, jnp.where(present, deviation, 0)), jnp.log(diagonal(root)).sum(-1)


def elliptical(deviation: Array, scale: Array, present: Array, df: Array | None = None) -> Array:
    """The multivariate normal's log density, or with `df` Student's, of the cells that are present."""
    white, log_root = whitened(deviation, scale, present)
    distance, cells = (white**2).sum(-1), present.sum(-1).astype(white.dtype)
    if df is None:
        return -distance / 2 - cells / 2 * math.log(2 * math.pi) - log_root
    return student(distance, log_root, cells, df, df)
