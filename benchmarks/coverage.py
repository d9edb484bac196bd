"""Whether intervals and posteriors are right, on tables whose true parameters are known.

    python -m benchmarks.coverage [--tables 1000] [--only coverage ranks samplers]

Parameters and rows are drawn from the prior by NumPy and SciPy, not by the package.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import special, stats

import bayesnb as bnb

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
CLASSES = 3
NEW_ROWS = 8
DRAWS = 199  # so that a rank is one of 200 values, which fill 10 bins evenly


@dataclass
class World:
    """A family with a fixed prior, and the same thing written again without the package."""

    family: bnb.Family
    parameters: Callable  # (random numbers, (classes, columns)) -> {site: values}
    cells: Callable  # (random numbers, **each row's parameters) -> rows
    log_likelihood: Callable  # (cells, **parameters) -> a term for each cell


def normal_parameters(rng, shape):
    scale = np.sqrt(20 / rng.chisquare(20, shape))
    return {"loc": rng.normal(0, scale / 8**0.5), "scale": scale}


# The priors make classes overlap. Otherwise 20 columns would round truth and bounds alike to 1.
WORLDS = {
    "Gaussian": World(
        bnb.Gaussian(loc=0, scale=1, loc_strength=8, scale_strength=20),
        normal_parameters,
        lambda rng, loc, scale: rng.normal(loc, scale),
        stats.norm.logpdf,
    ),
    "Bernoulli": World(
        bnb.Bernoulli(concentration=1),
        lambda rng, shape: {"probs": rng.random(shape)},
        lambda rng, probs: rng.binomial(1, probs),
        lambda x, probs: stats.bernoulli.logpmf(x, probs),
    ),
    "Poisson": World(
        bnb.Poisson(rate=3, strength=4),
        lambda rng, shape: {"rate": rng.gamma(12, 1 / 4, shape)},
        lambda rng, rate: rng.poisson(rate),
        lambda x, rate: stats.poisson.logpmf(x, rate),
    ),
    "Exponential": World(
        bnb.Exponential(rate=2, strength=4),
        lambda rng, shape: {"rate": rng.gamma(4, 1 / 2, shape)},
        lambda rng, rate: rng.exponential(1 / rate),
        lambda x, rate: stats.expon.logpdf(x, scale=1 / rate),
    ),
    "Multinomial": World(
        bnb.Multinomial(concentration=1),
        lambda rng, shape: {"probs": rng.dirichlet(np.ones(shape[1]), shape[0])},
        lambda rng, probs: rng.multinomial(10, probs),
        lambda x, probs: x * np.log(probs),
    ),
}
STUDENT = World(
    bnb.StudentT(df=4, loc=dist.Normal(0, 1), scale=dist.LogNormal(0, 0.5)),
    lambda rng, shape: {"loc": rng.normal(0, 1, shape), "scale": rng.lognormal(0, 0.5, shape)},
    lambda rng, loc, scale: loc + scale * rng.standard_t(4, loc.shape),
    lambda x, loc, scale: stats.t.logpdf(x, 4, loc, scale),
)


def simulate(world, rng, rows, columns, method="posterior"):
    """A model of a table from the prior; the true parameters; new rows and their true probabilities."""
    class_probs, truth = rng.dirichlet(np.ones(CLASSES)), world.parameters(rng, (CLASSES, columns))
    y = rng.choice(CLASSES, rows + NEW_ROWS, p=class_probs)
    x = world.cells(rng, **{name: values[y] for name, values in truth.items()}).astype(float)
    model = bnb.fit(x[:rows], y[:rows], method=method, families=world.family, classes=range(CLASSES))
    joint = np.log(class_probs) + world.log_likelihood(x[rows:, None], **truth).sum(2)
    return model, truth, x[rows:], special.softmax(joint, axis=1)


def by_model(model, new, seed):
    found = model.uncertainty(new, seed=seed)
    return found.prediction.to_numpy(), found.lower.to_numpy(), found.upper.to_numpy()


def by_state(model, new, seed):
    """The same interval from `State.sample_proba`."""
    predicted = model.predict(new).to_numpy()
    with jax.enable_x64(True):
        drawn = np.asarray(model.state.sample_proba(jax.random.key(seed), new))
    return predicted, *np.quantile(
        drawn[:, np.arange(len(new)), predicted], [0.05, 0.95], 0, method="weibull"
    )


def coverage(world, rows, columns, tables, intervals=by_model):
    """For each table, the share of new rows whose 90% interval holds the true probability."""
    rng, shares = np.random.default_rng(0), []
    for seed in range(tables):
        model, _, new, proba = simulate(world, rng, rows, columns)
        predicted, lower, upper = intervals(model, new, seed)
        true = proba[np.arange(NEW_ROWS), predicted]
        shares.append(np.mean((lower <= true) & (true <= upper)))
    return np.array(shares)


def probability_ranks(world, rows, columns, tables):
    """For each table, how many draws of one new row's first probability lie below the truth."""
    rng, ranks = np.random.default_rng(1), []
    for seed in range(tables):
        model, _, new, proba = simulate(world, rng, rows, columns)
        ranks.append((model.sample_proba(new, DRAWS, seed).to_numpy()[:, 0, 0] < proba[0, 0]).sum())
    return np.array(ranks)


def parameter_ranks(world, rows, columns, method):
    """The same for each site. Given the labels, columns are independent trials, so one fit holds many."""
    model, truth, _, _ = simulate(world, np.random.default_rng(2), rows, columns, method)
    posterior, ranks = model.to_arviz(draws=DRAWS).posterior, {}
    for name, true in truth.items():
        drawn = np.stack([np.concatenate(posterior[f"{j}.{name}"].to_numpy()) for j in range(columns)], -1)
        ranks[name] = (drawn[np.arange(DRAWS) * len(drawn) // DRAWS] < true).sum(0).ravel()
    return ranks


def uniformity(ranks):
    """The p-value of a chi-square test on ten bins."""
    return stats.chisquare(np.bincount(ranks * 10 // (DRAWS + 1), minlength=10)).pvalue


def real_table(folder, name):
    """heart-c or glass-200, with the label in "class"."""
    if name == "heart-c":
        return pd.read_csv(folder / "tables/heart-c.csv", keep_default_na=False, na_values=[""])
    return pd.read_csv(folder / "raw/glass-200.csv", header=None, index_col=0).rename(columns={10: "class"})


def print_coverage(tables):
    print(f"Coverage of 90% intervals, {tables:,} tables each, by Model and by State. Target: 87% to 93%.")
    for name, world in WORLDS.items():
        for rows, columns in [(10, 20), (100, 5)]:
            both = (coverage(world, rows, columns, tables, own) for own in (by_model, by_state))
            figures = (f" {shares.mean():.1%} ± {stats.sem(shares):.1%}" for shares in both)
            print(f"  {name:12} {rows:3} rows {columns:2} columns", *figures, flush=True)


def print_ranks(tables):
    print("Simulation-based calibration: p-values of uniform ranks. Target: none below 0.001.")
    for name, world in WORLDS.items():
        print(f"  {name:12} exact  probability  {uniformity(probability_ranks(world, 10, 20, tables)):.3f}")
    trials = [(name, world, "posterior") for name, world in WORLDS.items() if name != "Multinomial"]
    for name, world, method in [
        *trials,
        ("Gaussian", WORLDS["Gaussian"], "nuts"),
        ("StudentT", STUDENT, "nuts"),
    ]:
        for site, ranks in parameter_ranks(world, 20, max(tables // 10, 20), method).items():
            print(f"  {name:12} {method.replace('posterior', 'exact'):6} {site:12} {uniformity(ranks):.3f}")


def print_samplers(_):
    print("Largest gap from the exact probabilities, at default settings. Targets: NUTS 0.02, SVI 0.05.")
    if not SHARED.is_dir():
        print("  skipped: the public data folder ../shared/data is absent")
        return
    for name in ("heart-c", "glass-200"):
        table = real_table(SHARED, name)
        exact = bnb.fit(table, "class", method="posterior").predict_proba(table)
        for method in ("nuts", "svi"):
            found = bnb.fit(table, "class", method=method).predict_proba(table)
            print(f"  {name:12} {method:5} {(found - exact).abs().max(axis=None):.3f}")


if __name__ == "__main__":
    parts = {"coverage": print_coverage, "ranks": print_ranks, "samplers": print_samplers}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for part in options.only:
        parts[part](options.tables)
