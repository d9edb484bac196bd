"""Robust naive Bayes, for tables in which some cells are wildly wrong.

    df       ~ Gamma(2, 0.5)                  one for the whole table: how heavy its tails are
    loc[c]   ~ Normal(m, 5 s)                 for each column and class c, where m is the column's
    scale[c] ~ InverseGamma(1, s / 8)         median and s its interquartile range
    x        ~ StudentT(df, loc[y], scale[y])

On `problem` it beats the point fit and the posterior in every split tried; docs/performance.md has figures.

`families=bnb.StudentT()` is this model with a `df` for each class and column, and needs no program.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayesnb as bnb


def fit(rows, labels, method="nuts"):
    """`rows` is a DataFrame of numbers, and `labels` a Series."""
    num_classes = labels.nunique()
    centre, spread = rows.median(), rows.quantile(0.75) - rows.quantile(0.25)

    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        class_probs = numpyro.sample("class_probs", dist.Dirichlet(jnp.ones(num_classes)))
        df = numpyro.sample("df", dist.Gamma(2, 0.5))
        loc, scale = [], []
        with numpyro.plate("classes", num_classes):
            for name in rows.columns:
                numpyro.deterministic(f"{name}.df", jnp.full(num_classes, df))
                loc.append(numpyro.sample(f"{name}.loc", dist.Normal(centre[name], 5 * spread[name])))
                # This prior vanishes fast at 0, where tied values would otherwise trap a heavy-tailed class.
                scale.append(numpyro.sample(f"{name}.scale", dist.InverseGamma(1, spread[name] / 8)))
        likelihood = dist.StudentT(df, jnp.stack(loc, 1)[y], jnp.stack(scale, 1)[y]).mask(~jnp.isnan(x))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Categorical(class_probs), obs=y)
            numpyro.sample("x", likelihood.to_event(1), obs=jnp.nan_to_num(x))

    return bnb.fit(rows, labels, method=method, families=bnb.StudentT(), program=program)


def problem(seed=0):
    """Iris in two halves. In the training half, one cell in twenty has lost its decimal point."""
    x, y = load_iris(return_X_y=True, as_frame=True)
    rows, new, labels, truth = train_test_split(x, y, test_size=0.5, stratify=y, random_state=seed)
    return rows.mask(np.random.default_rng(seed).random(rows.shape) < 0.05, 10 * rows), labels, new, truth


def main(seed=0, method="nuts"):
    rows, labels, new, truth = problem(seed)
    models = {plain: bnb.fit(rows, labels, method=plain) for plain in ("point", "posterior")}
    models["robust"] = fit(rows, labels, method)
    losses = {name: log_loss(truth, model.predict_proba(new)) for name, model in models.items()}
    print("Log loss:", ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items()))
    return losses


if __name__ == "__main__":
    main()
