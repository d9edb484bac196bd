"""Synthetic rows, and replicas of real ones."""

from collections.abc import Iterator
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
) -> tuple[list[int], Float[np.ndarray, "rows columns"], Iterator[Replicas]]:
    """The dense terms' columns, their cells, and batches of replicas with the same classes and gaps."""
    terms, none = [term for term in fit.generative_terms if not term.sparse], np.empty((len(batch.y), 0))
    cells = [term.family.as_observed(plain(batch.x.reader(term)(slice(None)))) for term in terms]
    cells = [np.where(term.informative, own, np.nan) for term, own in zip(terms, cells, strict=True)]
    observed, draws = np.hstack([none, *cells]), np.arange(len(sites["class_probs"]))

    def batches() -> Iterator[Replicas]:
        parameters = {term: parameters_at(term, sites, fit.num_classes) for term in terms}
        for some in row_chunks(len(draws), observed.size, 2**22) if terms else ():
            draw, y = np.repeat(draws[some], len(batch.y)), np.tile(batch.y, len(draws[some]))
            replicas = np.hstack([draw_cells(term, own, draw, y, rng) for term, own in parameters.items()])
            yield np.where(np.isnan(observed), np.nan, replicas.reshape(-1, *observed.shape))

    return [column for term in terms for column in term.columns], observed, batches()
