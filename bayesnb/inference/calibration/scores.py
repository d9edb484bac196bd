"""What each view says of a training row once that row is left out: log p(cells | class, the other rows)."""

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy import special

from bayesnb.blocks import Group
from bayesnb.densities.base import Density
from bayesnb.densities.draws import Draws, log_mean_exp
from bayesnb.densities.sparse import damper
from bayesnb.families import Categorical, KernelDensity
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.inference.fit import Fit
from bayesnb.inference.loo import own_class_terms
from bayesnb.numerics.cells import entry_rows
from bayesnb.numerics.chunks import each_chunk, row_chunks
from bayesnb.numerics.functions import Array, divide, log

IMPOSSIBLE = -50.0  # stands for log 0, with which no weight could be learned


def view_scores(fit: Fit, sample: Subsample) -> Float[np.ndarray, "views classes rows"]:
    """The relative scores of every block, in the order of the fit's groups."""
    sizes = [len(group.blocks) for group in fit.groups]
    scores = np.empty((sum(sizes), fit.num_classes, len(sample.y)))
    for group, density, out in zip(
        fit.groups, fit.densities, np.split(scores, np.cumsum(sizes)[:-1]), strict=True
    ):
        score_group(group, density, as_if_new(group, sample), sample, out)
    return scores


def _relative(scores: Float[np.ndarray, "rows views classes"]) -> Float[np.ndarray, "views classes rows"]:
    """Scores less that of the best class. Rows go last, so that sums over classes are fast."""
    scores = np.ascontiguousarray(scores.transpose(1, 2, 0))
    best = scores.max(1, keepdims=True)
    scores -= np.where(np.isfinite(best), best, 0)
    scores[~np.isfinite(scores)] = IMPOSSIBLE
    return scores


def as_if_new(group: Group, sample: Subsample) -> Array:
    """The sample's cells, less any level or word that no other row has: it would be unseen."""
    x = sample.cells(group)
    if isinstance(group.family, Categorical):
        elsewhere = group.statistics.counts.sum(0)[np.arange(group.width), x.clip(0)] - sample.taken
        return np.where(elsewhere > 1e-9, x, np.nan)
    if isinstance(group.family, TokenFamily):
        # Counts with no empty column, as from a vectoriser fitted to these rows, hold no new word either.
        totals = group.statistics.counts.sum(0)
        if group.first.learns_vocabulary or totals.all():
            elsewhere = totals[x.indices] - sample.taken[entry_rows(x), 0] * x.data
            return scipy.sparse.csr_array((x.data * (elsewhere > 1e-9), x.indices, x.indptr), x.shape)
    return x


def score_group(group: Group, density: Density, x: Array, sample: Subsample, out: np.ndarray) -> None:
    """Fill `out`, of (blocks, classes, rows), with the group's relative scores."""
    y, taken = sample.y, sample.taken

    def run(rows: slice) -> None:
        out[..., rows] = _relative(_left_out(group, density, x[rows], y[rows], taken[rows]))

    num_classes = out.shape[1]
    if isinstance(group.family, TokenFamily):
        width = num_classes * x.nnz / len(y)
    elif isinstance(group.family, KernelDensity):
        width = group.statistics.points.shape[-1]
    else:
        width = group.width * (1 if group.first.sparse and group.conjugate else num_classes)
    each_chunk(run, row_chunks(len(y), width))


def _left_out(group: Group, density: Density, x: Array, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """(rows, blocks, classes). Leaving a row out changes its own class alone."""
    scores, own = np.array(density.by_block(x)), (np.arange(len(y)), slice(None), y)
    if group.first.damping:
        scores *= damper(x, group.first.damping)[..., None]
    if isinstance(group.family, KernelDensity):
        scores[own] = np.where(~np.isnan(x) & group.informative, _without_own_kernel(group, x, y, taken), 0)
    elif isinstance(density, Draws):
        scores[own] = _by_importance(density, x, y, taken)
    else:
        scores[own] = own_class_terms(group, x, y, taken)
    return scores


def _without_own_kernel(group: Group, x: np.ndarray, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The mixture is summed again, since subtracting the row's kernel leaves no digits of an isolated row."""
    points, weights, scale = (
        group.statistics.points[y, 0],
        group.statistics.weights[y, 0],
        group.prior._scale[y],
    )
    squared = ((np.nan_to_num(x) - points) / scale).clip(-1e100, 1e100) ** 2
    weights[np.arange(len(y)), squared.argmin(1)] -= taken[:, 0]
    log_shares = log(divide(weights.clip(0), weights.clip(0).sum(1, keepdims=True)))
    return special.logsumexp(log_shares - squared / 2, 1, keepdims=True) - np.log(scale * np.sqrt(2 * np.pi))


def _by_importance(density: Draws, x: Array, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Without a closed form, draws weighted by 1 / p(row | draw) stand for the posterior without the row."""

    def log_moment(power: np.ndarray) -> jax.Array:
        return log_mean_exp(
            lambda draw: power * density.at(draw, x)[np.arange(len(y)), :, y], density.parameters
        )

    return np.asarray(log_moment(1 - taken) - log_moment(-taken))
