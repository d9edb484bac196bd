"""Which columns of new rows have moved since training, from the fit's statistics alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesnb.data.cells import Cells
from bayesnb.data.labels import as_index, read_training
from bayesnb.data.spellings import match_levels
from bayesnb.data.table import Table
from bayesnb.families import Cyclic, KernelDensity, LogNormal, MultivariateGaussian
from bayesnb.families.belief import Moments, Statistics
from bayesnb.families.composite import Composite
from bayesnb.families.joint.forest import ForestFamily
from bayesnb.inference.balance import MAX_CLASSES
from bayesnb.inference.fit import Fit
from bayesnb.messages import check_number, check_share, listing, quote, warn
from bayesnb.model.shifts import Levels, Numbers, Shift, of_share
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import diagonal, divide
from bayesnb.terms.term import Term, singles_of

MOST_COLUMNS = 10_000
BALANCE = "class balance"
CHANGES = ("new levels", "unit", "gaps", "values", "new values")  # of several, the first is named
# A test, and what makes its cells of a column's numbers or codes.
Measure = tuple[Levels | Numbers, Callable[[np.ndarray], np.ndarray]]


class Drift:
    """It takes a table at a time, and keeps only sums."""

    def __init__(self, fit: Fit, threshold: float, level: float) -> None:
        check_number("threshold", threshold, least=0)
        check_share("level", level)
        own = [t for t in fit.generative_terms if not t.reads_counts]
        if (width := sum(term.width for term in own)) > MOST_COLUMNS:
            raise ValueError(f"drift takes at most {MOST_COLUMNS:,} columns, and the model has {width:,}.")
        self.fit, self.threshold, self.level = fit, threshold, level
        self._columns = sorted(_watched(fit.population), key=lambda column: column.position)
        self._labels, self._weights = np.zeros(1 + fit.num_classes), np.zeros(2)
        if blind := [fit.schema.names[own.position] for own in self._columns if not own.measures]:
            warn(
                f"The model keeps too little of {listing(blind)} to compare more than their gaps and ranges."
            )

    def add(self, data: Any, sample_weight: Any = None) -> None:
        whole, schema = Table.of(data), self.fit.schema
        rows = read_training(data, np.zeros(len(whole), int), None)
        weights = np.ones(len(whole))
        if sample_weight is not None:
            rows = read_training(data, rows.y, sample_weight)
            whole, weights = rows.table, rows.weight if rows.weight is not None else weights
        for chunk in row_chunks(len(whole), 1 if whole.sparse else len(self._columns), 2**21):
            table, weight = whole.keep(np.arange(chunk.start, chunk.stop)), weights[chunk]
            cells, y = Cells.of(schema, table), np.full(len(table), -1)
            if table.named and schema.target in table.names and schema.target not in schema.names:
                codes, labels = pd.factorize(table.column(table.names.get_loc(schema.target)))
                y = np.append(match_levels(labels.tolist(), schema.classes), -1)[codes]
            self._labels += np.bincount(y + 1, weight, len(self._labels))
            self._weights += weight.sum(), weight @ weight
            for column in self._columns if len(table) else ():
                column.add(cells, weight)

    def table(self) -> pd.DataFrame:
        if not self._weights[0]:
            raise ValueError("drift needs new rows to compare with the model. Give at least one.")
        before = self.fit.class_weights / self.fit.class_weights.sum()
        found, now, is_known = self._shifts(before), *self._class_shares(before)
        psi = float((now - before) @ np.log((now + 1e-3) / (before + 1e-3)))
        tests, rebalanced = sum(map(len, found)), self._shifts(now)
        real = [[self._real(own, tests) for own in each] for each in (found, rebalanced)]
        has_moved = sum(map(bool, real[1])) < sum(map(bool, real[0]))
        if is_known:
            counted = Levels(np.diag(self.fit.class_counts), [""] * len(before))
            counted.now[:-1] = self._labels[1:]
            has_moved = next(counted.shifts(self._scale(before), self._independent)).p_value < 1 - self.level
        has_moved = has_moved and psi >= self.threshold
        lines = []
        for k, column in enumerate(self._columns):
            first, second = ([own for own in each[k] if own.psi >= self.threshold] for each in real)
            large = second if has_moved and (first or is_known) else first
            shown = min(large, key=lambda own: CHANGES.index(own.change), default=None)
            shifts = large or (rebalanced if has_moved else found)[k]
            change = shown.change if shown else BALANCE if first else ""
            p = min(tests * min((own.p_value for own in shifts), default=1), 1)
            psi_of_column = max((own.psi for own in shifts), default=0)
            lines.append(
                (bool(large), change, psi_of_column, p, *column.missing, shown.detail if shown else "")
            )
        names = as_index(self.fit.schema.names[[column.position for column in self._columns]], "column")
        columns = ["drifted", "change", "psi", "p_value", "missing_before", "missing", "detail"]
        result, classes = pd.DataFrame(lines, names, columns), self.fit.schema.classes
        shares = [dict(zip(classes, own.tolist(), strict=True)) for own in (before, now)]
        result.attrs["class_balance"] = (
            {"before": shares[0], "now": shares[1], "psi": psi} if has_moved else None
        )
        return result

    @property
    def _independent(self) -> float:
        return self._weights[0] / self._weights[1]

    def _scale(self, shares: np.ndarray) -> np.ndarray:
        return divide(shares * self.fit.class_counts.sum(), self.fit.class_counts)

    def _shifts(self, shares: np.ndarray) -> list[list[Shift]]:
        return [list(column.shifts(self._scale(shares), self._independent)) for column in self._columns]

    def _real(self, shifts: list[Shift], tests: int) -> list[Shift]:
        """By Bonferroni's rule. A column that is wholly lost cannot be lucky in many ways, and needs less."""
        least = [(1 - self.level) / (1 if own.is_total else tests) for own in shifts]
        return [own for own, bound in zip(shifts, least, strict=True) if own.p_value < bound]

    def _class_shares(self, before: np.ndarray) -> tuple[np.ndarray, bool]:
        """Those of the labels, if all rows have one. Else those that explain most columns' means and levels.

        A column that they cannot explain loses its say, as under a Cauchy loss. One column alone cannot tell
        a new balance from a change of its own.
        """
        if not self._labels[np.append(True, before == 0)].any():
            return self._labels[1:] / self._labels.sum(), True
        if (seen := before > 0).sum() > MAX_CLASSES:
            return before, False
        start = shares = before[seen]
        blocks = [
            self._telling(own.equations(self._independent) * self._scale(1.0 * seen), before)
            for own in self._columns
        ]
        blocks = [own[:, seen] for own in blocks]
        prior = (np.eye(len(start)) - start[:, None]) / start[:, None] ** 0.5
        for _ in range(20):
            weighted = [own / (1 + ((own @ shares) ** 2).sum() / max(len(own), 1)) ** 0.5 for own in blocks]
            # With equations that equal 0, least squares up to a factor is least squares on the simplex.
            system = np.vstack([*weighted, prior, np.ones(len(start))])
            shares = optimize.nnls(
                system, np.arange(len(system)) == len(system) - 1, maxiter=50 * len(start)
            )[0]
            shares /= shares.sum()
        gains = np.array([np.log1p((own @ np.c_[start, shares]) ** 2).sum(0) @ [1, -1] for own in blocks])
        now = before.copy()  # each free share gains about a half by chance
        now[seen] = shares if gains.sum() - gains.max() > 1 + len(start) / 2 else start
        return now, False

    def _telling(self, equations: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Those in which the classes differ beyond chance. The others' noise would favour the old balance."""
        spread = (equations - (equations @ before)[:, None]) ** 2 @ before
        ratio = self.fit.class_counts.sum() / (self._weights[0] * self._independent)
        return equations[spread * (1 + ratio) > special.chdtri(max(np.count_nonzero(before) - 1, 1), 0.001)]


class _Watched:
    """A column's gaps, its values, and those of its values that training did not have."""

    def __init__(self, fit: Fit, term: Term, j: int, measures: list[Measure]) -> None:
        self.term, self.family, self.position = term, term.families[j], term.columns[j]
        self.range = term.range and not term.reads_counts and not term.range.is_empty[j] and term.range[j]
        self.measures, self.examples, self.rows = measures, list[Any](), fit.class_counts
        values = None if term.reads_counts else term.family._num_values(term.statistics, term.width)
        self.values = values[:, j] if values is not None and np.isfinite(values).all() else None
        self.now = np.zeros(5)  # all rows; those missing, unreadable, outside the range, and not whole

    def add(self, cells: Cells, weight: np.ndarray) -> None:
        column = cells.table.column(self.position)
        gaps, x = column.isna().to_numpy(), self._read(cells, column)
        unread = ~gaps & (x < 0 if self.family.reads == "levels" else np.isnan(x))
        self.examples = list(dict.fromkeys([*self.examples, *column[unread].head(1000).tolist()]))[:3]
        low, high = self.range.bounds if self.range else (-np.inf, np.inf)
        is_outside = ((x < low) | (x > high)) & ((x != 0) | (not isinstance(self.family, Composite)))
        self.now += np.array([np.ones(len(x)), gaps, unread, is_outside, x > np.floor(x)]) @ weight
        for measure, prepare in self.measures:
            measure.add(prepare(x), weight)

    def _read(self, cells: Cells, column: pd.Series) -> np.ndarray:
        """Numbers, a row's count of known tokens, or codes with -1 for an unseen level."""
        if self.term.reads_counts:
            return np.ravel(cells.cells(self.term).sum(1)).astype(float)
        if self.family.reads == "levels":
            codes, seen = cells.factors(self.position)
            return np.append(match_levels(seen, self.family._level_labels or ()), np.nan)[codes]
        if self.family.reads == "dates":
            return cells.cells(self.term)[:, 0]
        if column.dtype.kind == "m":
            return cells.numbers(self.position)
        x = pd.to_numeric(column if column.dtype.kind in "biuf" else column.astype(object), errors="coerce")
        x = x.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(x), x, np.nan)

    @property
    def missing(self) -> tuple[float, float]:
        before = np.nan if self.values is None else max(1 - self.values.sum() / self.rows.sum(), 0)
        return round(before, 12), self.now[1] / self.now[0]

    def shifts(self, scale: np.ndarray, independent: float) -> Iterator[Shift]:
        for measure, _ in self.measures:
            yield from measure.shifts(scale, independent)
        rows, gaps, unread, outside, fractions = self.now * independent
        if self.values is not None:
            n, before = (
                (scale @ self.rows) ** 2 / (scale**2 @ self.rows),
                scale @ self.values / (scale @ self.rows),
            )
            yield of_share("gaps", "missing", max(1 - before, 0), n, gaps / rows, rows)
            yield of_share("gaps", "present", min(before, 1), n, 1 - gaps / rows, rows)._replace(
                is_total=False
            )
        n, m = (self.rows if self.values is None else self.values).sum(), rows - gaps
        if min(n, m) < 1:
            return
        # New rows bring what training rows had only once, as Good and Turing saw.
        is_level = self.family.reads == "levels"
        each = [own.before.sum(0) for own, _ in self.measures if is_level and isinstance(own, Levels)]
        once = sum(counts[counts < 1.5].sum() for counts in each) / n
        change = "new levels" if is_level else "new values"
        yield of_share(change, f"unseen, such as {listing(self.examples)}", once, n, unread / m, m)
        if self.range:
            low, high = self.range.bounds  # which a large fit takes from some of its rows
            yield of_share(change, f"outside {low:.6g} to {high:.6g}", max(1 / n, 1e-3), n, outside / m, m)
            if self.range.whole:
                yield of_share(change, "not whole numbers", 0, n, fractions / m, m)

    def equations(self, independent: float) -> np.ndarray:
        return np.vstack(
            [np.zeros((0, len(self.rows))), *(own.equations(independent) for own, _ in self.measures)]
        )


def _watched(fit: Fit) -> Iterator[_Watched]:
    singles, histograms = singles_of(fit.terms), dict[int, list[Measure]]()
    for view in (term for term in singles if term.first.is_cut and not term.generative):
        histograms[view.columns[0]] = histograms.get(view.columns[0]) or list(_of_column(view, 0))
    for term in (term for term in singles if term.generative):
        if term.reads_counts:
            yield _Watched(
                fit, term, 0, [(Numbers(_known_tokens(fit, term), (0, np.inf), has_unit=False), _same)]
            )
            continue
        for j, position in enumerate(term.columns):
            yield _Watched(fit, term, j, [*_of_column(term, j), *histograms.get(position, ())])


def _same(x: np.ndarray) -> np.ndarray:
    return x


def _piece(family: Composite, piece: str, x: np.ndarray) -> np.ndarray:
    return family.cut(x)[piece]


def _wave(family: Cyclic, wave: np.ufunc, x: np.ndarray) -> np.ndarray:
    return wave(x * family._unit)


def _means(count: np.ndarray, total: np.ndarray) -> Moments:
    return Moments(count, 0 * count, divide(total, count), np.nan * count)


def _known_tokens(fit: Fit, term: Term) -> Moments:
    """For each row. A word that training had once would not be known without its row."""
    counts = term.statistics["counts"]
    is_known = (counts.sum(0) > 1.5) | (not term.first.learns_labels)
    return _means(fit.class_counts, counts @ is_known)


def _of_column(term: Term, j: int) -> Iterator[Measure]:
    family, statistics = term.families[j], term.statistics
    if isinstance(term.family, ForestFamily):
        own = {"counts": term.family._levels.split(diagonal(statistics["counts"]))[j]}
    elif isinstance(term.family, MultivariateGaussian):
        own = {name: diagonal(statistics[name])[:, j] for name in ("count", "offset", "squares")}
        own["origin"] = statistics["anchor"][:, j]
    else:
        own = {} if term.is_joint and term.conjugate else {name: a[:, j] for name, a in statistics.items()}
    has_range = term.range is not None and not term.range.is_empty[j]
    return _measures(
        family, own, term.range[j].bounds if term.range and has_range else (-np.inf, np.inf), _same
    )


def _measures(
    family: Any, own: Statistics, bounds: Sequence[float], read: Callable[..., Any]
) -> Iterator[Measure]:
    """What one column's statistics, of (classes, ...), let be compared."""
    if isinstance(family, Composite):
        for piece, part, statistics in family._each(own):
            yield from _measures(part, statistics, bounds, partial(_piece, family, piece))
    elif "counts" in own and family._level_labels is not None:
        labels = [
            label if family._option_from_data == "edges" else quote(label) for label in family._level_labels
        ]
        observed = _same if family.reads == "levels" else lambda x: family._as_observed(x[:, None])[:, 0]
        yield Levels(own["counts"], labels or [""]), lambda x: observed(read(x))
    elif isinstance(family, LogNormal):
        yield (
            Numbers(Moments(**own), has_unit=False, bounds=_logs(bounds)),
            lambda x: family._transform(read(x)),
        )
    elif own.keys() == {"count", "origin", "offset", "squares"}:
        yield Numbers(Moments(**own), (bounds[0], bounds[1])), read
    elif {"count", "total"} <= own.keys():
        yield Numbers(_means(own["count"], own["total"]), (0, bounds[1])), read
    elif isinstance(family, Cyclic):
        for name, wave in (("cos", np.cos), ("sin", np.sin)):
            yield (
                Numbers(_means(own["count"], own[name]), (-1, 1), has_unit=False),
                partial(_wave, family, wave),
            )
    elif isinstance(family, KernelDensity):
        points, weights = own["points"], own["weights"]
        means = _means(weights.sum(1), (weights * points).sum(1))
        squares = (weights * (points - means.mean[:, None]) ** 2).sum(1)
        yield Numbers(replace(means, squares=squares), (bounds[0], bounds[1])), read


def _logs(bounds: Sequence[float]) -> tuple[float, float]:
    return (np.log(bounds[0]), np.log(bounds[1])) if bounds[0] > 0 else (-np.inf, np.inf)
