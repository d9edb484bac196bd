"""Semi-supervised naive Bayes, for few labels and many rows without one.

    loc[c]   ~ Normal(m, s)              for each column and class c, where m and s are the
    scale[c] ~ LogNormal(log s/2, 0.5)   column's mean and standard deviation
    y        ~ Categorical(class_probs)  observed where there is a label, and summed out elsewhere
    x        ~ Normal(loc[y], scale[y])

On `problem` it is far better than the point fit. Against the posterior it wins in three splits of five, and
loses so badly in one that its mean is worse. The many rows without a label outvote the few with one, so
where the Gaussian shape is wrong the classes can drift to other clusters. docs/extending.md has figures.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import logsumexp
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayesnb as bnb


def fit(rows, labels, method="nuts"):
    """`rows` is a DataFrame of numbers, and `labels` a Series that is missing where a row has no label."""
    num_classes, centre, spread = labels.nunique(), rows.mean(), rows.std()

    def program(x=None, y=None, *, sample_weight=None, num_rows=None):
        class_probs = numpyro.sample("class_probs", dist.Dirichlet(jnp.ones(num_classes)))
        loc, scale = [], []
        with numpyro.plate("classes", num_classes):
            for name in rows.columns:
                loc.append(numpyro.sample(f"{name}.loc", dist.Normal(centre[name], spread[name])))
                scale.append(numpyro.sample(f"{name}.scale", dist.LogNormal(np.log(spread[name] / 2), 0.5)))
        likelihood = dist.Normal(jnp.stack(loc, 1), jnp.stack(scale, 1)).mask(~jnp.isnan(x[:, None]))
        joint = jnp.log(class_probs) + likelihood.log_prob(jnp.nan_to_num(x[:, None])).sum(2)
        # A labelled row belongs to its own class. One with y = -1 may belong to any.
        possible = (y[:, None] == jnp.arange(num_classes)) | (y[:, None] == -1)
        numpyro.factor("rows", logsumexp(joint, axis=1, where=possible))

    return bnb.fit(rows, labels, method=method, families=bnb.Gaussian(), program=program)


def problem(seed=0):
    """Six measurements of wines, in two halves. The training half keeps two labels of each cultivar."""
    x, y = load_wine(return_X_y=True, as_frame=True)
    x = x[["alcohol", "malic_acid", "flavanoids", "color_intensity", "hue", "proline"]]
    rows, new, labels, truth = train_test_split(x, y, test_size=0.5, stratify=y, random_state=seed)
    return rows, labels.where(labels.groupby(labels).cumcount() < 2), new, truth


def main(seed=0, method="nuts"):
    rows, labels, new, truth = problem(seed)
    known = labels.notna()
    models = {plain: bnb.fit(rows[known], labels[known], method=plain) for plain in ("point", "posterior")}
    models["semi-supervised"] = fit(rows, labels, method)
    losses = {name: log_loss(truth, model.predict_proba(new)) for name, model in models.items()}
    print("Log loss:", ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items()))
    return losses


if __name__ == "__main__":
    main()
