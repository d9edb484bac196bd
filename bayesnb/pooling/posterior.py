"""The pool's posterior: the curvature of its weights, and the misfit that held-out residuals show."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.inference.calibration import Basis, Misfit, PoolPosterior
from bayesnb.inference.fit import Fit
from bayesnb.methods import Calibrated
from bayesnb.numerics.functions import Array
from bayesnb.pooling.crossfit import Learned
from bayesnb.pooling.features import Design
from bayesnb.pooling.pool import FIXED, MAX_OFFSETS, Labels, Pooled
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


def own_errors(num_rows: Array, correlation: float = 0.0, share: float = 1.0) -> dict[str, Array]:
    """A posterior's `nugget` and `relative`."""
    unit = (UNIT_ROWS / (num_rows + 1)) ** (1 / 3)
    return {
        "nugget": (share * unit) ** 2 + PER_CORRELATION * correlation,
        "relative": share * RELATIVE * unit**0.5,
    }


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
        misfit, correlation = residuals.misfit, residuals.correlation
    return PoolPosterior(
        blocks=blocks,
        has_offsets=has_offsets,
        precision=precision / np.outer(excess, excess),
        misfit=misfit,
        **own_errors(learned.validation.weight.sum(), correlation, WITH_JOINT_VIEWS if blocks is None else 1),
    )


@dataclass(frozen=True, eq=False)
class Residuals:
    """What held-out probabilities leave of some rows' labels."""

    design: Design
    scale: Float[np.ndarray, " features"]  # greater for those that tell more, and of length 1
    labels: Labels
    proba: Pooled
    units: np.ndarray  # rows with the same number are one row, or one group
    seed: int

    @classmethod
    def of(cls, learned: Learned, counted: Fit) -> "Residuals | None":
        sample, seed = learned.validation, cast(Calibrated, counted.method).seed
        if (design := Design.of(learned, sample, MAX_FEATURES, seed)) is None:
            return None
        scale = (learned.gain[design.columns][design.features.column].clip(0) + 1) ** 0.25
        labels, units = sample.labels(counted), sample.positions if sample.groups is None else sample.groups
        proba = np.exp(labels.log_proba(learned.held_out))
        return cls(design, scale / np.linalg.norm(scale), labels, proba, units, seed)

    @cached_property
    def basis(self) -> Basis:
        """Half the waves run along one feature, and the others along three."""
        rng, width = np.random.default_rng([self.seed, 3]), len(self.scale)
        rank = (-np.log(self.scale[:, None] ** 2) - rng.gumbel(size=(width, NUM_WAVES))).argsort(0).argsort(0)
        is_single = np.arange(NUM_WAVES) % 2 == 0
        return Basis(
            features=self.design.features,
            columns=tuple(self.design.columns.tolist()),
            slopes=self.scale,
            frequencies=rng.normal(size=rank.shape) * np.where(is_single, 1.5 * (rank < 1), rank < 3),
            phases=rng.uniform(0, 2 * np.pi, NUM_WAVES),
        )

    @property
    def misfit(self) -> Misfit:
        """One Newton step from no misfit, averaged over the amplitudes by their Laplace evidence.

        Each class's curvature is taken as a multiple of their sum, so that one rotation serves all.
        """
        x, proba, num_classes = self.basis(self.design.x), self.proba, len(self.proba)
        curvature = proba * (1 - proba) * self.labels.weight * num_classes / (num_classes - 1) + 1e-12
        values, rotation = self._principal((x.T * curvature.sum(0)) @ x)
        gradient = (self.labels.observed - proba * self.labels.weight) @ x @ rotation * (values > 0)
        prior = np.reshape(AMPLITUDES, (-1, 1, 1)) ** 2 / 2
        variance = 1 / (1 / prior + np.outer(curvature.sum(1) / curvature.sum(), values))
        log_evidence = (gradient**2 * variance + np.log(variance / prior)).sum((1, 2)) / 2
        variance = np.tensordot(special.softmax(log_evidence * (1 - 1 / num_classes)), variance, 1)
        return Misfit(basis=self.basis, rotation=rotation, mean=gradient * variance, variance=variance)

    def _principal(self, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its eigenvalues and vectors. Those past a third of the rows would give the rows away."""
        values, vectors = (own[..., ::-1] for own in np.linalg.eigh(gram))
        vectors *= np.sign(np.arange(1, len(gram) + 1) @ vectors)  # so that rounding changes no draw
        kept = min(len(np.unique(self.units)) // 3, int((values > 1e-6 * values[0]).sum()))
        others = np.random.default_rng(self.seed).normal(size=(len(gram), len(gram) - kept))
        return values * (np.arange(len(gram)) < kept), np.linalg.qr(np.c_[vectors[:, :kept], others])[0]

    @property
    def correlation(self) -> float:
        """That of the residuals of near rows, which shows misfit of any shape. Chance is discounted."""
        some = slice(None, None, -(-len(self.units) // MAX_NEIGHBOURS))
        x, proba, units = self.design.x[some] * self.scale, self.proba[:, some].T, self.units[some]
        if len(x) <= NUM_NEIGHBOURS:
            return 0.0
        distances = (-2 * x) @ x.T
        distances += (x**2).sum(1) + 1e-9 * np.linspace(0, 1, len(x))  # so that rounding breaks no tie
        distances[units[:, None] == units] = np.inf
        nearest = np.empty((len(x), NUM_NEIGHBOURS), int)
        for own in nearest.T:  # in a third of the time of a partition
            own[:] = distances.argmin(1)
            distances[np.arange(len(x)), own] = np.inf
        weight = self.labels.weight[some]
        weight = weight[:, None] * weight[nearest] * (units[:, None] != units[nearest])
        residuals = (self.labels.y[some, None] == np.arange(proba.shape[1])) - proba
        products, most = (
            weight * np.einsum("rc,rnc->rn", own, own[nearest])
            for own in (residuals, (proba * (1 - proba)) ** 0.5)
        )
        found, error = products.sum(), np.sqrt(2 * (products**2).sum())  # most pairs count twice
        return float(min(found**2 / (found + error) / most.sum(), 1)) if found > 0 else 0.0
