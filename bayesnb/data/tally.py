"""Named statistics, and how those of different rows add up to exactly those of all the rows."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.blocks import Block, Group, blocks_of, compact, group_blocks, regroup
from bayesnb.data.labels import Training, check_is_classification, positions_of, union
from bayesnb.data.levels import bring_rare_words_back, drop_unseen, labels_of, relabel, set_rare_words_aside
from bayesnb.data.schema import Schema, describe, family_by_dtype, with_data
from bayesnb.families import Binned, Categorical, Family, Multinomial
from bayesnb.families.class_prior import ClassPrior
from bayesnb.families.conjugate import Conjugate
from bayesnb.inference.fit import Fit
from bayesnb.inference.rows import Rows
from bayesnb.messages import listing, quote
from bayesnb.methods import NUTS, SVI, Method, name_of

Counted = tuple[Block, Any]


@dataclass(frozen=True, eq=False)
class Tally:
    """A fit with its names. It is not yet checked: a few rows may be too few for a model."""

    schema: Schema
    fit: Fit

    @classmethod
    def first(
        cls, training: Training, method: Method, families: Any, program: Callable[..., Any] | None = None
    ) -> tuple["Tally", Rows]:
        """Choose the families, and count. Only with a `program` may rows lack a label."""
        schema, blocks, cells = describe(training, families, guess_codes=program is None)
        rows = labelled = Rows(cells, training.y, training.weight, len(schema.classes))
        if program is not None:
            known = training.keep(training.y >= 0)
            labelled = Rows(schema.cells(known.table), known.y, known.weight, len(schema.classes))
        groups = _with_rare_words_aside(labelled.count(group_blocks(blocks)))
        guessed = program is None and not training.table.named
        if guessed and any(isinstance(group.family, Categorical) for group in groups):
            groups = regroup(drop_unseen(*counted) for counted in blocks_of(groups))
        fit = Fit(method, None, labelled.class_counts, groups, len(schema.names), user_program=program)
        return cls(schema, fit), rows

    def check_mergeable(self) -> None:
        check_adds_up(self.fit.method, [(group.first.name, group.first.family) for group in self.fit.groups])

    def check_same_recipe(self, other: "Tally") -> None:
        """Refuse to add tallies whose sum no single fit would give."""
        if self.fit.method != other.fit.method:
            raise ValueError(
                f"The methods differ: {self.fit.method} and {other.fit.method}. Fit all with one."
            )
        if odd := set(self.schema.names) ^ set(other.schema.names):
            raise ValueError(f"The columns differ, in {listing(odd)}. Fit all models on the same columns.")
        classes = union(self.schema.classes, other.schema.classes)
        priors = [tally._class_prior_for(classes) for tally in (self, other)]
        if len({prior and (prior.fixed, *prior.values) for prior in priors}) > 1:
            raise ValueError("The class priors differ. Fit all models with the same class_prior.")
        for pair in self._paired_with(other):
            _check_same_family(*pair)

    def of_rows(self, training: Training) -> "Tally":
        """The same recipe with the statistics of these labelled rows alone."""
        classes = union(self.schema.classes, training.classes)
        if any(isinstance(new, float) and new % 1 for new in set(classes) - set(self.schema.classes)):
            check_is_classification(training, declared=False)
        cells, recipe = self.schema.cells(training.table), self._with_classes(classes)
        if not len(training.y):
            empty = recipe.fit.without_rows()
            groups = regroup((replace(block, rare=None), zeros) for block, zeros in blocks_of(empty.groups))
            return Tally(recipe.schema, replace(empty, groups=groups))
        blocks = []
        for block, statistics in blocks_of(self.fit.groups):
            if _is_undecided(block, statistics) and _tells_its_family(cells.table.column(block.columns[0])):
                block = replace(block, family=family_by_dtype(cells.table, block.columns[0]))
            blocks.append(with_data(replace(block, rare=None), cells, training.weight))
        rows = Rows(cells, training.among(classes, "").y, training.weight, len(classes))
        fit = replace(recipe.fit, class_counts=rows.class_counts, groups=rows.count(group_blocks(blocks)))
        return Tally(recipe.schema, fit)

    def __add__(self, other: "Tally") -> "Tally":
        """The left one's recipe, with the rows of both."""
        classes = union(self.schema.classes, other.schema.classes)
        left, right = self._with_classes(classes), other._with_classes(classes)
        groups = regroup(set_rare_words_aside(*_add(*pair)) for pair in left._paired_with(right))
        counts = left.fit.class_counts + right.fit.class_counts
        return Tally(left.schema, replace(left.fit, class_counts=counts, groups=groups))

    def _class_prior_for(self, classes: tuple[Any, ...]) -> ClassPrior | None:
        prior, place = self.fit.class_prior, positions_of(classes, self.schema.classes)
        if prior is None or prior.uniform:
            return prior and ClassPrior.equal(len(classes))
        if new := [label for label, at in zip(classes, place, strict=True) if at < 0]:
            raise ValueError(
                f"class_prior has no place for the new classes {listing(new)}. Declare all with `classes`."
            )
        return replace(prior, values=prior.values[place])

    def _with_classes(self, classes: tuple[Any, ...]) -> "Tally":
        """With these classes, which include its own, on every class axis."""
        if classes == self.schema.classes:
            return self
        fit, place = self.fit, positions_of(classes, self.schema.classes)

        def moved(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.zeros((1, *array.shape[1:]))])[place]

        def with_rare_moved(block: Block) -> Block:
            return (
                replace(block, rare=replace(block.rare, counts=moved(block.rare.counts)))
                if block.rare
                else block
            )

        fit = replace(
            fit,
            class_prior=self._class_prior_for(classes),
            class_counts=moved(fit.class_counts),
            groups=tuple(
                Group(tuple(map(with_rare_moved, g.blocks)), g.statistics.map(moved)) for g in fit.groups
            ),
            calibration=fit.calibration and replace(fit.calibration, offsets=moved(fit.calibration.offsets)),
        )
        return Tally(replace(self.schema, classes=classes), fit)

    def _paired_with(self, other: "Tally") -> list[tuple[Counted, Counted]]:
        """Each block beside the other's block of the same columns, in whatever order the other has those."""
        counted = blocks_of(other.fit.groups)
        if not other.schema.names.equals(self.schema.names):
            place = positions_of(other.schema.names, self.schema.names.tolist())
            counted = [(replace(b, columns=compact(place[list(b.columns)].tolist())), s) for b, s in counted]
        theirs = {_identity(block): (block, statistics) for block, statistics in counted}
        pairs = []
        for block, statistics in blocks_of(self.fit.groups):
            match = theirs.get(_identity(block))
            if match is None or match[0].sparse != block.sparse:
                raise ValueError(
                    f"Column {quote(block.name)} lies in different blocks. Give all models the same "
                    "`families`, and all sparse data or all dense."
                )
            pairs.append(((block, statistics), _in_order_of(block, *match)))
        return pairs


def check_adds_up(method: Method, families: Iterable[tuple[Any, Family]]) -> None:
    """Refuse a method, or a column's family, whose fit is not determined by statistics that add up."""
    if isinstance(method, NUTS | SVI):
        cause = f"A fit with method={name_of(method)!r} is a set of draws"
    elif others := [(name, family) for name, family in families if not isinstance(family, Conjugate)]:
        cause = f"Column {quote(others[0][0])}, {others[0][1]}, has no sufficient statistics"
    else:
        return
    raise ValueError(
        f"{cause}, so rows cannot be added to it exactly. Fit all rows at once with `bayesnb.fit`, or use "
        "method='point' or 'posterior' with conjugate families."
    )


def _with_rare_words_aside(groups: Iterable[Group]) -> tuple[Group, ...]:
    return tuple(
        regroup([set_rare_words_aside(g.first, g.statistics)])[0] if g.first.wide else g for g in groups
    )


def _identity(block: Block) -> Hashable:
    """What tells a block from the others of its fit. A calibrated fit has several views of one column."""
    columns = block.columns if isinstance(block.columns, range) else compact(sorted(block.columns))
    return columns, None if block.generative else block.family


def _in_order_of(ours: Block, block: Block, statistics: Any) -> Counted:
    if block.columns == ours.columns:
        return block, statistics
    order, given = positions_of(ours.columns, block.columns), block.given
    if isinstance(given, Multinomial) and isinstance(given.concentration, tuple):
        given = Multinomial(concentration=[given.concentration[j] for j in order])
    moved = statistics.map(lambda array: array[:, order] if array.shape[1] > 1 else array)
    return replace(block, columns=ours.columns, given=given), moved


def _is_undecided(block: Block, statistics: Any) -> bool:
    """Whether the family went by the dtype of a column that has had no values, which says nothing."""
    if block.given is not None or block.sparse or not block.generative:
        return False
    return not (block.family.levels if isinstance(block.family, Categorical) else statistics.count.any())


def _tells_its_family(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) or bool(column.notna().any())


def _add(left: Counted, right: Counted) -> Counted:
    if _is_undecided(*right):
        return left
    if _is_undecided(*left):
        return right
    if type(left[0].family) is not type(right[0].family):
        _check_same_family(left, right)
    left, right = bring_rare_words_back(*left), bring_rare_words_back(*right)
    if (labels := labels_of(left[0].family)) is not None:
        labels = union(labels, labels_of(right[0].family) or ())
        left, right = relabel(*left, labels), relabel(*right, labels)
    return left[0], left[1] + right[1]


def _check_same_family(left: Counted, right: Counted) -> None:
    if _is_undecided(*left) or _is_undecided(*right):
        return
    ours, theirs = (
        b.family if isinstance(b.family, Binned) else b.given or type(b.family)() for b in (left[0], right[0])
    )
    if ours != theirs:
        remedy = "Binned(edges=...)" if type(ours) is type(theirs) is Binned else "`families`"
        raise ValueError(
            f"Column {quote(left[0].name)} is {ours} for some rows and {theirs} for others. "
            f"Give all the same {remedy}."
        )
