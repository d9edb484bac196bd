"""Hierarchical naive Bayes, for many classes with few rows each: they share a prior, which is learned.

    between  ~ LogNormal(log s, 1)               for each column: how far apart the classes lie,
    within   ~ LogNormal(log s, 1)               and how wide a typical class is; m and s are the
    loc[c]   ~ Normal(m, between)                column's mean and standard deviation
    scale[c] ~ LogNormal(log within, 0.25)
    x        ~ Normal(loc[y], scale[y])

On `problem` it is far better than the point fit, but gains little on the default posterior, whose pooled
prior already shares strength. In one split of five it loses to that. docs/performance.md has figures.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayesnb as bnb


def fit(rows, labels, method="nuts"):
    """`rows` is a DataFrame of numbers, and `labels` a Series."""
    num_classes, centre, log_spread = labels.nunique(), rows.mean(), np.log(rows.std())

    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        class_probs = numpyro.sample("class_probs", dist.Dirichlet(jnp.ones(num_classes)))
        loc, scale = [], []
        for name in rows.columns:
            between = numpyro.sample(f"{name}.between", dist.LogNormal(log_spread[name], 1))
            within = numpyro.sample(f"{name}.within", dist.LogNormal(log_spread[name], 1))
            with numpyro.plate("classes", num_classes):
                loc.append(numpyro.sample(f"{name}.loc", dist.Normal(centre[name], between)))
                scale.append(numpyro.sample(f"{name}.scale", dist.LogNormal(jnp.log(within), 0.25)))
        likelihood = dist.Normal(jnp.stack(loc, 1)[y], jnp.stack(scale, 1)[y]).mask(~jnp.isnan(x))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Categorical(class_probs), obs=y)
            numpyro.sample("x", likelihood.to_event(1), obs=jnp.nan_to_num(x))

    return bnb.fit(rows, labels, method=method, families=bnb.Gaussian(), program=program)


def problem(seed=0):
    """Handwritten digits as six principal components, with four training rows for each of ten classes."""
    pixels, y = load_digits(return_X_y=True, as_frame=True)
    x = PCA(6, random_state=0).set_output(transform="pandas").fit_transform(pixels)
    rows, new, labels, truth = train_test_split(
        x, y, train_size=40, test_size=300, stratify=y, random_state=seed
    )
    return rows, labels, new, truth


def main(seed=0, method="nuts"):
    rows, labels, new, truth = problem(seed)
    models = {plain: bnb.fit(rows, labels, method=plain) for plain in ("point", "posterior")}
    models["hierarchical"] = fit(rows, labels, method)
    losses = {name: log_loss(truth, model.predict_proba(new)) for name, model in models.items()}
    print("Log loss:", ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items()))
    return losses


if __name__ == "__main__":
    main()
