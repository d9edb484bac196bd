"""Does it help to know that items arrive in runs? Naive Bayes inside a hidden Markov filter.

The images of digits are real. Their order is simulated: a digit usually repeats the one before.
"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import bayesnb as bnb

STAY = 0.9

images, digits = load_digits(return_X_y=True)
train, held_out = slice(1000), np.arange(1000, len(digits))
# With a uniform class prior, the class probabilities are proportional to the likelihood.
model = bnb.fit(images[train], digits[train], method="calibrated", class_prior="uniform")

rng = np.random.default_rng(0)
transition = STAY * np.eye(10) + (1 - STAY) / 10
truth = [0]
while len(truth) < 2000:
    truth.append(rng.choice(10, p=transition[truth[-1]]))
stream = images[[rng.choice(held_out[digits[held_out] == digit]) for digit in truth]]


@jax.jit
def track(predictor, stream):
    def step(belief, image):
        belief = jax.nn.softmax(jnp.log(belief @ transition) + predictor.log_proba(image))
        return belief, belief.argmax()

    return jax.lax.scan(step, jnp.full(10, 0.1), stream)[1]


alone = np.mean(model.predict(stream) == truth)
filtered = np.mean(np.asarray(track(model.predictor, stream)) == truth)
print(f"Each image alone: {alone:.1%} right\nWith the filter:  {filtered:.1%} right")
assert filtered > alone + 0.02
