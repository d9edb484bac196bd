"""From labelled rows to a `Fit` of their statistics. It is not yet checked, since more rows may follow."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training, check_is_classification, factorize, union
from bayesnb.data.merging import (
    drop_unseen,
    has_unseen,
    is_undecided,
    set_rare_words_aside,
    with_classes,
    with_strata,
)
from bayesnb.data.schema import describe, family_by_dtype, with_data, with_zone
from bayesnb.data.spellings import as_known
from bayesnb.data.strata import with_strata_column
from bayesnb.families.levels.categorical import Gaps
from bayesnb.inference.copies import FEW
from bayesnb.inference.fit import Fit
from bayesnb.inference.weights import Weights
from bayesnb.messages import quote
from bayesnb.methods import Calibrated, Method
from bayesnb.numerics.chunks import map_chunks, row_chunks
from bayesnb.terms.blocks import Block, assign_families
from bayesnb.terms.rows import Rows
from bayesnb.terms.strata import in_strata
from bayesnb.terms.term import Term, gather, singles_of, terms_of
from bayesnb.terms.views.stack import Stack

MISSING = ("ignore", "evidence")
MOST_COLUMNS = 256  # so many make too many possible rows for any table to list


def first_count(
    training: Training,
    method: Method,
    families: Any,
    program: Callable[..., Any] | None = None,
    missing: str = "ignore",
    strata: Any = None,
) -> tuple[Fit, Rows]:
    """Choose the families, and count the rows with a label. The batch has all, in the user's weights."""
    families = with_strata_column(training.table.names.tolist(), families, strata, method)
    weights = weights_of(training, families)
    discount = None if weights is None else weights.discount(method, by_class=program is None)
    weight = training.weight if discount is None else training.weight * discount[training.y]
    has_all = training.num_labelled == len(training.y)
    schema, blocks, cells = describe(
        replace(training, weight=weight), families, guess_codes=has_all and program is None and strata is None
    )
    if strata is not None:
        blocks = in_strata(blocks, schema.names.tolist().index(strata))
    gaps = gap_terms(schema.names) if check_missing(missing) == "evidence" else ()
    if gaps and program is not None:
        raise ValueError('missing="evidence" cannot add to your own program. Model the gaps in it.')
    known = replace(training, weight=weight).keep(training.y >= 0)
    known_cells = cells if has_all else Cells.of(schema, known.table)
    labelled = known.rows(known_cells)
    terms = labelled.count(terms_of(blocks) + gaps, exact_ranges=isinstance(method, Calibrated))
    terms = tuple(map(set_rare_words_aside, terms))
    known_cells.warn_of_gaps()
    if program is None and has_all and not training.table.named and any(map(has_unseen, terms)):
        terms = gather(map(drop_unseen, singles_of(terms)))
    fit = Fit(
        method=method,
        class_counts=labelled.class_counts,
        terms=terms,
        num_columns=len(schema.names),
        discount=discount,
        weights=weights,
        schema=schema,
        user_program=program,
    )
    return fit, training.rows(cells)


def check_missing(missing: Any) -> str:
    if not isinstance(missing, str) or missing not in MISSING:
        raise ValueError(f"missing must be 'ignore' or 'evidence', not {quote(missing)}.")
    return missing


def gap_terms(names: Sequence[Any]) -> tuple[Term, ...]:
    """One view for every column, gaps or none, so that the fits of different rows add up."""
    blocks = (Block(f"{name}.missing", range(j, j + 1), Gaps(), Gaps()) for j, name in enumerate(names))
    return terms_of(blocks, generative=False)


def weights_of(training: Training, families: Any = None) -> Weights | None:
    """Those of the labelled rows. Where they do not tell by themselves what they are, the columns do."""
    if training.weight is None:
        return None
    training = training.keep(training.y >= 0)
    weights = Weights.of(training.rows(None))
    if weights.fractional.any() or replace(weights, continuous=1.0).are_counts:
        return weights
    table = training.table
    table = table.choose(assign_families(table.names.tolist(), families, table.sparse)[0])
    if len(table.names) > MOST_COLUMNS:
        return replace(weights, log_possible=1.0 * MOST_COLUMNS)
    values = [factorize(table.column(j), name)[1] for j, name in enumerate(table.names)]
    unrepeated = (own for own in values if len(own) > max(0.75 * len(table), 2 * FEW))
    return replace(
        weights,
        continuous=1.0 * any(isinstance(value, float) and value % 1 for own in unrepeated for value in own),
        log_possible=sum(math.log(len(own) or 1) for own in values),
    )


def count_more(fit: Fit, training: Training) -> Fit:
    """The same recipe with the statistics of these labelled rows alone."""
    classes = union(fit.schema.classes, as_known(training.classes, fit.schema.classes))
    if any(isinstance(new, float) and new % 1 for new in set(classes) - set(fit.schema.classes)):
        check_is_classification(training, declared=False)
    cells = Cells.of(fit.schema, training.table)
    if not len(training.y):
        empty = replace(with_classes(fit, classes).reweighted(0.0), discount=None, weights=None)
        return replace(
            empty, terms=tuple(t.with_blocks([replace(b, rare=None) for b in t.blocks]) for t in empty.terms)
        )
    if fit.shares is not None:
        known, more = fit.shares.first.labels, with_data(fit.shares.first, cells, None).labels
        fit = with_strata(fit, more or (), known or ())
    terms = tuple(own for term in fit.terms for own in _ready_for(term, cells, training.weight))
    training = replace(training.among(classes, ""), table=cells.table)
    batch = training.rows(cells)
    counted: dict[str, Any] = {"class_counts": batch.class_counts, "terms": batch.count(terms)}
    counted["stack"] = _counted_views(fit := with_classes(fit, classes), counted["terms"], batch)
    cells.warn_of_gaps()
    return replace(fit, discount=None, weights=weights_of(training), **counted)


def _counted_views(fit: Fit, terms: Sequence[Term], batch: Rows) -> Stack | None:
    if fit.stack is None:
        return None
    stack = fit.stack.realigned(fit.terms, terms)
    readers = {k: batch.x.reader(terms[k]) for k, _ in stack.places}

    def count(rows: slice) -> Stack:
        some = batch.part(None, rows)
        return stack.counted(
            {k: read(rows) for k, read in readers.items()}, some.shares * some.weights[:, None]
        )

    width = max((view.width for view in stack.views), default=1)
    return reduce(operator.add, map_chunks(count, row_chunks(len(batch.y), width, 2**22)))


def _ready_for(term: Term, cells: Cells, weight: np.ndarray | None) -> tuple[Term, ...]:
    """The term with no statistics, and with any levels or words that these rows add. They may split it."""

    def grown(j: int, block: Block) -> Block:
        if is_undecided(term, j) and _tells_its_family(cells.table.column(block.columns[0])):
            family = family_by_dtype(cells.table, block.columns[0])
            block = with_zone(replace(block, family=family), cells.table)
        return with_data(replace(block, rare=None) if block.rare else block, cells, weight)

    blocks, blank = tuple(starmap(grown, enumerate(term.blocks))), replace(term, statistics=None)
    if blocks == term.blocks:
        return (blank,)
    return gather(single.with_blocks([block]) for single, block in zip(blank.split(), blocks, strict=True))


def _tells_its_family(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) or bool(column.notna().any())
