"""Cells from any family's likelihood, on the host: their draws and their means."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float

from bayesnb.families.likelihood import LogLikelihood, Parameters
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import quick_jit
from bayesnb.numerics.functions import Array
from bayesnb.numerics.locking import numpyro_alone

if TYPE_CHECKING:
    from bayesnb.families.base import Family

DRAWS = 1001  # of which the median stands in for a mean that a likelihood lacks


@numpyro_alone()
def _sample(of: LogLikelihood, parameters: Parameters, seed: Array) -> Array:
    return of.family.likelihood(parameters).sample(jax.random.key(seed))


_sample_few, _sample_many = quick_jit(_sample), jax.jit(_sample)


def draw_from(
    family: "Family", parameters: Parameters, draw: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> Float[np.ndarray, "rows columns"]:
    """A row for each pair of a draw and a class, as the likelihood gives it: codes for levels and bins."""
    parts, size = [], max(a[0, 0].size for a in parameters.values())
    run = _sample_many if len(y) * size > 2**21 else _sample_few
    with jax.enable_x64(True):
        for rows in row_chunks(len(y), size, 2**22):
            own = {name: a[draw[rows] % len(a), y[rows] % a.shape[1]] for name, a in parameters.items()}
            parts.append(np.asarray(run(LogLikelihood(family), own, rng.integers(2**63)), float))
    return np.concatenate(parts)


def means_of(family: "Family", parameters: Parameters) -> Float[np.ndarray, "classes columns"]:
    """Averaged over the draws, which are the parameters' first axis."""
    draws, num_classes = next(iter(parameters.values())).shape[:2]
    flat = {name: a.reshape(-1, *a.shape[2:]) for name, a in parameters.items()}
    with jax.enable_x64(True), numpyro_alone():
        try:
            means = np.asarray(family.likelihood(flat).mean, float).reshape(draws, num_classes, -1).mean(0)
        except NotImplementedError:
            means = np.array(np.nan)
    if np.isfinite(means).all():
        return means
    y = np.arange(num_classes).repeat(DRAWS)
    cells = draw_from(family, parameters, np.arange(len(y)), y, np.random.default_rng(0))
    return np.where(np.isfinite(means), means, np.median(cells.reshape(num_classes, DRAWS, -1), axis=1))
