"""How many of some rows are of each class."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy import special

from bayesnb.data.cells import Cells
from bayesnb.data.labels import as_index, factorize, in_order
from bayesnb.data.table import Table
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.inference.uncertainty import Scores, map_conditioned
from bayesnb.messages import check_share, check_whole, quote

COUNT_DRAWS = 400
MAX_NUMBERS = 2**27  # subgroups x classes x draws


class Counts:
    """Totals over tables that come one after another. All share their draws of the parameters."""

    def __init__(self, fit: Fit, draws: int, seed: int) -> None:
        fit.require_posterior("predict_counts")
        check_whole("draws", draws)
        check_whole("seed", seed, least=0)
        self._fit, self._draws, self._seed = fit, draws, seed
        self._totals: dict[
            Any, np.ndarray
        ] = {}  # by subgroup: (classes, 1 + draws), the expected count first
        self._name, self._rows = None, 0
        self._is_grouped = False

    def add(self, table: Table, by: Any = None) -> None:
        cells, (codes, values) = Cells.of(self._fit.schema, table), self._subgroups(table, by)
        if (size := len({*self._totals, *values})) * self._fit.num_classes * self._draws > MAX_NUMBERS:
            raise ValueError(
                f"by has {size:,} values, which are too many to count. Join some, or lower draws."
            )
        proba = np.exp(score(self._fit, cells, "log_proba"))

        def of_chunk(rows: slice, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng([self._seed, self._rows + rows.start, 1])
            each = np.concatenate([proba[rows].T[..., None], _drawn_labels(scores, proba[rows], rng)], 2)
            seen, own = np.unique(codes[rows], return_inverse=True)
            members = scipy.sparse.csr_array(
                (np.ones(len(own)), (own, np.arange(len(own)))), (len(seen), len(own))
            )
            return seen, np.stack([members @ of_class for of_class in each], 1)

        for seen, totals in map_conditioned(
            of_chunk, self._fit, cells, proba, self._draws, self._seed, "totals"
        ):
            for code, total in zip(seen, totals, strict=True):
                self._totals[values[code]] = self._totals.get(values[code], 0) + total
        self._rows += cells.num_rows
        cells.warn_of_ignored()

    def _subgroups(self, table: Table, by: Any) -> tuple[np.ndarray, tuple[Any, ...]]:
        """Each row's code, and the values that they stand for. The last is None, for rows that have none."""
        if by is None:
            return np.full(len(table), -1), (None,)
        if pd.api.types.is_hashable(by):
            by = table.column(table.find([by], "given as `by`")[0]).rename(by)
        elif np.ndim(by) != 1 or len(by) != len(table):
            raise ValueError(
                f"by must be a column's name, or have a value for each of the {len(table):,} rows."
            )
        elif isinstance(by, pd.Series) and table.named and not by.index.equals(table.index):
            raise ValueError(f"by, {quote(by.name)}, has another index than the rows. Give it theirs.")
        self._name, self._is_grouped = getattr(by, "name", None), True
        codes, values = factorize(pd.Series(by), self._name)
        return codes, (*values, None)

    def table(self, level: float) -> pd.DataFrame:
        check_share("level", level)
        values = in_order(value for value in self._totals if value is not None)
        values += (None,) * (None in self._totals or not self._is_grouped)
        totals = np.zeros((len(values), self._fit.num_classes, 1 + self._draws))
        totals[:] = np.reshape([self._totals.get(value, totals[0]) for value in values], totals.shape)
        estimate, drawn = np.split(totals.reshape(-1, 1 + self._draws), [1], 1)
        lower, upper = np.quantile(
            drawn, [(1 - level) / 2, (1 + level) / 2], 1, method="weibull", keepdims=True
        )
        index = as_index(self._fit.schema.classes, "class")
        if self._is_grouped:
            index = pd.MultiIndex.from_product([as_index(values, self._name), index])
        ends = np.minimum(lower.round(), estimate), np.maximum(upper.round(), estimate)
        return pd.DataFrame(np.hstack([estimate, *ends]), index, ["estimate", "lower", "upper"])


def _drawn_labels(scores: Scores, proba: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(classes, rows, draws) of indicators. Each row's draws are scaled to have its probabilities as mean."""
    drawn = special.softmax(scores, axis=0)
    for _ in range(3):
        drawn *= (proba.T / drawn.mean(2).clip(1e-30))[..., None].astype(drawn.dtype)
        drawn /= drawn.sum(0).clip(1e-30)
    labels = (drawn.cumsum(0)[:-1] <= rng.random(drawn.shape[1:])).sum(0)
    return labels == np.arange(len(drawn))[:, None, None]
