"""The column that names each row's stratum, checked."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesnb.data.identifiers import hardly_repeat
from bayesnb.data.labels import Training, factorize
from bayesnb.families import Categorical
from bayesnb.inference.fit import Fit
from bayesnb.messages import no_such_column, quote
from bayesnb.methods import Calibrated, Method, Point, Posterior, name_of


def check_strata(training: Training, strata: Any) -> None:
    """Refuse a column that does not cut these rows into strata, before any is counted."""
    if strata is None:
        return
    if isinstance(strata, Hashable) and strata in training.set_aside:
        raise ValueError(f"strata is {quote(strata)}, which has another part already. Name another column.")
    column = training.table.column(_position(training.table.names.tolist(), strata))
    codes, seen = factorize(column, strata)
    sizes = np.bincount(codes + 1)[1:]
    _check_values(strata, seen, int(np.count_nonzero(sizes)), int(sizes.sum()))


def check_counted_strata(fit: Fit, num_rows: int) -> None:
    """The same, for so many rows that were counted in parts."""
    if fit.shares is not None:
        num_strata = int(np.count_nonzero(fit.shares.rows[:, 0, :-1].sum(0)))
        _check_values(fit.strata_name, fit.shares.first.strata.labels, num_strata, num_rows)


def _check_values(strata: Any, labels: tuple[Any, ...], num_strata: int, num_rows: int) -> None:
    if not num_strata:
        raise ValueError(f"Column {quote(strata)} is empty, so no row has a stratum. Name another.")
    if fractions := [label for label in labels if isinstance(label, float) and label % 1]:
        raise ValueError(
            f"Column {quote(strata)} holds measurements such as {fractions[0]:g}, and no strata. "
            "Cut it into ranges first, as with pandas.cut, or leave it a feature."
        )
    if hardly_repeat(num_strata, num_rows):
        raise ValueError(
            f"Column {quote(strata)} has {num_strata:,} values in {num_rows:,} rows, like an identifier. "
            "Strata need two rows each on average. For rows that merely belong together, use `groups`."
        )


def check_method(method: Method) -> None:
    if not isinstance(method, Posterior | Calibrated):
        cause = "gives no weight to a prior" if isinstance(method, Point) else "does not use the closed form"
        raise ValueError(
            f"strata share their rows through conjugate priors, and method={name_of(method)!r} {cause}. "
            'Use method="posterior", "calibrated" or "stacked".'
        )


def with_strata_column(names: Sequence[Any], families: Any, strata: Any, method: Method) -> Any:
    """`families`, in which the strata's column has levels whatever its dtype."""
    if strata is None:
        return families
    check_method(method)
    position = _position(names, strata)
    if families is not None and not isinstance(families, Mapping):
        families = {(*names[:position], *names[position + 1 :]): families}
    given = (families or {}).get(strata, Categorical())
    if type(given) is not Categorical or given.concentration is not None:
        raise ValueError(
            f"Column {quote(strata)} holds the strata, so it cannot be {given}. Leave it out of `families`, "
            "or declare the strata with Categorical(levels=...)."
        )
    return {**(families or {}), strata: given}


def _position(names: Sequence[Any], strata: Any) -> int:
    if not isinstance(strata, Hashable):
        raise TypeError(
            f"strata must be the name of a column, for new rows too, not a {type(strata).__name__}. "
            "Add the values to the table; to cross several columns, join them into one."
        )
    if strata not in names:
        raise no_such_column(strata, names, "named as strata")
    return names.index(strata)
