"""A term of the score: a family, its columns, and the statistics of their rows."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add, itemgetter
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from bayesnb.families import Conjugate, Family, KernelDensity, MultivariateGaussian, conjugate
from bayesnb.families.base import is_joint, parameters_of, site_shape
from bayesnb.families.belief import Parameters, Statistics
from bayesnb.families.clipped import Clipped, clip, in_range
from bayesnb.families.conjugate import Scorer
from bayesnb.families.counts.tokens import Damped, capped, damper
from bayesnb.families.density import Density, MostlyZeros
from bayesnb.families.levels.categorical import Discrete
from bayesnb.methods import Method, Point
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.chunks import row_chunks
from bayesnb.numerics.compiling import on_host_too
from bayesnb.numerics.functions import Array, in_jax, namespace
from bayesnb.numerics.pytrees import label, pytree, static
from bayesnb.numerics.random import Random
from bayesnb.numerics.ranges import Range
from bayesnb.terms.blocks import Block, compact


@pytree
class Term:
    """One block, or any number of alike single columns, which are then computed together."""

    family: Any  # one for all the columns, with arrays for hyperparameters and positions for labels
    statistics: Any = None
    range: Range | None = None  # of its numbers; a block of counts has one for all its columns
    columns: Sequence[int] = static()
    sparse: bool = static()  # whether the host reads its cells as a CSR array
    blocks: tuple[Block, ...] = label(default=())

    # How a calibrated score counts it: each block `weight` times, and a row of n tokens n^-damping times.
    weight: Float[Array, " blocks"]
    damping: float = static(default=0.0)
    generative: bool = static(default=True)  # False for a further view, which is no part of the program
    # Whether a class with rows but no values has the other classes' density. In early files, it does not.
    borrows: bool = static(default=True)
    stratum: int | None = static(default=None)  # the column of the strata, for the terms of `terms.strata`

    @classmethod
    def of(cls, blocks: Sequence[Block], **fields: Any) -> Self:
        first = blocks[0]
        return (first.strata.term if first.strata else Term)(  # type: ignore[return-value]
            family=first.family._batched([block.family for block in blocks], first.width * len(blocks)),
            columns=compact([j for block in blocks for j in block.columns]) if blocks[1:] else first.columns,
            sparse=first.sparse,
            blocks=tuple(blocks),
            **dict[str, Any](weight=np.ones(len(blocks))) | fields,
        )

    def with_blocks(self, blocks: Sequence[Block], **changes: Any) -> Self:
        names = "statistics", "range", "weight", "damping", "generative", "borrows"
        kept = {name: getattr(self, name) for name in names}
        return self.of(blocks, **kept | changes)

    def with_families(self, families: Iterable[Family]) -> Self:
        return self.with_blocks([replace(b, family=f) for b, f in zip(self.blocks, families, strict=True)])

    def stronger(self, factor: float, alpha: float) -> Self:
        """With a conjugate prior that counts for `factor` times as many rows. Any other stays as it is."""
        if not self.conjugate:
            return self
        families: list[Any] = [block.family for block in self.blocks]
        return self.with_families(family._stronger(factor, alpha) for family in families)

    def with_other_priors(self) -> list[Self]:
        """The term under each prior that its family offers for the options that the user left open."""
        families, terms = [block.family for block in self.blocks], []
        for changes in self.family._learned_options(self.population.statistics, len(families)):
            pairs = zip(families, changes, strict=True)
            terms.append(self.with_families(family._with_options(**own) for family, own in pairs))
        return terms

    def column(self, j: int) -> Self:
        """One of its columns as a term by itself. The family must not be joint."""
        at = j if len(self.blocks) > 1 else 0
        block = self.blocks[at]
        if block.sparse or len(block.columns) > 1:
            block = replace(block, columns=compact([self.columns[j]]), sparse=False)
        statistics = self.statistics and {name: a[:, j : j + 1] for name, a in self.statistics.items()}
        own = {"range": self.range and self.range[j : j + 1], "weight": self.weight[at : at + 1]}
        return self.with_blocks([block], statistics=statistics, **own)

    def split(self) -> list[Self]:
        """A term for each block."""
        return [self.column(j) for j in range(len(self.blocks))] if self.blocks[1:] else [self]

    @property
    def first(self) -> Block:
        return self.blocks[0]

    @cached_property
    def families(self) -> list[Family]:
        """For each column, the family that reads it, with its labels."""
        return [part.family for block in self.blocks for part in block.parts for _ in part.columns]

    @property
    def width(self) -> int:
        return self.family._num_cells(len(self.columns))

    @property
    def num_slots(self) -> int:
        """For how many sets of rows each class has statistics."""
        return 1

    def slots(self, x: Array) -> Int[Array, " rows"]:
        """Which of those sets each row is in."""
        return np.zeros(x.shape[0], int)

    def own_cells(self, x: Array) -> Array:
        """Those of its own columns, without any stratum."""
        return x

    @property
    def cell_columns(self) -> Sequence[int]:
        """The columns from which its cells are read."""
        return self.columns

    @property
    def population(self) -> "Term":
        """The term without any strata."""
        return self

    @property
    def wide(self) -> bool:
        """Whether its sites have a column axis."""
        return len(self.blocks) > 1 or self.first.wide

    @property
    def encoding(self) -> Hashable:
        """Terms that agree on this read the same cells."""
        by_labels = self.family._reads_labels or self.first.has_parts
        return self.family.reads, self.sparse, self.stratum, self.blocks if by_labels else self.columns

    @property
    def conjugate(self) -> bool:
        return isinstance(self.family, Conjugate)

    @property
    def reads_counts(self) -> bool:
        return self.family._reads_counts

    @property
    def reads_numbers(self) -> bool:
        return self.family.reads in ("numbers", "parts")

    @property
    def of_gaps(self) -> bool:
        """Whether it reads only which cells are missing."""
        return self.family.reads == "gaps"

    @property
    def is_located(self) -> bool:
        """Whether moving the cells and `loc` together changes nothing."""
        return self.family._is_located

    @property
    def is_joint(self) -> bool:
        """Whether the likelihood is one of a whole row, not of each cell."""
        return self.family.joint if self.conjugate else is_joint(self.family, self.width)

    @property
    def shares_parameters(self) -> bool:
        """Whether its classes have some in common."""
        return isinstance(self.family, MultivariateGaussian) and self.family.shares_parameters

    @property
    def marginalises(self) -> bool:
        """Whether a row's other cells still count when one is missing."""
        return self.family._marginalises(self.width)

    # Rows

    def as_observed(self, x: Array) -> Array:
        """Cells as the likelihood takes them, with NaN for missing."""
        return self.family._as_observed(x)

    def as_if_new(self, x: Array, taken: np.ndarray) -> Array:
        """Training cells, less any level or word that would be unseen without `taken` of its own row."""
        return self.family._as_if_new(self.statistics, x, taken, self.first.learns_labels)

    def count(self, batch: Batch) -> Statistics:
        """The statistics of some cells. With soft labels, each class in turn takes its shares for weights."""
        if batch.y.ndim == 1:
            return self.family._class_statistics(batch)
        shares, xp = batch.y.T * batch.weights, namespace(batch.y)

        def of_class(weight: Array) -> Statistics:
            return self.family._class_statistics(Batch(batch.x, xp.zeros(len(weight), int), weight, 1))

        each = jax.vmap(of_class)(shares) if in_jax(shares) else _stacked(list(map(of_class, shares)))
        return {name: array[:, 0] for name, array in each.items()}

    def counted(self, batch: Batch) -> Self:
        """With the statistics and the range of these cells alone."""
        x = batch.x
        if in_jax(x):  # there, rows that count for nothing are still among the cells
            x = namespace(x).where((batch.weights * batch.shares.sum(1) > 0)[:, None], x, np.nan)
        return replace(self, statistics=self.count(batch), range=self.range_of(x))

    def range_of(self, x: Array) -> Range | None:
        """That of some cells, if a calibrated score may clip cells to it or `impute` fill gaps in it."""
        family = self.family
        if not (family._has_tails or (self.generative and not self.sparse and self.reads_numbers)):
            return None
        if self.reads_counts:
            counts = x.data if scipy.sparse.issparse(x) else family._as_observed(x)
            return Range.of(counts.max(initial=0).reshape(1, 1))
        return Range.of(in_range(family, x))

    def total(self, parts: Sequence[Statistics]) -> Statistics:
        """The statistics of all these sets of rows."""
        both = self.family.combine(_stacked(parts)) if parts[1:] else parts[0]
        return {name: both[name] for name in parts[0]}

    def plus(self, *others: Self) -> Self:
        """With the rows of the others too."""
        ranges: list[Any] = [term.range for term in (self, *others)]
        statistics = self.total([term.statistics for term in (self, *others)])
        return replace(self, statistics=statistics, range=reduce(add, ranges) if all(ranges) else None)

    def __add__(self, other: Self) -> Self:
        return self.plus(other)

    def reweight(self, statistics: Statistics, factor: Array) -> Statistics:
        return self.family.reweight(statistics, factor)

    def reweighted(self, factor: Array) -> Self:
        """Had every row's weight been multiplied."""
        statistics = self.reweight(self.statistics, factor)
        return replace(self, statistics=statistics, range=self.range and self.range.unless(factor == 0))

    # What follows from them

    def informative_for(self, point: bool) -> Bool[Array, " columns"]:
        """False for a masked column: a constant or empty one, if the family takes its scale from it."""
        informative = self.family._informative_columns(self.statistics, point)
        return namespace(informative).broadcast_to(informative, (self.width,))

    @cached_property
    def informative(self) -> Bool[Array, " columns"]:
        return self.informative_for(point=False)

    @cached_property
    def num_values(self) -> Float[Array, "classes columns"] | None:
        """For a class that has none to borrow a density; None where columns do not lend theirs."""
        if not self.borrows or self.reads_counts or self.of_gaps:
            return None
        return self.family._num_values(self.statistics, self.width)

    @cached_property
    def evidence(self) -> Statistics:
        return masked(self.family, self.statistics, self.informative)

    @cached_property
    def fitted(self) -> Any:
        return self.family._fitted_to(self.statistics)

    @cached_property
    def prior(self) -> Any:
        """A `Belief` of (columns, ...). It is derived when asked for, so that merging keeps it right."""
        return self.family._prior_of(self.statistics)

    @cached_property
    def posterior(self) -> Any:
        """A `Belief` of (classes, columns, ...)."""
        return self.family._updated(self.prior, self.evidence)

    @cached_property
    def prior_by_class(self) -> Any:
        return self.family._updated(self.prior, self.family.reweight(self.statistics, 0.0))

    @property
    def constant_cells(self) -> Array:
        """What the masked columns held, where the statistics tell."""
        return self.family._constant_cells(self.statistics)

    def check_fit(self, method: Method, names: Sequence[Any], classes: Sequence[Any]) -> None:
        """Refuse, or warn of, what all the rows have shown in the columns of these names."""
        self.family._check_fit(self.statistics, method, names, classes)

    def point_estimate(self, method: Method) -> Parameters:
        return self.family._point_estimate(self.statistics, method)

    def density_at(self, parameters: Parameters) -> Density:
        """The likelihood at one set of parameters, with no column masked."""
        return self.fitted._point_density(parameters, self.width)

    def density(self, method: Method) -> Density:
        """The likelihood at a point estimate, or else the posterior predictive: masked, but not weighted."""
        if isinstance(method, Point):
            return self.density_at(self.point_estimate(method)).masked(self.informative_for(point=True))
        return self.family._predictive(self.posterior, self.width).masked(self.informative)

    def conditioned(self, rng: Random, draws: int, weight: Array) -> Scorer:
        """Score rows under draws that know of the row: it is first added to the class that it joins."""
        return self.family._conditioned(self.posterior, rng, draws, weight)

    def shared_errors(self, rng: Random, draws: int, weight: Array) -> Scorer | None:
        """What a total over rows has in doubt beyond `conditioned`'s draws, if anything."""
        return None

    def cumulants(self, weight: Array) -> Callable[[Array], Array] | None:
        """From cells to the first three cumulants of `conditioned`'s scores, if the family has a formula."""
        return self.family._cumulants(self.posterior, weight)

    def belief_shape(self, num_classes: int) -> tuple[int, ...]:
        return site_shape(num_classes, None if self.family.joint else self.width)

    def log_evidence(self) -> Array:
        return self.family._across(type(self.family).log_evidence, (self.prior,), (self.evidence,)).sum()

    @property
    def clips_to(self) -> Range | None:
        """The range to which a calibrated score clips its cells."""
        return self.range if self.family._has_tails else None

    def clipped(self, x: Array) -> Array:
        """Cells as a calibrated score reads them."""
        if self.clips_to is None:
            return x
        if self.reads_counts:
            return capped(x, self.clips_to.bounds[1])
        return clip(x, self.clips_to, self.family)

    def calibrated(self, density: Any) -> Density:
        """Its density as a calibrated score counts it: clipped, damped and weighted."""
        bounds = self.clips_to
        if self.reads_counts and (self.damping or bounds):
            most = bounds and bounds.bounds[1]
            density = Damped(tokens=density, damping=self.damping, most=most, weight=density.weight)
        elif bounds and isinstance(density, MostlyZeros):
            clipped = Clipped.of(density.dense, bounds, self.family)
            density = replace(MostlyZeros.of(clipped), unclipped=density)
        elif bounds:
            density = Clipped.of(density, bounds, self.family)
        return density.scaled(self.weight)

    def scaled(self, factor: float) -> Self:
        return replace(self, weight=factor * self.weight)

    def damped(self, scores: Array, x: Array) -> Array:
        """Scores of (..., rows, any), as a calibrated fit counts a row of that length."""
        return scores * damper(x, self.damping) if self.damping else scores

    def leave_out(self, x: Array, y: Array, taken: Float[Array, "rows 1"]) -> Float[Array, "rows blocks"]:
        """Each block's unweighted log predictive in class `y`, fitted without `taken` of the row."""
        return self.left_out_of(self.posterior, x, y, taken)

    def left_out_of(self, posterior: Any, x: Array, y: Array, taken: Array) -> Float[Array, "rows blocks"]:
        if in_jax(y) and not isinstance(self.family, Discrete):  # whose kernel traces, and reads one level
            terms = conjugate.leave_out(self.family, posterior, x, y, taken)
        else:
            terms = self.family._leave_out(posterior, x, y, taken)
        if not self.family.joint and (in_jax(terms) or not self.informative.all()):
            terms = namespace(terms).where(self.informative, terms, 0)
        return self.damped(terms.sum(1, keepdims=True) if len(self.weight) == 1 else terms, x)

    def left_out_elsewhere(self, x: Array, taken: Float[Array, "rows classes"]) -> Array:
        """What (rows, blocks, classes) gain as the row leaves other classes, which may share parameters."""
        if self.shares_parameters:
            return self.family._left_out_elsewhere(self.posterior, x, taken)[:, None]
        return np.zeros((1, len(self.weight), 1))

    def without_own_row(self, x: Array, y: Array, taken: Array) -> Float[np.ndarray, "rows columns"] | None:
        """`leave_out` for a family with no posterior, if it has a formula for that."""
        return self.fitted._without_own_row(x, y, taken) if isinstance(self.family, KernelDensity) else None

    def point_leave_out(self, method: Method) -> Callable[..., Array] | None:
        """`leave_out` for a point fit, by column, if the family needs no whole estimate for each row."""
        return self.family._point_leave_out(self.statistics, method)

    def estimated_without(
        self, method: Method, x: Array, y: Array, taken: Array
    ) -> Float[np.ndarray, "rows classes"]:
        """A point fit's scores, each row's under the estimate from the statistics less that row."""
        x, mask = as_floats(plain(x)), 1.0 * self.informative_for(point=True)
        chunks = row_chunks(len(y), sum(a.size for a in self.statistics.values()), 2**21)
        arguments = self.family, method, self.statistics, mask
        return np.concatenate([_estimated_again(*arguments, x[c], y[c], taken[c]) for c in chunks])

    # Its sites in the program

    def initial_values(self) -> Parameters:
        """Values of its sites from which to begin optimising or sampling."""
        return self.fitted._initial_values(self.statistics)

    @property
    def has_sufficient_statistics(self) -> bool:
        """Whether `log_likelihood_of` has an answer, so that samplers need not read the rows."""
        return (
            self.conjugate
            and self.family._log_likelihood_of(self.initial_values(), self.evidence) is not None
        )

    def sample_parameters(self, num_classes: int, column_axis: bool = True) -> Parameters:
        """The prior's sites. Only a single column's can do without their column axis."""
        width = self.width if column_axis else None
        sites = self.conjugate and self.prior.sites(
            site_shape(num_classes, None if self.family.joint else width)
        )
        return sites or parameters_of(self.fitted, num_classes, width)

    def log_likelihood_of(self, parameters: Parameters) -> Array:
        """That of all its rows, from their statistics, at the values of its sites."""
        by_column = parameters if self.wide else {name: a[:, None] for name, a in parameters.items()}
        return self.family._log_likelihood_of(by_column, self.evidence)

    def by_site(self, values: dict[str, Array], axis: int) -> dict[str, Array]:
        """Its arrays under their public names, a block at a time; `axis` is their column axis."""
        if len(self.blocks) == 1 and self.first.wide:
            return {f"{self.first.name}.{name}": value for name, value in values.items()}
        before = (slice(None),) * axis  # `take` would copy a whole broadcast array for each column
        return {
            f"{block.name}.{name}": value[*before, slice(j, j + 1) if block.wide else j]
            for j, block in enumerate(self.blocks)
            for name, value in values.items()
        }


@on_host_too()
def _estimated_again(
    family: Conjugate, method: Point, statistics: Statistics, mask: Array, x: Array, y: Array, taken: Array
) -> Float[Array, "rows classes"]:
    def at(statistics: Statistics, x: Array) -> Float[Array, " classes"]:
        fitted = family._fitted_to(statistics)
        density = fitted._point_density(family._point_estimate(statistics, method), len(x))
        return density.masked(mask).total(x[None])[0]

    def less(whole: Statistics, part: Statistics) -> Statistics:
        return family.combine(_stacked([whole, family.reweight(part, -1.0)]))

    def score(x: Array, y: Array, taken: Array) -> Float[Array, " classes"]:
        row = family._class_statistics(Batch(x[None], jnp.zeros(1, int), taken, 1))
        own = less(jax.tree.map(itemgetter(y), statistics), jax.tree.map(itemgetter(0), row))
        if family.joint:  # its classes may share parameters
            return at({name: array.at[y].set(own[name]) for name, array in statistics.items()}, x)
        # All else stands as a second class, so that what the column pools stays as it was. Subtraction
        # could not tell a column that is constant without the row from one that nearly is.
        return at(statistics, x).at[y].set(at(_stacked([own, less(family.combine(statistics), own)]), x)[0])

    return jax.vmap(score)(x, y, taken)


def masked(family: Conjugate, statistics: Statistics, informative: Array) -> Statistics:
    """The statistics, less those of the columns that are not informative."""
    if family._informative_columns(statistics, False) is True:
        return statistics
    return family._across(_masked, (informative,), (statistics,))


def _masked(family: Conjugate, informative: Array, statistics: Statistics) -> Statistics:
    return family.reweight(statistics, informative)


def _stacked(parts: Sequence[Statistics]) -> Statistics:
    return {name: namespace(first).stack([part[name] for part in parts]) for name, first in parts[0].items()}


def terms_of(blocks: Iterable[Block], generative: bool = True) -> tuple[Term, ...]:
    """Terms that are yet to be counted, with alike blocks together, in order of first appearance."""
    alike: dict[Any, list[Block]] = {}
    for block in blocks:
        alike.setdefault(block.likeness, []).append(block)
    return tuple(Term.of(members, generative=generative) for members in alike.values())


def gather(singles: Iterable[Term]) -> tuple[Term, ...]:
    """The reverse of `split`: terms of one block each, with the alike ones together."""
    alike: dict[Any, list[Term]] = {}
    for term in singles:
        alike.setdefault((term.first.likeness, term.generative), []).append(term)
    return tuple(_side_by_side(members) if members[1:] else members[0] for members in alike.values())


def _side_by_side(terms: Sequence[Term]) -> Term:
    parts, ranges = [term.statistics for term in terms], [term.range for term in terms]
    return terms[0].with_blocks(
        [term.first for term in terms],
        statistics=parts[0]
        and {name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]},
        range=jax.tree.map(lambda *each: np.concatenate(each), *ranges) if all(ranges) else None,
        weight=np.concatenate([term.weight for term in terms]),
    )


def singles_of(terms: Iterable[Term]) -> list[Term]:
    """A term for each block: the generative ones first, in the order of their columns."""
    singles = [single for term in terms for single in term.split()]
    return sorted(singles, key=lambda term: (not term.generative, term.columns[0]))
