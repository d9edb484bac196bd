"""Priors that the user left open, learned from the rows."""

from dataclasses import replace

import numpy as np

from bayesnb.inference.calibration.pool import Labels, temperature
from bayesnb.inference.calibration.scores import as_if_new, score_term
from bayesnb.inference.calibration.subsample import Subsample
from bayesnb.terms import Term

# The words of a text repeat each other's evidence, which then grows as the square root of its length.
DAMPINGS = (0.0, 0.5)


def with_learned_prior(term: Term, sample: Subsample, labels: Labels) -> Term:
    """Of the family's priors, the one with the least leave-one-out loss at its best temperature."""
    trials = [
        term.with_families(b.family.with_options(**own) for b, own in zip(term.blocks, options, strict=True))
        for options in term.family.learned_options(term.statistics, len(term.blocks))
    ]
    dampings = DAMPINGS if term.reads_counts else (0.0,)
    if len(trials) * len(dampings) < 2:
        return trials[0] if trials else term
    x, scores = as_if_new(term, sample), np.empty((len(term.blocks), *labels.log_prior.shape))
    losses: dict[Term, float] = {}
    for trial in trials:
        score_term(trial, trial.family.predictive(trial.posterior, trial.width), x, sample, out=scores)
        for damped in (replace(trial, damping=damping) for damping in dampings):
            _, losses[damped] = temperature(damped.damped(scores.sum(0).T, x).T, labels)
    return min(losses, key=lambda trial: round(losses[trial], 6))
