"""Predictive checks: statistics of the real rows, against their spread over replicas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.analysis.simulation import joined, replicate
from bayesnb.inference.draws import Sites
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch

Statistic = Callable[[np.ndarray], Any]
KEYS, FIGURES = ["column", "class", "statistic", "level"], ["observed", "lower", "upper", "p_value"]
OF_NUMBERS: dict[str, Callable[..., np.ndarray]] = {
    "mean": np.mean,
    "sd": np.std,
    "min": partial(np.min, initial=np.inf),
    "max": partial(np.max, initial=-np.inf),
    "zeros": lambda x, **options: np.mean(x == 0, **options),
}
MOST_LEVELS = 1000  # of a column in a class: the commonest
MOST_CORRELATED = 500  # the work grows as the square of the columns


def predictive_check(
    fit: Fit, batch: Batch, sites: Sites, level: float, seed: int, statistics: Any
) -> pd.DataFrame:
    own, rng = _read_statistics(statistics), np.random.default_rng([seed, 1])
    columns, observed, batches = replicate(fit, batch, sites, rng)
    labels = {
        j: f.level_labels for t in fit.generative_terms for j, f in zip(t.columns, t.families, strict=True)
    }
    levels, names = [labels[column] for column in columns], fit.schema.names[columns].tolist()
    rows = {c: np.flatnonzero(batch.y == c) for c in np.unique(batch.y).tolist()}
    measures = {c: _Measure(observed[at], levels, own) for c, at in rows.items()}
    found = joined(
        ({str(c): measure(tables[:, rows[c]]) for c, measure in measures.items()} for tables in batches),
        len(sites["class_probs"]),
    )
    records = []
    for c, measure in measures.items() if columns else ():
        real, others = measure(observed[None, rows[c]])[0], found[str(c)]
        lower, upper = np.quantile(others, [(1 - level) / 2, (1 + level) / 2], axis=0)
        above = (others > real).mean(0) + (others == real).mean(0) / 2
        figures = zip(real, lower, upper, np.where(np.isnan(real + lower), np.nan, above), strict=True)
        ever = (real != 0) | others.any(0)
        for (j, statistic, of), numbers, occurs in zip(measure.keys(names), figures, ever, strict=True):
            if occurs or statistic != "zeros":
                records.append((columns[j], names[j], fit.schema.classes[c], statistic, of, *numbers))
    records.sort(key=itemgetter(0))
    table = pd.DataFrame([record[1:] for record in records], columns=KEYS + FIGURES, dtype=object)
    return table.astype(dict.fromkeys(FIGURES, float))


def _read_statistics(given: Any) -> Mapping[str, Statistic]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise TypeError(
            f'statistics takes functions by name, as in {{"median": np.median}}, not {quote(given)}.'
        )
    if taken := [name for name in given if name in (*OF_NUMBERS, "correlation")]:
        raise ValueError(f"The check has a statistic {quote(taken[0])} of its own. Give yours another name.")
    return given


class _Measure:
    """The statistics of one class's rows. Which ones there are is settled by its real rows."""

    def __init__(
        self, real: Float[np.ndarray, "rows columns"], levels: Sequence[Any], own: Mapping[str, Statistic]
    ) -> None:
        self.present, self.levels, self.own = ~np.isnan(real), levels, own
        filled = np.flatnonzero(self.present.any(0)).tolist()
        self.numeric = [j for j in filled if levels[j] is None]
        self.codes = {
            j: np.sort(np.argsort(-self._shares(real[None], j)[0], kind="stable")[:MOST_LEVELS])
            for j in filled
            if levels[j] is not None
        }
        # Any two levels are in order, so they too have a correlation.
        self.ordered = [j for j in filled if len(levels[j] or ()) <= 2][:MOST_CORRELATED]
        size = _correlations(real[:, self.ordered], self.present[:, self.ordered])
        self.partners = {k: own.argmax() for k, own in enumerate(size) if own.max() >= 0}

    def keys(self, names: Sequence[Any]) -> Iterator[tuple[int, str, Any]]:
        """Each statistic's column, name and level."""
        yield from ((j, name, None) for name in (*OF_NUMBERS, *self.own) for j in self.numeric)
        yield from ((j, "share", self.levels[j][code]) for j, codes in self.codes.items() for code in codes)
        for k, partner in self.partners.items():
            yield self.ordered[k], "correlation", names[self.ordered[partner]]

    def __call__(self, tables: Float[np.ndarray, "tables rows columns"]) -> Float[np.ndarray, "tables keys"]:
        x, present = tables[..., self.numeric], self.present[:, self.numeric]
        with np.errstate(over="ignore", invalid="ignore"):  # a vague prior draws huge values
            parts = [of(x, axis=1, where=bool(present.all()) or present) for of in OF_NUMBERS.values()]
        parts = [np.nan_to_num(part, nan=1e300, posinf=1e300, neginf=-1e300) for part in parts]
        parts += [self._users(name, tables, j) for name in self.own for j in self.numeric]
        parts += [self._shares(tables, j)[:, codes] for j, codes in self.codes.items()]
        if self.partners:
            # A replica too takes the greatest of all, so the search itself raises no false alarm.
            sizes = (_correlations(table[:, self.ordered], self.present[:, self.ordered]) for table in tables)
            parts.append(np.stack([size.max(1).clip(0, 1)[list(self.partners)] for size in sizes]))
        return np.hstack(parts)

    def _users(self, name: str, tables: np.ndarray, j: int) -> Float[np.ndarray, "tables 1"]:
        values = np.array([self.own[name](cells) for cells in tables[:, self.present[:, j], j]], float)
        if values.ndim != 1:
            raise ValueError(f"The statistic {quote(name)} must give one number, not {values[0].size:,}.")
        return values[:, None]

    def _shares(self, tables: np.ndarray, j: int) -> Float[np.ndarray, "tables levels"]:
        cells, size = tables[:, self.present[:, j], j].astype(int), len(self.levels[j])
        return np.stack([np.bincount(codes, minlength=size)[:size] for codes in cells]) / cells.shape[1]


def _correlations(x: Float[np.ndarray, "rows columns"], present: np.ndarray) -> np.ndarray:
    """Each pair's absolute correlation, over the rows in which both have a value; -1 where it has none."""
    mask = present.astype(float)
    pairs = mask.T @ mask * (1 - np.eye(mask.shape[1]))
    with np.errstate(all="ignore"):
        x = np.where(present, x - x[present.argmax(0), np.arange(len(pairs))], 0)
        x /= abs(x).max(0)
        sums, squares = x.T @ mask, (x * x).T @ mask
        spread = np.where(pairs * squares > (1 + 1e-9) * sums**2, pairs * squares - sums**2, np.nan)
        size = abs(pairs * (x.T @ x) - sums * sums.T) / np.sqrt(spread * spread.T)
    return np.where((pairs > 2) & np.isfinite(size), size, -1)
