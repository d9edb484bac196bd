"""Normal classes, with one covariance for all or one for each, under a normal-inverse-Wishart prior.

A class's predictive is a multivariate t. Leaving a row out changes a scatter matrix by rank one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from jaxtyping import Float

from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, gammaln, in_jax, namespace, product
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.views.base import Examples, Labels, LeftOut, Statistics, View

LOC_STRENGTH = 1.0  # rows at the centre of all classes
MAX_SCATTER = 2**20  # classes x features², which a row's prediction takes in products


@dataclass(frozen=True, eq=False)
class Wishart:
    covariance: Float[np.ndarray, "used used"]
    strength: float  # in rows


@pytree
class _Normal(View):
    selection: Float[Array, "features used"]  # picks the relevant features
    prior_scatter: Float[Array, "used used"]
    strength: Float[Array, ""]
    # The rest follows from those and the statistics.
    whitening: Float[Array, "features *classes used"]
    loc: Float[Array, "classes used"]  # whitened
    count: Float[Array, " classes"]  # the rows behind each `loc`
    df: Float[Array, " *classes"]

    @classmethod
    def _fits(cls, rows: Examples, priors: Sequence[Wishart]) -> list[Self]:
        blank = cls(**{own.name: None for own in fields(cls)})  # type: ignore[arg-type]
        blank = replace(blank, selection=np.eye(rows.x.shape[1])[:, rows.relevance.relevant])
        counted = replace(blank, statistics=blank.counted(rows.x, rows.labels))
        return [
            replace(
                counted,
                prior_scatter=prior.strength * prior.covariance,
                strength=np.array(prior.strength, float),
            ).refreshed()
            for prior in priors
        ]

    def _means(self) -> tuple[Float[Array, " classes"], Float[Array, "classes used"]]:
        count = self.statistics["count"] + LOC_STRENGTH
        return count, self.statistics["sums"] / count[:, None]


@pytree
class Linear(_Normal):
    """One covariance for all classes, centred on its own diagonal."""

    name = "linear"

    @classmethod
    def priors(cls, rows: Examples) -> list[Wishart]:
        _, diagonal = _within_classes(rows)
        return [Wishart(diagonal, share * len(diagonal)) for share in (0.1, 1, 5)]

    @classmethod
    def fit(cls, rows: Examples, priors: Sequence[Wishart]) -> list[tuple[Self, LeftOut]]:
        taken, own, fits = rows.taken, rows.indicators > 0, []
        for view in cls._fits(rows, priors):
            # Sherman and Morrison: the scatter loses `shrink` times the square of the row's residual.
            white, squares, count = rows.x @ view.whitening, view._squares(rows.x), view.count
            residual, stretch = white - view.loc[rows.y], count[rows.y] / (count[rows.y] - taken)
            shrink, leverage = taken * stretch, squares[own]
            along = (residual * white).sum(1, keepdims=True) - residual @ view.loc.T
            squares += (shrink / (1 - shrink * leverage))[:, None] * along**2
            squares[own] *= stretch**2
            left = _student(squares, count - taken[:, None] * own, view.df - taken[:, None], white.shape[1])
            fits.append((view, _softened(left)))
        return fits

    def counted(self, x: Array, labels: Labels) -> Statistics:
        x = product(x, self.selection)
        return {
            "count": labels.sum(0),
            "squares": product(x.T * labels.sum(1), x),
            "sums": product(labels.T, x),
        }

    def refreshed(self) -> Self:
        count, loc = self._means()
        root, _ = _whitening(self.statistics["squares"] - product(loc.T * count, loc) + self.prior_scatter)
        df = namespace(count).asarray(self.statistics["count"].sum() + self.strength)
        return replace(
            self, whitening=product(self.selection, root), loc=product(loc, root), count=count, df=df
        )

    @property
    def width(self) -> int:
        return sum(self.loc.shape)

    def _squares(self, x: Array) -> Float[Array, "rows classes"]:
        white = product(x, self.whitening)
        squares = (white**2).sum(1, keepdims=True) - 2 * product(white, self.loc.T) + (self.loc**2).sum(1)
        return squares.clip(0)

    def _log_density(self, squares: Array) -> Array:
        return _student(squares, self.count, self.df, self.loc.shape[1])

    def score(self, x: Array) -> Array:
        return _softened(self._log_density(self._squares(x)))

    def variance(self, x: Array) -> Array:
        squares = self._squares(x)
        return self.df * squares / self.count * _slope(self._log_density(squares)) ** 2


@pytree
class Quadratic(_Normal):
    """A covariance for each class, centred on the one that they share."""

    name = "quadratic"

    log_scale: Float[Array, " classes"]  # the logarithm of the t's normaliser

    @classmethod
    def why_not(cls, rows: Examples) -> str:
        width = int(rows.relevance.relevant.sum())
        if rows.num_classes * width**2 > MAX_SCATTER:
            return f"{rows.num_classes:,} classes of {width} features are too many"
        if len(rows) < rows.num_classes * width:
            return f"{len(rows):,} rows are too few for {rows.num_classes:,} classes of {width} features"
        return ""

    @classmethod
    def priors(cls, rows: Examples) -> list[Wishart]:
        scatter, diagonal = _within_classes(rows)
        width = len(diagonal)
        shared = (scatter + 0.3 * width * diagonal) / (rows.weight.sum() + 0.3 * width)
        return [Wishart(shared, share * width + 2) for share in (0.3, 1, 4)]

    @classmethod
    def fit(cls, rows: Examples, priors: Sequence[Wishart]) -> list[tuple[Self, LeftOut]]:
        y, taken, own, fits = rows.y, rows.taken, rows.indicators > 0, []
        for view in cls._fits(rows, priors):
            squares = np.vstack([view._squares(rows.x[some]) for some in row_chunks(len(rows), view.width)])
            count, df, width = view.count[y], view.df[y], view.loc.shape[1]
            left, stretch = view._log_density(squares), count / (count - taken)
            rest = 1 - taken * stretch * squares[own]  # the share of the determinant that stays
            left[own] = _student(squares[own] * stretch**2 / rest, count - taken, df - taken, width)
            left[own] += (
                view.log_scale[y] - _log_scale(df, width, 0) + _log_scale(df - taken, width, np.log(rest))
            )
            fits.append((view, _softened(left)))
        return fits

    def counted(self, x: Array, labels: Labels) -> Statistics:
        x = product(x, self.selection)
        if in_jax(x, labels):
            squares = product(x.T * labels.T[:, None], x)
        else:  # each class's own rows will do
            squares = np.stack([(x[own > 0].T * own[own > 0]) @ x[own > 0] for own in labels.T])
        return {"count": labels.sum(0), "squares": squares, "sums": product(labels.T, x)}

    def refreshed(self) -> Self:
        count, loc = self._means()
        scatters = self.statistics["squares"] - count[:, None, None] * loc[:, None] * loc[..., None]
        roots, log_dets = _whitening(scatters + self.prior_scatter)
        df = self.statistics["count"] + self.strength + 2
        return replace(
            self,
            whitening=product(self.selection, roots).swapaxes(0, 1).copy(),
            loc=product(loc[:, None], roots)[:, 0],
            count=count,
            df=df,
            log_scale=_log_scale(df, loc.shape[1], log_dets),
        )

    @property
    def width(self) -> int:
        return self.loc.size

    def _squares(self, x: Array) -> Float[Array, "rows classes"]:
        white = product(x, self.whitening.reshape(x.shape[1], -1)).reshape(x.shape[0], *self.loc.shape)
        white -= self.loc
        return (white * white).sum(2)

    def _log_density(self, squares: Array) -> Array:
        return _student(squares, self.count, self.df, self.loc.shape[1]) + self.log_scale

    def score(self, x: Array) -> Array:
        return _softened(self._log_density(self._squares(x)))

    def variance(self, x: Array) -> Array:
        squares = self._squares(x)
        distance = self.df * squares  # Mahalanobis's, squared
        of_covariance = ((distance - 1) ** 2 + self.loc.shape[1] - 1) / (2 * self.df)
        return (distance / self.count + of_covariance) * _slope(self._log_density(squares)) ** 2


def _within_classes(rows: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The pooled scatter, and a diagonal covariance that two rows of the whole spread keep from 0."""
    x, total = rows.x[:, rows.relevance.relevant], rows.weight.sum()
    sums = rows.labels.T @ x
    # Features are centred and bounded, so little cancels.
    scatter = (x.T * rows.weight) @ x - sums.T / (rows.class_counts + LOC_STRENGTH) @ sums
    return scatter, np.diag((np.diag(scatter) + 2 * rows.weight @ x**2 / total) / (total + 2) + 1e-6)


def _whitening(scatter: Float[Array, "*classes used used"]) -> tuple[Array, Float[Array, " *classes"]]:
    """W with W W' the inverse, and the log determinant."""
    xp = namespace(scatter)
    root = xp.linalg.cholesky(scatter)
    return xp.linalg.inv(root).swapaxes(-1, -2), 2 * xp.log(root.diagonal(0, -2, -1)).sum(-1)


def _student(squares: Array, count: Array, df: Array, width: int) -> Array:
    """The t's log density less `_log_scale`, from squared distances under the inverse scatter."""
    xp, sure = namespace(squares), count / (count + 1)
    return width / 2 * xp.log(sure) - (df + width) / 2 * xp.log1p(sure * squares)


def _log_scale(df: Array, width: int, log_det: Array) -> Array:
    return gammaln((df + width) / 2) - gammaln(df / 2) - log_det / 2


def _softened(log_density: Array) -> Array:
    """A class's lag behind the best one counts by its logarithm: no table's tails are really normal."""
    lag = log_density.max(1, keepdims=True) - log_density
    return -namespace(lag).log1p(lag)


def _slope(log_density: Array) -> Array:
    return namespace(log_density).exp(_softened(log_density))
