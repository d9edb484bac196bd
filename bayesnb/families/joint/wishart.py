"""The normal-inverse-Wishart belief about a mean and a covariance matrix: its statistics and its draws."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float, Int
from scipy import special

from bayesnb.families.belief import BroadcastingBelief, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Scorer
from bayesnb.families.marginals import Elliptical, whitened
from bayesnb.families.numbers.gaussian import NormalInverseChiSquare
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import (
    Array,
    cholesky,
    diagonal,
    divide,
    identity_like,
    in_jax,
    inverse_root,
    joins,
    log_rising,
    namespace,
    positive_definite,
    product,
)
from bayesnb.numerics.random import Random, log_gamma_draws

Pairs = Float[Array, "*classes columns columns"]


@dataclass(frozen=True, eq=False)
class Comoments:
    """Entry (j, k) describes column j in the rows that have k too. Its mean is `anchor + offset`."""

    count: Pairs
    anchor: Float[Array, "*classes columns"]  # the value nearest to 0, whatever the order of the rows
    offset: Pairs
    squares: Pairs  # summed squared deviations
    products: Pairs  # summed products of the deviations of j and k

    @classmethod
    def of(cls, batch: Batch) -> Self:
        weights = batch.shares.T * batch.weights
        if in_jax(batch.x, weights):
            return cls(*jax.lax.map(lambda own: tuple(vars(cls.of_class(batch.x, own)).values()), weights))
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the column that overflows
            each = [vars(cls.of_class(batch.x[own != 0], own[own != 0])).values() for own in weights]
        return cls(*map(np.stack, zip(*each, strict=True)))

    @classmethod
    def of_class(cls, x: Float[Array, "rows columns"], weight: Float[Array, " rows"]) -> Self:
        xp = namespace(x, weight)
        present = ~xp.isnan(x) & (weight != 0)[:, None]
        anchor, weights = _nearest_zero(x, present), present * weight[:, None].astype(x.dtype)
        deviation = xp.where(present, x - anchor, 0)
        mean = _ratio((weights * deviation).sum(0), weights.sum(0))
        deviation = (deviation - mean) * present
        # With no gaps, one column of weights stands for all.
        partners = weight[:, None] if not in_jax(present) and present.all() else weights
        count, sums, squares = (product(a.T, partners) for a in (present * 1.0, deviation, deviation**2))
        products = product(deviation.T, deviation * weights)
        count, shift = count + xp.zeros_like(products), _ratio(sums, count) + xp.zeros_like(products)
        squares, products = squares - count * shift**2, products - count * shift * shift.T
        return cls(count, anchor, mean[:, None] + shift, xp.maximum(squares, 0), products)

    def pooled(self) -> Self:
        """The moments of all the rows along the first axis. A negative count takes rows out."""
        xp, seen = namespace(self.count), self.count != 0
        anchor = _nearest_zero(self.anchor, seen.any(-1))
        with np.errstate(over="ignore", invalid="ignore"):
            offsets, count = (self.anchor - anchor)[..., None] + self.offset, self.count.sum(0)
            offset = _ratio((self.count * offsets).sum(0), count)
            gap = xp.where(seen, offsets - offset, 0)
            squares, products = self.squares + self.count * gap**2, self.products + self.count * gap * gap.mT
            return type(self)(count, anchor, offset, xp.maximum(squares.sum(0), 0), products.sum(0))

    @property
    def mean(self) -> Pairs:
        return self.anchor[..., None] + self.offset


def _ratio(total: Array, count: Array) -> Array:
    return total / namespace(count).where(count != 0, count, 1)


def _nearest_zero(x: Array, present: Array) -> Array:
    """Along the first axis; 0 where nothing is present."""
    xp = namespace(x, present)
    size = xp.where(present, abs(x), xp.inf).min(0, initial=xp.inf)
    return xp.where(size == xp.inf, 0, xp.where((present & (x == size)).any(0), size, -size))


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


def conditioned(belief: NormalInverseWishart, rng: Random, draws: int, weight: Array, shared: bool) -> Scorer:
    """Log likelihoods of rows under draws that know of the row.

    The cells that a row has follow a normal-inverse-Wishart of their own. Let r be their deviation from a
    class's location, whitened by Ψ. A draw's log likelihood then depends on the precision matrix W only
    through its determinant and r'Wr, and Bartlett's decomposition gives both from a few χ² that rows share.
    """
    density, (num_classes, width) = belief.predictive(), belief.used.shape
    kappa, size = belief.kappa[:, None, None], (num_classes, width, draws)

    def log_chi_squares(added: int) -> Float[Array, "classes columns draws"]:
        df = belief.df[:, None, None] + added + np.arange(width)[:, None]
        return log_gamma_draws(rng, df / 2, size) + math.log(2)

    without, with_row, noise = log_chi_squares(0), log_chi_squares(1), rng.standard_normal(size)
    lower = rng.standard_normal((draws, width, width)) if shared else None
    xp = namespace(noise)

    def score(x: Array, chosen: Int[Array, "rows draws"], _: Random) -> Float[Array, "classes rows draws"]:
        distance, log_root, cells = density.measure(x)
        last, joined = xp.maximum(cells[:, 0].astype(int) - 1, 0), joins(chosen, num_classes)
        if shared:  # the determinant is the same in every class
            lengths = _shared_lengths(density, belief.root[0], belief.kappa, with_row[0], lower, x, chosen)
            log_determinant = 0
        else:
            distance = distance.T[..., None].clip(max=float(np.finfo(distance.dtype).max) ** 0.66)
            kept = xp.where(joined, kappa / (kappa + 1), 1)
            growth = 1 + joined * kept * distance
            chi_square = xp.exp(xp.where(joined, with_row[:, last], without[:, last]))
            lengths = kept * (distance / growth * chi_square) ** 0.5
            sums = xp.where(joined, with_row.cumsum(1)[:, last], without.cumsum(1)[:, last])
            log_determinant = sums - xp.log(growth) - 2 * log_root.T[..., None]
        # The drawn mean adds noise along the deviation, and across it.
        along, across = noise[:, :1], (noise**2).cumsum(1)[:, last] - noise[:, :1] ** 2
        squares = (lengths - along / (kappa + joined) ** 0.5) ** 2 + across / (kappa + joined)
        return xp.where(cells > 0, weight[0] * (log_determinant - squares) / 2, 0)

    return score


@on_host_too()
def _shared_lengths(
    density: Elliptical,
    root: Array,
    kappa: Array,
    log_chi_squares: Array,
    lower: Array,
    x: Array,
    chosen: Array,
) -> Float[Array, "classes rows draws"]:
    """√(r'Wr) for one W, where adding the row to the chosen class changes every class's r."""
    deviations, present = density.deviations(x)
    scale, rows = product(root, root.T), jnp.arange(len(present))
    r = jax.lax.map(lambda row: whitened(row[0], scale, row[1])[0], (deviations.swapaxes(0, 1), present))
    later = present[:, ::-1].cumsum(1)[:, ::-1] - present  # how many of a row's cells follow each

    def of_draw(draw: tuple[Array, Array, Array]) -> Float[Array, "rows classes"]:
        log_chi_square, noise, y = draw
        own, kept = r[rows, y][:, None], (kappa / (kappa + 1))[y][:, None, None]
        growth = 1 + kept * (own**2).sum(-1, keepdims=True)
        # (I + kept · own own')^(-1/2) shortens along `own`, whose location moves too.
        after = r - kept / (growth + growth**0.5) * own * (r * own).sum(-1, keepdims=True)
        after = after.at[rows, y].set((kept * own / growth**0.5)[:, 0])
        vectors = product(after, jnp.tril(noise, -1)) + after * jnp.exp(log_chi_square / 2)[later][:, None]
        return (present[:, None] * vectors**2).sum(-1) ** 0.5

    return jax.lax.map(of_draw, (log_chi_squares.T, lower, chosen.T)).T
