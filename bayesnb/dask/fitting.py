"""`fit`, with each partition reduced to statistics where it lies."""

import operator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from bayesnb.dask.calibrating import calibrate
from bayesnb.dask.partitions import Partitions, in_a_tree
from bayesnb.data.counting import check_missing, first_count
from bayesnb.data.identifiers import Tally, leaving_out, suspects
from bayesnb.data.labels import Training, check_classes, codes_among, warn_of_unlabelled
from bayesnb.data.merging import add, check_adds_up
from bayesnb.data.strata import check_counted_strata, with_strata_column
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote
from bayesnb.methods import Calibrated, Method, as_method
from bayesnb.model import Model
from bayesnb.model.fitting import complete
from bayesnb.terms.blocks import Block, assign_families

# Labels that hardly repeat in one partition may still repeat in the table, but not so many of them.
MANY_CLASSES = 10_000


def fit(
    data: Any,
    target: Any,
    *,
    method: str | Method = "point",
    families: Any = None,
    class_prior: Any = None,
    classes: Any = None,
    sample_weight: Any = None,
    strata: Any = None,
    missing: str = "ignore",
) -> Model:
    """`bayesnb.fit` for a Dask DataFrame or array: the same model, with no rows brought to the client.

    It runs on Dask's current scheduler, which is local threads until there is a `distributed.Client`.
    "point" and "posterior" read the data once. "calibrated" and "stacked" read it up to four times, and
    bring about `max_rows` rows to the client. Families must be conjugate, and `Binned` needs its edges.

    `target` and `sample_weight` are columns' names, or Dask Series or arrays. Beside a Dask array they may
    also be NumPy arrays.

    >>> import dask.dataframe as dd
    >>> bnb.dask.fit(dd.from_pandas(tennis, npartitions=3), "play", method="posterior")
    Model: posterior fit of 'play' on 14 rows
      classes      'no' (5), 'yes' (9)
      Categorical  'outlook', 'wind'
    """
    method, missing = as_method(method), check_missing(missing)
    partitions = Partitions.of(data, target, sample_weight, classes)
    families = with_strata_column(partitions.names, families, strata, method)
    _check_recipe(method, families, partitions.names)
    families = leaving_out(_identifiers(partitions, families), families)
    count = partial(
        _Summary.of,
        method=method,
        families=families,
        missing=missing,
        strata=strata,
        declared=classes is not None,
    )
    summary = in_a_tree(operator.add, partitions.map(count))
    seen = list(compress(summary.fit.schema.classes, summary.fit.class_counts)) if summary.fit else []
    check_classes(seen, summary.num_rows, declared=classes is not None)
    if classes is None and (codes := codes_among(seen)):
        raise ValueError(
            f"{listing(codes)} in the target looks like a code for no label. Replace it by a missing value, "
            "or name all in `classes` to keep it as a class."
        )
    warn_of_unlabelled(summary.num_unlabelled, summary.num_rows + summary.num_unlabelled)
    counted = complete(summary.fit, class_prior).checked()
    check_counted_strata(counted, summary.num_rows)
    if isinstance(method, Calibrated):
        counted = calibrate(counted, partitions)
    return Model(counted)


def _check_recipe(method: Method, families: Any, names: list[Any]) -> None:
    """Refuse, before any data is read, what partitions cannot fit apart."""
    used, assigned = assign_families(names, families)
    given = [
        Block(names[used[columns[0]]], columns, family) for columns, family in assigned if family is not None
    ]
    check_adds_up(method, given)
    for block in given:
        if block.is_cut and block.undeclared_option:
            raise ValueError(
                f"Column {quote(block.name)} is {type(block.family).__name__} with no edges, and "
                "each partition would find other ones. "
                "Give Binned(edges=...), for instance from the column's `quantile`."
            )


def _identifiers(partitions: Partitions, families: Any) -> list[Any]:
    """The first partition clears nearly every column. Only for any others are all partitions read."""

    def suspected(training: Training) -> list[Any]:
        return training.table.names[suspects(training.table, families)].tolist()

    def tallies(training: Training) -> np.ndarray:
        return np.array([Tally.of_column(training.table, j) for j in training.table.find(names, "")])

    if not (names := partitions.map(suspected)[0].compute()):
        return []
    totals = in_a_tree(operator.add, partitions.map(tallies))
    return [name for name, tally in zip(names, totals, strict=True) if tally.identifies(name)]


@dataclass(frozen=True, eq=False)
class _Summary:
    """All that is kept of some consecutive partitions."""

    fit: Fit | None  # None if no row counts
    num_rows: int
    num_unlabelled: int

    @classmethod
    def of(
        cls, everything: Training, method: Method, families: Any, missing: str, strata: Any, declared: bool
    ) -> "_Summary":
        training = everything.keep(everything.y >= 0)
        num_rows, num_unlabelled = len(training.y), len(everything.y) - len(training.y)
        if not num_rows:
            return cls(None, 0, num_unlabelled)
        check_classes(training.seen(), num_rows, declared, MANY_CLASSES)
        counted, _ = first_count(training, method, families, missing=missing, strata=strata)
        return cls(counted, num_rows, num_unlabelled)

    def __add__(self, other: "_Summary") -> "_Summary":
        return _Summary(
            add(self.fit, other.fit) if self.fit and other.fit else self.fit or other.fit,
            self.num_rows + other.num_rows,
            self.num_unlabelled + other.num_unlabelled,
        )
