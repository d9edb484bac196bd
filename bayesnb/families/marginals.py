"""Joint likelihoods of the cells that are present: the multivariate normal and t, and their kin."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from bayesnb.families.density import Density
from bayesnb.numerics.cells import TwoFloats, subtract
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, diagonal, in_jax, inverse_root, log_rising, namespace, product
from bayesnb.numerics.pytrees import pytree

ByClass = Float[Array, "*rows classes"]


def log_density(distance: Array, log_root: Array, cells: Array, df: Array | None, spread: Array) -> Array:
    """The normal's; or with `df` Student's, for a scale matrix `spread / df` times the one measured by."""
    if df is None:
        return -distance / 2 - log_root - cells / 2 * math.log(2 * math.pi)
    xp = namespace(distance, df)
    constant = log_rising(df / 2, cells / 2) - cells / 2 * xp.log(math.pi * spread)
    return constant - log_root - (df + cells) / 2 * xp.log1p(distance / spread)


@pytree
class Elliptical(Density):
    """Each class has a location and a matrix, kept as the inverse of its Cholesky factor."""

    centre: TwoFloats
    loc: Float[Array, "classes columns"]  # from the centre
    whitening: Float[Array, "#classes columns columns"]
    used: Float[Array, " columns"]  # a column that is not must be uncorrelated with the others
    df: Float[Array, " classes"] | None = None  # None for the normal
    spread: Float[Array, " classes"] | None = None

    @classmethod
    def of(cls, loc: Array, root: Array, used: Array, **tails: Array) -> Self:
        centre, weight = loc.mean(0), namespace(loc).ones((1, 1), loc.dtype)
        matrices = {"whitening": inverse_root(root), "used": used, "weight": weight}
        return cls(centre=TwoFloats.of(centre), loc=loc - centre, **matrices, **tails)

    def by_block(self, x: Array) -> Array:
        distance, log_root, cells = self.measure(x)
        terms = log_density(distance, log_root, cells, self.df, self.spread)
        return self.weight * namespace(terms).where(cells > 0, terms, 0)[:, None]

    def masked(self, informative: Array) -> Self:
        return replace(self, used=self.used * informative)

    def deviations(
        self, x: Array
    ) -> tuple[Float[Array, "classes rows columns"], Bool[Array, "rows columns"]]:
        """From each class's location, with 0 for a missing cell; and which cells count."""
        x = subtract(x, self.centre)
        xp = namespace(x, self.loc)
        present = xp.isfinite(x) & (self.used > 0)
        return (xp.where(present, x, 0) - self.loc[:, None]) * present, present

    def measure(self, x: Array) -> tuple[ByClass, ByClass, Float[Array, "rows 1"]]:
        """Of the cells present: the squared Mahalanobis distance, half the log determinant, the count."""
        deviations, present = self.deviations(x)
        xp, white = namespace(deviations), product(deviations, self.whitening.mT).swapaxes(0, 1)
        gaps = ~present & (self.used > 0)
        with np.errstate(over="ignore"):
            distance, change = (_in_jax if in_jax(white) else _on_host)(self.whitening, white, gaps)
        log_root = change - (xp.log(diagonal(self.whitening)) * self.used).sum(-1)
        return distance, log_root, present.sum(-1, keepdims=True).astype(white.dtype)


def _integrated(size: int, whitening: Array, white: Array, gaps: Array) -> tuple[ByClass, ByClass]:
    """For rows of at most `size` gaps: the distance, and the change in half the log determinant.

    The marginal's distance is the least that any values in the gaps give, which is a least-squares problem.
    One QR factorisation solves it, and its diagonal holds both answers. Unlike the normal equations, it
    stands collinear columns in float32.
    """
    xp = namespace(white)
    if not size:
        return (white**2).sum(-1), xp.zeros_like(white[..., 0])
    places = xp.argsort(~gaps, axis=-1)[..., :size]
    real = xp.take_along_axis(gaps, places, -1)[..., None, :, None]
    directions = xp.moveaxis(whitening.mT[:, places], 0, -3) * real + xp.zeros_like(white[..., None, :])
    vectors = xp.concatenate([directions, white[..., None, :]], -2)
    # A unit vector of its own makes an unused place add nothing, and the distance at least 1.
    own = xp.concatenate([~real, xp.ones_like(real[..., :1, :])], -2) * xp.eye(size + 1, dtype=white.dtype)
    vectors = xp.concatenate([vectors, own + xp.zeros_like(vectors[..., :1])], -1)
    lengths = abs(diagonal(xp.linalg.qr(vectors.mT, mode="r")))
    return xp.maximum(lengths[..., -1] ** 2 - 1, 0), xp.log(lengths[..., :-1]).sum(-1)


def _on_host(whitening: np.ndarray, white: np.ndarray, gaps: np.ndarray) -> tuple[ByClass, ByClass]:
    (distance, change), sizes = _integrated(0, whitening, white, gaps), gaps.sum(1)
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        for some in (rows[chunk] for chunk in row_chunks(len(rows), white[0].size * size)):
            distance[some], change[some] = _integrated(size, whitening, white[some], gaps[some])
    return distance, change


def _in_jax(whitening: Array, white: Array, gaps: Array) -> tuple[ByClass, ByClass]:
    """Shapes are fixed, so each row takes the least of a few sizes that holds its gaps."""
    width = gaps.shape[1]
    sizes = np.array([0, *(size for size in (4, 16) if 2 * size < width), width])
    branches = [partial(_integrated, size, whitening) for size in sizes.tolist()]

    def of_row(row: tuple[Array, Array]) -> tuple[ByClass, ByClass]:
        return jax.lax.switch(jnp.sum(row[1].sum() > sizes), branches, *row)

    return jax.lax.cond(gaps.any(), lambda *rows: jax.lax.map(of_row, rows), branches[0], white, gaps)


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
    scale, df = product(whole.scale_tril, whole.scale_tril.mT), getattr(whole, "df", None)

    def of_cells(present: Array) -> Array:
        white, log_root = whitened(x - whole.loc, scale, present)
        return log_density((white**2).sum(-1), log_root, present.sum(-1).astype(white.dtype), df, df)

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
