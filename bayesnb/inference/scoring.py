"""Run a fit's predictor over a table: in padded chunks through compiled code, or on the host."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy import special
from threadpoolctl import threadpool_limits

from bayesnb.densities.base import MANY_ROWS
from bayesnb.inference.fit import Fit
from bayesnb.inference.source import Source, cells_in_a_row, chunks_of
from bayesnb.messages import warn
from bayesnb.numerics.cells import SparseRows, TwoFloats, as_floats, padded_width
from bayesnb.numerics.chunks import each_chunk, map_chunks, row_chunks
from bayesnb.numerics.functions import Array, normalise
from bayesnb.predictor import Encoded, Predictor
from bayesnb.views.stack import Stack

FEW_DRAWS = 20
FEW_TERMS = 10**7  # NumPy adds up this many in less time than a compile takes
Chunk = tuple[slice | np.ndarray, int]  # some rows, and the size to which they are padded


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


def score(fit: Fit, source: Source, what: str) -> np.ndarray:
    """`what` is "joint", "log_proba" or "log_density", for every row."""
    if fit.stack is not None and what != "log_density" and jax.default_backend() == "cpu":
        # The views are float64 matrix products, which NumPy does in half of XLA's time.
        return _finish_on_host(fit, source, what, score(fit.additive, source, "joint"))
    return (score_on_host if _is_faster_on_host(fit, source) else _score_compiled)(fit, source, what)


def _is_faster_on_host(fit: Fit, source: Source) -> bool:
    if any(map(fit.is_drawn, fit.terms)):
        return False
    tokens = [term for term in fit.terms if term.reads_counts]
    cells = cells_in_a_row(source, fit.terms)
    # A calibrated fit, or a batch of texts, has a shape of its own, so compiled code is seldom used again.
    if (fit.calibration or tokens) and source.num_rows * cells * fit.num_classes < FEW_TERMS:
        return True
    if not tokens or 2 * cells_in_a_row(source, tokens) < cells or jax.default_backend() != "cpu":
        return False
    # SciPy's sparse product needs no padding. Under a posterior, it needs counts that recur.
    return fit.is_point or not any((source.reader(term)(slice(32)).data % 1).any() for term in tokens)


def score_on_host(fit: Fit, source: Source, what: str) -> np.ndarray:
    """`score` for a closed-form fit, with nothing compiled."""
    if what == "log_density":
        return special.logsumexp(_joint_on_host(fit, source, fit.predictor._generative()), axis=1)
    return _finish_on_host(fit, source, what, _joint_on_host(fit, source, fit.predictor))


def _finish_on_host(fit: Fit, source: Source, what: str, joint: np.ndarray) -> np.ndarray:
    """From the sum over the terms, which is overwritten."""
    if fit.stack is not None:
        _add_views(fit, fit.stack, source, joint)

    def run(rows: slice) -> int:
        log_proba, impossible = normalise(joint[rows].T.copy(), fit.predictor._log_prior[:, None])
        joint[rows] = log_proba.T
        return impossible.sum()

    if what == "log_proba":
        warn_of_impossible(sum(map_chunks(run, chunks_of(source, [], per_row=fit.num_classes, room=2**16))))
    return joint


def _add_views(fit: Fit, stack: Stack, source: Source, joint: np.ndarray) -> None:
    readers = {term: source.reader(fit.terms[term]) for term in stack.terms}

    def run(rows: slice) -> None:
        joint[rows] += sum(stack.by_view({term: read(rows) for term, read in readers.items()}))

    chunks = chunks_of(source, [fit.terms[term] for term in readers], per_row=fit.num_classes, room=2**16)
    with threadpool_limits(1, "blas") if len(chunks) > 1 else nullcontext():  # the chunks fill the cores
        each_chunk(run, chunks)


def _score_compiled(fit: Fit, source: Source, what: str) -> np.ndarray:
    predictor, on_cpu = fit.device_predictor, jax.default_backend() == "cpu"
    readers = [source.reader(term) for term in fit.terms]
    result = np.empty((source.num_rows,) if what == "log_density" else (source.num_rows, fit.num_classes))

    def run(chunk: Chunk) -> tuple[int, int]:
        rows, size = chunk
        cells = [read(rows) for read in readers]
        count, tiles = cells[0].shape[0], max(size // MANY_ROWS, 1) if on_cpu else 1
        parts = [
            _padded(x, size, t.reads_counts and not fit.is_point)
            for x, t in zip(cells, fit.terms, strict=True)
        ]
        scores = _compiled(what, tiles, predictor, parts)
        result[rows] = np.asarray(scores[what])[:count]
        impossible = np.asarray(scores.get("impossible", [False]))[:count].sum()
        starved = (np.asarray(scores.get("draws", [np.inf]))[:count] < FEW_DRAWS).sum()
        return int(impossible), int(starved)

    impossible, starved = np.sum(list(map_chunks(run, _chunks(fit, source, on_cpu))), axis=0)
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
        x = source.reader(term)(slice(None))
        if scipy.sparse.issparse(x):
            parts.append(SparseRows.of(x).repeats_first())
        else:
            parts.append(TwoFloats.of(x) if term.family.is_located else np.array(as_floats(x)))
    return Encoded(parts=tuple(parts))


def _joint_on_host(fit: Fit, source: Source, predictor: Predictor) -> Float[np.ndarray, "rows classes"]:
    readers = [source.reader(term) for term in fit.terms]
    result = np.empty((source.num_rows, fit.num_classes))

    def run(rows: slice) -> None:
        terms = (
            density.on_host(read(rows)) for density, read in zip(predictor._densities, readers, strict=True)
        )
        result[rows] = sum(terms, predictor._log_prior)

    # A product with tokens holds no term for each entry and class.
    tokens = cells_in_a_row(source, (term for term in fit.terms if term.reads_counts))
    others = (term for term in fit.terms if not term.reads_counts)
    each_chunk(run, chunks_of(source, others, fit.num_classes, 2 * tokens + fit.num_classes, room=2**20))
    return result
