"""Synthetic rows, and replicas of real ones."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.families.cells import draw_from
from bayesnb.inference.draws import Sites, draw_posterior, draw_prior
from bayesnb.inference.fit import Fit
from bayesnb.inference.sites import parameters_at
from bayesnb.inference.user_program import public_sites
from bayesnb.messages import quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.terms import Term

Replicas = Float[np.ndarray, "draws rows columns"]
MAX_COLUMNS = 50_000  # of a sample; only a sparse matrix has more
MAX_CHECK_BYTES = 2**28  # of a predictive check's parameters; its statistics take a few times as much


def site_sizes(fit: Fit) -> dict[str, int]:
    """How many numbers one draw has, in each site."""
    return {name: math.prod(shape) for name, shape in public_sites(fit).items()}


def describe_sizes(sizes: dict[str, int]) -> str:
    total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    where = f"mostly in {quote(largest)}" if 2 * sizes[largest] > total else f"in {len(sizes):,} sites"
    return f"a draw has {total:,} numbers, {where}"


def draw_in_batches(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> Sites:
    """Drawing takes several times the room of its result. Stored draws are spread over all the batches."""
    draw = draw_prior if prior else draw_posterior
    batches = row_chunks(draws, 0 if fit.user_program else sum(site_sizes(fit).values()), 2**22)
    sites = joined((draw(fit, rng, some.stop - some.start) for some in batches), draws)
    stored = {} if prior or fit.samples is None else fit.samples.flat
    return sites | {name: a[np.arange(draws) * len(a) // draws] for name, a in stored.items()}


def joined(batches: Iterable[Sites], draws: int) -> Sites:
    """The batches end to end, without holding them twice."""
    whole, start = dict[str, np.ndarray](), 0
    for sites in batches:
        whole = whole or {name: np.empty((draws, *a.shape[1:]), a.dtype) for name, a in sites.items()}
        for name, values in sites.items():
            whole[name][start : start + len(values)] = values
        start += max(map(len, sites.values()), default=0)
    return whole


def replicated_terms(fit: Fit) -> list[Term]:
    """Sparse blocks are too wide to replicate, and a date's cell is a code whose mean says nothing."""
    return [term for term in fit.generative_terms if not term.sparse and term.family.reads != "dates"]


def draw_sites(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> Sites:
    """Those from which `replicate` draws."""
    dense = replace(fit, terms=tuple(replicated_terms(fit)))
    sizes = site_sizes(dense)
    if (total := 8 * draws * sum(sizes.values())) > MAX_CHECK_BYTES:
        raise ValueError(
            f"{draws:,} draws of the parameters would take {total / 1e9:.2g} GB, over the limit of "
            f"{MAX_CHECK_BYTES / 1e9:.2g} GB: {describe_sizes(sizes)}. Give "
            f"draws={max(draws * MAX_CHECK_BYTES // total // 2, 1):,}, or check a model of fewer columns."
        )
    return _proper(draw_in_batches(dense, rng, draws, prior))


def _proper(sites: Sites) -> Sites:
    if not sites:
        raise ValueError(
            "This program's prior is improper, so nothing can be drawn from it. Use prior=False."
        )
    return sites


def sample(fit: Fit, num_rows: int, seed: int, prior: bool) -> tuple[dict[int, Any], np.ndarray]:
    """Each column by position, and the classes. Rows share a pool of parameter draws that fits in memory."""
    if fit.num_columns > MAX_COLUMNS:
        raise ValueError(
            f"sample gives a dense table, here of {fit.num_columns:,} columns and "
            f"{8e-9 * num_rows * fit.num_columns:.2g} GB, and its limit is {MAX_COLUMNS:,} columns. "
            "Fit fewer, or draw from model.program with numpyro.infer.Predictive."
        )
    rng, size = np.random.default_rng(seed), sum(site_sizes(fit).values())
    draws = int(np.clip(2**22 // size, 1, min(num_rows, 1000)))
    sites, draw = _proper(draw_in_batches(fit, rng, draws, prior)), np.arange(num_rows) % draws
    y = (sites["class_probs"][draw].cumsum(1)[:, :-1] <= rng.random((num_rows, 1))).sum(1)
    columns: dict[int, Any] = {}
    for term in fit.generative_terms:
        parameters, parts = parameters_at(term, sites, fit.num_classes), []
        # A text takes far less room than its counts of every word.
        for some in row_chunks(num_rows, term.width * (term.family.reads == "text"), 2**22):
            parts.append(
                _values(fit, term, draw_from(term.fitted, parameters, draw[some], y[some], rng), rng)
            )
        for column, own in zip(term.columns, zip(*parts, strict=True), strict=True):
            columns[column] = pd.concat(own, ignore_index=True) if own[1:] else own[0]
    return columns, y


def _values(fit: Fit, term: Term, cells: np.ndarray, rng: np.random.Generator) -> list[pd.Series]:
    """Each column as a table would hold it."""
    cells, values = np.where(term.informative, cells, term.family.constant_cells(term.statistics)), []
    for column, family, own in zip(
        term.columns, term.families, [cells] if term.family.reads == "text" else cells.T, strict=True
    ):
        try:
            values.append(pd.Series(family.as_values(own, rng)).infer_objects())
        except ValueError as error:
            raise ValueError(f"Column {quote(fit.schema.names[column])} {error}") from None
    return values


def replicate(
    fit: Fit, batch: Batch, sites: Sites, rng: np.random.Generator
) -> tuple[list[int], Float[np.ndarray, "rows columns"], Iterator[Replicas]]:
    """The dense terms' columns, their cells, and batches of replicas with the same classes and gaps."""
    terms, none = replicated_terms(fit), np.empty((len(batch.y), 0))
    cells = [term.family.as_observed(plain(batch.x.reader(term)(slice(None)))) for term in terms]
    cells = [np.where(term.informative, own, np.nan) for term, own in zip(terms, cells, strict=True)]
    observed, draws = np.hstack([none, *cells]), np.arange(len(sites["class_probs"]))

    def batches() -> Iterator[Replicas]:
        parameters = {term: parameters_at(term, sites, fit.num_classes) for term in terms}
        for some in row_chunks(len(draws), observed.size, 2**22) if terms else ():
            draw, y = np.repeat(draws[some], len(batch.y)), np.tile(batch.y, len(draws[some]))
            replicas = np.hstack(
                [draw_from(term.fitted, own, draw, y, rng) for term, own in parameters.items()]
            )
            yield np.where(np.isnan(observed), np.nan, replicas.reshape(-1, *observed.shape))

    return [column for term in terms for column in term.columns], observed, batches()
