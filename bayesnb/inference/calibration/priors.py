"""Dirichlet concentrations that the user left open, learned from the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.blocks import Block, Group
from bayesnb.densities.sparse import damper
from bayesnb.families import dirichlet
from bayesnb.families.discrete import Discrete
from bayesnb.families.tokens import TokenFamily
from bayesnb.inference.calibration.pool import Labels, temperature
from bayesnb.inference.calibration.scores import as_if_new, score_group
from bayesnb.inference.calibration.subsample import Subsample

LEVEL_CONCENTRATIONS = 2.0 ** np.arange(-4, 9)
WORD_CONCENTRATIONS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
# The words of a text repeat each other's evidence, which then grows as the square root of its length.
DAMPINGS = (0.0, 0.5)


def with_learned_prior(group: Group, sample: Subsample, labels: Labels) -> Group:
    if isinstance(group.family, TokenFamily):
        return _for_tokens(group, sample, labels)
    if isinstance(group.family, Discrete) and group.family.concentration is None:
        return _for_levels(group)
    return group


def _for_levels(group: Group) -> Group:
    """Centre each block's Dirichlet on its pooled frequencies, and choose its strength by the evidence.

    The log of the mean concentration is Normal(0, 1). A column that says nothing of the class gets a
    strong prior, under which all classes look alike.
    """
    counts = group.statistics.counts
    num_classes, _, num_levels = counts.shape
    by_block = counts.reshape(num_classes, len(group.blocks), -1, num_levels)
    shape = num_levels * dirichlet.mean(by_block.sum((0, 2)) + 1)
    log_posterior = [
        dirichlet.log_evidence(mean * shape[:, None], by_block).sum((0, 2)) - np.log(mean) ** 2 / 2
        for mean in LEVEL_CONCENTRATIONS
    ]
    best = LEVEL_CONCENTRATIONS[np.argmax(log_posterior, axis=0), None] * shape
    blocks = (
        _concentrated(block, tuple(own)) for block, own in zip(group.blocks, best.tolist(), strict=True)
    )
    return replace(group, blocks=tuple(blocks))


def _for_tokens(group: Group, sample: Subsample, labels: Labels) -> Group:
    """The concentration and damping with the least leave-one-out loss, each at its best temperature.

    The evidence would be a poor guide: it mostly rewards predicting the words that all classes share.
    """
    given, x = group.family.concentration, as_if_new(group, sample)
    scores = np.empty((1, *labels.log_prior.shape))
    losses: dict[Block, float] = {}
    for concentration in WORD_CONCENTRATIONS if given is None else [given]:
        trial = replace(group, blocks=(_concentrated(group.first, concentration),))
        score_group(trial, trial.posterior._predictive(), x, sample, out=scores)
        for damping in DAMPINGS:
            _, losses[replace(trial.first, damping=damping)] = temperature(
                scores[0] * damper(x, damping).T, labels
            )
    return replace(group, blocks=(min(losses, key=lambda block: round(losses[block], 6)),))


def _concentrated(block: Block, concentration: Any) -> Block:
    family: Any = block.family
    return replace(block, family=family._with(concentration=concentration))
