"""Matplotlib plots of a fit, of its predictions, and of methods side by side.

Each draws on `ax`, or on a new figure if none is given, and returns the axes.
"""

from bayesnb.plots._columns import drift, importance
from bayesnb.plots._fitted import density, dependence, parameters, tree
from bayesnb.plots._probabilities import precision_recall, referral, reliability, roc
from bayesnb.plots._rows import evidence, predictions
from bayesnb.plots._scores import comparison, learning_curve, prior_sensitivity
from bayesnb.plots._strata import pooling

__all__ = [
    "comparison",
    "density",
    "dependence",
    "drift",
    "evidence",
    "importance",
    "learning_curve",
    "parameters",
    "pooling",
    "precision_recall",
    "predictions",
    "prior_sensitivity",
    "referral",
    "reliability",
    "roc",
    "tree",
]
