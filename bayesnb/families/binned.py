"""Numbers of any shape, cut into intervals."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayesnb.families.base import Parameters, site
from bayesnb.families.dirichlet import as_concentration
from bayesnb.families.discrete import Discrete
from bayesnb.messages import quote
from bayesnb.numerics.functions import weighted_quantiles


@dataclass(frozen=True, kw_only=True, repr=False)
class Binned(Discrete):
    """`Categorical` on the intervals between `edges`, with one more interval at each end.

    A value on an edge belongs to the interval above it. `None` cuts the n training values at quantiles
    into about 1.5 n^(1/3) bins, from 2 to 32, or into one bin for each value where values are fewer.

    >>> model = bnb.fit(iris, "species", families={"petal_width": bnb.Binned(edges=[0.8, 1.75])})
    >>> model.schema["petal_width"]
    Binned(edges=(0.8, 1.75))
    """

    edges: Any = None

    _hyperparameters = ("concentration", "edges")

    def __post_init__(self) -> None:
        vars(self).update(concentration=as_concentration(self.concentration))
        if self.edges is not None:
            edges = np.asarray(self.edges)
            numbers = edges.ndim == 1 and edges.dtype.kind in "iuf" and not np.isnan(edges).any()
            if not numbers or (edges[1:] <= edges[:-1]).any():
                raise ValueError(f"edges must be a list of increasing numbers, not {quote(self.edges)}.")
            vars(self).update(edges=tuple(edges[np.isfinite(edges)].astype(float).tolist()))

    def sample_parameters(self, num_classes: int, num_columns: int) -> Parameters:
        return {"probs": site("probs", dist.Dirichlet(self.concentration), num_classes, num_columns)}

    def likelihood(self, parameters: Parameters) -> dist.Distribution:
        return dist.Categorical(probs=parameters["probs"])

    @property
    def _edges(self) -> np.ndarray:
        return np.asarray(self.edges, float)

    @property
    def _num_levels(self) -> int:
        return self._edges.shape[-1] + 1

    @property
    def _labels(self) -> tuple[str, ...]:
        bounds = [-np.inf, *self.edges, np.inf]
        digits = next(d for d in (6, 10, 17) if len({f"{bound:.{d}g}" for bound in bounds}) == len(bounds))
        return tuple(f"[{low:.{digits}g}, {high:.{digits}g})" for low, high in pairwise(bounds))

    def _support(self, num_columns: int) -> None:
        return None


def quantile_edges(x: np.ndarray, weight: np.ndarray | None, num_bins: int | None = None) -> np.ndarray:
    """Edges for one column. Each lies halfway between two values, so that no rounding moves a cell."""
    present = ~np.isnan(x)
    values, positions = np.unique(x[present], return_inverse=True)
    counts = np.bincount(positions, None if weight is None else weight[present])
    num_bins = num_bins or int(np.clip(round(1.5 * counts.sum() ** (1 / 3)), 2, 32))
    below = np.arange(len(values) - 1)
    if len(values) > num_bins:
        quantiles = weighted_quantiles(np.arange(len(values)), counts, np.arange(1, num_bins) / num_bins)
        below = np.unique(np.minimum(quantiles, len(values) - 2))
    return np.unique(values[below] / 2 + values[below + 1] / 2)
