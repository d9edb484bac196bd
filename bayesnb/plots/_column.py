"""One column of a fit, as the numbers to draw."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.families.likelihood import Parameters, example
from bayesnb.inference.fit import Fit
from bayesnb.inference.sites import over_draws
from bayesnb.messages import no_such_column, quote
from bayesnb.model import Model
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.terms import Term

DRAWS = 400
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
    def _alone(self) -> Term:
        """A conjugate column needs none of the others in its term."""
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
        if self.term.family.is_joint(self.term.width):
            raise ValueError(
                f"Column {quote(self.name)} is in a {type(self.term.family).__name__} block, "
                "which has no density for one cell. Use plots.parameters."
            )
        if self.is_masked:
            raise ValueError(
                f"Column {quote(self.name)} was constant or empty in training, so it has no density. "
                "Choose another."
            )

    def cells(self, batch: Batch) -> Float[np.ndarray, " rows"]:
        """Numbers, or the codes of levels and bins, with NaN for missing."""
        term, place = (self._alone, 0) if self.term.conjugate else (self.term, self.place)
        return np.asarray(term.family.as_observed(plain(batch.x.reader(term)(slice(None)))), float)[:, place]

    def supported(self, x: np.ndarray) -> np.ndarray:
        """The values that the family takes."""
        support = self._alone.family.cell_support(1) if self.term.conjugate else self.family.cell_support(1)
        return x if support is None else x[support.holds(x[:, None])[:, 0]]

    def density(self, x: np.ndarray, level: float, seed: int) -> tuple[ByClass, np.ndarray | None]:
        """p(x given class) as predictions use it, and a band of (2, points, classes) if there are draws."""
        if self.fit.is_drawn(self.term):
            drawn = self._at_stored_draws(x)
            mean = drawn.mean(0)
        else:
            alone = replace(self.fit, terms=(self._alone,))
            mean = np.exp(alone.densities[0].by_block(x[:, None])[:, 0])
            if self.fit.is_point:
                return mean, None
            drawn = self._on_host(
                self._alone.posterior.draw(np.random.default_rng(seed), (DRAWS, self.fit.num_classes, 1)), x
            )
        return mean, np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], 0) if len(drawn) > 1 else None

    def _on_host(self, drawn: Parameters, x: np.ndarray) -> Float[np.ndarray, "draws points classes"]:
        # Each pair of a draw and a class passes for a class, so that nothing is compiled.
        flat = {name: a.reshape(-1, *a.shape[2:]) for name, a in drawn.items()}
        terms = self._alone.family.point_density(flat, 1).by_block(x[:, None])
        return np.exp(terms).reshape(len(x), -1, self.fit.num_classes).swapaxes(0, 1)

    def _at_stored_draws(self, x: np.ndarray) -> Float[np.ndarray, "draws points classes"]:
        drawn = self.fit.drawn_parameters(self.term)
        if self.term.conjugate:
            return self._on_host({name: a[:, :, [self.place]] for name, a in drawn.items()}, x)
        cells = np.full((len(x), self.term.width), np.nan)  # a missing cell adds nothing
        cells[:, self.place] = x

        return np.exp(over_draws(self.term, drawn).by_draw(cells).sum(2))
