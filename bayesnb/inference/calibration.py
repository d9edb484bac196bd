"""What a pooled fit learns besides its terms' weights: offsets, scores for sets, and the pool's posterior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from bayesnb.inference.held_out import HeldOut
from bayesnb.numerics.functions import Array, namespace
from bayesnb.numerics.pytrees import label, pytree, static
from bayesnb.numerics.random import Random
from bayesnb.terms.term import Term
from bayesnb.terms.views.features import Features, places_of


@pytree
class Basis:
    """Functions of a row's features: a slope along each, and random Fourier features of one or three."""

    features: Features
    columns: tuple[int, ...] = static()
    slopes: Float[Array, " features"]
    frequencies: Float[Array, "features waves"]
    phases: Float[Array, " waves"]

    def __call__(self, x: Float[Array, "rows features"]) -> Float[Array, "rows basis"]:
        xp = namespace(x)
        waves = xp.cos(x @ self.frequencies.astype(x.dtype) + self.phases.astype(x.dtype))
        return xp.concatenate([x * self.slopes.astype(x.dtype), 2 * waves / len(self.phases) ** 0.5], 1)

    def of_cells(self, terms: Sequence[Term], cells: Sequence[Any]) -> Float[Array, "rows basis"]:
        """In float32, which errs far less than draws do."""
        x, _ = self.features(self.features.centred(cells, places_of(terms, self.columns)))
        return self(x.astype(np.float32))


@pytree
class Misfit:
    """How far each class's true log odds lie from the score: a Gaussian process, after the rows."""

    basis: Basis
    rotation: Float[Array, "basis basis"]  # to coefficients that are independent
    mean: Float[Array, "classes basis"]
    variance: Float[Array, "classes basis"]

    def faded(self, share: Array) -> Self:
        """Where the score has since learned from more rows, this share of what was seen of it is unsure."""
        mean = (1 - share) * self.mean
        return replace(self, mean=mean, variance=self.variance + self.mean**2 - mean**2)


@pytree
class PoolPosterior:
    """Laplace's approximation for `program.pool`, and the misfit that is too fine for any basis."""

    # The blocks whose weights it is about, by their place among those of all terms. With None, it is about
    # the calibrated score as a whole and the joint views.
    blocks: tuple[int, ...] | None = static()
    has_offsets: bool = static()
    precision: Float[Array, "free free"]  # of the weights, and then of any offsets
    misfit: Misfit | None
    nugget: Float[Array, ""]  # the variance of a row's own error in log odds
    relative: Float[Array, ""]  # the standard deviation of the log of a row's own temperature

    def scales(self, weights: Float[Array, " views"]) -> tuple[Array, Float[Array, " #classes"]]:
        """The standard deviations of a factor on all these weights, and of each offset."""
        of_factor = (1 + weights @ self.precision[: len(weights), : len(weights)] @ weights) ** -0.5
        if not self.has_offsets:
            return of_factor, np.zeros(1 if self.misfit is None else len(self.misfit.mean))
        # Only their differences matter, so one of the offsets is not free.
        offsets = self.precision.diagonal()[len(weights) :]
        return of_factor, ((1 - 1 / len(offsets)) / offsets) ** 0.5

    def shared_draws(
        self, terms: Sequence[Term], weights: Array, rng: Random, draws: int
    ) -> Callable[[Sequence[Any], Float[Array, "classes rows"]], Float[Array, "classes rows draws"]]:
        """From cells and their pooled evidence, to what the pool's doubt and the misfit add in each draw."""
        of_factor, of_offsets = self.scales(weights)
        factor = (of_factor * rng.standard_normal((draws,))).astype(np.float32)
        offsets = (of_offsets[:, None] * rng.standard_normal((len(of_offsets), draws))).astype(np.float32)
        coefficients = offsets[:, None]
        if misfit := self.misfit:
            normal = rng.standard_normal((*misfit.mean.shape, draws))
            drawn = misfit.rotation @ (misfit.mean[..., None] + misfit.variance[..., None] ** 0.5 * normal)
            coefficients = namespace(drawn).concatenate([coefficients, drawn.astype(np.float32)], 1)

        def draw(cells: Sequence[Any], evidence: Array) -> Array:
            xp = namespace(evidence)
            basis = xp.ones((evidence.shape[1], 1), np.float32)
            basis = xp.concatenate([basis, misfit.basis.of_cells(terms, cells)], 1) if misfit else basis
            total = evidence[..., None].astype(np.float32) * factor
            total += basis @ coefficients
            return total

        return draw

    def with_own_errors(self, scores: Float[Array, "classes rows draws"], rng: Random, rows: int) -> Array:
        """Scores with each row's own error, or with one `rows` the same for all.

        They are first stretched by MacKay's factor, so that the error leaves the mean probability as it was.
        """
        xp, normal = namespace(scores), rng.standard_normal((len(scores) + 1, rows, scores.shape[2]))
        factor = (1 + np.pi / 8 * self.nugget) ** 0.5 * xp.exp(self.relative * normal[-1])
        return scores * factor.astype(scores.dtype) + ((self.nugget / 2) ** 0.5 * normal[:-1]).astype(
            scores.dtype
        )


@pytree
class Calibration:
    offsets: Float[Array, " classes"]  # added to the log class probabilities
    posterior: PoolPosterior | None = None  # early files lack it
    # For conformal sets: a bounded sample of leave-one-out log p(y given x), with the rows' weights.
    scores: Float[np.ndarray, " rows"] = label(default=None)
    score_weights: Float[np.ndarray, " rows"] = label(default=None)
    held_out: HeldOut | None = label(default=None)  # the same rows, in full; early files lack it
