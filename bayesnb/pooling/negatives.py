"""With many classes, the weights are learned on each row's own class and a sample of the others."""

import numpy as np
from jaxtyping import Int
from scipy import special

from bayesnb.pooling.pool import MAX_OFFSETS, Labels, Pooled, temperature

MAX_SCORES = 2**24
NUM_NEGATIVES = 15, 47  # as many as fit, within these bounds


def num_negatives(num_views: int, labels: Labels) -> int:
    """0 where all the classes can be afforded."""
    num_classes, num_rows = labels.log_prior.shape
    affordable = MAX_SCORES // (num_views * num_rows)
    if num_classes <= min(max(affordable, 2 * NUM_NEGATIVES[0]), MAX_OFFSETS):
        return 0
    return int(np.clip(affordable // 2, *NUM_NEGATIVES))


def draw_negatives(
    rough: Pooled, labels: Labels, size: int, seed: int
) -> tuple[Int[np.ndarray, "1+size rows"], Labels]:
    """Each row's class followed by some others, its negatives, and the labels of that smaller problem.

    Negatives are drawn without replacement, mostly where a rough score puts them. Each one's prior is
    divided by its chance of being drawn, so their sum estimates that of all classes (Horvitz and Thompson).
    """
    rows, rough = np.arange(len(labels.y)), temperature(rough, labels)[0] * rough
    rough[labels.y, rows] = -1e100
    log_rate = np.logaddexp(labels.log_proba(rough), labels.log_prior - 1)
    log_rate[labels.y, rows] = -np.inf
    keys = log_rate + np.random.default_rng(seed).gumbel(size=rough.shape)
    *drawn, next_best = np.argpartition(-keys, size, axis=0)[: size + 1]
    odds = np.exp((np.take_along_axis(log_rate, np.stack(drawn), 0) - keys[next_best, rows]).clip(max=5))
    classes, chance = np.vstack([labels.y, *drawn]), np.vstack([np.ones(len(rows)), -np.expm1(-odds)])
    log_prior = np.take_along_axis(labels.log_prior, classes, 0) - np.log(chance)
    return classes, Labels(0 * labels.y, labels.weight, special.log_softmax(log_prior, axis=0), labels.one)
