"""The fit of a table in which only some rows have a label."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.data import counting
from bayesnb.data.labels import Training
from bayesnb.data.merging import moved, relabelled
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.methods import NUTS, SVI, Calibrated, Method, name_of
from bayesnb.terms.rows import Rows
from bayesnb.terms.term import Term


def check_choice(unlabelled: Any, program: Any, strata: Any = None) -> None:
    if strata is not None and unlabelled == "learn":
        raise ValueError(
            'unlabelled="learn" does not take strata: guessed labels would decide how much strata differ.'
        )
    if not isinstance(unlabelled, str) or unlabelled not in ("drop", "learn"):
        raise ValueError(f"unlabelled must be 'drop' or 'learn', not {quote(unlabelled)}.")
    if unlabelled == "learn" and program is not None:
        raise ValueError('Your own program gets the unlabelled rows as they are. Drop unlabelled="learn".')


def first_count(training: Training, method: Method, families: Any, missing: str) -> tuple[Fit, Rows, Rows]:
    """The labelled rows' statistics, over the levels, words and bins of all rows; and both kinds of row."""

    weights = counting.weights_of(training, families)
    discount = None if weights is None else weights.discount(method)
    # Levels, words and bins go by all rows, each of which counts once.
    everything = replace(training, y=training.y.clip(0), weight=None)
    fit, batch = counting.first_count(everything, method, families, None, missing)
    _check_closed_form(fit)
    fit, batch = replace(fit, weights=weights, discount=discount), replace(batch, weight=training.weight)
    labelled, others = (batch.take(np.flatnonzero(rows)) for rows in (training.y >= 0, training.y < 0))
    # The words below `min_count` were counted under a label that their rows may not have.
    terms = [term.with_blocks([replace(b, rare=None) for b in term.blocks]) for term in fit.terms]
    rows = fit.discounted(labelled)
    return replace(fit, terms=rows.count(terms), class_counts=rows.class_counts), labelled, others


def learn(counted: Fit, labelled: Rows, others: Rows, groups: np.ndarray | None) -> Fit:
    from bayesnb.pooling import unlabelled
    from bayesnb.pooling.sample import draw_sample

    (discounted, sample), rows = (
        draw_sample(counted, labelled, groups),
        unlabelled.Unlabelled.of(counted, others),
    )
    if (sample.independent.sum() if sample.groups is None else len(np.unique(sample.groups))) < 3:
        raise ValueError(
            'unlabelled="learn" needs at least three labelled rows, or groups of them, to tell whether the '
            "others help. Label more rows."
        )
    if not isinstance(counted.method, Calibrated):
        multiple = unlabelled.best_multiple(discounted, sample, rows)
        return _without_unused_words(unlabelled.maximised(counted, rows, multiple))
    fit, recount = _without_unused_words(discounted), discounted.discounted(labelled).count
    return unlabelled.as_views(fit, discounted.generative_terms, sample, recount, rows)


def _check_closed_form(fit: Fit) -> None:
    if isinstance(fit.method, NUTS | SVI):
        cause = f"method={name_of(fit.method)!r} is a sampler. Use 'posterior', or write your own program"
    elif others := [term.first for term in fit.terms if not term.conjugate]:
        cause = f"column {quote(others[0].name)}, {others[0].family}, has none. Give it a conjugate family"
    else:
        return
    raise ValueError(f'unlabelled="learn" adds to sufficient statistics, and {cause}.')


def _without_unused_words(fit: Fit) -> Fit:
    """A word with no count would speak for the class with the fewest words."""

    def trimmed(term: Term) -> Term:
        if term.family.reads != "text" or not term.first.learns_labels:
            return term
        totals = zip(term.first.labels or (), term.statistics["counts"].sum(0), strict=False)
        return moved(term, relabelled(term.first, tuple(word for word, total in totals if total > 0)))

    return replace(fit, terms=tuple(map(trimmed, fit.terms)))
