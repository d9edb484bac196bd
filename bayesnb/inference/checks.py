"""What a fit must refuse or warn of, once it has seen all its rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesnb.blocks import Block, Group
from bayesnb.families.discrete import Discrete
from bayesnb.families.normal import NormalFamily
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote, warn
from bayesnb.methods import Method, Point


def check_concentration(block: Block, method: Method) -> None:
    family = block.family
    if not isinstance(family, Discrete | TokenFamily) or family.concentration is None:
        return
    size = family._num_levels if isinstance(family, Discrete) else block.width
    if isinstance(family.concentration, tuple) and len(family.concentration) != size:
        raise ValueError(
            f"Column {quote(block.name)} has {size} levels or tokens, but its concentration has "
            f"{len(family.concentration)} numbers. Give one for each, or one for all."
        )
    if not isinstance(method, Point) and np.min(family.concentration) == 0:
        raise ValueError(
            f"Column {quote(block.name)} has concentration 0, which is no prior. "
            "Raise it, or use method='point'."
        )


def check_fit(fit: Fit, names: Sequence[Any], classes: Sequence[Any]) -> None:
    borrowed: list[tuple[Any, Any]] = []
    fractional = False
    for group in fit.groups:
        for block in group.blocks:
            check_concentration(block, fit.method)
        finite = [np.isfinite(a).all(axis=(0, *range(2, a.ndim))) for a in vars(group.statistics).values()]
        if bad := [int(j) for columns in finite for j in np.flatnonzero(~columns)]:
            name = names[group.columns[min(bad[0], len(group.columns) - 1)]]
            raise ValueError(
                f"Column {quote(name)} has values so large that their sums overflow. Rescale it."
            )
        if isinstance(fit.method, Point) and isinstance(group.family, NormalFamily):
            light, is_fractional = _light_classes(group, fit.method, names)
            borrowed += [(names[group.columns[j]], classes[c]) for c, j in light]
            fractional |= is_fractional
    if borrowed:
        remedy = "Weights count as rows; for weights that are shares, use Point(ddof=0)."
        columns, labels = (listing(dict.fromkeys(each)) for each in zip(*borrowed, strict=True))
        warn(
            "Some classes have too few values for a variance of their own, and borrow the column's (with no "
            f"values, its mean too): classes {labels}, in columns {columns}. "
            + (remedy if fractional else "Add rows, or use method='posterior'.")
        )


def _light_classes(group: Group, method: Point, names: Sequence[Any]) -> tuple[np.ndarray, bool]:
    """The (class, column) pairs that borrow, and whether fractional weights are the cause."""
    moments, pooled = group.statistics, group.statistics.pooled()
    varies = pooled.squares > 0
    if (whole := (NormalFamily._too_light(pooled.count, method) & varies)[0]).any():
        j = int(whole.argmax())
        raise ValueError(
            f"Column {quote(names[group.columns[j]])} weighs {pooled.count[0, j]:g} rows in all, "
            f"too little for a variance with ddof={method.ddof:g}. "
            "Weights count as rows: scale them up, or use Point(ddof=0)."
        )
    light = NormalFamily._too_light(moments.count, method) & varies
    several_rows = (moments.count < 1.5) & (moments.squares > 1e-20 * pooled.squares)
    fractional = (moments.count % 1 > 1e-9) | several_rows
    return np.argwhere(light), bool((light & fractional).any())
