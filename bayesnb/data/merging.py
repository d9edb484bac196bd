"""How the fits of different rows add up to exactly that of all the rows, whatever labels each has seen."""

import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import jax
import numpy as np

from bayesnb.data.labels import positions_of, union
from bayesnb.data.spellings import as_known
from bayesnb.families import Conjugate, Family
from bayesnb.families.levels.dirichlet import ClassPrior, DirichletFamily
from bayesnb.inference.fit import Fit
from bayesnb.inference.units import weights_in, with_discount
from bayesnb.messages import listing, quote
from bayesnb.methods import NUTS, SVI, Method, name_of
from bayesnb.terms.blocks import Block, RareWords, compact
from bayesnb.terms.term import Term, gather, singles_of


def add(left: Fit, right: Fit) -> Fit:
    """The left one's recipe, with the rows of both."""
    right = _with_class_spellings_of(right, left)
    classes = union(left.schema.classes, right.schema.classes)
    left, right = _with_same_strata(with_classes(left, classes), with_classes(right, classes))
    if left.weights or right.weights:
        weights = weights_in(left) + weights_in(right)
        discount = weights.discount(left.method)
        left, right = (with_discount(replace(fit, weights=weights), discount) for fit in (left, right))
    if _line_up(left, right):
        terms = tuple(map(operator.add, left.terms, right.terms))
    else:
        terms = gather(set_rare_words_aside(_add(*pair)) for pair in _paired(left, right))
    stack = left.stack and right.stack and (left.stack + right.stack).realigned(left.terms, terms).refreshed()
    return replace(left, class_counts=left.class_counts + right.class_counts, terms=terms, stack=stack)


def _line_up(left: Fit, right: Fit) -> bool:
    """Whether their statistics add as they are, which spares taking each term apart into its columns."""

    def layout(fit: Fit) -> list[Any]:
        return [
            (t.generative, t.sparse, [(b.columns, b.family, b.given) for b in t.blocks]) for t in fit.terms
        ]

    if any(term.family.reads == "text" for term in left.terms):
        return False  # rare words may become common
    return left.schema.names.equals(right.schema.names) and layout(left) == layout(right)


def check_adds_up(method: Method, blocks: Iterable[Block]) -> None:
    """Refuse a method, or a column's family, whose fit is not determined by statistics that add up."""
    if isinstance(method, NUTS | SVI):
        cause = f"A fit with method={name_of(method)!r} is a set of draws"
    elif others := [block for block in blocks if not isinstance(block.family, Conjugate)]:
        cause = f"Column {quote(others[0].name)}, {others[0].family}, has no sufficient statistics"
    else:
        return
    raise ValueError(
        f"{cause}, so rows cannot be added to it exactly. Fit all rows at once with `bayesnb.fit`, or use "
        "method='point' or 'posterior' with conjugate families."
    )


def check_mergeable(fit: Fit) -> None:
    if fit.stack and fit.stack.views and not len(fit.stack.rate):
        raise ValueError(
            "This stacked model was saved by an earlier release, whose joint views cannot take more rows. "
            "Fit it again."
        )
    check_adds_up(fit.method, (term.first for term in fit.terms))


def share_views(left: Fit, right: Fit) -> bool:
    """Whether both are one stacked fit, each with further rows of its own."""
    ours, theirs = left.stack, right.stack
    if not (ours and theirs and ours.views):
        return False
    shapes = jax.tree.map(np.shape, (ours.statistics, theirs.statistics))
    return shapes[0] == shapes[1] and not ours.differs_from(theirs)


def check_same_recipe(left: Fit, right: Fit) -> None:
    """Refuse to add fits whose sum no single fit would give."""
    if left.method != right.method:
        raise ValueError(f"The methods differ: {left.method} and {right.method}. Fit all with one.")
    if bool(left.gap_terms) != bool(right.gap_terms):
        raise ValueError('Only some of the models have missing="evidence". Fit all with the same `missing`.')
    if odd := set(left.schema.names) ^ set(right.schema.names):
        raise ValueError(f"The columns differ, in {listing(odd)}. Fit all models on the same columns.")
    right = _with_class_spellings_of(right, left)
    classes = union(left.schema.classes, right.schema.classes)
    if left.strata_name != right.strata_name:
        raise ValueError("The models differ in their `strata`. Fit all with the same.")
    priors = [_class_prior_for(fit, classes) for fit in (left, right)]
    if len({prior and (prior.fixed, *prior.values) for prior in priors}) > 1:
        raise ValueError("The class priors differ. Fit all models with the same class_prior.")
    left, right = _with_same_strata(left, right)
    for pair in () if _line_up(left, right) else _paired(left, right):
        _check_same_family(*pair)


def _with_class_spellings_of(fit: Fit, other: Fit) -> Fit:
    return replace(
        fit, schema=replace(fit.schema, classes=as_known(fit.schema.classes, other.schema.classes))
    )


def _class_prior_for(fit: Fit, classes: tuple[Any, ...]) -> ClassPrior | None:
    prior, place = fit.class_prior, positions_of(classes, fit.schema.classes)
    if prior is None or prior.uniform:
        return prior and ClassPrior.equal(len(classes))
    if new := [label for label, at in zip(classes, place, strict=True) if at < 0]:
        raise ValueError(
            f"class_prior has no place for the new classes {listing(new)}. Declare all with `classes`."
        )
    return replace(prior, values=prior.values[place])


def with_classes(fit: Fit, classes: tuple[Any, ...]) -> Fit:
    """With these classes, which include its own, on every class axis."""
    if classes == fit.schema.classes:
        return fit
    place = positions_of(classes, fit.schema.classes)
    if fit.stack and fit.stack.views:
        raise ValueError(
            "A stacked model's joint views have no place for the new classes "
            f"{listing(compress(classes, place < 0))}. Declare all with `classes`, or fit all rows at once."
        )

    def with_room(term: Term) -> Term:
        blocks = (
            replace(b, rare=b.rare and replace(b.rare, counts=take(b.rare.counts, place)))
            for b in term.blocks
        )
        return replace(
            term, blocks=tuple(blocks), statistics={k: take(a, place) for k, a in term.statistics.items()}
        )

    return replace(
        fit,
        schema=replace(fit.schema, classes=classes),
        class_prior=_class_prior_for(fit, classes),
        class_counts=take(fit.class_counts, place),
        terms=tuple(map(with_room, fit.terms)),
        discount=None if fit.discount is None else np.append(fit.discount, fit.discount.max())[place],
        weights=fit.weights and fit.weights.with_classes(place),
        calibration=(own := fit.calibration)
        and replace(
            own, offsets=take(own.offsets, place), held_out=own.held_out and own.held_out.with_classes(place)
        ),
    )


def _with_same_strata(left: Fit, right: Fit) -> tuple[Fit, Fit]:
    if left.shares is None or right.shares is None:
        return left, right
    ours, theirs = (shares.first.strata.labels for shares in (left.shares, right.shares))
    theirs = as_known(theirs, ours)
    both = union(ours, theirs)
    return with_strata(left, both, ours), with_strata(right, both, theirs)


def with_strata(fit: Fit, labels: tuple[Any, ...], own: tuple[Any, ...]) -> Fit:
    """With these strata, which include its `own`. Rows that have none stay last."""
    place = np.append(positions_of(labels or [None], own), len(own) or 1)

    def with_room(term: Term) -> Term:
        if term.stratum is None or (strata := term.first.strata).labels == labels:
            return term
        strata = replace(strata, labels=labels)
        blocks = [replace(relabelled(b, labels) if strata.is_own else b, strata=strata) for b in term.blocks]
        return term.with_blocks(blocks, statistics={k: take(a, place, 2) for k, a in term.statistics.items()})

    return replace(fit, terms=tuple(map(with_room, fit.terms)))


def _paired(left: Fit, right: Fit) -> list[tuple[Term, Term]]:
    """Each block beside the other's block of the same columns, in whatever order the other has those."""
    singles = singles_of(right.terms)
    if not right.schema.names.equals(left.schema.names):
        place = positions_of(right.schema.names, left.schema.names.tolist())
        singles = [t.with_blocks([_at(t.first, place)]) for t in singles]
    theirs, pairs = {_identity(term): term for term in singles}, []
    for term in singles_of(left.terms):
        match = theirs.get(_identity(term))
        if match is None or match.sparse != term.sparse:
            raise ValueError(
                f"Column {quote(term.first.name)} lies in different blocks. Give all models the same "
                "`families`, and all sparse data or all dense."
            )
        pairs.append((term, match if match.columns == term.columns else _reordered(match, term.columns)))
    return pairs


def _at(block: Block, place: np.ndarray) -> Block:
    strata = block.strata and replace(block.strata, column=int(place[block.strata.column]))
    return replace(block, columns=compact(place[list(block.columns)].tolist()), strata=strata)


def _identity(term: Term) -> Hashable:
    """What tells a block from the others of its fit. A calibrated fit has several views of one column."""
    columns = term.columns if isinstance(term.columns, range) else compact(sorted(term.columns))
    view: Any = term.first.family if term.first.labels is None else type(term.family)  # levels may grow
    return columns, None if term.generative else view


def _reordered(term: Term, columns: Any) -> Term:
    block, order = term.first, positions_of(columns, term.columns)

    def in_order(family: Any) -> Any:
        each = {k: a for k, a in _options_by_entry(family).items() if family.joint and len(a) == len(order)}
        return family and family._with_options(**{k: tuple(a[j] for j in order) for k, a in each.items()})

    term = replace(term, range=term.range[order]) if term.range and not term.reads_counts else term
    return moved(
        term, replace(block, columns=columns, family=in_order(block.family), given=in_order(block.given))
    )


def is_undecided(term: Term, j: int = 0) -> bool:
    """Whether block `j`'s family went by the dtype of a column that has had no values, which says nothing."""
    block = term.blocks[j]
    if block.given is not None or block.sparse or not term.generative:
        return False
    if block.labels is not None:
        return not block.labels
    return not term.statistics["count"][:, j].any()


def _add(left: Term, right: Term) -> Term:
    if is_undecided(right):
        return left
    if is_undecided(left):
        return replace(right, weight=left.weight)
    if type(left.family) is not type(right.family) or left.first.has_parts:
        _check_same_family(left, right)
    left, right = bring_rare_words_back(left), bring_rare_words_back(right)
    right = with_spellings_of(right, left.first)
    both = with_labels_of(left.first, right.first)
    return moved(left, both) + moved(right, both)


def _check_same_family(left: Term, right: Term) -> None:
    if is_undecided(left) or is_undecided(right):
        return
    ours, theirs = (term.first.given or type(term.family)() for term in (left, right))
    remedy = "`families`"
    if type(ours) is type(theirs) and left.first.is_cut:  # levels and words may differ, but not bins
        ours, theirs, remedy = left.first.family, right.first.family, "Binned(edges=...)"
    if ours == theirs:
        for a, b in zip(left.first.parts, right.first.parts, strict=True):
            if (a.is_cut or b.is_cut) and a.family != b.family:
                ours, theirs = (f"{type(left.family).__name__} with a part {own.family}" for own in (a, b))
                remedy = "`parts`, such as Binned(edges=...)"
    if ours != theirs:
        raise ValueError(
            f"Column {quote(left.first.name)} is {ours} for some rows and {theirs} for others. "
            f"Give all the same {remedy}."
        )


# Moving a block's statistics, by their named axes, from one list of columns, levels or words to another


def take(array: np.ndarray, positions: np.ndarray, axis: int = 0) -> np.ndarray:
    """Position -1 is a new entry, of zeros."""
    padding = [(0, int(own == axis % array.ndim)) for own in range(array.ndim)]
    return np.pad(array, padding).take(positions, axis)


def relabelled(block: Block, labels: tuple[Any, ...]) -> Block:
    """The block with exactly these levels or words. If each has a concentration, a new one gets the least."""
    if labels == block.labels:
        return block
    family: Any = block.family
    options = {family._option_from_data: labels}
    if isinstance(family, DirichletFamily) and isinstance(before := family.concentration, tuple):
        own, least = dict(zip(block.labels or (), before, strict=False)), min(before)
        options["concentration"] = tuple(own.get(label, least) for label in labels) or before[:1]
    # What the user gave for each level is for the levels of all rows, and the finished fit checks it.
    options |= _options_by_entry(block.given)
    return replace(block, family=family._with_options(**options))


def _options_by_entry(family: Family | None) -> dict[str, tuple[Any, ...]]:
    """The hyperparameters that have a number for each level, word or column."""
    numbers = family._hyperparameters() if family else {}
    return {name: value for name, value in numbers.items() if isinstance(value, tuple)}


def of_parts(block: Block, parts: Sequence[Block]) -> Block:
    """The reverse of `Block.parts`."""
    if not block.has_parts:
        return parts[0]
    return replace(block, family=block.family._with_options(parts=tuple(part.family for part in parts)))


def with_labels_of(block: Block, other: Block) -> Block:
    """The block with the other's levels or words too."""
    pairs = zip(block.parts, other.parts, strict=True)
    parts = [a if a.labels is None else relabelled(a, union(a.labels, b.labels or ())) for a, b in pairs]
    return of_parts(block, parts)


def with_spellings_of(term: Term, other: Block) -> Term:
    """A term of one block, with the levels that the other has too spelled as they are there."""
    pairs = zip(term.first.parts, other.parts, strict=True)
    parts = [a if a.labels is None else relabelled(a, as_known(a.labels, b.labels or ())) for a, b in pairs]
    return term.with_blocks([of_parts(term.first, parts)])


def moved(term: Term, block: Block) -> Term:
    """A term of one block, laid out as this other block. A new level or word has no counts."""
    if block is term.first:
        return term
    family, statistics = term.family, dict(term.statistics)
    first = ["columns"] * (not family.joint)
    if term.stratum is not None:
        first = [*(first or ["block"]), "strata"]
    for axis in ("columns", "levels"):
        before, after = _entries(term.first, axis), _entries(block, axis)
        for name in statistics if before != after else ():
            axes = ("classes", *first, *family.axes.get(name, ()))
            for position in (at for at, own in enumerate(axes) if own == axis):
                statistics[name] = take(statistics[name], positions_of(after, before), position)
    return term.with_blocks([block], statistics=statistics)


def _entries(block: Block, axis: str) -> Sequence[Any]:
    """What lies along an axis. Parts have their levels end to end, and no levels leave one blank."""
    if axis == "columns":
        return (block.labels or [None]) if block.family.reads == "text" else block.columns
    if not block.has_parts:
        return block.level_labels or [None]
    discrete = (part for part in block.parts if part.family._level_labels is not None)
    return [(part.columns[0], label) for part in discrete for label in _entries(part, axis)]


def can_guess_levels(block: Block) -> bool:
    """Whether it may start with too many levels, since its statistics show which occur."""
    counts_them = getattr(block.family, "axes", None) == {"counts": ("levels",)}
    return block.learns_labels and counts_them and not block.strata and not _options_by_entry(block.given)


def has_unseen(term: Term) -> bool:
    guessed = term.family.reads == "levels" and any(map(can_guess_levels, term.blocks))
    return guessed and not term.statistics["counts"].any(0).all()


def drop_unseen(term: Term) -> Term:
    """Keep only the levels that were counted, where they were guessed."""
    if not can_guess_levels(term.first):
        return term
    totals = term.statistics["counts"].sum((0, 1))
    return moved(term, relabelled(term.first, tuple(compress(term.first.labels or (), totals > 0))))


def set_rare_words_aside(term: Term) -> Term:
    """Move words below `min_count` out of the vocabulary, but keep their counts."""
    block = term.first
    if term.family.reads != "text" or term.family.min_count <= 1 or not block.learns_labels:
        return term
    words, counts = np.array(block.labels, object), term.statistics["counts"]
    # With fractional weights, the order in which rows were added must not decide.
    common = counts.sum(0)[: len(words)] >= term.family.min_count * (1 - 1e-12)
    rare = RareWords(tuple(words[~common]), counts[:, : len(words)][:, ~common])
    return moved(term, relabelled(replace(block, rare=rare), tuple(words[common])))


def bring_rare_words_back(term: Term) -> Term:
    if (rare := term.first.rare) is None:
        return term
    words = union(term.first.labels or (), rare.words)
    term = moved(term, relabelled(replace(term.first, rare=None), words))
    counts = term.statistics["counts"] + take(rare.counts, positions_of(words or [None], rare.words), 1)
    return replace(term, statistics=term.statistics | {"counts": counts})
