"""The pool's posterior: the curvature of its weights, and the misfit that held-out residuals show."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesnb.inference.calibration import Basis, Misfit, PoolPosterior
from bayesnb.inference.fit import Fit
from bayesnb.methods import Calibrated
from bayesnb.numerics.functions import Array, divide, in_jax, log_sum_exp, namespace
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.features import Design
from bayesnb.pooling.pool import FIXED, MAX_OFFSETS, Labels
from bayesnb.program import AMPLITUDES
from bayesnb.terms.term import Term

MAX_FEATURES, NUM_WAVES = 32, 64
MOST_PRECISE = 1e6  # which float32 can still solve beside the rest
# A row's own error has a standard deviation of 1 in log odds at so many rows. It falls as their cube root.
UNIT_ROWS = 400
RELATIVE = 0.45  # that of its log temperature there
WITH_JOINT_VIEWS = 0.75  # the share of both that those leave
PER_CORRELATION = 12.0  # the variance that the correlation of neighbours' residuals adds
MAX_NEIGHBOURS, NUM_NEIGHBOURS = 2000, 3


def view_keys(terms: Sequence[Term]) -> list[Hashable]:
    """For each block, what tells it from the others however the terms are regrouped."""
    return [
        (block.columns[0], None if term.generative else (type(block.family), vars(block.family).get("edges")))
        for term in terms
        for block in term.blocks
    ]


def own_errors(num_rows: Array, correlation: Array = 0.0, share: float = 1.0) -> dict[str, Array]:
    """A posterior's `nugget` and `relative`."""
    unit = (UNIT_ROWS / (num_rows + 1)) ** (1 / 3)
    return {
        "nugget": (share * unit) ** 2 + PER_CORRELATION * correlation,
        "relative": share * RELATIVE * unit**0.5,
    }


def with_smaller_errors(posterior: PoolPosterior, num_rows: Array) -> PoolPosterior:
    """With those of so many rows, if they are smaller. What the neighbours' correlation added stays."""
    relative = namespace(num_rows, posterior.relative).minimum(
        own_errors(num_rows)["relative"], posterior.relative
    )
    before, after = ((own / RELATIVE) ** 4 for own in (posterior.relative, relative))
    return replace(posterior, relative=relative, nugget=(posterior.nugget - before).clip(0) + after)


def posterior_of(learned: Learned, counted: Fit) -> PoolPosterior:
    fit, pool, misfit, correlation = learned.fit, learned.pool, None, 0.0
    blocks, kept = None, np.flatnonzero(np.append(True, pool.weights[1:] > 0))
    if pool.views:
        place = {key: j for j, key in enumerate(view_keys(fit.terms))}
        kept = np.array([j for j, key in enumerate(pool.views) if key in place])
        blocks = tuple(place[pool.views[j]] for j in kept.tolist())
    has_offsets = bool(pool.free[-1])
    # The weights may have been tempered since.
    factor = max(fit.pool_weights(blocks).sum() / max(pool.weights.sum(), FIXED), FIXED)
    precision = pool.precision(kept, has_offsets) / factor**2
    excess = (precision.diagonal() / MOST_PRECISE).clip(1) ** 0.5
    if 1 < fit.num_classes <= MAX_OFFSETS and (residuals := Residuals.of(learned, counted)):
        misfit, correlation = residuals.misfit, float(residuals.correlation)
    return PoolPosterior(
        blocks=blocks,
        has_offsets=has_offsets,
        precision=precision / np.outer(excess, excess),
        misfit=misfit,
        **own_errors(learned.validation.weight.sum(), correlation, WITH_JOINT_VIEWS if blocks is None else 1),
    )


@dataclass(frozen=True, eq=False)
class Residuals:
    """What held-out probabilities leave of some rows' labels, on the host or under a trace."""

    design: Design
    gain: Float[Array, " columns"]  # of each of the schema's, by itself
    labels: Labels
    proba: Float[Array, "classes rows"]
    units: np.ndarray  # rows with the same number are one row, or one group
    seed: int

    @classmethod
    def of(cls, learned: Learned, counted: Fit) -> "Residuals | None":
        sample, seed = learned.validation, cast(Calibrated, counted.method).seed
        if (design := Design.of(learned, sample, MAX_FEATURES, seed)) is None:
            return None
        labels, units = sample.labels(counted), sample.positions if sample.groups is None else sample.groups
        return cls(design, learned.gain, labels, np.exp(labels.log_proba(learned.held_out)), units, seed)

    @cached_property
    def scale(self) -> Float[Array, " features"]:
        """Greater for the features that tell more, and of length 1."""
        scale = (self.gain[self.design.columns][self.design.features.column].clip(0) + 1) ** 0.25
        return scale / (scale @ scale) ** 0.5

    @cached_property
    def basis(self) -> Basis:
        """Half the waves run along one feature, and the others along three."""
        xp, rng = namespace(self.scale), np.random.default_rng([self.seed, 3])
        keys = -xp.log(self.scale[:, None] ** 2) - rng.gumbel(size=(len(self.scale), NUM_WAVES))
        rank, is_single = keys.argsort(0).argsort(0), np.arange(NUM_WAVES) % 2 == 0
        return Basis(
            features=self.design.features,
            columns=tuple(self.design.columns.tolist()),
            slopes=self.scale,
            frequencies=rng.normal(size=rank.shape) * xp.where(is_single, 1.5 * (rank < 1), rank < 3),
            phases=rng.uniform(0, 2 * np.pi, NUM_WAVES),
        )

    @property
    def misfit(self) -> Misfit:
        """One Newton step from no misfit, averaged over the amplitudes by their Laplace evidence.

        Each class's curvature is taken as a multiple of their sum, so that one rotation serves all.
        """
        x, proba, num_classes = self.basis(self.design.x), self.proba, len(self.proba)
        curvature = proba * (1 - proba) * self.labels.weight * num_classes / (num_classes - 1) + 1e-12
        xp, (values, rotation) = namespace(x), self._principal((x.T * curvature.sum(0)) @ x)
        gradient = (self.labels.observed - proba * self.labels.weight) @ x @ rotation * (values > 0)
        prior = np.reshape(AMPLITUDES, (-1, 1, 1)) ** 2 / 2
        variance = 1 / (1 / prior + xp.outer(curvature.sum(1) / curvature.sum(), values))
        log_evidence = (gradient**2 * variance + xp.log(variance / prior)).sum((1, 2)) / 2
        log_odds = log_evidence * (1 - 1 / num_classes)
        variance = xp.tensordot(xp.exp(log_odds - log_sum_exp(log_odds, 0)), variance, 1)
        return Misfit(basis=self.basis, rotation=rotation, mean=gradient * variance, variance=variance)

    def _principal(self, gram: Array) -> tuple[Array, Array]:
        """Its eigenvalues and vectors. Those past a third of the rows would give the rows away."""
        xp = namespace(gram)
        values, vectors = (own[..., ::-1] for own in xp.linalg.eigh(gram))
        vectors *= xp.sign(np.arange(1, len(gram) + 1) @ vectors)  # so that rounding changes no draw
        kept = (np.arange(len(gram)) < len(np.unique(self.units)) // 3) & (values > 1e-6 * values[0])
        others = np.random.default_rng(self.seed).normal(size=gram.shape)
        return values * kept, xp.linalg.qr(xp.where(kept, vectors, others))[0]

    @property
    def correlation(self) -> Array:
        """That of the residuals of near rows, which shows misfit of any shape. Chance is discounted."""
        some = slice(None, None, -(-len(self.units) // MAX_NEIGHBOURS))
        x, proba, weight = self.design.x[some] * self.scale, self.proba[:, some].T, self.labels.weight[some]
        if len(x) <= NUM_NEIGHBOURS:
            return 0.0
        xp, are_one = namespace(x), self.units[some, None] == self.units[some]
        nearest = _nearest(x, are_one)
        residuals = divide(self.labels.observed[:, some], weight).T - proba
        weight = weight[:, None] * weight[nearest] * ~xp.take_along_axis(xp.asarray(are_one), nearest, 1)
        products, most = (
            weight * xp.einsum("rc,rnc->rn", own, own[nearest])
            for own in (residuals, (proba * (1 - proba)) ** 0.5)
        )
        found, error = products.sum().clip(0), (2 * (products**2).sum()) ** 0.5  # most pairs count twice
        return divide(found**2, (found + error) * most.sum()).clip(max=1)


def _nearest(x: Array, barred: Bool[np.ndarray, "rows rows"]) -> Int[Array, "rows neighbours"]:
    distances = (-2 * x) @ x.T
    distances += (x**2).sum(1) + 1e-9 * np.linspace(0, 1, len(x))  # so that rounding breaks no tie
    if in_jax(x):
        return jax.lax.top_k(-jnp.where(barred, np.inf, distances), NUM_NEIGHBOURS)[1]
    distances[barred] = np.inf
    nearest = np.empty((len(x), NUM_NEIGHBOURS), int)
    for own in nearest.T:  # in a third of the time of a partition
        own[:] = distances.argmin(1)
        distances[np.arange(len(x)), own] = np.inf
    return nearest
