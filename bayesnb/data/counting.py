"""From labelled rows to a `Fit` of their statistics. It is not yet checked, since more rows may follow."""

from collections.abc import Callable
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.blocks import Block
from bayesnb.data.cells import Cells
from bayesnb.data.labels import Training, check_is_classification, union
from bayesnb.data.levels import drop_unseen, has_unseen, set_rare_words_aside
from bayesnb.data.merging import is_undecided, with_classes
from bayesnb.data.schema import describe, family_by_dtype, with_data, with_zone
from bayesnb.data.spellings import as_known
from bayesnb.inference.fit import Fit
from bayesnb.inference.gaps import check_missing, gap_terms
from bayesnb.inference.source import count
from bayesnb.methods import Calibrated, Method
from bayesnb.numerics.batch import Batch
from bayesnb.terms import Term, gather, singles_of, terms_of


def first_count(
    training: Training,
    method: Method,
    families: Any,
    program: Callable[..., Any] | None = None,
    missing: str = "ignore",
) -> tuple[Fit, Batch]:
    """Choose the families, and count. Only with a `program` may rows lack a label."""
    schema, blocks, cells = describe(training, families, guess_codes=program is None)
    gaps = gap_terms(schema.names) if check_missing(missing) == "evidence" else ()
    if gaps and program is not None:
        raise ValueError('missing="evidence" cannot add to your own program. Model the gaps in it.')
    batch = labelled = training.batch(cells)
    if program is not None:
        known = training.keep(training.y >= 0)
        labelled = known.batch(schema.cells(known.table))
    terms = count(labelled, terms_of(blocks) + gaps, exact_ranges=isinstance(method, Calibrated))
    terms = tuple(map(set_rare_words_aside, terms))
    labelled.x.warn_of_gaps()
    if program is None and not training.table.named and any(map(has_unseen, terms)):
        terms = gather(map(drop_unseen, singles_of(terms)))
    counted = {"class_counts": labelled.class_counts, "terms": terms, "num_columns": len(schema.names)}
    return Fit(method=method, schema=schema, user_program=program, **counted), batch


def count_more(fit: Fit, training: Training) -> Fit:
    """The same recipe with the statistics of these labelled rows alone."""
    classes = union(fit.schema.classes, as_known(training.classes, fit.schema.classes))
    if any(isinstance(new, float) and new % 1 for new in set(classes) - set(fit.schema.classes)):
        check_is_classification(training, declared=False)
    cells = fit.schema.cells(training.table)
    if not len(training.y):
        empty = with_classes(fit, classes).reweighted(0.0)
        return replace(
            empty, terms=tuple(t.with_blocks([replace(b, rare=None) for b in t.blocks]) for t in empty.terms)
        )
    terms = tuple(own for term in fit.terms for own in _ready_for(term, cells, training.weight))
    batch = training.among(classes, "").batch(cells)
    terms = count(batch, terms)
    cells.warn_of_gaps()
    return replace(with_classes(fit, classes), class_counts=batch.class_counts, terms=terms)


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
