"""One column of a fit, as the numbers to draw."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.families.base import example
from bayesnb.families.belief import Parameters
from bayesnb.inference.fit import Fit
from bayesnb.messages import no_such_column, quote
from bayesnb.model import Model
from bayesnb.numerics.cells import plain
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import over_draws
from bayesnb.terms.term import Term

DRAWS, MOST_NUMBERS = 400, 2**23  # a large block gets fewer draws
ByClass = Float[np.ndarray, "points classes"]


@dataclass(frozen=True, eq=False)
class Column:
    """A column under its own family: neither weighted nor in any further view of a calibrated fit."""

    name: Any
    fit: Fit
    term: Term
    place: int  # among the term's columns

    @classmethod
    def of(cls, model: Model, name: Any) -> "Column":
        names = model._schema.names.tolist()
        if name not in names:
            raise no_such_column(name, names, "to plot; the model must use it")
        position = names.index(name)
        term = next(term for term in model._fit.generative_terms if position in term.columns)
        return cls(name, model._fit, term, list(term.columns).index(position))

    @property
    def family(self) -> Any:
        return self.term.families[self.place]

    @cached_property
    def _is_joint(self) -> bool:
        return self.term.is_joint

    @property
    def _stands_alone(self) -> bool:
        """Whether it needs none of the other columns in its term."""
        return self.term.conjugate and not self._is_joint

    @cached_property
    def _alone(self) -> Term:
        return self.term.column(self.place)

    @property
    def is_masked(self) -> bool:
        return not self.term.informative_for(self.fit.is_point)[self.place]

    @property
    def is_counted(self) -> bool:
        """Whether its values are whole numbers."""
        shapes = self.term.fitted, self.term.width, 0.0, self.fit.num_classes
        return jax.eval_shape(lambda: example(*shapes)).support.is_discrete

    def check_has_density(self) -> None:
        if self._is_joint and (self.term.reads_counts or not self.term.marginalises):
            raise ValueError(
                f"Column {quote(self.name)} is in a {type(self.term.family).__name__} block, "
                "which has no density for one cell. Use plots.parameters."
            )
        if self.is_masked:
            raise ValueError(
                f"Column {quote(self.name)} was constant or empty in training, so it has no density. "
                "Choose another."
            )

    def cells(self, batch: Rows) -> Float[np.ndarray, " rows"]:
        """Numbers, or the codes of levels and bins, with NaN for missing."""
        term, place = (self._alone, 0) if self._stands_alone else (self.term, self.place)
        return np.asarray(term.as_observed(plain(batch.x.cells(term))), float)[:, place]

    def supported(self, x: np.ndarray) -> np.ndarray:
        """The values that the family takes."""
        support = self._alone.family._cell_support(1) if self._stands_alone else self.family._cell_support(1)
        return x if support is None else x[support.holds(x[:, None])[:, 0]]

    def density(
        self, x: np.ndarray, classes: list[int], level: float, seed: int
    ) -> tuple[ByClass, np.ndarray | None]:
        """p(x given class) as predictions use it, and a band of (2, points, classes) if there are draws."""
        fit, term = self.fit, self._alone if self._stands_alone else self.term
        if fit.is_drawn(term):
            drawn = self._at_draws(fit.drawn_parameters(self.term), x, classes, self.place)
            mean = drawn.mean(0)
        else:
            cells = x[:, None] if self._stands_alone else self._in_rows(x)
            mean = np.exp(replace(fit, terms=(term,)).densities[0].by_block(cells)[:, 0, classes])
            if fit.is_point:
                return mean, None
            draws = min(DRAWS, max(MOST_NUMBERS // max(a.size for a in term.statistics.values()), 20))
            size = draws, *term.belief_shape(fit.num_classes)
            drawn = self._at_draws(term.posterior.draw(np.random.default_rng(seed), size), x, classes, 0)
        return mean, np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], 0) if len(drawn) > 1 else None

    def _in_rows(self, x: np.ndarray) -> Float[np.ndarray, "points columns"]:
        """With the term's other cells missing, so that they add nothing."""
        return np.where(np.arange(self.term.width) == self.place, x[:, None], np.nan)

    def _at_draws(
        self, drawn: Parameters, x: np.ndarray, classes: list[int], place: int
    ) -> Float[np.ndarray, "draws points classes"]:
        """`place` is the column's among the parameters, if it stands alone."""
        drawn = {name: a[:, classes] for name, a in drawn.items()}
        if not self._stands_alone:
            return np.exp(over_draws(self.term, drawn).by_draw(self._in_rows(x)).sum(2))
        # Each pair of a draw and a class passes for a class, so that nothing is compiled.
        flat = {name: a[:, :, [place]].reshape(-1, 1, *a.shape[3:]) for name, a in drawn.items()}
        terms = self._alone.family._point_density(flat, 1).by_block(x[:, None])
        return np.exp(terms).reshape(len(x), -1, len(classes)).swapaxes(0, 1)
