"""Naive Bayes for labels of which some are wrong. It learns how many, and predicts the true class.

    flip     ~ Beta(1, 4)                the chance that a label is wrong
    loc[c]   ~ Normal(m, s)              for each column and class c, where m and s are the
    scale[c] ~ LogNormal(log s/2, 0.5)   column's mean and standard deviation
    z        ~ Categorical(class_probs)  the true class, summed out
    y        = z, or with chance flip any other class
    x        ~ Normal(loc[z], scale[z])

On `problem` it beats the point fit and the posterior in every split tried; docs/performance.md has figures.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import logsumexp
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayesnb as bnb


def fit(rows, labels, method="nuts"):
    """`rows` is a DataFrame of numbers, and `labels` a Series."""
    num_classes, centre, spread = labels.nunique(), rows.mean(), rows.std()

    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        class_probs = numpyro.sample("class_probs", dist.Dirichlet(jnp.ones(num_classes)))
        flip = numpyro.sample("flip", dist.Beta(1, 4))
        loc, scale = [], []
        with numpyro.plate("classes", num_classes):
            for name in rows.columns:
                loc.append(numpyro.sample(f"{name}.loc", dist.Normal(centre[name], spread[name])))
                scale.append(numpyro.sample(f"{name}.scale", dist.LogNormal(np.log(spread[name] / 2), 0.5)))
        likelihood = dist.Normal(jnp.stack(loc, 1), jnp.stack(scale, 1)).mask(~jnp.isnan(x[:, None]))
        joint = jnp.log(class_probs) + likelihood.log_prob(jnp.nan_to_num(x[:, None])).sum(2)
        label_probs = jnp.where(y[:, None] == jnp.arange(num_classes), 1 - flip, flip / (num_classes - 1))
        numpyro.factor("rows", logsumexp(joint + jnp.log(label_probs), axis=1))

    return bnb.fit(rows, labels, method=method, families=bnb.Gaussian(), program=program)


def problem(seed=0):
    """Iris in two halves. In the training half, three labels in ten are changed to another species."""
    x, y = load_iris(return_X_y=True, as_frame=True)
    rows, new, labels, truth = train_test_split(x, y, test_size=0.5, stratify=y, random_state=seed)
    rng = np.random.default_rng(seed)
    return rows, (labels + rng.choice(3, len(labels), p=[0.7, 0.15, 0.15])) % 3, new, truth


def main(seed=0, method="nuts"):
    rows, labels, new, truth = problem(seed)
    models = {plain: bnb.fit(rows, labels, method=plain) for plain in ("point", "posterior")}
    models["noisy labels"] = fit(rows, labels, method)
    losses = {name: log_loss(truth, model.predict_proba(new)) for name, model in models.items()}
    print("Log loss:", ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items()))
    flip = models["noisy labels"].to_arviz().posterior["flip"]
    print(f"Share of wrong labels: {flip.mean():.2f} ± {flip.std():.2f}")
    return losses


if __name__ == "__main__":
    main()
