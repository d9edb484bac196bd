"""A pool's posterior as JSON. On the way back, it must suit the fit's blocks, columns and classes."""

from dataclasses import fields
from typing import Any

import numpy as np

from bayesnb.inference.calibration import Basis, Misfit, PoolPosterior
from bayesnb.inference.fit import Fit
from bayesnb.messages import check_number
from bayesnb.storage.values import Numbers, require
from bayesnb.terms.views.features import Features

PROBLEM = "the posterior of its pool does not suit it"


def write_posterior(posterior: PoolPosterior, numbers: Numbers) -> dict[str, Any]:
    def write(value: Any) -> Any:
        if isinstance(value, PoolPosterior | Misfit | Basis | Features):
            return {own.name: write(getattr(value, own.name)) for own in fields(value)}
        if isinstance(value, np.ndarray | float):
            return numbers.put(value) if np.ndim(value) else float(value)
        return value

    return write(posterior)


def read_posterior(written: dict[str, Any], numbers: Numbers, fit: Fit) -> PoolPosterior:
    blocks = None if written["blocks"] is None else tuple(written["blocks"])
    places = range(sum(len(term.blocks) for term in fit.terms))
    require(
        fit.stack if blocks is None else blocks and all(type(j) is int and j in places for j in blocks),
        PROBLEM,
    )
    size = len(fit.pool_weights(blocks)) + fit.num_classes * bool(written["has_offsets"])
    precision = numbers.checked("precision", written["precision"], (size, size), signed=True)
    require(np.linalg.eigvalsh(precision)[0] > 0, PROBLEM)
    for name in ("nugget", "relative"):
        check_number(name, written[name], least=0)
    return PoolPosterior(
        blocks=blocks,
        has_offsets=bool(written["has_offsets"]),
        precision=precision,
        misfit=written["misfit"] and _read_misfit(written["misfit"], numbers, fit),
        nugget=np.float64(written["nugget"]),
        relative=np.float64(written["relative"]),
    )


def _read_misfit(written: dict[str, Any], numbers: Numbers, fit: Fit) -> Misfit:
    def arrays(own: dict[str, Any], *names: str) -> dict[str, np.ndarray]:
        return {k: numbers.checked(k, own[k], tuple(own[k]["shape"]), signed=True) for k in names or own}

    basis = Basis(
        features=Features(**arrays(written["basis"]["features"])),
        columns=tuple(written["basis"]["columns"]),
        **arrays(written["basis"], "slopes", "frequencies", "phases"),
    )
    with np.errstate(all="ignore"):
        row = basis.of_cells(fit.terms, [np.zeros((1, term.width * (not term.sparse))) for term in fit.terms])
    require(np.isfinite(row).all(), PROBLEM)
    shape = fit.num_classes, row.shape[1]
    return Misfit(
        basis=basis,
        rotation=numbers.checked("rotation", written["rotation"], (shape[1], shape[1]), signed=True),
        mean=numbers.checked("mean", written["mean"], shape, signed=True),
        variance=numbers.checked("variance", written["variance"], shape),
    )
