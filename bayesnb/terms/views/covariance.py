"""Normal classes, with one covariance for all or one for each, under a normal-inverse-Wishart prior.

A class's predictive is a multivariate t. Leaving a row out changes a scatter matrix by rank one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from scipy import linalg

from bayesnb.numerics.chunks import one_blas_thread
from bayesnb.numerics.functions import Array, gammaln, namespace
from bayesnb.numerics.pytrees import pytree
from bayesnb.terms.views.base import LeftOut, Points, Salience, View, product

LOC_STRENGTH = 1.0  # rows at the centre of all classes
MAX_SCATTER = 2**20  # classes x features², which a row's prediction takes in products


@dataclass(frozen=True, eq=False)
class Wishart:
    used: Bool[np.ndarray, " features"]
    covariance: Float[np.ndarray, "used used"]
    strength: float  # in rows


@pytree
class Linear(View):
    """One covariance for all classes, centred on its own diagonal."""

    name = "linear"

    whitening: Float[Array, "features used"]
    loc: Float[Array, "classes used"]  # whitened
    count: Float[Array, " classes"]  # the rows behind each `loc`
    df: Float[Array, ""]

    @classmethod
    def priors(cls, rows: Points, salience: Salience) -> list[Wishart]:
        _, diagonal = _within_classes(rows, salience.relevant)
        return [Wishart(salience.relevant, diagonal, share * len(diagonal)) for share in (0.1, 1, 5)]

    @classmethod
    def fit(cls, rows: Points, priors: Sequence[Wishart]) -> list[tuple[Self, LeftOut]]:
        x, count, loc = _means(rows, priors[0].used)
        scatter, taken, own = _scatter(x, rows.weight, loc, count), rows.weight - rows.twins, rows.labels > 0
        fits = []
        for prior in priors:
            root, _ = _whitening(scatter + prior.strength * prior.covariance)
            view = cls(
                whitening=_on_all_features(root, prior.used),
                loc=loc @ root,
                count=count,
                df=np.asarray(rows.weight.sum() + prior.strength),
            )
            # Sherman and Morrison: the scatter loses `shrink` times the square of the row's residual.
            white, squares = x @ root, view._squares(rows.x)
            residual, stretch = white - view.loc[rows.y], count[rows.y] / (count[rows.y] - taken)
            shrink, leverage = taken * stretch, squares[own]
            along = (residual * white).sum(1, keepdims=True) - residual @ view.loc.T
            squares += (shrink / (1 - shrink * leverage))[:, None] * along**2
            squares[own] *= stretch**2
            left = _student(squares, count - taken[:, None] * own, view.df - taken[:, None], len(root))
            fits.append((view, _softened(left)))
        return fits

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

    def variance(self, x: np.ndarray) -> np.ndarray:
        squares = self._squares(x)
        return self.df * squares / self.count * _slope(self._log_density(squares)) ** 2


@pytree
class Quadratic(View):
    """A covariance for each class, centred on the one that they share."""

    name = "quadratic"

    whitening: Float[Array, "features classes used"]
    loc: Float[Array, "classes used"]  # whitened
    count: Float[Array, " classes"]
    df: Float[Array, " classes"]
    log_scale: Float[Array, " classes"]  # the logarithm of the t's normaliser

    @classmethod
    def objection(cls, rows: Points, salience: Salience) -> str:
        width = int(salience.relevant.sum())
        if rows.num_classes * width**2 > MAX_SCATTER:
            return f"{rows.num_classes:,} classes of {width} features are too many"
        if len(rows) < rows.num_classes * width:
            return f"{len(rows):,} rows are too few for {rows.num_classes:,} classes of {width} features"
        return ""

    @classmethod
    def priors(cls, rows: Points, salience: Salience) -> list[Wishart]:
        scatter, diagonal = _within_classes(rows, salience.relevant)
        width = len(diagonal)
        shared = (scatter + 0.3 * width * diagonal) / (rows.weight.sum() + 0.3 * width)
        return [Wishart(salience.relevant, shared, share * width + 2) for share in (0.3, 1, 4)]

    @classmethod
    def fit(cls, rows: Points, priors: Sequence[Wishart]) -> list[tuple[Self, LeftOut]]:
        x, count, loc = _means(rows, priors[0].used)
        members = [rows.y == c for c in range(rows.num_classes)]
        scatters = [_scatter(x[m], rows.weight[m], loc[[c]], count[[c]]) for c, m in enumerate(members)]
        y, taken, own, width = rows.y, rows.weight - rows.twins, rows.labels > 0, x.shape[1]
        fits = []
        for prior in priors:
            pairs = [_whitening(scatter + prior.strength * prior.covariance) for scatter in scatters]
            roots, log_dets = map(np.array, zip(*pairs, strict=True))
            df = rows.class_counts + prior.strength + 2
            view = cls(
                whitening=_on_all_features(roots.swapaxes(0, 1), prior.used),
                loc=np.einsum("cf,cfu->cu", loc, roots),
                count=count,
                df=df,
                log_scale=_log_scale(df, width, log_dets),
            )
            squares = np.stack(
                [(((x - at) @ root) ** 2).sum(1) for at, root in zip(loc, roots, strict=True)], 1
            )
            left, stretch = view._log_density(squares), count[y] / (count[y] - taken)
            rest = 1 - taken * stretch * squares[own]  # the share of the determinant that stays
            left[own] = _student(squares[own] * stretch**2 / rest, count[y] - taken, df[y] - taken, width)
            left[own] += _log_scale(df[y] - taken, width, log_dets[y] + np.log(rest))
            fits.append((view, _softened(left)))
        return fits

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

    def variance(self, x: np.ndarray) -> np.ndarray:
        squares = self._squares(x)
        distance = self.df * squares  # Mahalanobis's, squared
        of_covariance = ((distance - 1) ** 2 + self.loc.shape[1] - 1) / (2 * self.df)
        return (distance / self.count + of_covariance) * _slope(self._log_density(squares)) ** 2


def _means(
    rows: Points, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Float[np.ndarray, "classes used"]]:
    """The features in use, and each class's strength and posterior mean."""
    x, count = rows.x[:, used], rows.class_counts + LOC_STRENGTH
    return x, count, (rows.labels.T * rows.weight) @ x / count[:, None]


def _scatter(x: np.ndarray, weight: np.ndarray, loc: np.ndarray, count: np.ndarray) -> np.ndarray:
    """About the classes' means. Features are centred and bounded, so little cancels."""
    return (x.T * weight) @ x - (loc.T * count) @ loc


def _within_classes(rows: Points, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pooled scatter, and a diagonal covariance that two rows of the whole spread keep from 0."""
    x, count, loc = _means(rows, used)
    scatter, total = _scatter(x, rows.weight, loc, count), rows.weight.sum()
    return scatter, np.diag((np.diag(scatter) + 2 * rows.weight @ x**2 / total) / (total + 2) + 1e-6)


@one_blas_thread()
def _whitening(scatter: np.ndarray) -> tuple[np.ndarray, float]:
    """W with W W' the inverse, and the log determinant."""
    root = linalg.cholesky(scatter)
    return linalg.lapack.dtrtri(root)[0], 2 * np.log(np.diag(root)).sum()


def _on_all_features(whitening: np.ndarray, used: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(used), *whitening.shape[1:]))
    padded[used] = whitening
    return padded


def _student(squares: Array, count: Array, df: Array, width: int) -> Array:
    """The t's log density less `_log_scale`, from squared distances under the inverse scatter."""
    xp, sure = namespace(squares), count / (count + 1)
    return width / 2 * xp.log(sure) - (df + width) / 2 * xp.log1p(sure * squares)


def _log_scale(df: np.ndarray, width: int, log_det: np.ndarray) -> np.ndarray:
    return gammaln((df + width) / 2) - gammaln(df / 2) - log_det / 2


def _softened(log_density: Array) -> Array:
    """A class's lag behind the best one counts by its logarithm: no table's tails are really normal."""
    lag = log_density.max(1, keepdims=True) - log_density
    return -namespace(lag).log1p(lag)


def _slope(log_density: np.ndarray) -> np.ndarray:
    return np.exp(_softened(log_density))
