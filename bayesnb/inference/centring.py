"""Terms whose columns are measured from a centre, so that float32 spends no digits on a large offset.

Moving a column's cells, means and edges together changes no density.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from bayesnb.inference.fit import Fit
from bayesnb.numerics.cells import TwoFloats
from bayesnb.numerics.functions import Array, divide
from bayesnb.terms.term import Term

Centres = dict[int, Float[Array, " columns"]]  # for each term that can move, by position

LOCATIONS = ("origin", "anchor")  # the statistics that move with the cells
FAR = 1024  # standard deviations, or bins, from zero: a column that is nearer stays where it is


def can_move(term: Term) -> bool:
    return term.is_located or bool(edges_of(term.family))


def edges_of(family: Any) -> list[Array]:
    """Its own, or those of its parts."""
    numbers = family._hyperparameters()
    own = [numbers["edges"]] if "edges" in numbers else []
    return own + [edges for part in numbers.get("parts", ()) for edges in edges_of(part)]


def centres_of(fit: Fit) -> Centres:
    """Numbers that float32 holds exactly. It runs on the host."""
    return {k: TwoFloats.of(_centre(t.population)).high for k, t in enumerate(fit.terms) if can_move(t)}


def _centre(term: Term) -> Float[np.ndarray, " columns"]:
    if not term.is_located:
        parts = term.family._hyperparameters().get("parts", [term.family])
        return np.concatenate([_of_edges(*edges_of(part) or [np.zeros((1, 0))]) for part in parts])
    location = next(term.statistics[name] for name in LOCATIONS if name in term.statistics)
    moments = (term.statistics[name] for name in ("count", "offset", "squares"))
    count, offset, squares = (a.diagonal(0, 1, 2) if a.ndim == 3 else a for a in moments)
    precision = divide(count, squares) ** 0.5
    return _best_centre(location + offset, np.where(precision.any(0), precision, count > 0))


def _of_edges(edges: Float[np.ndarray, "columns edges"]) -> Float[np.ndarray, " columns"]:
    if edges.shape[1] < 2:
        return _best_centre(edges.sum(1)[None], np.ones((1, len(edges))))
    return _best_centre(edges.T[1:], 1 / np.diff(edges).T)


def _best_centre(points: Float[np.ndarray, "points columns"], precision: np.ndarray) -> np.ndarray:
    """The point that needs the most digits, if the others do not lose more by it than it gains; else 0."""
    from_zero = np.abs(points) * precision
    centre = np.take_along_axis(points, from_zero.argmax(0)[None], 0)[0]
    from_centre = np.abs(points - centre) * precision
    return np.where(from_zero.max(0) > np.maximum(from_centre.max(0), FAR), centre, 0)


def moved(fit: Fit, centres: Centres) -> Fit:
    """The fit of the same cells less these centres."""
    terms = (_moved_term(term, centres[k]) if k in centres else term for k, term in enumerate(fit.terms))
    return replace(fit, terms=tuple(terms), stack=fit.stack and fit.stack.less(centres))


def _moved_term(term: Term, centre: Array) -> Term:
    by_slot = centre if term.stratum is None or term.family.joint else centre[:, None]
    statistics = {name: a - by_slot if name in LOCATIONS else a for name, a in term.statistics.items()}
    family, seen = _moved_family(term.family, centre), term.range and term.range.less(centre)
    return replace(term, family=family, statistics=statistics, range=seen)


def _moved_family(family: Any, centre: Array) -> Any:
    numbers = family._hyperparameters()
    if "parts" in numbers:
        parts = (_moved_family(part, centre[j : j + 1]) for j, part in enumerate(numbers["parts"]))
        return family._with_options(parts=tuple(parts))
    if "edges" in numbers:
        return family._with_options(edges=numbers["edges"] - centre[:, None])
    return family if numbers.get("loc") is None else family._with_options(loc=numbers["loc"] - centre)
