"""Synthetic rows, and checks of the real ones against them."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.blocks import Block, Group
from bayesnb.families import Binned, Categorical, Text
from bayesnb.families.discrete import Discrete
from bayesnb.families.statistics import Moments
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.draws import Sites, draw_posterior, draw_prior
from bayesnb.inference.fit import Fit, parameters_at
from bayesnb.inference.rows import Rows
from bayesnb.messages import quote
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks


def draw_sites(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> Sites:
    sites = (draw_prior if prior else draw_posterior)(fit, rng, draws)
    if not sites:
        raise ValueError(
            "This program's prior is improper, so nothing can be drawn from it. Use prior=False."
        )
    return sites


def draw_cells(
    group: Group, sites: Sites, draw: np.ndarray, y: np.ndarray, num_classes: int, rng: np.random.Generator
) -> Float[np.ndarray, "rows columns"]:
    """A row for each pair of a draw and a class, as the likelihood gives it: codes for levels and bins."""
    parameters = parameters_at(group, sites, num_classes)
    sample = jax.jit(lambda key, own: group.prior.likelihood(own).sample(key))
    parts = []
    with jax.enable_x64(True):
        for rows in row_chunks(len(y), max(a[0, 0].size for a in parameters.values()), 2**22):
            own = {name: a[draw[rows] % len(a), y[rows]] for name, a in parameters.items()}
            parts.append(np.asarray(sample(jax.random.key(rng.integers(2**31)), own), float))
    return np.concatenate(parts)


def sample(fit: Fit, num_rows: int, seed: int, prior: bool) -> tuple[dict[int, Any], np.ndarray]:
    """Each column by position, and the classes. Rows share a pool of parameter draws that fits in memory."""
    rng, size = np.random.default_rng(seed), fit.num_classes * sum(group.width for group in fit.groups)
    draws = int(np.clip(2**22 // size, 1, min(num_rows, 1000)))
    sites, draw = draw_sites(fit, rng, draws, prior), np.arange(num_rows) % draws
    y = (sites["class_probs"][draw].cumsum(1)[:, :-1] <= rng.random((num_rows, 1))).sum(1)
    columns: dict[int, Any] = {}
    for group in fit.generative_groups:
        cells = np.where(
            group.informative, draw_cells(group, sites, draw, y, fit.num_classes, rng), _constants(group)
        )
        if isinstance(group.family, Text):
            columns[group.columns[0]] = _texts(group.first, cells)
            continue
        for j, column in enumerate(group.columns):
            columns[column] = _in_units(group.blocks[0 if group.first.wide else j].family, cells[:, j], rng)
    return columns, y


def _constants(group: Group) -> Any:
    """What the masked columns held, where the statistics tell."""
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
) -> Iterator[tuple[Group, Float[np.ndarray, "rows columns"], Float[np.ndarray, "draws rows columns"]]]:
    """For each group but token blocks: its cells, and replicas of them with the same classes and gaps."""
    draws = len(sites["class_probs"])
    draw, y = np.repeat(np.arange(draws), len(rows.y)), np.tile(rows.y, draws)
    for group in fit.generative_groups:
        if not group.first.sparse and not isinstance(group.family, TokenFamily):
            observed = group.prior._cells(plain(rows.source.reader(group)(slice(None))))
            observed = np.where(group.informative, observed, np.nan)
            replicas = draw_cells(group, sites, draw, y, fit.num_classes, rng).reshape(draws, *observed.shape)
            yield group, observed, np.where(np.isnan(observed), np.nan, replicas)


def predictive_check(
    fit: Fit, rows: Rows, names: Sequence[Any], classes: Sequence[Any], sites: Sites, level: float, seed: int
) -> pd.DataFrame:
    records = []
    for group, observed, replicas in replicate(fit, rows, sites, np.random.default_rng([seed, 1])):
        for j, column in enumerate(group.columns):
            family = group.blocks[0 if group.first.wide else j].family
            for c, label in enumerate(classes):
                if not (used := (rows.y == c) & ~np.isnan(observed[:, j])).any():
                    continue
                for statistic, of_level, values in _statistics(
                    family, np.vstack([observed[used, j], replicas[:, used, j]])
                ):
                    real, others = values[0], values[1:]
                    lower, upper = np.quantile(others, [(1 - level) / 2, (1 + level) / 2])
                    above = (others > real).mean() + (others == real).mean() / 2
                    records.append(
                        (column, names[column], label, statistic, of_level, real, lower, upper, above)
                    )
    columns = ["place", "column", "class", "statistic", "level", "observed", "lower", "upper", "p_value"]
    table = pd.DataFrame(records, columns=columns).sort_values("place", kind="stable")
    return table.drop(columns="place").reset_index(drop=True)


def _statistics(family: Any, cells: Float[np.ndarray, "sets rows"]) -> list[tuple[str, Any, np.ndarray]]:
    if isinstance(family, Discrete):
        return [("share", label, (cells == code).mean(1)) for code, label in enumerate(family._labels)]
    with np.errstate(over="ignore", invalid="ignore"):  # a vague prior draws huge values
        by_name = {"mean": cells.mean(1), "sd": cells.std(1), "min": cells.min(1), "max": cells.max(1)}
    return [
        (name, None, np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300))
        for name, values in by_name.items()
    ]
