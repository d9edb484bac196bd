"""The words and labels around a model's numbers."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.schema import Schema
from bayesnb.inference.fit import Fit
from bayesnb.messages import listing, quote
from bayesnb.methods import name_of
from bayesnb.terms import singles_of

MOST_CLASSES = 8


def describe(fit: Fit) -> str:
    schema = fit.schema
    given = fit.class_counts if fit.discount is None else fit.class_counts / fit.discount
    counts = [f"{quote(label)} ({count:,.10g})" for label, count in zip(schema.classes, given, strict=True)]
    more = f" and {len(counts) - MOST_CLASSES:,} more" if len(counts) > MOST_CLASSES else ""
    columns: dict[str, list[Any]] = {}
    for block in singles_of(fit.generative_terms):
        columns.setdefault(type(block.family).__name__, []).extend(schema.names[list(block.columns)].tolist())
    lines = {"classes": ", ".join(counts[:MOST_CLASSES]) + more} | {
        k: listing(v, 6) for k, v in columns.items()
    }
    gaps = [term for term in fit.terms if term.family.reads == "gaps"]
    if gapped := [schema.names[j] for term in gaps for j in np.array(term.columns)[term.informative]]:
        lines["Gaps"] = listing(gapped, 6)
    if fit.stack is not None and fit.stack.views:
        lines["joint views"] = ", ".join(dict.fromkeys(view.name for view in fit.stack.views))
    target = "" if schema.target is None else f" of {quote(schema.target)}"
    title = f"Model: {name_of(fit.method)} fit{target} on {given.sum():,.10g} rows"
    if fit.discount is not None:
        title += f", which count as {fit.class_counts.sum():,.0f}"
    return "\n".join([title, *(f"  {name:{max(map(len, lines))}}  {text}" for name, text in lines.items())])


def label_column(schema: Schema) -> Any:
    """The target's name, or one that no column has."""
    name = "class" if schema.target is None else schema.target
    while name in schema.names:
        name = f"{name}_"
    return name


def unsorted_index(levels: dict[str, Any]) -> pd.MultiIndex:
    """A MultiIndex of labels that need not compare with each other."""
    factors = [pd.factorize(values, use_na_sentinel=False) for values in levels.values()]
    uniques = [pd.Index(values, tupleize_cols=False) for _, values in factors]
    return pd.MultiIndex(uniques, [np.asarray(codes) for codes, _ in factors], names=list(levels))
