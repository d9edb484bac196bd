"""Ask for the label of the row with the most epistemic doubt: the doubt that a label would remove."""

import jax
import jax.numpy as jnp
import numpy as np

import bayesnb as bnb

LABELS, TRIALS, ITEMS = 40, 10, 20
# One column says which item a row is. Most rows are of a few items, and each item belongs to one class.
rng, popularity = np.random.default_rng(0), 1 / np.arange(1, ITEMS + 1) ** 1.5
x = rng.choice(ITEMS, (TRIALS, 200, 1), p=popularity / popularity.sum()).astype(float)
y = x[..., 0].astype(int) % 2
family = bnb.Categorical(levels=range(ITEMS), concentration=0.1)
prior = bnb.fit_state(x[0, :0], y[0, :0], num_classes=2, families=family, method="posterior")


def items_learned(key, x, y, active):
    def ask(carry, key):
        state, asked = carry
        doubt = state.uncertainty(key, x, draws=20)["epistemic"]
        row = jnp.where(asked, -1, jnp.where(active, doubt, jax.random.uniform(key, doubt.shape))).argmax()
        return (state.update(x[row], y[row]), asked.at[row].set(True)), None

    (state, _), _ = jax.lax.scan(ask, (prior, jnp.zeros(len(y), bool)), jax.random.split(key, LABELS))
    proba = jnp.exp(state.predictor().log_proba(jnp.arange(ITEMS)[:, None]))
    return (proba[jnp.arange(ITEMS), jnp.arange(ITEMS) % 2] > 0.8).sum()


run, keys = jax.jit(jax.vmap(items_learned, (0, 0, 0, None))), jax.random.split(jax.random.key(0), TRIALS)
by_doubt, at_random = run(keys, x, y, True).mean(), run(keys, x, y, False).mean()
print(f"Of {ITEMS} items, known after {LABELS} labels: {by_doubt:.1f} by doubt, {at_random:.1f} at random")
assert by_doubt > 1.3 * at_random
