"""A sum over columns as one SELECT, built from the fitted densities.

Its layers are the inputs, the cells, each class's score, the best one, the odds, and the probabilities.
PostgreSQL fails where a float would overflow or underflow, so neither may happen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce, singledispatch
from itertools import chain
from operator import add
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev
from sqlglot import Dialect, exp

from bayesnb.families import Bernoulli, Cyclic, Exponential, Hurdle
from bayesnb.families.clipped import Clipped
from bayesnb.families.composite import CompositeDensity
from bayesnb.families.counts.poisson import RateDensity
from bayesnb.families.density import Density
from bayesnb.families.levels.categorical import Lookup
from bayesnb.families.mixture import MixtureDensity
from bayesnb.families.numbers.gaussian import LocationScale, LogTransformed, Student
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.model.columns import Column, additive_columns, at
from bayesnb.numerics.cells import plain
from bayesnb.terms.borrowing import Borrowed

Sql = Any  # an expression of SQLGlot's
Scores = list[Sql]  # for each class; NULL where a cell is missing, or outside the family's support

MOST_COLUMNS, MOST_CLASSES = 400, 100  # PostgreSQL selects at most 1,664 values, and a number takes a few
MOST_CASES = 100_000
RULED_OUT = -1e300  # stands for log 0
DEGREE, TOLERANCE, MOST_PIECES = 12, 1e-11, 200  # of the polynomials for a density with no formula in SQL


def to_sql(fit: Fit, table: Any, dialect: str, keep: Sequence[str]) -> str:
    engine, blocks = Dialect.get_or_raise(dialect), [b for term in fit.generative_terms for b in term.blocks]
    levels = sum(len(block.level_labels or ()) for block in blocks)
    if len(blocks) > MOST_COLUMNS or fit.num_classes > MOST_CLASSES or levels * fit.num_classes > MOST_CASES:
        raise ValueError(
            f"to_sql takes at most {MOST_COLUMNS} columns, {MOST_CLASSES} classes and {MOST_CASES:,} levels "
            f"times classes. The model has {len(blocks):,} columns, {fit.num_classes:,} classes and "
            f"{levels:,} levels. Databases refuse much longer queries."
        )
    columns = additive_columns(fit, "to_sql")
    keep, cells = [keep] if isinstance(keep, str) else list(keep), dict[Sql, str]()
    prior = [_double(_number(own)) for own in fit.predictor._log_prior]
    inputs = {f"in_{j}": _read(column) for j, column in enumerate(columns)}
    each = (
        _terms(column, Cell(exp.column(name), cells)) for column, name in zip(columns, inputs, strict=True)
    )
    terms = list(chain.from_iterable(each))
    scores = [_tree(add, list(own)) for own in zip(prior, *terms, strict=True)]
    kept = {f"kept_{k}": exp.column(f"kept_{k}") for k in range(len(keep))}
    places = range(fit.num_classes)

    def layer(source: Sql, name: str, values: dict[str, Sql]) -> Sql:
        # These would copy a subquery's expressions into every place that uses them, but for an OFFSET.
        if (kind := type(engine).__name__) in ("SQLite", "Postgres"):
            source = (source.limit(-1, copy=False) if kind == "SQLite" else source).offset(0, copy=False)
        return _select(kept | values, source.subquery(name, copy=False))

    query = _select(dict(zip(kept, map(_input, keep), strict=True)) | inputs, _table(table))
    query = layer(query, "inputs", {name: cell for cell, name in cells.items()} or {"nothing": _number(0)})
    query = layer(query, "cells", {f"score_{c}": scores[c] for c in places})
    named, best = {f"score_{c}": exp.column(f"score_{c}") for c in places}, exp.column("best")
    query = layer(query, "scores", named | {"best": _tree(_greatest, list(named.values()))})
    # A row that is impossible in every class gets the class prior.
    logs = [
        _case((best < _number(RULED_OUT / 2), p), default=s - best)
        for p, s in zip(prior, named.values(), strict=True)
    ]
    query = layer(query, "ranked", {f"odds_{c}": _exp(logs[c]) for c in places})
    odds = [exp.column(f"odds_{c}") for c in places]
    query = layer(query, "odds", {f"p_{c}": odds[c] / _tree(add, odds) for c in places})
    names = [*keep, *(f"p_{label}" for label in fit.schema.classes)]
    if len({name.casefold() for name in names}) < len(names):
        raise ValueError(f"The query's columns, {quote(names, 200)}, must differ by more than letter case.")
    for selected, name in zip(query.expressions, names, strict=True):
        selected.set("alias", _identifier(name))
    return query.sql(engine, pretty=True, copy=False)


# Users' text, which is only ever a quoted name or a string


def _text(value: Any) -> str:
    if "\0" in (text := str(value)):
        raise ValueError(f"{quote(text)} holds a NUL character, which SQL cannot spell. Rename it.")
    return text


def _identifier(name: Any) -> Sql:
    return exp.to_identifier(_text(name), quoted=True)


def _input(name: Any) -> Sql:
    """With its table, since SQLite would take an unknown name in quotes for a string."""
    return exp.column(_identifier(name), "source")


def _table(name: Any) -> Sql:
    parts = name.split(".") if isinstance(name, str) else name
    if not (isinstance(parts, list | tuple) and 1 <= len(parts) <= 3 and all(parts)):
        raise ValueError(
            f"table takes a name, such as 'loans' or 'risk.loans', or its parts, not {quote(name)}."
        )
    names = dict(zip(("table", "db", "catalog"), map(_identifier, reversed(parts)), strict=False))
    return exp.table_(**names, alias="source")


def _has_levels(column: Column) -> bool:
    return column.term.first.level_labels is not None and not column.term.first.is_cut


def _read(column: Column) -> Sql:
    """A level as it is, or a double. A database that has NaN sorts it above all numbers."""
    if _has_levels(column):
        return _input(column.name)
    given = _double(_input(column.name))
    return _case((exp.Abs(this=given) <= _number(np.finfo(float).max), given))


def _codes(column: Column, x: Sql, labels: Sequence[Any]) -> Sql:
    """Each level's position, and NULL for any other value."""
    kinds, values = {type(label) for label in labels}, list[Sql]()
    if kinds <= {str}:
        x, values = exp.cast(x, "text"), [exp.Literal.string(_text(label)) for label in labels]
    elif kinds <= {int, bool}:
        is_flag = bool in kinds or isinstance(column.term.family, Bernoulli)
        x, values = exp.cast(x, "int") if is_flag else x, [exp.Literal.number(int(own)) for own in labels]
    elif kinds <= {int, float} and np.isfinite(labels).all():
        x, values = _double(x), list(map(_number, labels))
    else:
        raise ValueError(
            f"to_sql compares levels that are all text, all numbers or all booleans, and those of "
            f"{quote(column.name)} are {', '.join(sorted(kind.__name__ for kind in kinds))}. Make them text."
        )
    return _case(*((value, exp.Literal.number(k)) for k, value in enumerate(values)), of=x)


# Expressions


def _number(value: Any) -> Sql:
    """With an exponent, or DuckDB would read a decimal of few digits."""
    text = np.format_float_scientific(max(value, RULED_OUT) + 0.0, trim="-", exp_digits=1)
    return exp.Literal(this=text, is_string=False)


def _double(x: Sql) -> Sql:
    return exp.cast(x, "double", copy=False)


def _case(*branches: tuple[Sql, Sql], default: Sql = None, of: Sql = None) -> Sql:
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    return exp.Case(this=of, ifs=ifs, default=default)


def _greatest(a: Sql, b: Sql) -> Sql:
    return exp.Greatest(this=a, expressions=[b], ignore_nulls=False)


def _ln(x: Sql) -> Sql:
    return exp.Ln(this=x)


def _exp(x: Sql) -> Sql:
    return exp.Exp(this=_greatest(x, _number(-690)))


def _log1p(u: Sql, times: float) -> Sql:
    """`times` log(1 + u). A great factor needs the digits that 1 + u loses, which Padé's form keeps."""
    one, six, four = _number(1), _number(6), _number(4)
    near = _case((u < _number(3e-4), u * (six + u) / (six + four * u)), default=_ln(one + u))
    return _number(times) * (near if abs(times) > 1000 else _ln(one + u))


def _log_rising(a: float, x: Sql) -> Sql:
    """As `log_rising` has it: Stirling's series, eight steps up."""
    up, one = x + _number(a + 8), _number(1)
    series = _polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], one / (up * up)) / up
    steps = _tree(add, [_ln(one + x / _number(a + k)) for k in range(8)])
    constant = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], (a + 8) ** -2) / (a + 8)
    return _log1p(x / _number(a + 8), a + 7.5) + x * (_ln(up) - one) + series - _number(constant) - steps


def _polynomial(coefficients: Any, x: Sql) -> Sql:
    *lower, highest = map(_number, coefficients)
    return reduce(lambda total, own: total * x + own, reversed(lower), highest)


def _tree(join: Callable[[Sql, Sql], Sql], parts: list[Sql]) -> Sql:
    """All joined, at a depth that parsers can take."""
    half = len(parts) // 2
    return join(_tree(join, parts[:half]), _tree(join, parts[half:])) if half else parts[0]


def _select(values: dict[str, Sql], source: Sql) -> Sql:
    aliased = [exp.Alias(this=value, alias=exp.to_identifier(name)) for name, value in values.items()]
    return exp.Select(expressions=aliased).from_(source, copy=False)


def _by_interval(x: Sql, cuts: Any, values: list[Sql]) -> Sql:
    below = [(x < _number(cut), value) for cut, value in zip(cuts, values, strict=False)]
    return _case(*below, (x.is_(exp.null()).not_(), values[-1]))


# Densities


@dataclass(frozen=True)
class Cell:
    """A number on its way to a density."""

    raw: Sql
    named: dict[Sql, str]  # what the layer of cells selects, so that it is worked out once a row
    bounds: tuple[float, float] = (-np.inf, np.inf)  # to which a calibrated score clips it

    def select(self, value: Sql) -> Sql:
        return exp.column(self.named.setdefault(value, f"x_{len(self.named)}"))

    def within(self, low: float = -np.inf, high: float = np.inf) -> Sql:
        low, high = max(low, self.bounds[0]), min(high, self.bounds[1])
        below = [(self.raw < _number(low), _number(low))] if low > -np.inf else []
        above = [(self.raw > _number(high), _number(high))] if high < np.inf else []
        return _case(*below, *above, default=self.raw) if below or above else self.raw

    def only(self, condition: Sql) -> "Cell":
        return Cell(_case((condition, self.raw)), self.named, self.bounds)


def _terms(column: Column, cell: Cell) -> list[Scores]:
    """Each view's scores, with 0 for a missing cell."""
    is_level, labels, terms = _has_levels(column), column.term.first.level_labels, []
    if is_level and labels and column.views:
        code = cell.select(_codes(column, cell.raw, labels))
        for_levels = column.evidence(np.arange(len(labels), dtype=float)).T
        positions = [exp.Literal.number(k) for k in range(len(labels))]
        terms.append([_case(*zip(positions, map(_number, own), strict=True), of=code) for own in for_levels])
    for term, density in () if is_level else column.views:
        try:
            terms += [_scores(density, cell)] if term.informative_for(column.fit.is_point)[0] else []
        except NotImplementedError:
            raise ValueError(
                f"SQL has no formula for {type(term.family).__name__} in this fit of {quote(column.name)}. "
                "Give the column another family, such as Binned()."
            ) from None
    if column.gap_evidence.any():
        gap = cell.select(cell.raw).is_(exp.null())
        terms.append([_case((gap, _number(b)), default=_number(a)) for a, b in column.gap_evidence.T])
    return [[exp.Coalesce(this=own, expressions=[_number(0)]) for own in term] for term in terms]


def _weighted(density: Density, scores: Scores) -> Scores:
    return scores if (weight := density.weight.item()) == 1 else [_number(weight) * own for own in scores]


@singledispatch
def _scores(density: Density, cell: Cell) -> Scores:
    """A density's scores, perhaps less what all classes share.

    Any smooth one of a clipped cell is Chebyshev's interpolation, on intervals that are halved until that
    holds between its nodes too.
    """
    low, high = cell.bounds
    if not np.isfinite(high - low):
        raise NotImplementedError
    nodes, between = chebyshev.chebpts1(DEGREE + 1), chebyshev.chebpts2(2 * DEGREE + 1)
    todo, cuts, places, pieces = [(low, high)], list[float](), [], []
    while todo:
        start, end = todo.pop()
        middle, half = start / 2 + end / 2, end / 2 - start / 2
        values = at(density, (middle + half * np.append(nodes, between)).clip(start, end))
        values = values - values.mean(1, keepdims=True)
        if not np.isfinite(values).all() or len(cuts) + len(todo) > MOST_PIECES:
            raise NotImplementedError
        series: Float[np.ndarray, "degrees classes"] = chebyshev.chebfit(nodes, values[: len(nodes)], DEGREE)
        if (abs(chebyshev.chebval(between, series).T - values[len(nodes) :]) > TOLERANCE).any():
            todo += [(middle, end), (start, middle)]
            continue
        cuts.append(end)
        places.append((middle, half or 1))
        pieces.append([chebyshev.cheb2poly(chebyshev.chebtrim(own, TOLERANCE / 10)) for own in series.T])
    clipped = cell.within()
    scaled = [(clipped - _number(middle)) / _number(half) for middle, half in places]
    x, t = cell.select(clipped), cell.select(_by_interval(clipped, cuts[:-1], scaled))
    return [_by_interval(x, cuts[:-1], [_polynomial(p, t) for p in own]) for own in zip(*pieces, strict=True)]


@_scores.register
def _(density: Clipped, cell: Cell) -> Scores:
    (low,), (high,) = density.range.bounds
    return _scores(density.density, Cell(cell.raw, cell.named, (low, high)))


@_scores.register
def _(density: Lookup, cell: Cell) -> Scores:
    cuts, x = plain(density.edges)[0], cell.select(cell.raw)
    return [_by_interval(x, cuts, list(map(_number, own))) for own in density._weighted[0, :-1].T]


@_scores.register
def _(density: LocationScale, cell: Cell) -> Scores:
    centre, inverse = plain(density.centre)[0], density.inverse_scale[0]
    limit = np.finfo(float).max ** 0.4 / inverse.max()
    centred = cell.within(centre - limit, centre + limit) - _number(centre)
    x = cell.select(
        _case((exp.Abs(this=centred) < _number(1e-100 / inverse.max()), _number(0)), default=centred)
    )
    scores = []
    for c, (loc, constant) in enumerate(zip(density.loc[0], density.constant[0], strict=True)):
        square = exp.Pow(this=(x - _number(loc)) * _number(inverse[c]), expression=exp.Literal.number(2))
        penalty = _log1p(square, density.power[0, c]) if isinstance(density, Student) else square
        scores.append(_number(constant) - penalty)
    return _weighted(density, scores)


@_scores.register
def _(density: LogTransformed, cell: Cell) -> Scores:
    return _scores(density._weighted, Cell(_ln(cell.only(cell.raw > _number(0)).within()), cell.named))


@_scores.register
def _(density: RateDensity, cell: Cell) -> Scores:
    x, rates = cell.select(cell.only(cell.raw >= _number(0)).within(high=1e30)), density.rate[0]
    shapes = [None] * len(rates) if density.shape is None else density.shape[0]
    formula = _of_wait if issubclass(density.family, Exponential) else _of_count
    scores = [formula(x, *pair) for pair in zip(rates, shapes, strict=True)]
    return _weighted(density, scores)


def _of_wait(x: Sql, rate: float, shape: float | None) -> Sql:
    if shape is None:
        return _number(np.log(rate)) - x * _number(rate)
    return _number(np.log(shape / rate)) - _log1p(x / _number(rate), shape + 1)


def _of_count(x: Sql, rate: float, shape: float | None) -> Sql:
    if shape is not None:
        return _log_rising(shape, x) - x * _number(np.log1p(rate)) - _number(shape * np.log1p(1 / rate))
    if not rate:
        return _case((x > _number(0), _number(RULED_OUT)), default=x)
    return x * _number(np.log(rate)) - _number(rate)


@_scores.register
def _(density: MixtureDensity, cell: Cell) -> Scores:
    if not isinstance(density.family, Cyclic):  # the negative binomial
        return _scores.dispatch(Density)(density, cell.only(cell.raw >= _number(0)))
    period = np.asarray(density.family.period).item()
    turned = cell.raw - _number(period) * exp.Floor(this=cell.raw / _number(period))
    return _scores.dispatch(Density)(density, Cell(turned, cell.named, (0, period)))


@_scores.register
def _(density: CompositeDensity, cell: Cell) -> Scores:
    """A hurdle, since the other composite reads dates."""
    family: Hurdle = density.family  # type: ignore[assignment]
    zero, nonzero = (density.pieces[piece].scaled(density.weight[:, 0]) for piece in ("zero", "nonzero"))
    low, high = np.subtract(cell.bounds, family._shift)
    amount = Cell(cell.raw - _number(family._shift), cell.named, (low, high))
    x, amounts = cell.select(cell.raw), _scores(nonzero, amount)
    triples = zip(*at(zero, np.array([1.0, 0.0])), amounts, strict=True)
    return [_case((x.eq(_number(0)), _number(a)), default=_number(b) + own) for a, b, own in triples]


@_scores.register
def _(density: Borrowed, cell: Cell) -> Scores:
    own, rows = _scores(density.density, cell), density.lenders[0]
    lent = [own[c] + _number(np.log(rows[c] / rows.sum())) for c in np.flatnonzero(rows)]
    best = _tree(_greatest, lent)
    mixed = best + _ln(_tree(add, [_exp(score - best) for score in lent]))
    return _weighted(density, [mixed if density.borrows[0, c] else score for c, score in enumerate(own)])
