"""A small network whose last layer is naive Bayes, trained through the head's leave-one-out loss.

The head has no weights to learn: each step fits it afresh, in closed form.
"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import make_moons

import bayesnb as bnb

(x, y), (new_x, new_y) = (make_moons(rows, noise=0.15, random_state=rows) for rows in (200, 1000))
rng = np.random.default_rng(0)
weights = [rng.normal(size=shape) / shape[0] ** 0.5 for shape in [(2, 32), (32,), (32, 4)]]


def features(weights, x):
    return jax.nn.relu(jax.nn.relu(x @ weights[0] + weights[1]) @ weights[2])


def head(weights):
    # A ReLU feature may be 0 throughout a class, where only a posterior keeps the variance positive.
    return bnb.fit_state(features(weights, x), y, num_classes=2, method="posterior")


def step(weights, _):
    loss, slope = jax.value_and_grad(lambda weights: -head(weights).loo(features(weights, x), y).mean())(
        weights
    )
    size = jnp.sqrt(sum((each**2).sum() for each in slope))
    return [each - 0.05 * own / size for each, own in zip(weights, slope, strict=True)], loss


trained, losses = jax.lax.scan(step, weights, length=300)
accuracy = (head(trained).predictor().log_proba(features(trained, new_x)).argmax(1) == new_y).mean()
plain = (bnb.fit(x, y).predict(new_x) == new_y).mean()
print(f"Leave-one-out log loss: {losses[0]:.3f} at the start, {losses[-1]:.3f} at the end")
print(f"Accuracy on new rows: {accuracy:.1%}, against {plain:.1%} with no network")
assert losses[-1] < losses[0] / 3 and accuracy > 0.97 > 0.9 > plain
