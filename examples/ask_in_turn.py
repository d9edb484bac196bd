"""Which measurement should the laboratory make next? The one that is expected to remove most doubt."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss

import bayesnb as bnb

wines = load_wine(as_frame=True).frame
train, new = wines[::2], wines[1::2].drop(columns="target")
model, truth = bnb.fit(train, "target", method="calibrated"), wines.target[1::2]

asked = np.zeros(new.shape, bool)
for turn in range(1, 4):
    values = model.value_of_information(new.where(asked))
    best = values.mask(asked).to_numpy(na_value=-1).argmax(1)
    asked[np.arange(len(new)), best] = True
    loss = log_loss(truth, model.predict_proba(new.where(asked)))
    print(f"Question {turn}: {new.columns[best].value_counts().head(3).to_dict()}. Log loss {loss:.2f}.")

at_random = np.random.default_rng(0).random(new.shape).argsort(1) < 3
by_chance = log_loss(truth, model.predict_proba(new.where(at_random)))
print(f"Three measurements at random: log loss {by_chance:.2f}.")
assert loss < by_chance
