"""Synthetic rows, and checks of the real ones against them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.families.likelihood import LogLikelihood, Parameters
from bayesnb.inference.draws import Sites, draw_posterior, draw_prior
from bayesnb.inference.fit import Fit
from bayesnb.inference.sites import parameters_at
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import quick_jit
from bayesnb.numerics.functions import Array
from bayesnb.terms import Term

Replicas = Float[np.ndarray, "draws rows columns"]
KEYS, FIGURES = ["column", "class", "statistic", "level"], ["observed", "lower", "upper", "p_value"]


def draw_sites(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> Sites:
    sites = (draw_prior if prior else draw_posterior)(fit, rng, draws)
    if not sites:
        raise ValueError(
            "This program's prior is improper, so nothing can be drawn from it. Use prior=False."
        )
    return sites


@quick_jit
def _sample(of: LogLikelihood, parameters: Parameters, seed: Array) -> Array:
    return of.family.likelihood(parameters).sample(jax.random.key(seed))


def draw_cells(
    term: Term, parameters: Parameters, draw: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> Float[np.ndarray, "rows columns"]:
    """A row for each pair of a draw and a class, as the likelihood gives it: codes for levels and bins."""
    parts = []
    with jax.enable_x64(True):
        for rows in row_chunks(len(y), max(a[0, 0].size for a in parameters.values()), 2**22):
            own = {name: a[draw[rows] % len(a), y[rows]] for name, a in parameters.items()}
            parts.append(np.asarray(_sample(LogLikelihood(term.fitted), own, rng.integers(2**63)), float))
    return np.concatenate(parts)


def sample(fit: Fit, num_rows: int, seed: int, prior: bool) -> tuple[dict[int, Any], np.ndarray]:
    """Each column by position, and the classes. Rows share a pool of parameter draws that fits in memory."""
    rng, size = np.random.default_rng(seed), fit.num_classes * sum(term.width for term in fit.terms)
    draws = int(np.clip(2**22 // size, 1, min(num_rows, 1000)))
    sites, draw = draw_sites(fit, rng, draws, prior), np.arange(num_rows) % draws
    y = (sites["class_probs"][draw].cumsum(1)[:, :-1] <= rng.random((num_rows, 1))).sum(1)
    columns: dict[int, Any] = {}
    for term in fit.generative_terms:
        cells = draw_cells(term, parameters_at(term, sites, fit.num_classes), draw, y, rng)
        cells = np.where(term.informative, cells, term.family.constant_cells(term.statistics))
        for column, family, own in zip(
            term.columns, term.families, [cells] if term.family.reads == "text" else cells.T, strict=True
        ):
            try:
                columns[column] = pd.Series(family.as_values(own, rng)).infer_objects()
            except ValueError as error:
                raise ValueError(f"Column {quote(fit.schema.names[column])} {error}") from None
    return columns, y


def replicate(
    fit: Fit, batch: Batch, sites: Sites, rng: np.random.Generator
) -> Iterator[tuple[Term, Float[np.ndarray, "rows columns"], Iterator[Replicas]]]:
    """For each dense term: its cells, and batches of replicas with the same classes and gaps."""

    def batches(term: Term, observed: np.ndarray) -> Iterator[Replicas]:
        parameters, draws = parameters_at(term, sites, fit.num_classes), np.arange(len(sites["class_probs"]))
        for some in row_chunks(len(draws), observed.size, 2**22):
            draw, y = np.repeat(draws[some], len(batch.y)), np.tile(batch.y, len(draws[some]))
            replicas = draw_cells(term, parameters, draw, y, rng).reshape(-1, *observed.shape)
            yield np.where(np.isnan(observed), np.nan, replicas)

    for term in fit.generative_terms:
        if not term.sparse:
            cells = term.family.as_observed(plain(batch.x.reader(term)(slice(None))))
            observed = np.where(term.informative, cells, np.nan)
            yield term, observed, batches(term, observed)


def predictive_check(fit: Fit, batch: Batch, sites: Sites, level: float, seed: int) -> pd.DataFrame:
    names, classes = fit.schema.names, fit.schema.classes
    found = defaultdict(list)  # each statistic of the real table, and then of its replicas
    for term, observed, batches in replicate(fit, batch, sites, np.random.default_rng([seed, 1])):
        for tables in chain([observed[None]], batches):
            for (j, column), c in product(enumerate(term.columns), range(len(classes))):
                family = term.families[j]
                if (used := (batch.y == c) & ~np.isnan(observed[:, j])).any():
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
    if family.level_labels is not None:
        return [("share", label, (cells == code).mean(1)) for code, label in enumerate(family.level_labels)]
    with np.errstate(over="ignore", invalid="ignore"):  # a vague prior draws huge values
        by_name = {"mean": cells.mean(1), "sd": cells.std(1), "min": cells.min(1), "max": cells.max(1)}
    return [
        (name, None, np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300))
        for name, values in by_name.items()
    ]
