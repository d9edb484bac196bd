"""Does a bootstrap of the classic fit agree with the posterior's intervals? 500 fits in one compiled call."""

import jax
import numpy as np
from sklearn.datasets import load_iris

import bayesnb as bnb

x, y = load_iris(return_X_y=True)
doubt = bnb.fit(x, y, method="posterior").uncertainty(x).nsmallest(5, "probability")


@jax.jit
@jax.vmap
def replicate(weight):
    """A resample is a weight for each row: the number of times that it was drawn."""
    return bnb.fit_arrays(x, y, num_classes=3, sample_weight=weight).log_proba(x[doubt.index])


weights = np.random.default_rng(0).multinomial(len(y), np.full(len(y), 1 / len(y)), size=500)
proba = np.exp(replicate(weights))[:, range(len(doubt)), doubt.prediction]
lower, upper = np.quantile(proba, [0.05, 0.95], axis=0)

print("90% intervals for the probability of the predicted species, at the five most doubtful flowers:")
print(doubt[["prediction", "lower", "upper"]].assign(bootstrap_lower=lower, bootstrap_upper=upper).round(2))
assert (lower < doubt.upper).all() and (doubt.lower < upper).all()  # each pair of intervals overlaps
