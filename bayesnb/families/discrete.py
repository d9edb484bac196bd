"""What `Categorical`, `Bernoulli` and `Binned` share: counts of levels under a Dirichlet prior."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from scipy import special

from bayesnb.densities.lookup import Lookup, level_codes
from bayesnb.families import dirichlet
from bayesnb.families.base import Parameters
from bayesnb.families.conjugate import Conjugate, Scorer, joins
from bayesnb.families.statistics import Labelled, LevelCounts
from bayesnb.methods import Point
from bayesnb.numerics.functions import Array, divide, log, namespace, weigh


@dataclass(frozen=True, kw_only=True, repr=False)
class Discrete(Conjugate):
    """Once fitted, `concentration` is an array of (classes or 1, columns, levels)."""

    concentration: Any = None

    _hyperparameters: ClassVar[tuple[str, ...]] = ("concentration",)

    @property
    @abstractmethod
    def _labels(self) -> tuple[Any, ...]:
        """The levels, as a person would name them."""

    @property
    def _num_levels(self) -> int:
        return max(len(self._labels), 1)  # a column with no values still needs a valid Dirichlet

    @property
    def _edges(self) -> Array | None:
        return None

    def _to_site(self, probs: Array) -> Array:
        """The value of the site `probs`, given every level's probability."""
        return probs

    def _from_site(self, probs: Array) -> Array:
        return probs

    def _codes(self, x: Array) -> Array:
        return level_codes(x, self._num_levels, self._edges)

    def _cells(self, x: Array) -> Array:
        codes = self._codes(x)
        return namespace(codes).where(codes >= 0, codes, np.nan)

    def _is_joint(self, num_columns: int) -> bool:
        return False

    def _likeness(self) -> Hashable:
        return super()._likeness(), self._num_levels

    def _statistics(self, rows: Labelled) -> LevelCounts:
        if scipy.sparse.issparse(rows.x):
            ones, not_zeros = rows.by_entry(rows.x.data == 1), rows.by_entry(rows.x.data != 0)
            return LevelCounts(np.stack([np.maximum(rows.class_weights() - not_zeros, 0), ones], -1))
        checked = isinstance(rows.x, np.ndarray) and rows.x.dtype.kind in "iu" and self._edges is None
        return LevelCounts.of(rows if checked else replace(rows, x=self._codes(rows.x)), self._num_levels)

    def _prior(self, statistics: LevelCounts, alpha: float = 1.0) -> Self:
        given = np.asarray(alpha if self.concentration is None else self.concentration, float)
        by_level = given[..., None] if given.ndim == 2 else given
        return self._with(concentration=np.broadcast_to(by_level, (1, *statistics.counts.shape[1:])))

    def _update(self, statistics: LevelCounts) -> Self:
        counts = statistics.counts
        return self._with(concentration=counts + self.concentration.astype(counts.dtype))

    def _start(self, statistics: LevelCounts) -> Parameters:
        return {"probs": self._to_site(dirichlet.mean(self._update(statistics).concentration))}

    def _point(self, statistics: LevelCounts, method: Point) -> Parameters:
        return self._prior(statistics, method.alpha)._start(statistics)

    def _density(self, parameters: Parameters) -> Lookup:
        return Lookup.of(self._from_site(parameters["probs"]), self._edges)

    def _log_likelihood_of(self, parameters: Parameters, statistics: LevelCounts) -> Array:
        return weigh(statistics.counts, log(self._from_site(parameters["probs"]))).sum()

    def _log_evidence(self, statistics: LevelCounts) -> Array:
        return dirichlet.log_evidence(self.concentration, statistics.counts)

    def _predictive(self) -> Lookup:
        return Lookup.of(dirichlet.mean(self.concentration), self._edges)

    def _leave_out(self, x: Array, y: Array, taken: Array) -> Array:
        codes = self._codes(x)
        own = self.concentration[y[:, None], np.arange(codes.shape[1]), codes] - taken
        return log(divide(own, (self.concentration.sum(-1)[y] - taken) * (codes >= 0), otherwise=1))

    def _draw(self, rng: np.random.Generator, draws: int, shape: tuple[int, int]) -> Parameters:
        size = (draws, *shape, self._num_levels)
        return {"probs": self._to_site(dirichlet.draw(rng, self.concentration, size))}

    def _conditioned(self, rng: np.random.Generator, draws: int, weight: np.ndarray) -> Scorer:
        num_classes, num_columns, num_levels = self.concentration.shape
        gammas, extra = dirichlet.gamma_draws(rng, self.concentration, draws)
        total = special.logsumexp(gammas, axis=2, keepdims=True)
        without, with_row = (
            table.transpose(1, 2, 0, 3).reshape(num_columns * num_levels, -1)
            for table in (gammas - total, np.logaddexp(gammas, extra) - np.logaddexp(total, extra))
        )

        def score(x: Array, chosen: np.ndarray, _: np.random.Generator) -> np.ndarray:
            codes = self._codes(x)
            rows, columns = np.nonzero(codes >= 0)
            entries = (weight[columns], (rows, columns * num_levels + codes[rows, columns]))
            one_hot = scipy.sparse.csr_array(entries, (len(codes), len(without)))
            shape = (len(codes), num_classes, draws)
            terms = [(one_hot @ table).reshape(shape).swapaxes(0, 1) for table in (with_row, without)]
            return np.where(joins(chosen, num_classes), *terms)

        return score

    def _marginals(self) -> dict[str, tuple[Array, Callable[[float], Array]]]:
        mean, quantile = dirichlet.marginals(self.concentration)
        return {"probs": (self._to_site(mean), lambda q: self._to_site(quantile(q)))}

    def _strength(self, parameter: str) -> Array:
        return self.concentration.sum(-1)
