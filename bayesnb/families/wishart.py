"""The normal-inverse-Wishart belief about a mean and a covariance matrix."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import special

from bayesnb.densities.elliptical import Elliptical
from bayesnb.families.belief import BroadcastingBelief, Spread
from bayesnb.families.comoments import Comoments, Pairs
from bayesnb.families.likelihood import Parameters
from bayesnb.families.normal import NormalInverseChiSquare
from bayesnb.families.statistics import Statistics
from bayesnb.numerics.functions import Array, divide, log_rising, namespace
from bayesnb.numerics.matrices import (
    cholesky,
    diagonal,
    identity_like,
    inverse_root,
    positive_definite,
    product,
)
from bayesnb.numerics.random import Random, log_gamma_draws


def root_of(scale: Float[Array, "... columns"], products: Pairs, squares: Pairs) -> Pairs:
    """The Cholesky factor of the matrix with these standard deviations, and each pair's own correlation."""
    xp, sizes = namespace(products), squares**0.5
    correlation = xp.where(identity_like(products) > 0, 1, divide(products, sizes * sizes.mT).clip(-1, 1))
    return scale[..., None] * cholesky(positive_definite(correlation))


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(BroadcastingBelief):
    """covariance ~ InverseWishart(df + columns - 1, Ψ), and mean ~ Normal(m, covariance / κ).

    It is kept as each pair of columns' own belief, laid out as `Comoments`, so that a row with gaps updates
    what it has. With no gaps all pairs agree, and `products` is Ψ.
    """

    loc: Pairs
    loc_strength: Pairs
    squares: Pairs
    products: Pairs
    scale_strength: Pairs
    used: Float[Array, "*classes columns"]  # 0 for a masked column, which no row changes

    def update(self, statistics: Statistics) -> Self:
        seen, both = Comoments(**statistics), self.used[..., :, None] * self.used[..., None, :]
        xp, count = namespace(seen.count, self.loc), seen.count * both
        share = count / (self.loc_strength + count)
        gap = xp.where(count != 0, (seen.anchor[..., None] - self.loc) + seen.offset, 0)
        squares = self.squares + both * seen.squares + self.loc_strength * share * gap**2
        return type(self)(
            self.loc + share * gap,
            self.loc_strength + count,
            xp.maximum(squares, self.squares * np.finfo(squares.dtype).eps),  # a far row taken out cancels
            self.products + both * seen.products + self.loc_strength * share * gap * gap.mT,
            self.scale_strength + count,
            self.used + xp.zeros_like(seen.anchor),
        )

    @cached_property
    def columns(self) -> NormalInverseChiSquare:
        """Each column's belief by itself, which is `Gaussian`'s."""
        own = self.loc, self.squares, self.loc_strength, self.scale_strength
        return NormalInverseChiSquare(*map(diagonal, own))

    def _typical(self, strengths: Array) -> Array:
        """One strength for all columns, which differ only by their gaps."""
        weights = self.used + (self.used.sum(-1, keepdims=True) == 0)
        return (strengths * weights).sum(-1) / weights.sum(-1)

    @cached_property
    def df(self) -> Float[Array, "*classes"]:
        return self._typical(self.columns.scale_strength)

    @cached_property
    def kappa(self) -> Float[Array, "*classes"]:
        return self._typical(self.columns.loc_strength)

    @cached_property
    def root(self) -> Pairs:
        """The Cholesky factor of Ψ."""
        scale = self.columns.point()["scale"] * self.df[..., None] ** 0.5
        return root_of(scale, self.products, self.squares)

    def predictive(self) -> Elliptical:
        """Of a belief with classes on its first axis."""
        tails = {"df": self.df, "spread": 1 + 1 / self.kappa}
        return Elliptical.of(self.columns.loc, self.root, self.used[0], **tails)

    def log_normalizer(self) -> Array:
        """The columns' own, and what joins them."""
        xp, squares, df = namespace(self.root), self.columns.squares, self.df[..., None]
        others = self.used.sum(-1, keepdims=True) - 1
        unexplained = diagonal(self.root) ** 2 / (self.root**2).sum(-1)  # by the columns before each
        gammas = log_rising(df / 2, (self.used.cumsum(-1) - self.used) / 2)
        joining = gammas - others / 2 * xp.log(squares / 2) - (df + others) / 2 * xp.log(unexplained)
        return (self.used * (self.columns.log_normalizer() + joining)).sum(-1)

    def point(self) -> Parameters:
        return {"loc": self.columns.loc, "scale_tril": self.root / self._of_matrix(self.df, 2) ** 0.5}

    def _of_matrix(self, by_class: Array, axes: int) -> Array:
        """A value for each matrix, with so many further axes."""
        return by_class.reshape(self.root.shape[:-2] + (1,) * axes)

    def _matrices(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The leading axes of the covariances, where those of the means are `shape`."""
        return shape

    def sites(self, shape: tuple[int, ...]) -> Parameters:
        width, scale_tril = self.root.shape[-1], jnp.asarray(self.root, jnp.result_type(float))
        roots = dist.InverseWishartCholesky(self._of_matrix(self.df, 0) + width - 1, scale_tril=scale_tril)
        root = numpyro.sample("scale_tril", roots.expand(self._matrices(shape)).to_event())
        means = dist.MultivariateNormal(
            self.columns.loc, scale_tril=root / self.kappa[..., None, None] ** 0.5
        )
        loc = numpyro.sample("loc", means.expand(shape).to_event())
        return {"loc": loc, "scale_tril": jnp.broadcast_to(root, (*shape, width, width))}

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        """By Bartlett's decomposition, of a precision matrix that is lower.mT @ lower."""
        width = self.root.shape[-1]
        shape = (*self._matrices(size or self.df.shape), width)
        df = self._of_matrix(self.df, 1) + np.arange(width)
        log_chi = (log_gamma_draws(rng, df / 2, shape) + math.log(2)) / 2
        xp = namespace(log_chi)
        chi = xp.exp(log_chi.clip(0.4 * math.log(np.finfo(log_chi.dtype).tiny)))
        lower = xp.tril(rng.standard_normal((*shape, width)), -1)
        root = product(self.root, inverse_root(lower + chi[..., None] * identity_like(lower)))
        noise = product(root, rng.standard_normal((*(size or self.df.shape), width, 1)))[..., 0]
        return {"loc": self.columns.loc + noise / self.kappa[..., None] ** 0.5, "scale_tril": root}

    def spreads(self) -> dict[str, Spread]:
        """A correlation's interval is Fisher's: symmetric in its inverse hyperbolic tangent."""
        rho, df = correlation_of(self.root), self.scale_strength

        def quantile(share: float, rho: np.ndarray, df: np.ndarray) -> np.ndarray:
            centre = np.arctanh(rho.clip(-1 + 1e-15, 1 - 1e-15)) + rho / (2 * df + 2)
            return np.tanh(centre + special.logit(special.betaincinv(df / 2, df / 2, share)) / 2)

        mean = rho * (1 - (1 - rho**2) / (2 * df + 2))
        return self.columns.spreads() | {"correlation": Spread(mean, quantile, (rho + 0 * df, df))}

    def strength(self, parameter: str) -> Array:
        return self.scale_strength if parameter == "correlation" else self.columns.strength(parameter)


class SharedInverseWishart(NormalInverseWishart):
    """The belief about all classes' means and their one covariance. One class's part is a belief as above."""

    @classmethod
    def of(cls, prior: NormalInverseWishart, apart: NormalInverseWishart) -> Self:
        """From what each class would believe by itself."""

        def pooled(name: str) -> Array:
            before, after = getattr(prior, name), getattr(apart, name)
            return before + (after - before).sum(0) + namespace(after).zeros_like(after)

        shared = {name: pooled(name) for name in ("squares", "products", "scale_strength")}
        return cls(loc=apart.loc, loc_strength=apart.loc_strength, used=apart.used, **shared)

    @cached_property
    def root(self) -> Pairs:
        if self.used.ndim == 1:
            return super().root
        first = {name: getattr(self, name)[:1] for name in self.__dataclass_fields__}
        return NormalInverseWishart(**first).root

    def _of_matrix(self, by_class: Array, axes: int) -> Array:
        return super()._of_matrix(by_class.reshape(-1)[:1], axes)

    def _matrices(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], 1)[: len(shape)]


def correlation_of(root: Pairs) -> Pairs:
    unit = root / (root**2).sum(-1, keepdims=True) ** 0.5
    return product(unit, unit.mT).clip(-1, 1)
