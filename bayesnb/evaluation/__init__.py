"""Cross-validated scores of methods: side by side, against training size, and against prior strength."""

from bayesnb.evaluation.comparison import compare, held_out_predictions, learning_curve, prior_sensitivity
from bayesnb.evaluation.differences import paired_differences

__all__ = ["compare", "held_out_predictions", "learning_curve", "paired_differences", "prior_sensitivity"]
