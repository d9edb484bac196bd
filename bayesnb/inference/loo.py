"""Exact leave-one-out scores, from the statistics less each row."""

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.blocks import Group
from bayesnb.densities.sparse import damper
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Rows
from bayesnb.numerics.cells import plain
from bayesnb.numerics.chunks import each_chunk, row_chunks
from bayesnb.numerics.functions import Array


def taken_out(rows: Rows) -> Float[np.ndarray, "rows 1"]:
    """How much of each row is left out: one row's worth, or all of a lighter one."""
    return np.ones((len(rows.y), 1)) if rows.weight is None else np.minimum(rows.weight, 1)[:, None]


def own_class_terms(
    group: Group, x: Array, y: np.ndarray, taken: np.ndarray
) -> Float[np.ndarray, "rows blocks"]:
    """Each block's unweighted log predictive in the row's own class, fitted without the row."""
    if isinstance(group.family, TokenFamily):
        return group.posterior._leave_out(x, y, taken) * damper(x, group.first.damping)
    terms = group.posterior._leave_out(plain(x), y, taken)
    terms[:, ~group.informative] = 0
    return terms.sum(1, keepdims=True) if group.first.wide else terms


def leave_one_out(
    fit: Fit, rows: Rows, joint: Float[np.ndarray, "rows classes"]
) -> Float[np.ndarray, " rows"]:
    """log p(y given x) of each row, given the other rows and the same prior.

    `joint` is the ordinary posterior predictive: taking a row out changes its own class alone.
    """
    readers = [rows.source.reader(group) for group in fit.groups]
    taken, result = taken_out(rows), np.empty(len(rows.y))

    def run(chunk: slice) -> None:
        y, own = rows.y[chunk], (np.arange(chunk.stop - chunk.start), rows.y[chunk])
        classes = fit.posterior_on_classes
        score = classes.leave_out(y, taken[chunk]) + fit.offsets
        evidence = joint[chunk] - np.nan_to_num(fit.predictor._log_prior, neginf=0)
        terms = zip(fit.groups, readers, strict=True)
        evidence[own] = sum(own_class_terms(g, read(chunk), y, taken[chunk]) @ g.weights for g, read in terms)
        # NumPy is slow to reduce a short last axis, so the classes go first in memory.
        result[chunk] = special.log_softmax(np.add(score, evidence, order="F"), axis=1)[own]

    tokens = [isinstance(group.family, TokenFamily) for group in fit.groups]
    widths = [
        rows.source.row_lengths(g).mean() if t else g.width for g, t in zip(fit.groups, tokens, strict=True)
    ]
    each_chunk(run, row_chunks(len(rows.y), sum(widths), 2**18))
    return result
