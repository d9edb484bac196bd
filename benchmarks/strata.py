"""Partial pooling: log loss beside the alternatives, the coverage of intervals, and scale.

    python -m benchmarks.strata DATA_FOLDER [--parts loss coverage scale] [--methods posterior calibrated]

The peer is a logistic regression with a random intercept and random slopes, by Laplace's approximation.
"""

import argparse
import time
import tracemalloc
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, special, stats
from scipy.sparse.linalg import splu
from sklearn.model_selection import StratifiedKFold

import bayesnb as bnb
from benchmarks.timing import verdict

TABLES = ("contraception", "guns", "penguins")
SPREADS = (0, 0.25, 0.5, 1, 2)  # between strata, in standard deviations within them
SCALES = (0.03, 0.3, 1, 3)  # of the peer's random effects, chosen by the evidence
NUM_STRATA, SEEDS = 40, 3


class Hierarchy:
    """Two classes, three numbers and two columns of levels, with strata of 2 to about 100 rows."""

    def __init__(self, spread, seed, alike=False, num_strata=NUM_STRATA):
        """With `alike`, a stratum moves both classes together, as a laboratory's scale does."""
        rng = self.rng = np.random.default_rng(seed)
        self.sizes = np.maximum(rng.lognormal(2.5, 1, num_strata).round().astype(int), 2)
        shape = (num_strata, 1 if alike else 2)
        self.share = special.expit(spread * rng.normal(size=num_strata))
        self.loc = 0.5 * rng.normal(size=(2, 3)) + spread * rng.normal(size=(*shape, 3))
        self.scale = np.ones((num_strata, 2, 3))
        self.probs = special.softmax(
            0.5 * rng.normal(size=(2, 2, 3)) + spread * rng.normal(size=(*shape, 2, 3)), -1
        )

    def rows(self, site):
        y = 1 * (self.rng.random(len(site)) < self.share[site])
        levels = (self.probs[site, y].cumsum(-1) < self.rng.random((len(site), 2, 1))).sum(-1)
        numbers = pd.DataFrame(self.rng.normal(self.loc[site, y], self.scale[site, y]), columns=list("abc"))
        return numbers.assign(
            d=levels[:, 0].astype(str), e=levels[:, 1].astype(str), site=site.astype(str), y=y
        )

    def train(self):
        return self.rows(np.repeat(np.arange(len(self.sizes)), self.sizes))

    def truth(self, rows):
        site, joint = rows.site.to_numpy(int), []
        for y, share in enumerate([1 - self.share, self.share]):
            numbers = stats.norm.logpdf(rows[list("abc")], self.loc[site, y], self.scale[site, y])
            own = np.log(share[site]) + numbers.sum(1)
            joint.append(
                own
                + sum(np.log(self.probs[site, y, j, rows[name].to_numpy(int)]) for j, name in enumerate("de"))
            )
        return special.softmax(np.stack(joint, 1), 1)


class ConjugateHierarchy(Hierarchy):
    """Each stratum is drawn from the posterior after 1 / spread² rows of the population."""

    def __init__(self, spread, seed, num_strata=NUM_STRATA):
        super().__init__(0, seed, num_strata=num_strata)
        rng, strength = self.rng, spread**-2
        self.share = rng.beta(1 + strength / 2, 1 + strength / 2, num_strata)
        self.scale = ((2 + strength) / rng.chisquare(2 + strength, self.scale.shape)) ** 0.5
        self.loc = rng.normal(self.loc, self.scale / (1 + strength) ** 0.5)
        gammas = rng.gamma(1 + strength * self.probs)
        self.probs = gammas / gammas.sum(-1, keepdims=True)


def mixed_effects(train, test):
    both = pd.concat([train, test])
    x = pd.get_dummies(both.drop(columns=["site", "y"]), dtype=float).to_numpy(float)
    x = np.nan_to_num((x - np.nanmean(x[: len(train)], 0)) / np.nanstd(x[: len(train)], 0).clip(1e-9))
    x, site = np.c_[np.ones(len(x)), x], pd.factorize(both.site)[0]
    width, count = x.shape[1], site.max() + 1
    places = np.arange(len(x)).repeat(width), (site[:, None] * width + np.arange(width)).ravel()
    design = sparse.hstack([x, sparse.csr_array((x.ravel(), places), (len(x), count * width))]).tocsr()
    seen, y, fits = design[: len(train)], train.y.to_numpy(), []
    for of_intercept in SCALES:
        mode = np.zeros(design.shape[1])
        for of_slopes in SCALES:
            scale = np.r_[np.full(width, 5.0), np.tile([of_intercept] + [of_slopes] * (width - 1), count)]
            for _ in range(30):
                p = special.expit(seen @ mode)
                curvature = seen.T @ sparse.diags_array(p * (1 - p)) @ seen + sparse.diags_array(scale**-2.0)
                factors = splu(curvature.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
                step = factors.solve(seen.T @ (y - p) - mode / scale**2)
                mode = mode + step / max(abs(step).max() / 2, 1)
                if abs(step).max() < 1e-3:
                    break
            fit = special.log_expit((2 * y - 1) * (seen @ mode)).sum() - ((mode / scale) ** 2).sum() / 2
            evidence = fit - np.log(scale).sum() - np.log(abs(factors.U.diagonal())).sum() / 2
            fits.append((evidence, mode, factors))
    _, mode, factors = max(fits, key=lambda own: own[0])
    new = design[len(train) :]
    variance = (new.toarray() * factors.solve(new.T.toarray()).T).sum(1)
    return special.expit(new @ mode / np.sqrt(1 + np.pi / 8 * variance))


def naive_bayes(train, test, method, **options):
    return bnb.fit(train, "y", method=method, classes=[0, 1], **options).predict_proba(test)[1].to_numpy()


def apart(train, test, method):
    """A model for each stratum. One that training lacks has even odds."""
    proba = np.full(len(test), 0.5)
    for site, own in train.groupby("site"):
        if (rows := (test.site == site).to_numpy()).any():
            proba[rows] = naive_bayes(own.drop(columns="site"), test[rows], method)
    return proba


def log_loss(proba, test):
    return -np.log(np.where(test.y == 1, proba, 1 - proba).clip(1e-15)).mean()


def losses(splits, methods):
    found = []
    for train, test in splits:
        peer = mixed_effects(train, test)
        shuffled = [own.assign(site=np.random.default_rng(0).permutation(own.site)) for own in (train, test)]
        for method in methods:
            proba = {
                "strata": naive_bayes(train, test, method, strata="site"),
                "pooled": naive_bayes(train.drop(columns="site"), test, method),
                "column": naive_bayes(train, test, method, families={"site": bnb.Categorical()}),
                "apart": apart(train, test, method),
                "peer": peer,
                "random strata": naive_bayes(*shuffled, method, strata="site"),
            }
            found.append({"method": method} | {name: log_loss(own, test) for name, own in proba.items()})
    return pd.DataFrame(found).groupby("method", sort=False).mean()


def designs(folder):
    for name in TABLES:
        table = pd.read_csv(folder / "strata" / f"{name}.csv").dropna(subset="class")
        site, y = table.pop(table.columns[0]).astype(str), pd.factorize(table.pop("class"), sort=True)[0]
        table = table.assign(site=site, y=y)
        folds = StratifiedKFold(3, shuffle=True, random_state=0).split(table, y)
        yield name, [(table.iloc[train], table.iloc[test]) for train, test in folds]
    for alike, spread in [(False, own) for own in SPREADS] + [(True, own) for own in SPREADS[1:]]:
        worlds = [Hierarchy(spread, seed, alike) for seed in range(SEEDS)]
        splits = [(world.train(), pd.concat([world.train() for _ in range(4)])) for world in worlds]
        yield f"spread {spread}" + ", classes alike" * alike, splits


def loss(folder, methods):
    table = pd.concat({name: losses(splits, methods) for name, splits in designs(folder)})
    print(table.round(3).to_string())
    for method, own in table.groupby("method", sort=False):
        behind = (own.strata - own[["pooled", "column", "apart"]].min(axis=1)).max()
        chance = (own["random strata"] - own.pooled).max()
        print(f"{method}: at worst {behind:+.3f} from the best of three, {verdict(behind, at_most=0.01)}")
        print(f"{method}: random strata cost at worst {chance:+.4f}, {verdict(chance, at_most=0.005)}")


def coverage(_, methods):
    """Of the predicted class's probability: in new strata, and those of up to 5, 20 and more rows."""
    found = []
    for kind, spread in product((ConjugateHierarchy, Hierarchy), SPREADS[1:]):
        for seed in range(2 * SEEDS):
            world = kind(spread, seed, num_strata=2 * NUM_STRATA)
            world.sizes[NUM_STRATA:] = 0
            train, test = world.train(), world.rows(np.arange(2 * NUM_STRATA).repeat(10))
            size = pd.cut(
                world.sizes.repeat(10), [-1, 0, 5, 20, np.inf], labels=["new", "small", "medium", "large"]
            )
            for method in methods:
                doubt = bnb.fit(train, "y", method=method, strata="site").uncertainty(test)
                truth = world.truth(test)[np.arange(len(test)), doubt.prediction]
                covered = (doubt.lower <= truth) & (truth <= doubt.upper)
                found.append(
                    pd.DataFrame(
                        {
                            "method": method,
                            "kind": kind.__name__,
                            "spread": spread,
                            "size": size,
                            "covered": covered,
                        }
                    )
                )
    table = pd.concat(found).pivot_table("covered", ["method", "kind", "spread"], "size", observed=True)
    print(table.round(3).to_string())
    print(f"{table.stack().between(0.85, 0.95).sum()} of {table.size} lie from 85% to 95%")


def scale(_, methods):
    """A fit and its first prediction, which derives the strengths and beliefs, in processor time."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=10**6)
    table = pd.DataFrame(rng.normal(size=(10**6, 20)) + 0.2 * y[:, None]).assign(y=y)

    def job(table, method, **options):
        start = time.process_time()
        model = bnb.fit(table, "y", method=method, **options)
        fitted = time.process_time()
        model.predict(table[:10])
        return fitted - start, time.process_time() - start

    for method in methods:
        repeats = 5 if method == "posterior" else 1
        plain = np.min([job(table, method) for _ in range(repeats + 1)], 0)
        print(f"{method}, plain: fit {plain[0]:.2f} s, with a first prediction {plain[1]:.2f} s")
        for count in (1000, 10_000):
            site = rng.integers(count, size=len(y))
            own = table.assign(site=site)
            own[0] += rng.normal(size=count)[site]
            seconds = np.min([job(own, method, strata="site") for _ in range(repeats)], 0)
            tracemalloc.start()
            job(own, method, strata="site")
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            ratios = seconds / plain
            print(
                f"{method}, {count:,} strata: fit {seconds[0]:.2f} s, {ratios[0]:.1f} times plain, "
                f"{verdict(ratios[0], at_most=5)}; with a first prediction {seconds[1]:.2f} s, "
                f"{ratios[1]:.1f} times; {megabytes:.0f} MB, {verdict(megabytes, at_most=1000)}"
            )


def main():
    parts = {part.__name__: part for part in (loss, coverage, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--methods", nargs="+", default=["posterior", "calibrated"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        parts[part](options.folder, options.methods)


if __name__ == "__main__":
    main()
