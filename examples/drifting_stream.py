"""Predict each row of a stream and then learn from it. With `decay`, the fit follows classes that move."""

import jax
import jax.numpy as jnp
import numpy as np

import bayesnb as bnb

ROWS, rng = 4000, np.random.default_rng(0)
y, angle = rng.integers(2, size=ROWS), np.linspace(0, 4 * np.pi, ROWS)
x = rng.normal(size=(ROWS, 2)) + (3 * y[:, None] - 1.5) * np.stack([np.cos(angle), np.sin(angle)], 1)
start = bnb.fit_state(x[:20], y[:20], num_classes=2, method="posterior")


def log_loss(factor):
    def step(state, row):
        x, y = row
        return state.decay(factor).update(x, y), -state.predictor().log_proba(x)[y]

    return jax.lax.scan(step, start, (x[20:], y[20:]))[1].mean()


factors = jnp.array([1, 0.999, 0.99, 0.9, 0.5])
losses = jax.jit(jax.vmap(log_loss))(factors)
for factor, loss in zip(factors, losses, strict=True):
    print(f"decay {factor:.3f}: log loss {loss:.3f}")
assert losses[2] == losses.min() < losses[0] / 2  # a memory of about 100 rows
