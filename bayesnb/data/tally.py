"""Named statistics, and how those of different rows add up to exactly those of all the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesnb.blocks import Block, blocks_of, compact, group_blocks, regroup
from bayesnb.data.labels import Training, positions_of, union
from bayesnb.data.levels import bring_rare_words_back, labels_of, relabel, set_rare_words_aside
from bayesnb.data.schema import Schema, family_by_dtype, with_data
from bayesnb.families import Binned, Categorical
from bayesnb.families.class_prior import ClassPrior
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Rows
from bayesnb.messages import listing, quote
from bayesnb.methods import name_of

Counted = tuple[Block, Any]


@dataclass(frozen=True, eq=False)
class Tally:
    """A fit with its names. It is not yet checked: a few rows may be too few for a model."""

    schema: Schema
    fit: Fit

    def check_mergeable(self) -> None:
        drawn = [group for group in self.fit.groups if self.fit.is_drawn(group)]
        if drawn:
            cause = (
                f"method={name_of(self.fit.method)!r}"
                if self.fit.is_sampled
                else quote(drawn[0].first.family)
            )
            raise ValueError(
                f"A fit with {cause} has no sufficient statistics, so rows cannot be added to it exactly. Fit all "
                "rows at once, or use method='point' or 'posterior' with conjugate families."
            )

    def of_rows(self, training: Training) -> "Tally":
        """The same recipe with the statistics of these labelled rows alone."""
        training = training.among(union(self.schema.classes, training.classes), "")
        cells = self.schema.cells(training.table)
        blocks = []
        for block, statistics in blocks_of(self.fit.groups):
            if _is_undecided(block, statistics) and cells.table.column(block.columns[0]).notna().any():
                block = replace(block, family=family_by_dtype(cells.table, block.columns[0]))
            blocks.append(with_data(replace(block, rare=None), cells, training.weight))
        rows = Rows(cells, training.y, training.weight, len(training.classes))
        fit = self._with_classes(training.classes).fit
        fit = replace(fit, class_counts=rows.class_counts, groups=rows.count(group_blocks(blocks)))
        return Tally(replace(self.schema, classes=training.classes), fit)

    def __add__(self, other: "Tally") -> "Tally":
        """The left one's recipe, with the rows of both."""
        classes = union(self.schema.classes, other.schema.classes)
        left, right = self._with_classes(classes), other._with_classes(classes)._in_order_of(self.schema)
        pairs = zip(blocks_of(left.fit.groups), blocks_of(right.fit.groups), strict=True)
        groups = regroup(set_rare_words_aside(*_add(*pair)) for pair in pairs)
        counts = left.fit.class_counts + right.fit.class_counts
        return Tally(left.schema, replace(left.fit, class_counts=counts, groups=groups))

    def check_same_recipe(self, other: "Tally") -> None:
        """Refuse to add tallies whose sum no single fit would give."""
        if self.fit.method != other.fit.method:
            raise ValueError(
                f"The methods differ: {self.fit.method} and {other.fit.method}. Fit all with one."
            )
        if odd := set(self.schema.names) ^ set(other.schema.names):
            raise ValueError(f"The columns differ, in {listing(odd)}. Fit all models on the same columns.")
        classes = union(self.schema.classes, other.schema.classes)
        priors = [tally._with_classes(classes).fit.class_prior for tally in (self, other)]
        if len({prior and (prior.fixed, *prior.values) for prior in priors}) > 1:
            raise ValueError("The class priors differ. Fit all models with the same class_prior.")
        theirs = {
            block.columns[0]: (block, s) for block, s in blocks_of(other._in_order_of(self.schema).fit.groups)
        }
        for block, statistics in blocks_of(self.fit.groups):
            _check_same_family((block, statistics), theirs.get(block.columns[0]))

    def _with_classes(self, classes: tuple[Any, ...]) -> "Tally":
        if classes == self.schema.classes:
            return self
        fit, place = self.fit, positions_of(classes, self.schema.classes)

        def moved(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.zeros((1, *array.shape[1:]))])[place]

        prior = fit.class_prior
        if prior is not None and prior.uniform:
            prior = ClassPrior.equal(len(classes))
        elif prior is not None and (place < 0).any():
            new = [label for label, at in zip(classes, place, strict=True) if at < 0]
            raise ValueError(
                f"class_prior has no place for the new classes {listing(new)}. Declare all with `classes`."
            )
        elif prior is not None:
            prior = replace(prior, values=moved(prior.values))
        counted = (bring_rare_words_back(*pair) for pair in blocks_of(fit.groups))
        groups = regroup((block, statistics.map(moved)) for block, statistics in counted)
        calibration = fit.calibration and replace(fit.calibration, offsets=moved(fit.calibration.offsets))
        fit = replace(
            fit,
            class_prior=prior,
            class_counts=moved(fit.class_counts),
            groups=groups,
            calibration=calibration,
        )
        return Tally(replace(self.schema, classes=classes), fit)

    def _in_order_of(self, schema: Schema) -> "Tally":
        if self.schema.names.equals(schema.names):
            return self
        place = positions_of(self.schema.names, schema.names.tolist())
        counted = [
            (replace(b, columns=compact(place[list(b.columns)].tolist())), s)
            for b, s in blocks_of(self.fit.groups)
        ]
        return Tally(replace(self.schema, names=schema.names), replace(self.fit, groups=regroup(counted)))


def with_rare_words_aside(groups: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        regroup([set_rare_words_aside(g.first, g.statistics)])[0] if g.first.wide else g for g in groups
    )


def _is_undecided(block: Block, statistics: Any) -> bool:
    """Whether the family went by the dtype of a column that has had no values, which says nothing."""
    if block.given is not None or block.sparse or block.weight != 1 or not block.generative:
        return False
    return not (
        block.family.levels
        if isinstance(block.family, Categorical)
        else next(iter(vars(statistics).values())).any()
    )


def _add(left: Counted, right: Counted) -> Counted:
    if type(left[0].family) is not type(right[0].family):
        if not (_is_undecided(*left) or _is_undecided(*right)):
            _check_same_family(left, right)
        return right if _is_undecided(*left) else left
    left, right = bring_rare_words_back(*left), bring_rare_words_back(*right)
    if (labels := labels_of(left[0].family)) is not None:
        labels = union(labels, labels_of(right[0].family) or ())
        left, right = relabel(*left, labels), relabel(*right, labels)
    return left[0], left[1] + right[1]


def _check_same_family(left: Counted, right: Counted | None) -> None:
    block = left[0]
    if right is None or list(block.columns) != list(right[0].columns) or block.sparse != right[0].sparse:
        raise ValueError(
            f"Column {quote(block.name)} lies in different blocks. Give all models the same `families`."
        )
    if _is_undecided(*left) or _is_undecided(*right):
        return
    ours, theirs = (
        b.family if isinstance(b.family, Binned) else b.given or type(b.family)() for b in (block, right[0])
    )
    if ours != theirs:
        remedy = (
            "the same Binned(edges=...)" if type(ours) is type(theirs) is Binned else "the same `families`"
        )
        raise ValueError(
            f"Column {quote(block.name)} is {ours} in one model and {theirs} in another. Give all {remedy}."
        )
