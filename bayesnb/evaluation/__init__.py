"""Cross-validated scores of methods: side by side, against training size, and against prior strength."""

from bayesnb.evaluation.comparison import compare, paired_differences
from bayesnb.evaluation.curves import learning_curve, prior_sensitivity

__all__ = ["compare", "learning_curve", "paired_differences", "prior_sensitivity"]
