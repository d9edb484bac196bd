"""Synthetic rows, replicas of real ones, and predictive checks of the real rows against those."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayesnb.families.base import draw_from
from bayesnb.inference.draws import Sites, draw_posterior, draw_prior
from bayesnb.inference.fit import Fit
from bayesnb.inference.sampling.user_program import public_sites
from bayesnb.messages import quote
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import parameters_at
from bayesnb.terms.term import Term

Replicas = Float[np.ndarray, "draws rows columns"]
MAX_COLUMNS = 50_000  # of a sample; only a sparse matrix has more
MAX_CHECK_BYTES = 2**28  # of a predictive check's parameters; its statistics take a few times as much


def site_sizes(fit: Fit) -> dict[str, int]:
    """How many numbers one draw has, in each site."""
    if fit.shares is not None:
        return {name: a.size for name, a in draw_posterior(fit, np.random.default_rng(0), 1).items()}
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
    """Sparse blocks are too wide, a date's cell is a code whose mean says nothing, and strata are given."""
    terms = (term for term in fit.generative_terms if term is not fit.shares)
    return [term for term in terms if not term.sparse and term.family.reads != "dates"]


def draw_sites(fit: Fit, rng: np.random.Generator, draws: int, prior: bool) -> Sites:
    """Those from which `replicate` draws."""
    dense = replace(fit, terms=(*replicated_terms(fit), *filter(None, [fit.shares])))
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
    columns: dict[int, Any] = {}
    slot = np.zeros(num_rows, int)
    if (shares := fit.shares) is not None:  # as often as in training
        sizes = shares.rows[:, 0, :-1].sum(0)
        slot = rng.choice(len(sizes), num_rows, p=sizes / sizes.sum())
        columns[shares.columns[0]] = _values(fit, shares.population, slot[:, None], rng)[0]
    class_probs = sites["class_probs"].reshape(draws, fit.num_classes, -1)[draw, :, slot]
    y = (class_probs.cumsum(1)[:, :-1] <= rng.random((num_rows, 1))).sum(1)
    for term in (term for term in fit.generative_terms if term is not shares):
        sets = y * term.num_slots + slot
        parameters, parts = parameters_at(term, sites, fit.num_classes), []
        # A text takes far less room than its counts of every word.
        for some in row_chunks(num_rows, term.width - len(term.columns), 2**22):
            parts.append(
                _values(fit, term, draw_from(term.fitted, parameters, draw[some], sets[some], rng), rng)
            )
        for column, own in zip(term.columns, zip(*parts, strict=True), strict=True):
            columns[column] = pd.concat(own, ignore_index=True) if own[1:] else own[0]
    return columns, y


def _values(fit: Fit, term: Term, cells: np.ndarray, rng: np.random.Generator) -> list[pd.Series]:
    """Each column as a table would hold it."""
    cells, values = np.where(term.informative, cells, term.constant_cells), []
    by_column = [cells] if term.family.reads == "text" else cells.T
    for column, family, own in zip(term.columns, term.families, by_column, strict=True):
        try:
            values.append(pd.Series(family._as_values(own, rng)).infer_objects())
        except ValueError as error:
            raise ValueError(f"Column {quote(fit.schema.names[column])} {error}") from None
    return values


def replicate(
    fit: Fit, batch: Rows, sites: Sites, rng: np.random.Generator
) -> tuple[list[int], Float[np.ndarray, "rows columns"], Iterator[Replicas]]:
    """The dense terms' columns and cells, and batches of replicas with the same classes, strata and gaps."""
    terms, none = replicated_terms(fit), np.empty((len(batch.y), 0))
    cells = [term.as_observed(plain(batch.x.cells(term))) for term in terms]
    cells = [np.where(term.informative, own, np.nan) for term, own in zip(terms, cells, strict=True)]
    observed, draws = np.hstack([none, *cells]), np.arange(len(sites["class_probs"]))

    def batches() -> Iterator[Replicas]:
        parameters = {term: parameters_at(term, sites, fit.num_classes) for term in terms}
        sets = batch.y
        if fit.shares is not None:
            sets = batch.y * fit.shares.num_slots + fit.shares.slots(batch.x.cells(fit.shares))
        for some in row_chunks(len(draws), observed.size, 2**22) if terms else ():
            draw, y = np.repeat(draws[some], len(batch.y)), np.tile(sets, len(draws[some]))
            replicas = np.hstack(
                [draw_from(term.fitted, own, draw, y, rng) for term, own in parameters.items()]
            )
            yield np.where(np.isnan(observed), np.nan, replicas.reshape(-1, *observed.shape))

    return [column for term in terms for column in term.columns], observed, batches()


Statistic = Callable[[np.ndarray], Any]
KEYS, FIGURES = ["column", "class", "statistic", "level"], ["observed", "lower", "upper", "p_value"]
OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "sd": np.std,
    "min": partial(np.min, initial=np.inf),
    "max": partial(np.max, initial=-np.inf),
    "zeros": lambda x, **options: np.mean(x == 0, **options),
}
MOST_LEVELS = 1000  # of a column in a class: the commonest
MOST_CORRELATED = 500  # the work grows as the square of the columns


def predictive_check(
    fit: Fit, batch: Rows, sites: Sites, level: float, seed: int, statistics: Any
) -> pd.DataFrame:
    own, rng = _read_statistics(statistics), np.random.default_rng([seed, 1])
    columns, observed, batches = replicate(fit, batch, sites, rng)
    labels = {
        j: f._level_labels for t in fit.generative_terms for j, f in zip(t.columns, t.families, strict=True)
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
