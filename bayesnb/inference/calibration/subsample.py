"""A bounded, seeded sample of the rows, which is the same however the table is cut into partitions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.inference.calibration.folds import design_effect
from bayesnb.inference.calibration.pool import MAX_OFFSETS
from bayesnb.inference.calibration.views import VIEWS_PER_COLUMN, takes_views
from bayesnb.inference.fit import Fit
from bayesnb.messages import warn
from bayesnb.methods import Calibrated, Stacked
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide
from bayesnb.terms import Term

SCORES = (2**22, 2**24)  # bounds on views x classes x rows, which the time and the memory follow
LEAST_ROWS = 500


@dataclass(frozen=True, eq=False)
class Subsample:
    """Some rows of a batch, weighted to stand for the whole table."""

    batch: Batch  # with their own weights
    positions: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    batch_groups: Int[np.ndarray, " all_rows"] | None = None  # rows of one group are left out together
    cuts_sets: bool = True  # False where only probabilities are wanted, which may save refitting

    @classmethod
    def of(cls, fit: Fit, batch: Batch, groups: Int[np.ndarray, " all_rows"] | None = None) -> Self:
        if groups is not None and np.ptp(groups) == 0:
            warn("All rows are in one group, so calibration leaves out single rows. Add other groups' rows.")
            groups = None
        return cls(batch, *SamplePlan.of(fit, len(batch.y)).pick(batch.y, batch.weight), groups)

    @property
    def groups(self) -> Int[np.ndarray, " rows"] | None:
        return None if self.batch_groups is None else self.batch_groups[self.positions]

    @cached_property
    def independent_weight(self) -> Float[np.ndarray, " rows"]:
        """The weights, less what the rows of a group merely repeat of each other."""
        if self.batch_groups is None:
            return self.weight
        return self.weight / design_effect(self.y, self.weight, self.batch_groups[self.positions])

    @property
    def weight_within_classes(self) -> Float[np.ndarray, " rows"]:
        """The weights, scaled so that each class counts for the independent rows that were sampled of it."""
        seen = self.weight.clip(self.taken[:, 0], self.batch.weights[self.positions])
        totals = np.bincount(self.y, seen * self.independent_weight / self.weight)
        return self.weight * divide(totals, np.bincount(self.y, self.weight))[self.y]

    @property
    def y(self) -> Int[np.ndarray, " rows"]:
        return self.batch.y[self.positions]

    @property
    def taken(self) -> Float[np.ndarray, "rows 1"]:
        return self.batch.taken[self.positions]

    def cells(self, term: Term) -> Array:
        return self.batch.x.reader(term)(self.positions)


@dataclass(frozen=True, eq=False)
class SamplePlan:
    """Lay a class's rows end to end, each as long as its weight; the rows under its marks are sampled."""

    marks: tuple[Float[np.ndarray, " marks"], ...] | None  # for each class; None takes every row
    worth: Float[np.ndarray, " classes"]  # the weight of one mark

    @classmethod
    def of(cls, fit: Fit, num_rows: int) -> Self:
        """For a fit of `num_rows` rows. A mark falls at random in each of some equal stretches.

        A class's share of the marks goes by the square root of its weight, so that rare classes are seen.
        """
        method = fit.method if isinstance(fit.method, Calibrated) else Calibrated()
        counts = np.asarray(fit.class_counts)
        size = method.max_rows if isinstance(method, Stacked) else min(_affordable_rows(fit), method.max_rows)
        if max(num_rows, counts.sum()) <= size:
            return cls(None, np.ones_like(counts))
        rng, due = np.random.default_rng(method.seed), size * np.sqrt(counts) / np.sqrt(counts).sum()
        picks = np.ceil(due - 1e-9).astype(int)
        if len(counts) > MAX_OFFSETS:  # then not every class need be seen, and one each may be too many
            picks = np.diff(np.floor(np.append(0, due.cumsum()) + rng.random())).astype(int)
        stretch, expected = divide(counts, picks), due if len(counts) > MAX_OFFSETS else picks
        marks = ((np.arange(n) + rng.random(n)) * length for n, length in zip(picks, stretch, strict=True))
        return cls(tuple(marks), divide(counts, expected) * min(size / counts.sum(), 1))

    def pick(
        self, y: np.ndarray, weight: np.ndarray | None, before: np.ndarray | None = None
    ) -> tuple[Int[np.ndarray, " picked"], Float[np.ndarray, " picked"]]:
        """The positions of the sampled rows among these, in order, and their weights in the sample.

        For a partition, `before` is each class's weight in all earlier partitions.
        """
        weight = np.ones(len(y)) if weight is None else weight
        if self.marks is None:
            return np.arange(len(y)), weight
        order, picked = np.argsort(y.astype(np.min_scalar_type(len(self.marks))), kind="stable"), []
        starts = np.append(0, np.bincount(y, minlength=len(self.marks)).cumsum())
        for label, marks in enumerate(self.marks):
            members = order[starts[label] : starts[label + 1]]
            bounds = np.append(0 if before is None else before[label], weight[members]).cumsum()
            inside = marks[(marks >= bounds[0]) & (marks < bounds[-1])]
            picked.append(members[np.searchsorted(bounds, inside, "right") - 1])
        positions, times = np.unique(np.concatenate(picked), return_counts=True)
        return positions, times * self.worth[y[positions]]


def _affordable_rows(fit: Fit) -> int:
    """As many rows as give a score for every other cell of the table, within bounds."""
    num_scores = np.clip(fit.class_counts.sum() * fit.num_columns / 2, *SCORES)
    num_views = sum(VIEWS_PER_COLUMN if takes_views(block) else 1 for t in fit.terms for block in t.blocks)
    return max(int(num_scores / num_views / fit.num_classes), LEAST_ROWS)
