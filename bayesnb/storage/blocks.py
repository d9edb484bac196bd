"""A block and its statistics as JSON, with every shape checked on the way back."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.families import StudentT
from bayesnb.families.belief import Statistics
from bayesnb.messages import check_number, quote
from bayesnb.numerics.batch import Batch
from bayesnb.numerics.cells import plain
from bayesnb.numerics.ranges import Range
from bayesnb.storage.recipes import read_family, write_family
from bayesnb.storage.values import Numbers, read_values, require, write_values
from bayesnb.terms.blocks import Block, RareWords, compact, is_sparse_block
from bayesnb.terms.strata import Strata
from bayesnb.terms.strata.base import ROWS
from bayesnb.terms.term import Term, gather

# What no rows can make negative in the package's own families. Another's statistics may mean anything.
NOT_NEGATIVE = {"count", "counts", "rows", "squares", "total", "pooled_spread", "weights", "bandwidth"}
NOT_NEGATIVE |= {f"{part}_counts" for part in ("zero", "hour", "weekday", "month")} | {ROWS}


def write_block(term: Term, numbers: Numbers) -> dict[str, Any]:
    block, rare = term.first, term.first.rare
    try:
        family = write_family(block.family, numbers)
        given = None if block.given is None else write_family(block.given, numbers)
    except ValueError as error:
        raise ValueError(f"in column {quote(block.name)}, {error}") from None
    return {
        "name": block.name,
        "columns": [int(column) for column in block.columns],
        "family": family,
        "given": given,
        "sparse": bool(block.sparse),
        "generative": bool(term.generative),
        "weight": float(term.weight[0]),
        "damping": float(term.damping),
        "statistics": {name: numbers.put(term.statistics[name]) for name in term.statistics},
        "range": term.range
        and numbers.put(np.stack([*map(plain, (term.range.low, term.range.high)), term.range.whole])),
        "borrows": bool(term.borrows),
        "rare": rare and {"words": write_values(rare.words), "counts": numbers.put(rare.counts)},
    }


def read_blocks(
    written: Iterable[dict[str, Any]], numbers: Numbers, num_classes: int, strata: Strata | None
) -> tuple[Term, ...]:
    known: dict[str, Term] = {}
    return gather(_read_block(block, numbers, num_classes, strata, known) for block in written)


def _read_block(
    written: dict[str, Any], numbers: Numbers, num_classes: int, strata: Strata | None, known: dict[str, Term]
) -> Term:
    """Many columns have one conjugate family. It is built and checked once, and is then `known`."""
    name, columns, rare = written["name"], written["columns"], written["rare"]
    where = f"block {quote(name)}"
    require(isinstance(name, str), f"{where} has no proper name")
    require(columns and all(type(column) is int for column in columns), f"{where} has no proper columns")
    flags = written["sparse"], written["generative"], written["borrows"]
    require(all(type(flag) is bool for flag in flags), f"{where} has no proper flags")
    check_number("weight", written["weight"])
    check_number("damping", written["damping"], least=0)
    if rare is not None:
        words = read_values(rare["words"])
        rare = RareWords(
            words, numbers.checked(f"rare of {where}", rare["counts"], (num_classes, len(words)))
        )
    is_strata = strata is not None and columns == [strata.column]
    recipe = repr([written["family"], written["given"], written["sparse"], len(columns), not rare, is_strata])
    if (blank := known.get(recipe)) is None:
        blank = _blank(written, rare, strata, numbers, where)
        known |= {recipe: blank} if blank.conjugate else {}
    block = replace(blank.first, name=name, columns=compact(columns), rare=rare)
    return replace(
        blank,
        blocks=(block,),
        columns=block.columns,
        statistics=_read_statistics(blank, written["statistics"], numbers, num_classes, where),
        weight=np.array([written["weight"]], float),
        damping=written["damping"],
        generative=written["generative"],
        range=None if written["range"] is None else _read_range(blank, written["range"], numbers, where),
        borrows=written["borrows"],
    )


def _blank(
    written: dict[str, Any], rare: RareWords | None, strata: Strata | None, numbers: Numbers, where: str
) -> Term:
    """The block's term, with the statistics of a missing row in two classes."""
    block = Block(
        name=written["name"],
        columns=compact(written["columns"]),
        family=read_family(written["family"], numbers),
        given=None if written["given"] is None else read_family(written["given"], numbers),
        sparse=written["sparse"],
        rare=rare,
    )
    require(_is_whole(block), f"the family of {where} does not suit it")
    term = Term.of([block if strata is None else strata.around(block)])
    require(block.width * term.num_slots <= len(numbers), f"{where} has more cells than the file has numbers")
    width = block.width + len(term.cell_columns) - len(term.columns)
    missing = Batch(np.full((1, width), np.nan), np.zeros(1, int), None, 2)
    return replace(term, statistics=term.count(missing))


def _is_whole(block: Block) -> bool:
    """Whether a fit could have made this block."""
    family, single = block.family, len(block.columns) == 1
    is_declared = not any(part.undeclared_option for part in block.parts)
    if not is_declared or block.sparse != is_sparse_block(family, block.sparse):
        return False
    if family.reads == "text":
        return single
    return block.rare is None and (single or block.sparse or family._spans_columns(len(block.columns), True))


def _read_range(blank: Term, written: dict[str, Any], numbers: Numbers, where: str) -> Range:
    shape = (3, 1 if blank.reads_counts else blank.width)
    return Range.between(*numbers.checked(f"range of {where}", written, shape, signed=True))


def _read_statistics(
    blank: Term, written: dict[str, Any], numbers: Numbers, num_classes: int, where: str
) -> Statistics:
    """They must be shaped as the blank term's are, whose two classes stand for all."""
    ours, statistics = type(blank.family).__module__.startswith("bayesnb."), {}
    for name, array in blank.statistics.items():
        if name == "count" and name not in written and isinstance(blank.family, StudentT):
            continue  # early files lack it, and nothing there reads it
        shape = (num_classes if len(array) == 2 else 1, *array.shape[1:])
        if not blank.conjugate and array.ndim == 3:  # a kernel density has any number of points
            shape = (*shape[:2], max(written["points"]["shape"][-1], 1))
        signed = not (ours and name.removeprefix("nonzero_") in NOT_NEGATIVE)
        statistics[name] = numbers.checked(f"{name} of {where}", written[name], shape, signed)
    return statistics
