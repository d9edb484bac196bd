"""Predictive checks: statistics of the real rows, against their spread over replicas."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.analysis.simulation import replicate
from bayesnb.families import Family
from bayesnb.inference.draws import Sites
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch

Statistic = Callable[[np.ndarray], Any]
KEYS, FIGURES = ["column", "class", "statistic", "level"], ["observed", "lower", "upper", "p_value"]
MOST_CORRELATED = 500  # the work grows as the square of the columns


def predictive_check(
    fit: Fit, batch: Batch, sites: Sites, level: float, seed: int, statistics: Any = None
) -> pd.DataFrame:
    own, names, classes = _read_statistics(statistics), fit.schema.names, fit.schema.classes
    columns, observed, batches = replicate(fit, batch, sites, np.random.default_rng([seed, 1]))
    families = {
        j: f for term in fit.generative_terms for j, f in zip(term.columns, term.families, strict=True)
    }
    # Any two levels are in order, so they too have a correlation.
    ordered = [j for j, column in enumerate(columns) if len(families[column].level_labels or ()) <= 2]
    ordered, partners = ordered[:MOST_CORRELATED], {}
    found = defaultdict(list)  # each statistic of the real table, and then of its replicas
    for tables in chain([observed[None]], batches):
        for c in np.unique(batch.y).tolist():
            cells, present = tables[:, batch.y == c], ~np.isnan(observed[batch.y == c])
            for j in np.flatnonzero(present.any(0)):
                for *what, values in _statistics(families[columns[j]], cells[:, present[:, j], j], own):
                    found[columns[j], c, *what].append(values)
            if len(ordered) > 1:
                greatest, partner = _greatest_correlations(cells[..., ordered], present[:, ordered])
                for k, other in partners.setdefault(c, partner).items():
                    what = ["correlation", names[columns[ordered[other]]]]
                    found[columns[ordered[k]], c, *what].append(greatest[:, k])
    records = []
    for (column, c, *what), (real, *replicas) in sorted(found.items(), key=lambda item: item[0][0]):
        others = np.concatenate(replicas)
        if what == ["zeros", None] and not (real.any() or others.any()):
            continue
        lower, upper = np.quantile(others, [(1 - level) / 2, (1 + level) / 2])
        above = (others > real).mean() + (others == real).mean() / 2
        p_value = np.nan if np.isnan(real + lower).any() else above
        records.append((names[column], classes[c], *what, real[0], lower, upper, p_value))
    table = pd.DataFrame(records, columns=KEYS + FIGURES, dtype=object)
    return table.astype(dict.fromkeys(FIGURES, float))


def _read_statistics(given: Any) -> Mapping[str, Statistic]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise TypeError(
            f'statistics takes functions by name, as in {{"median": np.median}}, not {quote(given)}.'
        )
    if taken := [name for name in given if name in ("mean", "sd", "min", "max", "zeros", "correlation")]:
        raise ValueError(f"The check has a statistic {quote(taken[0])} of its own. Give yours another name.")
    return given


def _statistics(
    family: Family, cells: Float[np.ndarray, "tables rows"], own: Mapping[str, Statistic]
) -> Iterator[tuple[str, Any, np.ndarray]]:
    if family.level_labels is not None:
        for code, label in enumerate(family.level_labels):
            yield "share", label, (cells == code).mean(1)
        return
    with np.errstate(over="ignore", invalid="ignore"):  # a vague prior draws huge values
        by_name = {"mean": cells.mean(1), "sd": cells.std(1), "min": cells.min(1), "max": cells.max(1)}
    for name, values in by_name.items():
        yield name, None, np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300)
    yield "zeros", None, (cells == 0).mean(1)
    for name, statistic in own.items():
        values = np.array([statistic(table.copy()) for table in cells], float)
        if values.ndim != 1:
            raise ValueError(
                f"The statistic {quote(name)} must give one number, not {values.shape[1:]} of them."
            )
        yield name, None, values


def _greatest_correlations(
    cells: Float[np.ndarray, "tables rows columns"], present: np.ndarray
) -> tuple[Float[np.ndarray, "tables columns"], dict[int, int]]:
    """Each column's greatest absolute correlation with another, and in the first table which that is.

    A replica takes the greatest over all the columns too, so that having searched them costs no false alarm.
    """
    mask, greatest, partner = present.astype(float), [], {}
    pairs = mask.T @ mask * (1 - np.eye(mask.shape[1]))
    for table in cells:
        with np.errstate(all="ignore"):
            x = np.where(present, table - table[present.argmax(0), np.arange(len(pairs))], 0)
            x /= abs(x).max(0)
            sums, squares = x.T @ mask, (x * x).T @ mask  # over the rows in which both columns have a value
            spread = np.where(pairs * squares > (1 + 1e-9) * sums**2, pairs * squares - sums**2, np.nan)
            size = abs(pairs * (x.T @ x) - sums * sums.T) / np.sqrt(spread * spread.T)
        size = np.where((pairs > 2) & np.isfinite(size), size, -1)
        if not greatest:
            partner = {k: size[k].argmax() for k in np.flatnonzero(size.max(1) >= 0)}
        greatest.append(size.max(1).clip(0, 1))
    return np.array(greatest), partner
