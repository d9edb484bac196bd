"""Priors that the user left open, learned from the rows."""

from dataclasses import replace

from bayesnb.inference.fit import Fit
from bayesnb.pooling.pool import Labels, temperature
from bayesnb.pooling.scores import pooled_scores
from bayesnb.pooling.subsample import Subsample
from bayesnb.terms.term import Term

# The words of a text repeat each other's evidence, which then grows as the square root of its length.
DAMPINGS = (0.0, 0.5)


def with_learned_prior(fit: Fit, term: Term, sample: Subsample, labels: Labels) -> Term:
    """Of the family's priors, the one with the least leave-one-out loss at its best temperature."""
    trials = term.with_other_priors()
    dampings = DAMPINGS if term.reads_counts else (0.0,)
    if len(trials) * len(dampings) < 2:
        return trials[0] if trials else term
    x = term.as_if_new(sample.cells(term), sample.taken)
    losses: dict[Term, float] = {}
    for trial in trials:
        scores = pooled_scores(replace(fit, terms=(trial,)), sample)
        for damped in (replace(trial, damping=damping) for damping in dampings):
            _, losses[damped] = temperature(damped.damped(scores.T, x).T, labels)
    return min(losses, key=lambda trial: round(losses[trial], 6))
