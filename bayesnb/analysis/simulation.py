"""Synthetic rows, and checks of the real ones against them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.blocks import Block, Group
from bayesnb.families import Binned, Categorical, Text
from bayesnb.families.base import Parameters
from bayesnb.families.discrete import Discrete
from bayesnb.families.statistics import Moments, Totals
from bayesnb.inference.draws import Sites, draw_posterior, draw_prior
from bayesnb.inference.fit import Fit, parameters_at
from bayesnb.inference.rows import Rows
from bayesnb.messages import quote
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import quick_jit
from bayesnb.numerics.functions import Array

Replicas = Float[np.ndarray, "draws rows columns"]
KEYS, FIGURES = ["column", "class", "statistic", "level"], ["observed", "lower", "upper", "p_value"]


def draw_sites(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> Sites:
    sites = (draw_prior if prior else draw_posterior)(fit, rng, draws)
    if not sites:
        raise ValueError(
            "This program's prior is improper, so nothing can be drawn from it. Use prior=False."
        )
    return sites


@partial(quick_jit, static_argnums=0)
def _sample(likelihood: Callable[[Parameters], Any], parameters: Parameters, seed: Array) -> Array:
    return likelihood(parameters).sample(jax.random.key(seed))


def draw_cells(
    group: Group, parameters: Parameters, draw: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> Float[np.ndarray, "rows columns"]:
    """A row for each pair of a draw and a class, as the likelihood gives it: codes for levels and bins."""
    parts = []
    with jax.enable_x64(True):
        for rows in row_chunks(len(y), max(a[0, 0].size for a in parameters.values()), 2**22):
            own = {name: a[draw[rows] % len(a), y[rows]] for name, a in parameters.items()}
            parts.append(np.asarray(_sample(group.prior.likelihood, own, rng.integers(2**63)), float))
    return np.concatenate(parts)


def sample(fit: Fit, num_rows: int, seed: int, prior: bool) -> tuple[dict[int, Any], np.ndarray]:
    """Each column by position, and the classes. Rows share a pool of parameter draws that fits in memory."""
    rng, size = np.random.default_rng(seed), fit.num_classes * sum(group.width for group in fit.groups)
    draws = int(np.clip(2**22 // size, 1, min(num_rows, 1000)))
    sites, draw = draw_sites(fit, rng, draws, prior), np.arange(num_rows) % draws
    y = (sites["class_probs"][draw].cumsum(1)[:, :-1] <= rng.random((num_rows, 1))).sum(1)
    columns: dict[int, Any] = {}
    for group in fit.generative_groups:
        cells = draw_cells(group, parameters_at(group, sites, fit.num_classes), draw, y, rng)
        cells = np.where(group.informative, cells, _constants(group))
        if isinstance(group.family, Text):
            columns[group.columns[0]] = _texts(group.first, cells)
            continue
        for j, column in enumerate(group.columns):
            columns[column] = _in_units(group.blocks[0 if group.first.wide else j].family, cells[:, j], rng)
    return columns, y


def _constants(group: Group) -> Any:
    """What the masked columns held, where the statistics tell."""
    if isinstance(group.statistics, Totals):
        return np.where(group.statistics.count.sum(0) > 0, 0, np.nan)
    if not isinstance(group.statistics, Moments):
        return np.nan
    pooled = group.statistics.pooled()
    return np.where(
        pooled.count > 0, pooled.mean if group.family._located else np.exp(pooled.mean.clip(max=709)), np.nan
    )


def _in_units(family: Any, cells: np.ndarray, rng: np.random.Generator) -> Any:
    if isinstance(family, Categorical):
        return pd.Series(np.fromiter(family.levels or [None], object)[cells.astype(int)]).infer_objects()
    if not isinstance(family, Binned):
        return cells
    edges = np.array(family.edges or [np.nan])
    step = np.diff(edges).mean() if len(edges) > 1 else 1.0  # the width given to the two open intervals
    bounds, codes = np.concatenate([edges[:1] - step, edges, edges[-1:] + step]), cells.astype(int)
    return bounds[codes] + rng.random(len(codes)) * np.diff(bounds)[codes]


def _texts(block: Block, counts: np.ndarray) -> list[str]:
    text: Any = block.family
    if text.num_features:
        raise ValueError(
            f"Column {quote(block.name)} is hashed, so it has no words to sample. Drop num_features."
        )
    return [" ".join(np.repeat(text.vocabulary or [""], row)) for row in counts.astype(int)]


def replicate(
    fit: Fit, rows: Rows, sites: Sites, rng: np.random.Generator
) -> Iterator[tuple[Group, Float[np.ndarray, "rows columns"], Iterator[Replicas]]]:
    """For each dense group: its cells, and batches of replicas with the same classes and gaps."""

    def batches(group: Group, observed: np.ndarray) -> Iterator[Replicas]:
        parameters, draws = parameters_at(group, sites, fit.num_classes), np.arange(len(sites["class_probs"]))
        for batch in row_chunks(len(draws), observed.size, 2**22):
            draw, y = np.repeat(draws[batch], len(rows.y)), np.tile(rows.y, len(draws[batch]))
            replicas = draw_cells(group, parameters, draw, y, rng).reshape(-1, *observed.shape)
            yield np.where(np.isnan(observed), np.nan, replicas)

    for group in fit.generative_groups:
        if not group.first.sparse:
            cells = group.prior._cells(plain(rows.source.reader(group)(slice(None))))
            observed = np.where(group.informative, cells, np.nan)
            yield group, observed, batches(group, observed)


def predictive_check(
    fit: Fit, rows: Rows, names: Sequence[Any], classes: Sequence[Any], sites: Sites, level: float, seed: int
) -> pd.DataFrame:
    found = defaultdict(list)  # each statistic of the real table, and then of its replicas
    for group, observed, batches in replicate(fit, rows, sites, np.random.default_rng([seed, 1])):
        for tables in chain([observed[None]], batches):
            for (j, column), c in product(enumerate(group.columns), range(len(classes))):
                family = group.blocks[0 if group.first.wide else j].family
                if (used := (rows.y == c) & ~np.isnan(observed[:, j])).any():
                    for statistic, of_level, values in _statistics(family, tables[:, used, j]):
                        found[column, c, statistic, of_level].append(values)
    records = []
    for (column, c, *what), (real, *replicas) in sorted(found.items(), key=lambda item: item[0][0]):
        others = np.concatenate(replicas)
        lower, upper = np.quantile(others, [(1 - level) / 2, (1 + level) / 2])
        above = (others > real).mean() + (others == real).mean() / 2
        records.append((names[column], classes[c], *what, real[0], lower, upper, above))
    table = pd.DataFrame(records, columns=KEYS + FIGURES, dtype=object)
    return table.astype(dict.fromkeys(FIGURES, float))


def _statistics(family: Any, cells: Float[np.ndarray, "sets rows"]) -> list[tuple[str, Any, np.ndarray]]:
    if isinstance(family, Discrete):
        return [("share", label, (cells == code).mean(1)) for code, label in enumerate(family._labels)]
    with np.errstate(over="ignore", invalid="ignore"):  # a vague prior draws huge values
        by_name = {"mean": cells.mean(1), "sd": cells.std(1), "min": cells.min(1), "max": cells.max(1)}
    return [
        (name, None, np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300))
        for name, values in by_name.items()
    ]
