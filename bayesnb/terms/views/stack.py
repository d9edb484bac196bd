"""The joint views of a stacked fit, with their weights. They score the cells that the terms have read."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from bayesnb.families.density import MANY_ROWS
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import Array, divide, in_jax, namespace, product
from bayesnb.numerics.pytrees import label, pytree, static
from bayesnb.terms.term import Term
from bayesnb.terms.views.base import Labels, Statistics, View, sums_at
from bayesnb.terms.views.features import Features, Places, places_of
from bayesnb.terms.views.process import Words

Parts = Sequence[Any] | Mapping[int, Any]  # the cells of each term, by its position


@pytree
class Stack:
    """The terms leave a missing cell out exactly, and a view can only guess it.

    So as a row loses cells, the views of the features fade, and the terms return to their calibrated weights.
    """

    views: tuple[View, ...]
    weight: Float[Array, " views"]
    sources: tuple[int | None, ...] = static()  # the term whose counts each view reads; None for features
    features: Features | None
    places: Places = static()
    importance: Float[Array, " features"]  # adds up to 1
    fallback: Float[Array, ""]  # what the terms gain, in units of their weights, in a row with no features
    # A user's weight of 1, in the weights of the views' sample. Files of format 2 have none.
    rate: Float[Array, " classes"]
    fitted: Float[Array, ""]  # the share of the first fit's rows that is in the statistics
    calibrated_weight: float = 1.0  # already in the terms' weights
    notes: tuple[tuple[str, str], ...] = label(default=())  # each view asked for, and what it left out

    @property
    def terms(self) -> set[int]:
        """The positions of those whose cells it needs."""
        return {term for term in self.sources if term is not None} | {term for term, _ in self.places}

    def scaled(self, factor: float) -> "Stack":
        return replace(self, weight=factor * self.weight, calibrated_weight=factor * self.calibrated_weight)

    def listed(self) -> list[tuple[str, float, str]]:
        """The name, weight and note of the calibrated score, and of each view that was asked for."""
        lines, pairs = (
            [("calibrated", float(self.calibrated_weight), "")],
            list(zip(self.views, self.weight, strict=True)),
        )
        for name, note in self.notes:
            weights = [float(weight) for view, weight in pairs if view.name == name]
            lines += [(name, weight, note) for weight in weights or [0.0]]
        return lines

    def boost(self, parts: Parts) -> Float[Array, "rows 1"] | float:
        """What the terms' evidence is multiplied by: 1 in a row with all its cells."""
        if self.features is None:
            return 1.0
        present = self.features.present(self.features.centred(parts, self.places))
        return 1 + self.fallback * (1 - completeness(present, self.importance))

    def boosted(self, joint: Array, log_prior: Array, parts: Parts) -> Float[Array, "*any rows last"]:
        """The log prior plus the terms' evidence, once that is boosted. What was ruled out stays so."""
        xp = namespace(joint)
        possible = xp.isfinite(joint)
        return joint + (self.boost(parts) - 1) * (
            xp.where(possible, joint, 0) - xp.where(possible, log_prior, 0)
        )

    def total(self, joint: Array, log_prior: Array, parts: Parts) -> Float[Array, "rows classes"]:
        """The whole score, given the log prior plus the terms' evidence."""
        return sum(self.by_view(parts), self.boosted(joint, log_prior, parts))

    def by_view(self, parts: Parts) -> list[Float[Array, "rows classes"]]:
        """Each view's weighted score."""
        return [weight * in_tiles(view.score, x, view.width) for view, x, weight in self._inputs(parts)]

    def by_column(self, parts: Parts) -> Float[np.ndarray, "columns rows classes"]:
        """On the host: the weighted views of the features, split among the columns at `places`.

        These are Shapley values, over two orders in which the cells leave their columns' means: by
        importance, and the reverse. That is exact where no more than two columns act together. What the
        views say at the means is shared by importance among the cells that are present, as their weight is.
        """
        features = cast(Features, self.features)
        x, present = features(features.centred(parts, self.places))
        views = [(view, weight) for view, _, weight in self._inputs(parts) if not view.reads_counts]

        def total(columns: np.ndarray) -> Any:
            some = features.filled(x * present * np.isin(features.column, columns), present)
            return sum(weight * in_tiles(view.score, some, view.width) for view, weight in views)

        order = np.bincount(features.column, self.importance).round(9).argsort(kind="stable")
        at_means, shares = (
            total(order[:0]),
            sums_at(features.column, (present * self.importance).T, len(order)),
        )
        values = divide(shares, shares.sum(0))[..., None] * at_means
        for path in (order, order[::-1]):
            before = at_means
            for step, column in enumerate(path, 1):
                after = total(path[:step])
                values[column] += (after - before) / 2
                before = after
        return values

    def by_entry(self, term: int, x: Any) -> Float[np.ndarray, "entries classes"] | int:
        """On the host: the weighted views of this term's counts, split among its stored entries."""
        views = zip(self.views, self.sources, self.weight, strict=True)
        return sum(weight * cast(Words, view).by_entry(x) for view, source, weight in views if source == term)

    def draw(self, parts: Parts, rng: Any, draws: int) -> Float[Array, "classes rows draws"] | int:
        """Normal draws of the views' total. They saw the same rows, so they err together."""
        if not (inputs := self._inputs(parts)):
            return 0
        mean: Any = sum(w * in_tiles(view.score, x, view.width) for view, x, w in inputs)
        spread: Any = sum(w * in_tiles(view.variance, x, view.width) ** 0.5 for view, x, w in inputs)
        return mean.T[..., None] + spread.T[..., None] * rng.standard_normal((*mean.T.shape, draws))

    def _inputs(self, parts: Parts) -> list[tuple[View, Any, Array]]:
        """Each view, what it reads, and its weight in each row. One that cannot forget fades instead."""
        inputs: dict[int | None, tuple[Any, Array]] = {term: (parts[term], 1) for term in self.terms}
        if self.features is not None:
            x, present = self.features(self.features.centred(parts, self.places))
            inputs[None] = x, completeness(present, self.importance)
        weights = (
            own if view.statistics else own * self.fitted.clip(max=1)
            for view, own in zip(self.views, self.weight, strict=True)
        )
        return [
            (view, inputs[source][0], weight * inputs[source][1])
            for view, source, weight in zip(self.views, self.sources, weights, strict=True)
        ]

    # More rows. Features, points, splits and weights stay as they are, and so cells only gain rows.

    def counted(self, parts: Parts, labels: Labels) -> Self:
        """With the statistics of these rows alone.

        A row with a gap is passed over, since a view would learn from its fill where the gaps were.
        """
        if self.features is None or not self.views:
            return self.reweighted(0.0)
        x, present = self.features(self.features.centred(parts, self.places))
        labels = labels * self.rate * present.all(1, keepdims=True)
        return self.with_statistics([view.counted(x, labels) for view in self.views], 0 * self.fitted)

    @property
    def statistics(self) -> list[Statistics]:
        return [view.statistics for view in self.views]

    def with_statistics(self, statistics: Sequence[Statistics], fitted: Array) -> Self:
        """It scores by them once it is `refreshed`."""
        views = tuple(replace(view, statistics=own) for view, own in zip(self.views, statistics, strict=True))
        return replace(self, views=views, fitted=namespace(fitted).asarray(fitted))

    def __add__(self, other: Self) -> Self:
        both = jax.tree.map(operator.add, self.statistics, other.statistics)
        return self.with_statistics(both, self.fitted + other.fitted)

    def reweighted(self, factor: Array) -> Self:
        return self.with_statistics(
            jax.tree.map(lambda own: own * factor, self.statistics), self.fitted * factor
        )

    def refreshed(self) -> Self:
        return replace(self, views=tuple(view.refreshed() for view in self.views))

    def differs_from(self, other: Self) -> Bool[Array, ""]:
        """Whether they come from different fits, which their weights show. The shapes must be the same."""
        return (abs(self.weight - other.weight) > 1e-6 * self.weight).any()

    def less(self, centres: Mapping[int, Array]) -> Self:
        """For cells from which these centres, of some terms, have been taken."""
        if self.features is None:
            return self
        steps = [
            centres[term][np.array(cells)] if term in centres else np.zeros(len(cells), np.float32)
            for term, cells in self.places
        ]
        high = self.features.high - namespace(*steps).concatenate(steps)
        return replace(self, features=replace(self.features, high=high))

    def realigned(self, before: Sequence[Term], after: Sequence[Term]) -> Self:
        """For terms that have more levels or words, and so may be in another order."""
        if (features := self.features) is not None:
            columns = [before[term].columns[cell] for term, cells in self.places for cell in cells]
            features = features.recoded(columns, before, after)
            stack = replace(self, features=features, places=places_of(after, columns))
        else:
            stack = self
        place = {term.columns[0]: k for k, term in enumerate(after) if term.generative}
        sources = tuple(None if k is None else place[before[k].columns[0]] for k in self.sources)
        views = tuple(
            view
            if old is None or new is None
            else cast(Words, view).realigned(before[old].first, after[new].first)
            for view, old, new in zip(self.views, self.sources, sources, strict=True)
        )
        return replace(stack, views=views, sources=sources)


def completeness(present: Array, importance: Array) -> Float[Array, "rows 1"]:
    """The share of all pairs of features, by importance, that a row has both cells for."""
    return (1 - product((~present).astype(importance.dtype), importance[:, None])) ** 2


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
