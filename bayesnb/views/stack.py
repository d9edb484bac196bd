"""The joint views of a stacked fit, with their weights. They score the cells that the terms have read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesnb.densities.base import MANY_ROWS
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, in_jax
from bayesnb.numerics.pytrees import label, pytree, static
from bayesnb.views.base import View, product
from bayesnb.views.features import Features, Places

Parts = Sequence[Any] | Mapping[int, Any]  # the cells of each term, by its position


@pytree
class Stack:
    """A view of the features counts by the share of their salience that the row has cells for."""

    views: tuple[View, ...]
    weight: Float[Array, " views"]
    sources: tuple[int | None, ...] = static()  # the term whose counts each view reads; None for features
    features: Features | None
    salience: Float[Array, " features"]  # adds up to 1
    places: Places = static()

    # For `summary`
    calibrated_weight: float = label(default=1.0)  # already in the terms' weights
    notes: tuple[tuple[str, str], ...] = label(default=())  # each view asked for, and what it left out

    @property
    def terms(self) -> set[int]:
        """The positions of those whose cells it needs."""
        return {term for term in self.sources if term is not None} | {term for term, _ in self.places}

    def scaled(self, factor: float) -> "Stack":
        return replace(self, weight=factor * self.weight, calibrated_weight=factor * self.calibrated_weight)

    def listed(self) -> list[tuple[str, float, str]]:
        """The name, weight and note of the calibrated score, and of each view that was asked for."""
        lines = [("calibrated", self.calibrated_weight, "")]
        for name, note in self.notes:
            own = [
                float(weight)
                for view, weight in zip(self.views, self.weight, strict=True)
                if view.name == name
            ]
            lines += [(name, weight, note) for weight in own or [0.0]]
        return lines

    def by_view(self, parts: Parts) -> list[Float[Array, "rows classes"]]:
        """Each view's weighted score."""
        return [weight * in_tiles(view.score, x, view.width) for view, x, weight in self._inputs(parts)]

    def draw(self, parts: Parts, rng: Any, draws: int) -> Float[np.ndarray, "classes rows draws"] | int:
        """On the host: draws of the views' total, from a normal with each view's own doubt."""
        if not self.views:
            return 0
        variance = sum(
            weight**2 * in_tiles(view.variance, x, view.width) for view, x, weight in self._inputs(parts)
        )
        mean, spread = np.transpose(sum(self.by_view(parts))), np.sqrt(variance).T
        return mean[..., None] + spread[..., None] * rng.standard_normal((*mean.shape, draws))

    def _inputs(self, parts: Parts) -> list[tuple[View, Any, Array]]:
        """Each view, what it reads, and its weight in each row."""
        inputs: dict[int | None, tuple[Any, Array]] = {term: (parts[term], 1) for term in self.terms}
        if self.features is not None:
            x, present = self.features(self.features.centred(parts, self.places))
            inputs[None] = x, product(present.astype(x.dtype), self.salience[:, None])
        return [
            (view, inputs[source][0], self.weight[j] * inputs[source][1])
            for j, (view, source) in enumerate(zip(self.views, self.sources, strict=True))
        ]


def in_tiles(score: Callable[[Any], Array], x: Any, width: int) -> Array:
    """A few rows at a time, since a view may hold a number for each row and training row."""
    if not in_jax(*jax.tree.leaves(x)):
        return np.concatenate([score(x[rows]) for rows in row_chunks(x.shape[0], width)])
    # Under `jax.export` the number of rows may be a symbol.
    if not in_jax(x) or not isinstance(x.shape[0], int) or len(x) <= MANY_ROWS:
        return score(x)
    tiles = jnp.pad(x, ((0, -len(x) % MANY_ROWS), (0, 0))).reshape(-1, MANY_ROWS, x.shape[1])
    scores = jax.lax.map(jax.checkpoint(score), tiles)
    return scores.reshape(-1, scores.shape[-1])[: len(x)]
