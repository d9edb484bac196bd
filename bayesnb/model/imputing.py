"""A table with its gaps filled: a cell's predictive in each class, mixed by its row's class probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Bool, Float, Int
from scipy import special

from bayesnb.data.cells import Cells
from bayesnb.data.labels import positions_of, refuse_tracers
from bayesnb.data.table import Table
from bayesnb.families import Binned, Cyclic, Hurdle
from bayesnb.families.base import WHOLE_NUMBERS, Family, draw_from
from bayesnb.families.belief import Parameters
from bayesnb.families.density import Density
from bayesnb.inference import scoring
from bayesnb.inference.draws import Sites, draw_posterior
from bayesnb.inference.fit import Fit
from bayesnb.messages import check_whole, listing, warn
from bayesnb.methods import Point
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.locking import numpyro_alone
from bayesnb.terms.rows import Source
from bayesnb.terms.sites import parameters_at
from bayesnb.terms.term import Term

DRAWS = 100  # of the parameters, where the predictive's mean has no closed form
NODES = 256  # on which a number in a joint block is integrated out

MEDIAN_DRAWS = 1001  # of which the median stands in for a mean that a likelihood lacks
Filling = tuple[int, Any]  # a column's position, and values for its gaps in the order of the rows


def impute(fit: Fit, data: Any, draws: int | None, seed: int) -> pd.DataFrame:
    check_whole("seed", seed, least=0)
    check_whole("draws", 1 if draws is None else draws)
    refuse_tracers(data)
    table = Table.of(data)
    if table.sparse:
        raise TypeError("impute gives a DataFrame, which would be dense. Pass a few rows with .toarray().")
    cells, frame = Cells.of(fit.schema, table), pd.DataFrame(table.data)
    gaps, proba = cells.gaps(range(fit.num_columns)), _class_proba(fit, cells, table)
    if draws is None:
        filled, fillings = frame.copy(), _best_guesses(fit, cells, gaps, proba, seed)
    else:
        filled = pd.concat([frame] * draws, keys=range(draws), names=["draw"])
        fillings = _drawn_values(fit, cells, gaps, proba, draws, seed)
    whole = {j for term in fit.generative_terms for j in term.columns if _counts_events(term.first.family)}
    for j, values in fillings:
        at, rows = cells.table.positions[j], np.tile(gaps[:, j], draws or 1)
        filled.isetitem(at, _with_values(filled.iloc[:, at], rows, values, j in whole))
    cells.warn_of_ignored()
    if (left := filled.iloc[:, list(cells.table.positions)].isna().any().to_numpy()).any():
        warn(
            f"The gaps in {listing(fit.schema.names[left])} stay. The model has nothing to put in texts, "
            "token counts, dates, strata, columns that had no values, or blocks that cannot marginalise "
            "a cell."
        )
    return filled


def _class_proba(fit: Fit, cells: Cells, table: Table) -> np.ndarray:
    """From the rest of each row; certain where the row has its label."""
    proba, target = np.exp(scoring.score(fit, cells, "log_proba")), fit.schema.target
    if table.named and target is not None and target in table.names and target not in fit.schema.names:
        y = positions_of(table.column(table.names.get_loc(target)).tolist(), fit.schema.classes)
        proba[y >= 0] = np.eye(fit.num_classes)[y[y >= 0]]
    return proba


def _counts_events(family: Family) -> bool:
    return (family.family if isinstance(family, Hurdle) else family)._support is WHOLE_NUMBERS


def _with_values(column: pd.Series, rows: np.ndarray, values: Any, whole: bool) -> Any:
    """The column keeps its dtype where that can hold the values."""
    values, dtype = pd.Series(values).infer_objects(), column.dtype
    if values.dtype.kind == "f" and (whole or dtype.kind in "iu"):
        values = values.round()
    cells = column.to_numpy(object, copy=True)
    cells[rows] = values.to_numpy(object)
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in values.dropna().unique() if value not in dtype.categories]
        return pd.Categorical(cells, dtype=column.cat.add_categories(new).dtype)
    if pd.api.types.is_numeric_dtype(dtype) != pd.api.types.is_numeric_dtype(values.dtype) and rows.all():
        return values.array  # a column of nothing but gaps has any dtype
    return pd.Series(cells, dtype=object).astype(dtype).array


def _best_guesses(
    fit: Fit, source: Source, gaps: Bool[np.ndarray, "rows columns"], proba: np.ndarray, seed: int
) -> Iterator[Filling]:
    """The most probable level, or the mean of a number."""
    rng = np.random.default_rng(seed)
    for own in Incomplete.all_of(fit, source, gaps):
        parameters = own.typical_parameters(rng)
        for j, family, rows in own.columns():
            if family._level_labels is None and not own.term.is_joint:
                means = _expected(own.term.fitted, parameters, own.by_slot(proba[rows], rows), j)
                yield own.filling(j, own.unless_constant(j, means))
                continue
            cells = own.candidates(j, family, parameters, rng)
            shares = own.shares(own.x[rows], j, cells, proba[rows])
            if family._level_labels is None or isinstance(family, Binned):
                yield own.filling(j, shares @ cells)
            else:
                yield own.filling(j, family._as_values(shares.argmax(1), rng))


def _drawn_values(
    fit: Fit, source: Source, gaps: Bool[np.ndarray, "rows columns"], proba: np.ndarray, draws: int, seed: int
) -> Iterator[Filling]:
    """Values for `draws` copies of the rows, end to end. A copy has one draw of the parameters."""
    rng = np.random.default_rng(seed)
    sites, y = draw_posterior(fit, rng, draws), np.concatenate([_pick(proba, rng) for _ in range(draws)])
    draw = np.arange(draws).repeat(len(proba))
    for own in Incomplete.all_of(fit, source, gaps):
        yield from (own.drawn_in_turn if own.term.is_joint else own.drawn_apart)(sites, draw, y, rng)


def _pick(shares: Float[np.ndarray, "rows choices"], rng: np.random.Generator) -> Int[np.ndarray, " rows"]:
    return (shares.cumsum(1)[:, :-1] <= rng.random((len(shares), 1))).sum(1)


def _class_means(family: Family, parameters: Parameters) -> Float[np.ndarray, "classes columns"]:
    """Averaged over the draws, which are the parameters' first axis."""
    draws, num_classes = next(iter(parameters.values())).shape[:2]
    flat = {name: a.reshape(-1, *a.shape[2:]) for name, a in parameters.items()}
    with jax.enable_x64(True), numpyro_alone():
        try:
            means = np.asarray(family.likelihood(flat).mean, float).reshape(draws, num_classes, -1).mean(0)
        except NotImplementedError:
            means = np.full((num_classes, 1), np.nan)
    if np.isfinite(means).all():
        return means
    y = np.arange(num_classes).repeat(MEDIAN_DRAWS)
    cells = draw_from(family, parameters, np.arange(len(y)), y, np.random.default_rng(0))
    return np.where(
        np.isfinite(means), means, np.median(cells.reshape(num_classes, MEDIAN_DRAWS, -1), axis=1)
    )


def _expected(
    family: Family, parameters: Parameters, proba: scipy.sparse.csr_array, j: int
) -> Float[np.ndarray, " rows"]:
    """A column's mean under draws of the parameters, in rows with these class probabilities."""
    if isinstance(family, Cyclic):
        return family._circular_mean(parameters, proba, j)
    return proba @ _class_means(family, parameters)[:, j]


def _within(family: Family, values: np.ndarray, low: float, high: float) -> np.ndarray:
    """The nearest values that a column of this range could hold."""
    if isinstance(family, Cyclic):  # in the column's own turn, such as -180 to 180 or 1 to 12
        values = values - np.round((values - (low + high) / 2) / family.period) * family.period
    if isinstance(family, Hurdle):  # whose range leaves the zeros out
        low, high = min(low, 0), max(high, 0)
    return values.clip(low, high)


@dataclass(frozen=True, eq=False)
class Incomplete:
    """A term of the program in which some cells are missing."""

    fit: Fit
    term: Term
    density: Density
    x: Float[np.ndarray, "rows columns"]
    gaps: Bool[np.ndarray, "rows columns"]

    @classmethod
    def all_of(cls, fit: Fit, source: Source, gaps: np.ndarray) -> Iterator["Incomplete"]:
        for term, density in zip(fit.terms, fit.densities, strict=True):
            own, family = gaps[:, list(term.columns)], term.family
            is_fillable = family.reads in ("numbers", "levels", "parts") and term is not fit.shares
            if not (term.generative and own.any() and is_fillable):
                continue
            if not term.is_joint or term.marginalises:
                yield cls(fit, term, density, as_floats(plain(source.cells(term))), own)

    def columns(self, copies: int = 1) -> Iterator[tuple[int, Family, np.ndarray]]:
        """Each column with gaps: its place in the term, its family, and the rows."""
        for j, family in enumerate(self.term.families):
            if self.gaps[:, j].any() and family._level_labels != ():
                yield j, family, np.flatnonzero(np.tile(self.gaps[:, j], copies))

    def by_slot(self, proba: Float[np.ndarray, "rows classes"], rows: np.ndarray) -> scipy.sparse.csr_array:
        """These rows' probabilities, with each class's slots end to end as in the parameters."""
        num_slots = self.term.num_slots
        sets = np.arange(proba.shape[1]) * num_slots + self.term.slots(self.x[rows])[:, None]
        entries = proba.ravel(), sets.ravel(), np.arange(0, proba.size + 1, proba.shape[1])
        return scipy.sparse.csr_array(entries, (len(proba), proba.shape[1] * num_slots))

    def filling(self, j: int, values: Any) -> Filling:
        """Numbers become the nearest that the column could hold: inside its range, and whole if it is."""
        family, seen = self.term.families[j], self.term.range and self.term.range[j]
        if family.reads == "numbers" and seen and not seen.is_empty:
            values = _within(family, values.round() if seen.whole else values, *seen.bounds) + 0  # never -0.0
        return self.term.columns[j], values

    def unless_constant(self, j: int, cells: np.ndarray) -> np.ndarray:
        constants = np.broadcast_to(self.term.constant_cells, self.term.width)
        return cells if self.term.informative_for(self.fit.is_point)[j] else np.full(len(cells), constants[j])

    def typical_parameters(self, rng: np.random.Generator) -> Parameters:
        """(draws, classes, ...). A closed form has a single draw, its estimate."""
        fit, term = self.fit, self.term
        if fit.is_drawn(term):
            return parameters_at(term, draw_posterior(fit, rng, DRAWS), fit.num_classes)
        if isinstance(fit.method, Point):
            return {k: a[None] for k, a in term.point_estimate(fit.method).items()}
        return {name: a[None] for name, a in term.initial_values().items()}

    def candidates(
        self, j: int, family: Family, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        """A cell for each level or bin; or even steps over, and beyond, where the column's numbers lie."""
        if family._level_labels is not None:
            codes = np.arange(len(family._level_labels))
            return family._inside(codes, 0.5) if isinstance(family, Binned) else 1.0 * codes
        y = np.arange(self.fit.num_classes).repeat(NODES)
        drawn = draw_from(self.term.fitted, parameters, np.arange(len(y)), y, rng)[:, j]
        low, high = np.quantile(drawn.reshape(-1, NODES), [0.02, 0.98], axis=1)
        return np.linspace((2 * low - high).min(), (2 * high - low).max(), NODES)

    def by_class(self, x: np.ndarray, j: int, cells: np.ndarray) -> Float[np.ndarray, "rows cells classes"]:
        """How probable each of these cells is in column `j`, given the class and the rest of each row."""
        tried = x.repeat(len(cells), 0)
        tried[:, j] = np.tile(cells, len(x))
        terms = np.asarray(self.density.by_block(tried)).sum(1).reshape(len(x), len(cells), -1)
        return special.softmax(terms.clip(-1e300), axis=1)

    def shares(
        self, x: np.ndarray, j: int, cells: np.ndarray, proba: Float[np.ndarray, "rows classes"]
    ) -> Float[np.ndarray, "rows cells"]:
        """The same, in rows with these class probabilities."""
        by_class = partial(self.by_class, j=j, cells=cells)
        if not self.term.is_joint and self.term.stratum is None:
            return proba @ by_class(np.full((1, self.term.width), np.nan))[0].T
        chunks = row_chunks(len(x), len(cells) * self.term.width * self.fit.num_classes, 2**20)
        return np.concatenate([np.einsum("rkc,rc->rk", by_class(x[rows]), proba[rows]) for rows in chunks])

    def drawn_apart(
        self, sites: Sites, draw: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Filling]:
        copies, parameters = len(y) // len(self.x), parameters_at(self.term, sites, self.fit.num_classes)
        some = np.flatnonzero(np.tile(self.gaps.any(1), copies))
        sets = y * self.term.num_slots + np.tile(self.term.slots(self.x), copies)
        cells = draw_from(self.term.fitted, parameters, draw[some], sets[some], rng)
        for j, family, rows in self.columns(copies):
            own = self.unless_constant(j, cells[np.searchsorted(some, rows), j])
            yield self.filling(j, family._as_values(own, rng))

    def drawn_in_turn(
        self, sites: Sites, draw: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Filling]:
        """In a joint block, each cell is drawn given the row's class, its cells and those drawn before."""
        copies, parameters = len(y) // len(self.x), self.typical_parameters(rng)
        x, proba = np.tile(self.x, (copies, 1)), np.eye(self.fit.num_classes)[y]
        for j, family, rows in self.columns(copies):
            cells = self.candidates(j, family, parameters, rng)
            picked = _pick(self.shares(x[rows], j, cells, proba[rows]), rng)
            if family._level_labels is None:
                values = cells[picked] + (cells[1] - cells[0]) * (rng.random(len(rows)) - 0.5)
                x[rows, j] = picked = self.filling(j, values)[1]
            else:
                x[rows, j] = cells[picked]
            yield self.filling(j, family._as_values(picked, rng))
