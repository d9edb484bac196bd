"""Run a fit's predictor over a table: in padded chunks through compiled code, or on the host."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy import special

from bayesnb.blocks import Group
from bayesnb.densities.base import MANY_ROWS
from bayesnb.densities.sparse import DirichletTokens
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Source
from bayesnb.messages import warn
from bayesnb.numerics.cells import SparseRows, TwoFloats, padded_width
from bayesnb.numerics.chunks import each_chunk, map_chunks, row_chunks
from bayesnb.numerics.functions import Array, shift_to_best
from bayesnb.predictor import Encoded, Predictor

FEW_DRAWS = 20
FEW_TERMS = 10**7  # NumPy adds up this many in less time than a compile takes
Chunk = tuple[slice | np.ndarray, int]  # some rows, and the size to which they are padded


def _scores(what: str, predictor: Predictor, parts: Sequence[Any]) -> dict[str, Array]:
    """The result, and what tells of impossible rows and of rows that few draws explain."""
    if what == "log_density":
        return {what: predictor.log_density(Encoded(parts=tuple(parts)))}
    joint = predictor.joint_log_proba(Encoded(parts=tuple(parts)))
    scores = {what: joint} if what == "joint" else {what: predictor._normalise(joint), "best": joint.max(-1)}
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
    return (score_on_host if _is_faster_on_host(fit, source) else _score_compiled)(fit, source, what)


def _is_faster_on_host(fit: Fit, source: Source) -> bool:
    if any(map(fit.is_drawn, fit.groups)):
        return False
    tokens = [group for group in fit.groups if isinstance(group.family, TokenFamily)]
    cells = _cells_in_a_row(fit, source)
    # A calibrated fit, or a batch of texts, has a shape of its own, so compiled code is seldom used again.
    if (fit.calibration or tokens) and source.num_rows * cells * fit.num_classes < FEW_TERMS:
        return True
    if not tokens or 2 * _tokens_in_a_row(fit, source) < cells or jax.default_backend() != "cpu":
        return False
    # SciPy's sparse product needs no padding. Under a posterior, it needs counts that recur.
    return fit.is_point or not any((source.reader(group)(slice(32)).data % 1).any() for group in tokens)


def score_on_host(fit: Fit, source: Source, what: str) -> np.ndarray:
    """`score` for a closed-form fit, with nothing compiled."""
    if what == "log_density":
        return special.logsumexp(_joint_on_host(fit, source, fit.predictor._generative()), axis=1)
    joint = _joint_on_host(fit, source, fit.predictor)

    def normalise(rows: slice) -> int:
        scores = joint[rows].T.copy()  # NumPy is slow to reduce a short last axis
        impossible = shift_to_best(scores, fit.predictor._log_prior[:, None])
        joint[rows] = (scores - np.log(np.exp(scores).sum(0))).T
        return impossible

    if what == "log_proba":
        by_chunk = map_chunks(normalise, row_chunks(source.num_rows, fit.num_classes, 2**16))
        _warn_of_impossible(sum(by_chunk))
    return joint


def _score_compiled(fit: Fit, source: Source, what: str) -> np.ndarray:
    predictor, on_cpu = fit.device_predictor, jax.default_backend() == "cpu"
    readers = [source.reader(group) for group in fit.groups]
    result = np.empty((source.num_rows,) if what == "log_density" else (source.num_rows, fit.num_classes))

    def run(chunk: Chunk) -> tuple[int, int]:
        rows, size = chunk
        cells = [read(rows) for read in readers]
        count, tiles = cells[0].shape[0], max(size // MANY_ROWS, 1) if on_cpu else 1
        parts = [
            _padded(x, size, isinstance(d, DirichletTokens))
            for x, d in zip(cells, fit.densities, strict=True)
        ]
        scores = _compiled(what, tiles, predictor, parts)
        result[rows] = np.asarray(scores[what])[:count]
        impossible = np.isneginf(np.asarray(scores.get("best", [0.0]))[:count]).sum()
        starved = (np.asarray(scores.get("draws", [np.inf]))[:count] < FEW_DRAWS).sum()
        return int(impossible), int(starved)

    impossible, starved = np.sum(list(map_chunks(run, _chunks(fit, source, on_cpu))), axis=0)
    _warn_of_impossible(impossible)
    warn_of_few_draws(starved)
    return result


def _warn_of_impossible(num_rows: int) -> None:
    if num_rows:
        warn(
            f"{num_rows:,} of the rows are impossible in every class, and get the class prior. "
            "Smoothing, such as Point(alpha=1), makes every row possible."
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
    sparse = [group for group in fit.groups if group.first.sparse]
    # Draws hold a value for each class, and read a sparse block as dense.
    dense = [g.width * (fit.num_classes if fit.is_drawn(g) else not g.first.sparse) for g in fit.groups]

    def size_for(width: int) -> int:
        return next((size for size in sizes if size * (width + sum(dense)) <= cells), sizes[-1])

    if not sparse or not num_rows:
        return [(rows, size_for(0)) for rows in row_chunks(num_rows, 1, size_for(0))]
    # Rows of like length go together, so that little is padding.
    lengths = sum(source.row_lengths(group) for group in sparse)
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
    for group in fit.groups:
        x = source.reader(group)(slice(None))
        if scipy.sparse.issparse(x):
            parts.append(SparseRows.of(x).repeats_first())
        elif x.dtype.kind != "f":
            parts.append(np.where(x >= 0, x, np.nan))
        else:
            parts.append(TwoFloats.of(x) if group.family._located else np.array(x))
    return Encoded(parts=tuple(parts))


def host_chunks(fit: Fit, source: Source) -> list[slice]:
    """Chunks for work on the host that holds a number for each cell and class."""
    return row_chunks(source.num_rows, _cells_in_a_row(fit, source) * fit.num_classes, 2**20)


def _cells_in_a_row(fit: Fit, source: Source) -> float:
    return sum(_cells(fit, group, source) for group in fit.groups)


def _tokens_in_a_row(fit: Fit, source: Source) -> float:
    return sum(_cells(fit, group, source) for group in fit.groups if isinstance(group.family, TokenFamily))


def _cells(fit: Fit, group: Group, source: Source) -> float:
    stored = group.first.sparse and source.num_rows and not fit.is_drawn(group)
    return source.row_lengths(group).mean() if stored else group.width


def _joint_on_host(fit: Fit, source: Source, predictor: Predictor) -> Float[np.ndarray, "rows classes"]:
    readers = [source.reader(group) for group in fit.groups]
    result = np.empty((source.num_rows, fit.num_classes))

    def run(rows: slice) -> None:
        terms = (
            density.on_host(read(rows)) for density, read in zip(predictor._densities, readers, strict=True)
        )
        result[rows] = sum(terms, predictor._log_prior)

    # A product with tokens holds no term for each entry and class.
    tokens = _tokens_in_a_row(fit, source)
    width = 2 * tokens + (_cells_in_a_row(fit, source) - tokens + 1) * fit.num_classes
    each_chunk(run, row_chunks(source.num_rows, width, 2**20))
    return result
