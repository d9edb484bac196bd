"""What learning a missing cell would tell: the entropy now, less its mean over the values it may hold."""

import numpy as np
from jaxtyping import Float
from scipy import special

from bayesnb.data.cells import Cells
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.messages import listing, warn
from bayesnb.model.columns import columns_of
from bayesnb.model.imputing import Incomplete
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.functions import log, weigh

TAILS = 1.0  # how far a density is followed beyond the training range, in lengths of that range


def value_of_information(fit: Fit, cells: Cells) -> Float[np.ndarray, "rows columns"]:
    if cells.table.sparse:
        raise TypeError("value_of_information gives a dense table. Pass a few rows with .toarray().")
    if fit.user_program is not None:
        raise ValueError(
            "value_of_information needs columns that are independent within a class, or a joint family, and "
            "your own program may tie them together."
        )
    gaps, log_proba = cells.gaps(range(fit.num_columns)), score(fit, cells, "log_proba")
    # Joint views cannot be asked of every value, so a stacked model's cell counts as it would by itself.
    boost = 1.0 if fit.stack is None else 1 + float(fit.stack.fallback)
    values = np.where(gaps, np.nan, 0.0)
    for column in columns_of(fit, "value_of_information"):
        term, j = column.term, column.term.columns[0]
        if term.width == 1 and not term.sparse and len(rows := np.flatnonzero(gaps[:, j])):
            tried, shares, _ = column.grid(beyond=TAILS * (fit.calibration is None))
            evidence = boost * column.evidence(tried)
            distinct, place = np.unique(log_proba[rows], axis=0, return_inverse=True)
            chunks = row_chunks(len(distinct), shares.size, 2**20)
            each = [_entropy_removed(distinct[some], shares.T, evidence) for some in chunks]
            values[rows, j] = np.concatenate(each)[place.ravel()]
    _fill_blocks(values, fit, cells, log_proba, boost)
    if (unknown := np.isnan(values).any(0)).any():
        warn(
            f"The gaps in {listing(fit.schema.names[unknown])} get NaN. The model cannot go through the "
            "values of texts, token counts, or blocks that cannot marginalise a cell."
        )
    return values


def _fill_blocks(values: np.ndarray, fit: Fit, cells: Cells, log_proba: np.ndarray, boost: float) -> None:
    """In a block of several columns, what a cell may hold depends on the block's other cells."""
    rng = np.random.default_rng(0)
    for own in Incomplete.all_of(fit, cells, np.isnan(values)):
        parameters = own.typical_parameters(rng)
        for j, family, rows in own.columns() if not own.term.sparse else ():
            tried = own.candidates(j, family, parameters, rng)
            for some in row_chunks(len(rows), len(tried) * own.term.width * fit.num_classes, 2**20):
                shares = own.by_class(own.x[rows[some]], j, tried)
                evidence = weigh(boost * own.term.weight[0], log(shares))
                values[rows[some], own.term.columns[j]] = _entropy_removed(
                    log_proba[rows[some]], shares, evidence
                )


def _entropy_removed(
    log_proba: Float[np.ndarray, "rows classes"],
    shares: Float[np.ndarray, "*rows cells classes"],
    evidence: Float[np.ndarray, "*rows cells classes"],
) -> Float[np.ndarray, " rows"]:
    """Unweighted, it is the mutual information. Under a pool's weights it can fall below 0, and is then 0."""
    proba = np.exp(log_proba)
    after = special.softmax((log_proba[:, None] + evidence).clip(-1e300), axis=2)
    expected = ((shares @ proba[..., None])[..., 0] * special.entr(after).sum(2)).sum(1)
    return (special.entr(proba).sum(1) - expected).clip(0)
