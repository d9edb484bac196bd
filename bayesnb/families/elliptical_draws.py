"""Log likelihoods of rows under normal-inverse-Wishart draws that know of the row.

The cells that a row has follow a normal-inverse-Wishart of their own. Let r be their deviation from a
class's location, whitened by Ψ. A draw's log likelihood then depends on the precision matrix W only through
its determinant and r'Wr, and Bartlett's decomposition gives both from a few χ² that all rows share.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from bayesnb.densities.elliptical import Elliptical
from bayesnb.families.conjugate import Scorer
from bayesnb.families.marginals import whitened
from bayesnb.families.wishart import NormalInverseWishart
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, joins, namespace
from bayesnb.numerics.matrices import product
from bayesnb.numerics.random import Random, log_gamma_draws

Table = Float[Array, "classes columns draws"]


def conditioned(belief: NormalInverseWishart, rng: Random, draws: int, weight: Array, shared: bool) -> Scorer:
    density, (num_classes, width) = belief.predictive(), belief.used.shape
    kappa, size = belief.kappa[:, None, None], (num_classes, width, draws)

    def log_chi_squares(added: int) -> Table:
        df = belief.df[:, None, None] + added + np.arange(width)[:, None]
        return log_gamma_draws(rng, df / 2, size) + math.log(2)

    without, with_row, noise = log_chi_squares(0), log_chi_squares(1), rng.standard_normal(size)
    lower = rng.standard_normal((draws, width, width)) if shared else None
    xp = namespace(noise)

    def score(x: Array, chosen: Int[Array, "rows draws"], _: Random) -> Float[Array, "classes rows draws"]:
        distance, log_root, cells = density.measure(x)
        last, joined = xp.maximum(cells[:, 0].astype(int) - 1, 0), joins(chosen, num_classes)
        if shared:  # the determinant is the same in every class
            lengths = _shared_lengths(density, belief.root[0], belief.kappa, with_row[0], lower, x, chosen)
            log_determinant = 0
        else:
            distance = distance.T[..., None].clip(max=float(np.finfo(distance.dtype).max) ** 0.66)
            kept = xp.where(joined, kappa / (kappa + 1), 1)
            growth = 1 + joined * kept * distance
            chi_square = xp.exp(xp.where(joined, with_row[:, last], without[:, last]))
            lengths = kept * (distance / growth * chi_square) ** 0.5
            sums = xp.where(joined, with_row.cumsum(1)[:, last], without.cumsum(1)[:, last])
            log_determinant = sums - xp.log(growth) - 2 * log_root.T[..., None]
        # The drawn mean adds noise along the deviation, and across it.
        along, across = noise[:, :1], (noise**2).cumsum(1)[:, last] - noise[:, :1] ** 2
        squares = (lengths - along / (kappa + joined) ** 0.5) ** 2 + across / (kappa + joined)
        return xp.where(cells > 0, weight[0] * (log_determinant - squares) / 2, 0)

    return score


@on_host_too()
def _shared_lengths(
    density: Elliptical,
    root: Array,
    kappa: Array,
    log_chi_squares: Array,
    lower: Array,
    x: Array,
    chosen: Array,
) -> Float[Array, "classes rows draws"]:
    """√(r'Wr) for one W, where adding the row to the chosen class changes every class's r."""
    deviations, present = density.deviations(x)
    scale, rows = product(root, root.T), jnp.arange(len(present))
    r = jax.lax.map(lambda row: whitened(row[0], scale, row[1])[0], (deviations.swapaxes(0, 1), present))
    later = present[:, ::-1].cumsum(1)[:, ::-1] - present  # how many of a row's cells follow each

    def of_draw(draw: tuple[Array, Array, Array]) -> Float[Array, "rows classes"]:
        log_chi_square, noise, y = draw
        own, kept = r[rows, y][:, None], (kappa / (kappa + 1))[y][:, None, None]
        growth = 1 + kept * (own**2).sum(-1, keepdims=True)
        # (I + kept · own own')^(-1/2) shortens along `own`, whose location moves too.
        after = r - kept / (growth + growth**0.5) * own * (r * own).sum(-1, keepdims=True)
        after = after.at[rows, y].set((kept * own / growth**0.5)[:, 0])
        vectors = product(after, jnp.tril(noise, -1)) + after * jnp.exp(log_chi_square / 2)[later][:, None]
        return (present[:, None] * vectors**2).sum(-1) ** 0.5

    return jax.lax.map(of_draw, (log_chi_squares.T, lower, chosen.T)).T
