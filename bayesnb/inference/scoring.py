"""Run a fit's predictor over a table: in padded chunks through compiled code, or on the host."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse

from bayesnb.families.density import MANY_ROWS
from bayesnb.inference.centring import can_move
from bayesnb.inference.fit import Fit
from bayesnb.messages import warn
from bayesnb.numerics.cells import SparseRows, TwoFloats, as_floats, padded_width
from bayesnb.numerics.chunks import CELLS, map_chunks, row_chunks
from bayesnb.numerics.functions import Array, log_sum_exp, normalise
from bayesnb.terms.predictor import Encoded, Predictor
from bayesnb.terms.rows import Source
from bayesnb.terms.term import Term

FEW_DRAWS = 20
MANY_CELLS = 10**6
Chunk = tuple[slice | np.ndarray, int]  # some rows, and the size to which they are padded
Reduce = Callable[[slice | np.ndarray, np.ndarray], np.ndarray]  # from rows and their scores


def _scores(what: str, predictor: Predictor, parts: Sequence[Any]) -> dict[str, Array]:
    """The result, and what tells of impossible rows and of rows that few draws explain."""
    if what == "log_density":
        return {what: predictor.log_density(Encoded(parts=tuple(parts)))}
    joint = predictor.joint_log_proba(Encoded(parts=tuple(parts)))
    scores = (
        {what: joint}
        if what == "joint"
        else dict(zip((what, "impossible"), predictor._normalise(joint), strict=True))
    )
    return scores | ({"draws": predictor._effective_draws(parts)} if predictor._log_prior.ndim == 2 else {})


@partial(jax.jit, static_argnums=(0, 1), compiler_options={"xla_cpu_prefer_vector_width": 512})
def _compiled(what: str, tiles: int, predictor: Predictor, parts: Sequence[Any]) -> Any:
    """One chunk's scores. On a CPU it goes a tile at a time, so that its temporaries stay in cache."""
    if tiles == 1:
        return _scores(what, predictor, parts)
    tiled = jax.tree.map(lambda leaf: leaf.reshape(tiles, -1, leaf.shape[-1]), parts)
    results = jax.lax.map(partial(_scores, what, predictor), tiled)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), results)


def score(fit: Fit, source: Source, what: str, reduce: Reduce | None = None) -> np.ndarray:
    """`what` is "joint", "log_proba" or "log_density", for every row.

    With `reduce`, each row's scores become one number as soon as they are made, and are never all held.
    """
    return (score_on_host if _is_faster_on_host(fit, source) else _score_compiled)(fit, source, what, reduce)


def _is_faster_on_host(fit: Fit, source: Source) -> bool:
    if fit.stack is not None and jax.default_backend() == "cpu":
        return True  # the views are float64 matrix products, which NumPy does in half of XLA's time
    for term, density in zip(fit.terms, fit.densities, strict=True):
        cells = source.num_rows * min(source.cells_in_a_row([term]), 256)  # it is rows that XLA vectorises
        if cells >= density.compiles_from or (cells >= MANY_CELLS and _suits_compiling(fit, source, term)):
            return False
    return True


def _suits_compiling(fit: Fit, source: Source, term: Term) -> bool:
    """On an accelerator any large term does. SciPy's product under a posterior needs counts that recur."""
    fractional = term.reads_counts and not fit.is_point and (source.reader(term)(slice(32)).data % 1).any()
    return fractional or jax.default_backend() != "cpu"


def score_on_host(fit: Fit, source: Source, what: str, reduce: Reduce | None = None) -> np.ndarray:
    """`score` in NumPy. For the built-in closed forms, nothing is compiled."""
    predictor = fit.predictor._generative() if what == "log_density" else fit.predictor
    readers = [source.reader(term) for term in fit.terms]
    (result, keep), log_prior = _result(fit, source, what, reduce), predictor._log_prior[:, None]

    def run(rows: slice) -> int:
        joint = np.empty((fit.num_classes, rows.stop - rows.start))
        joint[:] = log_prior
        parts = [read(rows) for read in readers]
        for density, x in zip(predictor._densities, parts, strict=True):
            joint += density.on_host(x).T
        joint = np.ascontiguousarray(predictor._with_views(joint.T, parts).T)
        impossible: Any = np.False_
        if what == "log_proba":
            joint, impossible = normalise(joint, log_prior)
        keep(rows, log_sum_exp(joint, 0)[0] if what == "log_density" else joint.T)
        return int(np.count_nonzero(impossible))

    # A density with no kernel of its own for the host holds a term for each cell and class.
    plain = [
        t for t, density in zip(fit.terms, fit.densities, strict=True) if density.compiles_from <= MANY_CELLS
    ]
    per_row = fit.num_classes * (1 + source.cells_in_a_row(plain) / 4)
    room = int(min(max(64 * source.cells_in_a_row(fit.terms), 2 * CELLS), 16 * CELLS))  # a product needs rows
    warn_of_impossible(sum(map_chunks(run, source.chunks(fit.terms, per_row=per_row, room=room))))
    return result


def _result(
    fit: Fit, source: Source, what: str, reduce: Reduce | None
) -> tuple[np.ndarray, Callable[..., None]]:
    """An empty result, and what puts some rows' scores in it."""
    by_class = what != "log_density" and reduce is None
    result = np.empty((source.num_rows, fit.num_classes) if by_class else source.num_rows)
    return result, lambda rows, scores: result.__setitem__(rows, reduce(rows, scores) if reduce else scores)


def _score_compiled(fit: Fit, source: Source, what: str, reduce: Reduce | None) -> np.ndarray:
    predictor, on_cpu = fit.device_predictor, jax.default_backend() == "cpu"
    readers = [source.reader(term) for term in fit.terms]
    result, keep = _result(fit, source, what, reduce)

    def run(chunk: Chunk) -> tuple[int, int]:
        rows, size = chunk
        cells = [read(rows) for read in readers]
        count, tiles = cells[0].shape[0], max(size // MANY_ROWS, 1) if on_cpu else 1
        parts = [
            _padded(x, size, t.reads_counts and not fit.is_point)
            for x, t in zip(cells, fit.terms, strict=True)
        ]
        scores = _compiled(what, tiles, predictor, parts)
        keep(rows, np.asarray(scores[what])[:count])
        impossible = np.asarray(scores.get("impossible", [False]))[:count].sum()
        starved = (np.asarray(scores.get("draws", [np.inf]))[:count] < FEW_DRAWS).sum()
        return int(impossible), int(starved)

    impossible, starved = np.sum(list(map_chunks(run, _chunks(fit, source, on_cpu))), axis=0).tolist()
    warn_of_impossible(impossible)
    warn_of_few_draws(starved)
    return result


def warn_of_impossible(num_rows: int, smoothing: str = "Point(alpha=1)") -> None:
    if num_rows:
        warn(
            f"{num_rows:,} of the rows are impossible in every class, and get the class prior. "
            f"Smoothing, such as {smoothing}, makes every row possible."
        )


def warn_of_few_draws(num_rows: int) -> None:
    if num_rows:
        warn(
            f"For {num_rows:,} of the rows, fewer than {FEW_DRAWS} posterior draws count, so their results "
            "are rough. Such rows are unlike the training data. Raise num_samples, or use an exact posterior."
        )


def _chunks(fit: Fit, source: Source, on_cpu: bool) -> list[Chunk]:
    """Chunks of a few sizes only, since every new shape compiles."""
    num_rows, cells = source.num_rows, 2**20 if on_cpu else 2**24
    sizes = [
        size for size in (65536, 8192, 2048, 512) if size < 2 * num_rows and (size < 65536 or not on_cpu)
    ]
    sizes += [128, 8] if num_rows > 8 else [8]
    sparse = [term for term in fit.terms if term.sparse]
    # Draws hold a value for each class, and read a sparse block as dense.
    dense = [t.width * (fit.num_classes if fit.is_drawn(t) else not t.sparse) for t in fit.terms]

    def size_for(width: int) -> int:
        return next((size for size in sizes if size * (width + sum(dense)) <= cells), sizes[-1])

    if not sparse or not num_rows:
        return [(rows, size_for(0)) for rows in row_chunks(num_rows, 1, size_for(0))]
    # Rows of like length go together, so that little is padding.
    lengths = sum(source.row_lengths(term) for term in sparse)
    order, chunks = np.argsort(np.minimum(lengths, 2**16 - 1).astype(np.uint16), kind="stable"), list[Chunk]()
    while len(order):
        size = size_for(padded_width(np.asarray(lengths)[order[-sizes[0] :]].max()))
        chunks.append((order[-size:], size))
        order = order[:-size]
    return chunks


def _padded(x: Array, size: int, repeats_first: bool) -> Any:
    if not scipy.sparse.issparse(x):
        return x if len(x) == size else np.concatenate([x, np.zeros((size - len(x), x.shape[1]), x.dtype)])
    pointers = np.pad(x.indptr, (0, size - x.shape[0]), "edge")
    rows = SparseRows.of(scipy.sparse.csr_array((x.data, x.indices, pointers), (size, x.shape[1])))
    return rows.repeats_first() if repeats_first else rows


def encode(fit: Fit, source: Source) -> Encoded:
    """All rows at once, in the form that loses least if it is cast to float32."""
    parts: list[Any] = []
    for term in fit.terms:
        x = source.cells(term)
        if scipy.sparse.issparse(x):
            parts.append(SparseRows.of(x).repeats_first())
        else:
            parts.append(TwoFloats.of(x) if can_move(term) else np.array(as_floats(x)))
    return Encoded(parts=tuple(parts))
