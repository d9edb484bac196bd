"""A block and its statistics as JSON, with every shape checked on the way back."""

from typing import Any

from bayesnb.blocks import Block, RareWords, compact, is_sparse_block
from bayesnb.families import Categorical, KernelDensity, Multinomial, StudentT, Text
from bayesnb.families.discrete import Discrete
from bayesnb.families.kernel_density import Kernels
from bayesnb.families.rate import RateFamily
from bayesnb.families.statistics import LevelCounts, Moments, TokenCounts, Totals
from bayesnb.families.student_t import Medians
from bayesnb.families.tokens import TokenFamily
from bayesnb.messages import quote
from bayesnb.options import check_number
from bayesnb.storage.arrays import Numbers, require
from bayesnb.storage.recipes import read_family, write_family
from bayesnb.storage.values import read_values, write_values

# What each kind of family keeps; the first that fits. Axes: Classes, Width, Levels, Points, or 1.
STATISTICS: dict[type, tuple[type, dict[str, str]]] = {
    Discrete: (LevelCounts, {"counts": "CWL"}),
    TokenFamily: (TokenCounts, {"counts": "CW", "rows": "C1"}),
    RateFamily: (Totals, {"count": "CW", "total": "CW", "log_base": "CW"}),
    StudentT: (Medians, {"median": "CW", "pooled_median": "1W", "pooled_spread": "1W"}),
    KernelDensity: (Kernels, {"points": "C1P", "weights": "C1P", "bandwidth": "C1"}),
    object: (Moments, {"count": "CW", "origin": "CW", "offset": "CW", "squares": "CW"}),
}
_SIGNED = {"log_base", "median", "pooled_median", "points", "origin", "offset"}


def _statistics_of(family: Any) -> tuple[type, dict[str, str]]:
    return next(kept for kind, kept in STATISTICS.items() if isinstance(family, kind))


def write_block(block: Block, statistics: Any, numbers: Numbers) -> dict[str, Any]:
    try:
        family = write_family(block.family, numbers)
        given = None if block.given is None else write_family(block.given, numbers)
    except ValueError as error:
        raise ValueError(f"in column {quote(block.name)}, {error}") from None
    arrays, rare = _statistics_of(block.family)[1], block.rare
    return {
        "name": block.name,
        "columns": [int(column) for column in block.columns],
        "family": family,
        "given": given,
        "sparse": bool(block.sparse),
        "generative": bool(block.generative),
        "weight": float(block.weight),
        "damping": float(block.damping),
        "statistics": {name: numbers.put(getattr(statistics, name)) for name in arrays},
        "rare": rare and {"words": write_values(rare.words), "counts": numbers.put(rare.counts)},
    }


def read_block(written: dict[str, Any], numbers: Numbers, num_classes: int) -> tuple[Block, Any]:
    name, columns, rare = written["name"], written["columns"], written["rare"]
    where = f"block {quote(name)}"
    require(isinstance(name, str), f"{where} has no proper name")
    require(columns and all(type(column) is int for column in columns), f"{where} has no proper columns")
    require(type(written["sparse"]) is type(written["generative"]) is bool, f"{where} has no proper flags")
    check_number("weight", written["weight"])
    check_number("damping", written["damping"], least=0)
    if rare is not None:
        words = read_values(rare["words"])
        rare = RareWords(
            words, numbers.checked(f"rare of {where}", rare["counts"], (num_classes, len(words)))
        )
    block = Block(
        name=name,
        columns=compact(columns),
        family=read_family(written["family"], numbers),
        given=None if written["given"] is None else read_family(written["given"], numbers),
        sparse=written["sparse"],
        generative=written["generative"],
        weight=written["weight"],
        damping=written["damping"],
        rare=rare,
    )
    require(_is_whole(block), f"the family of {where} does not suit it")
    return block, _read_statistics(block, written["statistics"], numbers, num_classes)


def _is_whole(block: Block) -> bool:
    """Whether a fit could have made this block."""
    family = block.family
    if isinstance(family, Categorical) and family.levels is None:
        return False
    if block.sparse != is_sparse_block(family, block.sparse):
        return False
    if isinstance(family, Text):
        return len(block.columns) == 1
    return block.rare is None and (len(block.columns) == 1 or block.sparse or isinstance(family, Multinomial))


def _read_statistics(block: Block, written: dict[str, Any], numbers: Numbers, num_classes: int) -> Any:
    kind, axes_of = _statistics_of(block.family)
    sizes = {"C": num_classes, "W": block.width, "1": 1}
    if isinstance(block.family, Discrete):
        sizes["L"] = block.family._num_levels
    if isinstance(block.family, KernelDensity):
        sizes["P"] = max(written["points"]["shape"][-1], 1)
    arrays = {
        name: numbers.checked(
            f"{name} of block {quote(block.name)}",
            written[name],
            tuple(map(sizes.__getitem__, axes)),
            name in _SIGNED,
        )
        for name, axes in axes_of.items()
    }
    return kind(**arrays)
