"""A bounded sample of the distinct rows, which is the same in any order and however the table is cut up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.fit import Fit
from bayesnb.inference.scoring import score
from bayesnb.inference.units import Distinct, Units, with_discount, with_units
from bayesnb.inference.weights import Weights
from bayesnb.messages import warn
from bayesnb.methods import Calibrated, Posterior, Stacked
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.functions import Array, divide, joins
from bayesnb.pooling.pool import MAX_OFFSETS, Labels
from bayesnb.pooling.views import VIEWS_PER_COLUMN, takes_views
from bayesnb.terms.rows import Rows, Source
from bayesnb.terms.term import Term

SCORES = (2**22, 2**24)  # bounds on views x classes x rows, which the time and the memory follow
LEAST_ROWS = 500


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of a batch, sorted by label and by how well they fit it."""

    batch: Rows  # weighted as the fit's statistics are, and with any groups
    positions: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]  # in independent observations, to stand for the whole table
    taken: Float[np.ndarray, "rows 1"]  # the weight in the statistics of one observation of the row
    independent: Float[np.ndarray, " rows"]  # how many observations the row is

    @property
    def groups(self) -> Int[np.ndarray, " rows"] | None:
        return None if self.batch.groups is None else self.batch.groups[self.positions]

    @property
    def weight_within_classes(self) -> Float[np.ndarray, " rows"]:
        """The weights, scaled so that each class counts for the independent rows that were sampled of it."""
        total, squares = (
            np.bincount(self.y, own) for own in (self.weight, self.weight**2 / self.independent)
        )
        return self.weight * divide(total, squares)[self.y]

    @property
    def y(self) -> Int[np.ndarray, " rows"]:
        return self.batch.y[self.positions]

    @cached_property
    def rows(self) -> Rows:
        return replace(self.batch.take(self.positions), weight=self.weight)

    def cells(self, term: Term) -> Array:
        return self.rows.x.cells(term)

    def labels(self, fit: Fit) -> Labels:
        """Weights are learned at the observations' own class frequencies, whatever prior is then applied."""
        taken = joins(self.y, fit.num_classes) * self.taken.T
        log_prior = ClassPrior(values=fit.class_counts + 1).leave_out(taken)
        return Labels(self.y, self.weight, log_prior, 1 / self.independent.clip(1))

    def folds(self, number: int) -> Float[np.ndarray, "folds all_rows"]:
        return np.stack(list(folds(number, self.independent, self.batch.groups, self.positions)))

    def take(self, rows: np.ndarray, share: Array = 1.0) -> Self:
        """This share of these of its rows."""
        return replace(
            self,
            positions=self.positions[rows],
            weight=self.weight[rows] * share,
            taken=self.taken[rows],
            independent=self.independent[rows] * share,
        )

    def without(self, held: Float[np.ndarray, " all_rows"]) -> Self:
        """The sample had the batch lacked this share of each row."""
        rest = replace(self.batch, weight=self.batch.weights * (1 - held)).take(np.flatnonzero(held < 1))
        left = 1 - held[self.positions]
        sample = self.take(np.flatnonzero(left), left[left > 0])
        if rest.groups is not None and np.ptp(rest.groups) == 0:
            rest = replace(rest, groups=None)
        return replace(sample, batch=rest, positions=((held < 1).cumsum() - 1)[sample.positions])


def folds(
    number: int, observations: np.ndarray, groups: np.ndarray | None, positions: np.ndarray
) -> Iterator[Float[np.ndarray, " all_rows"]]:
    """For each fold in turn, how much of each row is in it.

    The rows' observations are dealt in turn; or their groups are, by where their rows lie among `positions`.
    """
    if groups is None:
        ends = (observations.cumsum() - fold for fold in range(number))
        return (
            (np.ceil(end / number) - np.ceil((end - observations) / number)) / observations for end in ends
        )
    group = np.unique(groups, return_inverse=True)[1]
    places, sampled = np.arange(len(positions)), group[positions]
    total, size = (np.bincount(sampled, own, group.max() + 1) for own in (places, None))
    fold_of = np.argsort(divide(total, size, -1), kind="stable").argsort()[group] % number
    return (1.0 * (fold_of == fold) for fold in range(number))


@dataclass(frozen=True, eq=False)
class SamplePlan:
    """Priority sampling (Duffield, Lund and Thorup): of each class, the rows of greatest weight / uniform."""

    size: int  # so many rows or fewer are all taken
    picks: Int[np.ndarray, " classes"]
    worth: Float[np.ndarray, " classes"]  # what a class stands for, in units of its own weight

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """A class's share of the picks goes by the square root of its size, so that rare classes are seen."""
        method = fit.method if isinstance(fit.method, Calibrated) else Calibrated()
        counts = np.asarray(fit.class_counts)
        size = method.max_rows if isinstance(method, Stacked) else min(_affordable_rows(fit), method.max_rows)
        due = size * np.sqrt(counts) / np.sqrt(counts).sum()
        if len(counts) <= MAX_OFFSETS:
            return cls(size, np.ceil(due - 1e-9).astype(int), np.ones(len(counts)))
        # Then not every class need be seen, and one row of each may be too many.
        picks = np.diff(np.floor(np.append(0, due.cumsum()) + np.random.default_rng(method.seed).random()))
        return cls(size, picks.astype(int), divide(picks, due))

    def pick(
        self, y: np.ndarray, weight: np.ndarray, uniform: np.ndarray, num_rows: int
    ) -> tuple[Int[np.ndarray, " picked"], Float[np.ndarray, " picked"]]:
        """The positions of the sampled rows, and the weight that each stands for within its class.

        Of `num_rows` in all, these must include one more of each class than is picked.
        """
        if num_rows <= self.size:
            return np.arange(len(y)), weight
        order, priority = (
            np.argsort(y.astype(np.min_scalar_type(len(self.picks))), kind="stable"),
            weight / uniform,
        )
        picked, thresholds = [], np.zeros(len(self.picks))
        for label, members in enumerate(np.split(order, np.bincount(y).cumsum()[:-1])):
            if len(members) > (size := self.picks[label]):
                thresholds[label] = np.partition(priority[members], -size - 1)[-size - 1]
                members = members[priority[members] >= thresholds[label]]
                members = members[np.argsort(-priority[members], kind="stable")[:size]]
            picked.append(members)
        positions = np.sort(np.concatenate(picked))
        return positions, np.maximum(weight[positions], thresholds[y[positions]])

    def scaled(self, fit: Fit, y: np.ndarray, weight: np.ndarray, is_whole: bool) -> np.ndarray:
        """A sample's weights, with the classes in the fit's proportions and at most `size` in all."""
        totals = (
            fit.class_counts * min(self.size / fit.class_counts.sum(), 1) * (1 if is_whole else self.worth)
        )
        return weight * divide(totals, np.bincount(y, weight, len(totals)))[y]


def _affordable_rows(fit: Fit) -> int:
    """As many rows as give a score for every other cell of the table, within bounds."""
    num_scores = np.clip(fit.class_counts.sum() * fit.num_columns / 2, *SCORES)
    num_views = sum(VIEWS_PER_COLUMN if takes_views(block) else 1 for t in fit.terms for block in t.blocks)
    return max(int(round(num_scores) / num_views / fit.num_classes), LEAST_ROWS)


def draw_sample(fit: Fit, batch: Rows, groups: np.ndarray | None = None) -> tuple[Fit, Sample]:
    """The fit of these rows with copies and groups discounted, and its sample. Weights are the user's."""
    if groups is not None and np.ptp(groups) == 0:
        warn("All rows are in one group, so calibration leaves out single rows. Add other groups' rows.")
    if groups is not None and (np.ptp(groups) == 0 or np.bincount(groups).max() == 1):
        groups = None
    distinct = Distinct.of(fit, batch, groups)[0]
    picked, worth = SamplePlan.of(fit).pick(distinct.y, distinct.weight, distinct.uniform, len(distinct.y))
    return sample_of(fit, batch, groups, distinct.take(picked), worth, len(picked) == len(distinct.y))


def sample_of(
    fit: Fit, batch: Rows, groups: np.ndarray | None, picked: Distinct, worth: np.ndarray, is_whole: bool
) -> tuple[Fit, Sample]:
    """`draw_sample`, given the picked rows of the batch and the weight that each stands for."""
    plan, all_rows = SamplePlan.of(fit), batch
    order = np.lexsort([picked.uniform, _lead(fit, batch.x.take(picked.first), picked.y), picked.y])
    picked, worth = picked.take(order), worth[order]
    if is_whole or groups is None:  # otherwise a group's other rows must leave with it too
        batch = replace(batch.take(picked.first), weight=picked.weight)
        groups = None if groups is None else groups[picked.first]
        picked = picked._replace(first=np.arange(len(worth)))
    units = Units.of(fit, batch.x, picked, groups)

    def effective_rows(weight: np.ndarray, draws: np.ndarray) -> np.ndarray:
        total, squares = (
            np.bincount(picked.y, a, fit.num_classes) for a in (weight, weight * picked.weight / draws)
        )
        return divide(total**2, squares, otherwise=1)

    weight = worth / units.in_group
    effect = effective_rows(worth, picked.repeats(fit)) / effective_rows(weight, units.draws)
    weights = replace(fit.weights or Weights.of_ones(fit.class_counts), design_effect=effect)
    fit = replace(fit, weights=weights) if (effect != 1).any() else fit
    fit = with_discount(fit, weights.discount(Posterior()), all_rows)
    one = fit.discounted(Batch(None, picked.y, picked.weight / units.draws, fit.num_classes))
    return fit, Sample(
        batch=replace(fit.discounted(batch), groups=units.groups),
        positions=picked.first,
        weight=plan.scaled(fit, picked.y, weight, is_whole),
        taken=one.weights[:, None],
        independent=units.draws / units.in_group,
    )


def sample_of_more(fit: Fit, batch: Rows) -> Sample:
    """Of the latest rows that a fit has counted, given in the user's weights. Copies count once."""
    distinct, row_of = Distinct.of(fit, batch)
    units = with_units(fit, batch)
    taken, weight = units.taken[distinct.first], np.bincount(row_of, units.weights)
    draws = (weight / taken[:, 0]).round().clip(1)
    picked = np.lexsort((distinct.uniform, distinct.y))
    worth = weight * min(draws.sum() / weight.sum(), 1)
    return Sample(units, distinct.first[picked], worth[picked], taken[picked], draws[picked])


def _lead(fit: Fit, source: Source, y: np.ndarray) -> Float[np.ndarray, " rows"]:
    """How far each row's own class leads, which depends on no order, name or unit."""
    terms = tuple(term for term in fit.generative_terms if term.conjugate)
    equal = replace(fit, method=Posterior(), class_prior=ClassPrior.equal(fit.num_classes), terms=terms)

    def lead(rows: slice | np.ndarray, joint: np.ndarray) -> np.ndarray:
        joint = joint.clip(-1e100)
        return np.arcsinh(joint[np.arange(len(joint)), y[rows]] - joint.mean(1))

    return score(equal, source, "log_proba", lead).round(7) if terms else np.zeros(len(y))
