"""What `Hurdle` and `Timestamp` share: a cell is cut into pieces, and each piece has a conjugate family."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from numpyro import handlers

from bayesnb.families.belief import Belief, BroadcastingBelief, Parameters, Spread, Statistics
from bayesnb.families.conjugate import Broadcasting, Conjugate, Scorer, across
from bayesnb.families.density import Density, rows_of
from bayesnb.methods import Method
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.functions import Array, namespace, weigh
from bayesnb.numerics.pytrees import pytree
from bayesnb.numerics.random import Random


def of_piece(piece: str, named: dict[str, Any]) -> dict[str, Any]:
    """One piece's statistics or parameters, under its family's own names."""
    return {name.removeprefix(f"{piece}_"): a for name, a in named.items() if name.startswith(f"{piece}_")}


def joined(by_piece: dict[str, Any]) -> dict[str, Any]:
    return {f"{piece}_{name}": a for piece, named in by_piece.items() for name, a in named.items()}


@dataclass(frozen=True, eq=False)
class Independent(BroadcastingBelief):
    """A belief for each piece."""

    pieces: dict[str, Belief]
    used: dict[str, Array]  # 0 where a piece is masked, as its family would mask such a column; else 1

    def update(self, statistics: Statistics) -> Self:
        return type(self)(
            {piece: own.update(of_piece(piece, statistics)) for piece, own in self.pieces.items()},
            {piece: used + 0 * statistics["count"] for piece, used in self.used.items()},
        )

    def log_normalizer(self) -> Array:
        return sum(self.used[piece] * own.log_normalizer() for piece, own in self.pieces.items())

    def point(self) -> Parameters:
        return joined({piece: own.point() for piece, own in self.pieces.items()})

    def sites(self, shape: tuple[int, ...]) -> Parameters | None:
        if any(type(own).sites is Belief.sites for own in self.pieces.values()):
            return None
        return joined({piece: _scoped(piece, own.sites)(shape) for piece, own in self.pieces.items()})

    def draw(self, rng: Random, size: tuple[int, ...]) -> Parameters:
        return joined({piece: own.draw(rng, size) for piece, own in self.pieces.items()})

    def spreads(self) -> dict[str, Spread] | None:
        each = {piece: own.spreads() for piece, own in self.pieces.items()}
        return joined(each) if all(each.values()) else None

    def strength(self, parameter: str) -> Array:
        piece, _, name = parameter.partition("_")
        return self.pieces[piece].strength(name)


def _scoped(piece: str, function: Callable[..., Any]) -> Any:
    return handlers.scope(function, prefix=piece, divider="_")


class Composite(Broadcasting):
    """The pieces are independent within a class. Their statistics and sites are named `{piece}_{name}`."""

    @property
    @abstractmethod
    def pieces(self) -> dict[str, Conjugate]: ...

    @abstractmethod
    def cut(self, x: Array) -> dict[str, Array]:
        """Each piece's cells, with NaN where a cell has no such piece."""

    def _each(self, named: dict[str, Any]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        return ((piece, family, of_piece(piece, named)) for piece, family in self.pieces.items())

    def _across(self, formula: Callable[..., Any], by_column: Any, by_class: Any = ()) -> Any:
        if all(isinstance(family, Broadcasting) for family in self.pieces.values()):
            return formula(self, *by_column, *by_class)
        return across(self, formula, by_column, by_class)

    def _class_statistics(self, batch: Batch) -> Statistics:
        x = self._as_observed(1.0 * plain(batch.x))
        each = {k: self.pieces[k]._class_statistics(batch.part(own)) for k, own in self.cut(x).items()}
        return {"count": batch.by_class((~namespace(x).isnan(x)).astype(x.dtype))} | joined(each)

    def combine(self, statistics: Statistics) -> Statistics:
        each = {piece: family.combine(own) for piece, family, own in self._each(statistics)}
        return {"count": statistics["count"].sum(0)} | joined(each)

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        each = {piece: family.reweight(own, factor) for piece, family, own in self._each(statistics)}
        return {"count": statistics["count"] * factor} | joined(each)

    def prior(self, pooled: Statistics) -> Independent:
        used = self._used({name: a[None] for name, a in pooled.items()})
        return Independent({piece: family.prior(own) for piece, family, own in self._each(pooled)}, used)

    def _used(self, statistics: Statistics) -> dict[str, Array]:
        ones = 0 * statistics["count"][0] + 1
        return {
            k: ones * family._informative_columns(own, False) for k, family, own in self._each(statistics)
        }

    def log_evidence(self, belief: Any, statistics: Statistics) -> Array:
        return sum(
            belief.used[piece] * family.log_evidence(belief.pieces[piece], own)
            for piece, family, own in self._each(statistics)
        )

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        each = {k: _scoped(k, family.sample_parameters) for k, family in self.pieces.items()}
        return joined({piece: sample(num_classes, num_columns) for piece, sample in each.items()})

    @property
    def _has_column_axis(self) -> bool:
        return any(family._has_column_axis for family in self.pieces.values())

    def _check_options(self, name: str, width: int, method: Method) -> None:
        for family in self.pieces.values():
            family._check_options(name, width, method)

    def _shown_parameters(self, parameters: Parameters) -> Parameters:
        return joined({piece: family._shown_parameters(own) for piece, family, own in self._each(parameters)})

    def _initial_values(self, statistics: Statistics) -> Parameters:
        """A masked piece is the same in all classes."""
        used, each = self._used(statistics), {}
        for piece, family, own in self._each(statistics):
            each[piece] = {k: _alike_unless(used[piece], a) for k, a in family._initial_values(own).items()}
        return joined(each)

    def _point_density(self, parameters: Parameters, width: int) -> Density:
        each = {piece: family._point_density(own, width) for piece, family, own in self._each(parameters)}
        return CompositeDensity(family=self, pieces=each, weight=np.ones((width, 1)))

    def _predictive(self, posterior: Independent, width: int) -> Density:
        each = {
            piece: family._predictive(posterior.pieces[piece], width).scaled(posterior.used[piece][0])
            for piece, family in self.pieces.items()
        }
        return CompositeDensity(family=self, pieces=each, weight=np.ones((width, 1)))

    def _leave_out(self, posterior: Independent, x: Array, y: Array, taken: Array) -> Array:
        return sum(
            weigh(posterior.used[k][0], self.pieces[k]._leave_out(posterior.pieces[k], own, y, taken))
            for k, own in self.cut(plain(x)).items()
        )

    def _conditioned(self, posterior: Independent, rng: Random, draws: int, weight: Array) -> Scorer:
        scorers = {
            piece: family._conditioned(posterior.pieces[piece], rng, draws, weight * posterior.used[piece][0])
            for piece, family in self.pieces.items()
        }
        return lambda x, chosen, rng: sum(
            scorers[k](own, chosen, rng) for k, own in self.cut(plain(x)).items()
        )

    def _cumulants(self, posterior: Independent, weight: Array) -> Callable[[Array], Array] | None:
        each: dict[str, Any] = {
            piece: family._cumulants(posterior.pieces[piece], weight * posterior.used[piece][0])
            for piece, family in self.pieces.items()
        }
        if not all(each.values()):
            return None
        return lambda x: sum(each[piece](own) for piece, own in self.cut(plain(x)).items())


def _alike_unless(used: Array, by_class: Array) -> Array:
    used = used.reshape(-1, *[1] * (by_class.ndim - 2))
    return namespace(used, by_class).where(used > 0, by_class, by_class.mean(0))


@pytree
class CompositeDensity(Density):
    family: Composite
    pieces: dict[str, Density]

    def take(self, columns: Array) -> Self:
        family, weight = jax.tree.map(lambda leaf: rows_of(leaf, columns), (self.family, self.weight))
        pieces = {piece: density.take(columns) for piece, density in self.pieces.items()}
        return type(self)(family=family, pieces=pieces, weight=weight)

    def _each(self, x: Array) -> Iterator[tuple[Density, Array]]:
        for piece, cells in self.family.cut(plain(x)).items():
            yield self.pieces[piece].scaled(self.weight[:, 0]), cells

    def by_block(self, x: Array) -> Array:
        return sum(density.by_block(cells) for density, cells in self._each(x))

    def total(self, x: Array) -> Array:
        return sum(density.total(cells) for density, cells in self._each(x))
