"""A table with a column for every conjugate family, and what it means for two of its models to be equal."""

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

FAMILIES = {
    "skewed": bnb.LogNormal(),
    "flag": bnb.Bernoulli(concentration=(1, 2)),
    "cut": bnb.Binned(edges=[-0.5, 0.5]),
    "events": bnb.Poisson(),
    "wait": bnb.Exponential(),
    ("n1", "n2", "n3"): bnb.Multinomial(),
    "body": bnb.Text(),
    "title": bnb.Text(min_count=3, ngram_range=(1, 2), binary=True),
    "hashed": bnb.Text(num_features=8),
}


def mixed_table():
    """Class "a", level "amber" and the word "aardvark" all sort first and come last."""
    rng, n = np.random.default_rng(0), 36
    y = np.append(rng.choice(["b", "c"], n - 8), ["a"] * 8)

    def texts():
        words = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]
        return [" ".join(rng.choice(words, rng.integers(0, 5))) for _ in range(n - 1)] + ["aardvark ant"]

    table = pd.DataFrame(
        {
            "real": rng.normal(y == "b"),
            "clock": 1.7e9 + rng.normal(y == "c", 9).round(),
            "wakes": np.append(np.full(18, 0.1), rng.normal(size=18)),
            "sleeps": 0.1,
            "colour": np.append(rng.choice(["red", "green"], n - 2), ["amber"] * 2),
            "size": pd.Categorical(rng.choice(["s", "m"], n), ["s", "m", "l"], ordered=True),
            "skewed": rng.lognormal(size=n),
            "flag": rng.integers(0, 2, n),
            "cut": rng.normal(size=n),
            "events": np.append(np.zeros(10), rng.poisson(3, n - 10)),
            "wait": rng.exponential(size=n),
            **{name: rng.poisson(2, n) for name in ("n1", "n2", "n3")},
            **{name: texts() for name in ("body", "title", "hashed")},
        }
    )
    table = table.mask(rng.random(table.shape) < 0.1)
    return table.assign(w=rng.choice([1.1, 1.7, 3.0], n), y=y)


def assert_same(model, whole, rows):
    pd.testing.assert_index_equal(model.classes, whole.classes)
    assert model.schema == whole.schema
    np.testing.assert_allclose(
        model.predict_joint_log_proba(rows), whole.predict_joint_log_proba(rows), rtol=1e-9, atol=1e-9
    )
    if isinstance(whole.method, bnb.Posterior):
        assert model.log_evidence == pytest.approx(whole.log_evidence, rel=1e-9)
