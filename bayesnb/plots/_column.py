"""One column of a fit, as the numbers to draw."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.blocks import Group
from bayesnb.families import KernelDensity, Poisson
from bayesnb.families.base import Parameters
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit, over_draws
from bayesnb.inference.rows import Rows
from bayesnb.messages import no_such_column, quote
from bayesnb.model import Model
from bayesnb.numerics.cells import plain

DRAWS = 400
ByClass = Float[np.ndarray, "points classes"]


@dataclass(frozen=True, eq=False)
class Column:
    """A column under its own family: neither weighted nor in any further view of a calibrated fit."""

    name: Any
    fit: Fit
    group: Group
    place: int  # among the group's columns

    @classmethod
    def of(cls, model: Model, name: Any) -> "Column":
        names = model._schema.names.tolist()
        if name not in names:
            raise no_such_column(name, names, "to plot; the model must use it")
        position = names.index(name)
        group = next(group for group in model._fit.generative_groups if position in group.columns)
        return cls(name, model._fit, group, list(group.columns).index(position))

    @property
    def family(self) -> Any:
        return self.group.blocks[0 if self.group.first.wide else self.place].family

    @cached_property
    def _alone(self) -> Group:
        """A conjugate column needs none of the others in its group."""
        columns = (self.group.columns[self.place],)
        block = replace(self.group.first, columns=columns, family=self.family, sparse=False)
        return Group((block,), self.group.statistics.column(self.place))

    @property
    def is_masked(self) -> bool:
        family, statistics = self.group.family, self.group.statistics
        point = self.fit.is_point and self.group.conjugate
        informative = family._point_informative(statistics) if point else self.group.informative
        return not np.broadcast_to(informative, (1, self.group.width))[0, self.place]

    @property
    def is_counted(self) -> bool:
        """Whether its values are whole numbers."""
        if self.group.conjugate or isinstance(self.family, KernelDensity):
            return isinstance(self.family, Poisson)
        return self.group.prior._example(self.group.width).support.is_discrete

    def check_has_density(self) -> None:
        if isinstance(self.family, TokenFamily) or self.family._is_joint(self.group.width):
            raise ValueError(
                f"Column {quote(self.name)} is in a {type(self.family).__name__} block, which has no density "
                "for one cell. Use plots.parameters."
            )
        if self.is_masked:
            raise ValueError(
                f"Column {quote(self.name)} was constant or empty in training, so it has no density. "
                "Choose another."
            )

    def cells(self, rows: Rows) -> Float[np.ndarray, " rows"]:
        """Numbers, or the codes of levels and bins, with NaN for missing."""
        group, place = (self._alone, 0) if self.group.conjugate else (self.group, self.place)
        return np.asarray(group.prior._cells(plain(rows.source.reader(group)(slice(None)))), float)[:, place]

    def supported(self, x: np.ndarray) -> np.ndarray:
        """The values that the family takes."""
        support = self.family._support(1)
        return x if support is None else x[support.holds(x[:, None])[:, 0]]

    def density(self, x: np.ndarray, level: float, seed: int) -> tuple[ByClass, np.ndarray | None]:
        """p(x given class) as predictions use it, and a band of (2, points, classes) if there are draws."""
        if self.fit.is_drawn(self.group):
            drawn = self._at_stored_draws(x)
            mean = drawn.mean(0)
        else:
            alone = replace(self.fit, groups=(self._alone,))
            mean = np.exp(alone.densities[0].by_block(x[:, None])[:, 0])
            if self.fit.is_point:
                return mean, None
            shape = (self.fit.num_classes, 1)
            drawn = self._on_host(self._alone.posterior._draw(np.random.default_rng(seed), DRAWS, shape), x)
        return mean, np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], 0) if len(drawn) > 1 else None

    def _on_host(self, drawn: Parameters, x: np.ndarray) -> Float[np.ndarray, "draws points classes"]:
        # Each pair of a draw and a class passes for a class, so that nothing is compiled.
        flat = {name: a.reshape(-1, *a.shape[2:]) for name, a in drawn.items()}
        terms = self._alone.prior._density(flat).by_block(x[:, None])
        return np.exp(terms).reshape(len(x), -1, self.fit.num_classes).swapaxes(0, 1)

    def _at_stored_draws(self, x: np.ndarray) -> Float[np.ndarray, "draws points classes"]:
        drawn = self.fit.drawn_parameters(self.group)
        if self.group.conjugate:
            return self._on_host({name: a[:, :, [self.place]] for name, a in drawn.items()}, x)
        cells = np.full((len(x), self.group.width), np.nan)  # a missing cell adds nothing
        cells[:, self.place] = x

        def terms(density: Any, cells: jax.Array) -> jax.Array:
            return jax.lax.map(lambda draw: density.at(draw, cells).sum(1), density.parameters)

        with jax.enable_x64(True):
            return np.exp(np.asarray(jax.jit(terms)(over_draws(self.group, drawn), cells)))
