"""Thompson sampling in one `scan`: which of three offers will a visitor take?

Each offer has its own model of taken against not taken, given the visitor's two traits.
"""

import jax
import jax.numpy as jnp
import numpy as np

import bayesnb as bnb

VISITS, TASTES = 2000, jnp.array([[2.0, 0], [-2, 0], [0, 2]])
visitors, luck = np.random.default_rng(0).normal(size=(VISITS, 2)), np.random.default_rng(1).random(VISITS)
chances = jax.nn.sigmoid(visitors @ TASTES.T - 1)

family = bnb.Gaussian(loc=0, scale=1)
prior = bnb.fit_state(np.empty((0, 2)), np.empty(0, int), num_classes=2, families=family, method="posterior")


def visit(states, arrival):
    key, visitor, chance, luck = arrival
    draw = jax.vmap(lambda state, key: state.sample_proba(key, visitor, draws=1)[0, 1])
    offer = draw(states, jax.random.split(key, 3)).argmax()
    labels = jnp.where(jnp.arange(3) == offer, luck < chance[offer], -1)  # the other offers learn nothing
    return jax.vmap(lambda state, label: state.update(visitor, label))(states, labels), chance[offer]


priors = jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), prior)
_, earned = jax.lax.scan(
    visit, priors, (jax.random.split(jax.random.key(0), VISITS), visitors, chances, luck)
)

late, best, fixed = earned[-500:].mean(), chances[-500:].max(1).mean(), chances[-500:].mean(0).max()
print(f"Offers taken in the last 500 visits: {late:.1%}")
print(f"Knowing the truth: {best:.1%}. The best single offer: {fixed:.1%}.")
assert late - fixed > 0.9 * (best - fixed)
