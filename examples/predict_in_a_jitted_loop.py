"""How far must this wine change to pass for another grower's? A compiled loop predicts at every step."""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_wine

import bayesnb as bnb

wines, growers = load_wine(return_X_y=True, as_frame=True)
model = bnb.fit(wines, growers, method="posterior")
spread = wines.std().to_numpy()


@jax.jit
def nudge(predictor, wine, wanted):
    """Climb the wanted class's log probability, in small steps, until it is the most probable."""

    def unconvinced(state):
        steps, x = state
        return (predictor.log_proba(x).argmax() != wanted) & (steps < 1000)

    def step(state):
        steps, x = state
        slope = jax.grad(lambda x: predictor.log_proba(x)[wanted])(x) * spread
        return steps + 1, x + 0.02 * spread * slope / jnp.linalg.norm(slope)

    return jax.lax.while_loop(unconvinced, step, (0, wine))


wine = wines.iloc[0]
steps, changed = nudge(model.predictor, wine.to_numpy(), 1)
moves = ((changed.tolist() - wine) / spread).sort_values(key=abs, ascending=False)
print(f"After {steps} steps, grower {growers[0]}'s wine passes for grower 1's.")
print("The largest changes, in standard deviations:")
print(moves.head(4).round(2).to_string())
assert 0 < steps < 1000 and model.predict(wines[:1] + moves * wines.std())[0] == 1
