"""Few rows, few labels, rare classes and a balance that moves, on public tables and on noise.

    python -m benchmarks.few_labels DATA_FOLDER [sets] [noise] [balance] [unlabelled] [text]

The folder and the folds are those of `benchmarks.quality`. The method is "calibrated", or with `--method`
"stacked". The exit status is 1 if a target is missed.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnb as bnb
from benchmarks.quality import BOUNDS, FOLDS, Target, read, read_tables, show


def splits(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    return ((table.iloc[train], table.iloc[test]) for train, test in FOLDS.split(table, table["class"]))


def of_truth(by_class: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    return by_class.to_numpy()[np.arange(len(rows)), by_class.columns.get_indexer(rows["class"])]


def log_loss(model: bnb.Model, rows: pd.DataFrame) -> float:
    return -np.log(of_truth(model.predict_proba(rows), rows).clip(1e-15)).mean()


def sets(folder: Path, method: str) -> Iterator[Target]:
    """What 90% sets cover: of all rows, and with `by_class` of each class that has 30 training rows."""
    tables, by_class = read_tables(folder), []
    found = pd.DataFrame(0.0, list(tables), ["50 rows", "all rows", "log loss, 50", "log loss, all"])
    for name, table in tables.items():
        for train, test in splits(table):
            classes, sizes = sorted(table["class"].unique()), train["class"].value_counts()
            models = [bnb.fit(rows, "class", method=method, classes=classes) for rows in (train[:50], train)]
            covered = [of_truth(model.predict_set(test, allow_empty=True), test).mean() for model in models]
            found.loc[name] += (
                np.array(covered + [log_loss(model, test) for model in models]) / FOLDS.n_splits
            )
            own = test[["class"]].assign(table=name)
            for column, each in {"marginal": False, "by_class": True}.items():
                own[column] = of_truth(models[1].predict_set(test, allow_empty=True, by_class=each), test)
            by_class.append(own[own["class"].map(sizes) >= 30])
    classes = pd.concat(by_class).groupby(["table", "class"]).mean()
    show("coverage of 90% sets", found.join(classes.groupby("table").min().add_prefix("worst class, ")))
    print(f"\nCoverage of {len(classes)} classes\n{classes.describe().round(3)}")
    for size in ("50 rows", "all rows"):
        yield f"mean coverage with {size}", found[size].mean(), "at least", 0.88
        yield f"mean coverage with {size}", found[size].mean(), "at most", 0.93
        yield f"least coverage with {size}", found[size].min(), "at least", 0.85
    yield "mean coverage of a class, by class", classes.by_class.mean(), "at least", 0.87


def noise(_: Path, method: str) -> Iterator[Target]:
    """50 rows in which nothing tells of a class of 10%: the log loss above the smoothed class shares'."""

    def rows(size: int) -> pd.DataFrame:
        flags = pd.DataFrame(rng.random((size, 14)) < np.linspace(0.02, 0.4, 14)).add_prefix("flag")
        numbers = pd.DataFrame(rng.normal(size=(size, 4))).add_prefix("number")
        return numbers.join(flags).assign(**{"class": 1 * (rng.random(size) < 0.1)})

    excess = []
    for seed in range(40):
        rng = np.random.default_rng(1000 + seed)
        train, test = rows(50), rows(5000)
        shares = (np.bincount(train["class"], minlength=2) + 1) / 52
        model = bnb.fit(train, "class", method=method, classes=[0, 1])
        excess.append(log_loss(model, test) + np.log(shares[test["class"]]).mean())
    yield "mean excess log loss on noise", np.mean(excess), "at most", 0.02
    yield "worst excess log loss on noise", np.max(excess), "at most", 0.12


def balance(folder: Path, method: str) -> Iterator[Target]:
    """Census incomes, of which 24% are high: 300 times, fit 4,000 rows and meet 4,000 others with 3%."""
    table = pd.read_csv(folder / "tables" / "adult.csv", keep_default_na=False, na_values=[""])
    low, high = table["class"].value_counts().index
    rng, trials = np.random.default_rng(0), []
    for _ in range(300):
        table = table.sample(frac=1, random_state=rng)
        model, rest = bnb.fit(table[:4000], "class", method=method), table[4000:]
        num_high = rng.binomial(4000, 0.03)
        new = pd.concat(
            [rest[rest["class"] == high][:num_high], rest[rest["class"] == low][: 4000 - num_high]]
        )
        shares = model.estimate_class_prior(new.drop(columns="class"))
        priors = {"unadjusted": None, "adjusted": shares.estimate, "known": {low: 0.97, high: 0.03}}
        losses = {name: log_loss(model.with_class_prior(prior), new) for name, prior in priors.items()}
        trials.append(shares.loc[high].to_dict() | losses)
    found = pd.DataFrame(trials)
    mean = found.mean()
    print(f"\nThe share of high incomes, and log losses\n{found.agg(['mean', 'std']).round(4)}")
    yield "mean error of the share", (found.estimate - 0.03).abs().mean(), "at most", 0.015
    yield (
        "coverage of its intervals",
        ((found.lower <= 0.03) & (found.upper >= 0.03)).mean(),
        "at least",
        0.85,
    )
    gained = (mean.unadjusted - mean.adjusted) / (mean.unadjusted - mean.known)
    yield "share of the gain from knowing it", gained, "at least", 0.9


def with_few_labels(table: pd.DataFrame, per_class: int, **options: object) -> pd.Series:
    """Log losses when a fold's training rows keep only the first few labels of each class."""
    losses, classes = [], sorted(table["class"].unique())
    for train, test in splits(table):
        train = train.assign(**{"class": train["class"].where(train.groupby("class").cumcount() < per_class)})
        fit = partial(bnb.fit, train, "class", classes=classes, **options)
        losses.append({choice: log_loss(fit(unlabelled=choice), test) for choice in ("drop", "learn")})
    return pd.DataFrame(losses).mean()


def unlabelled(folder: Path, method: str) -> Iterator[Target]:
    tables = read_tables(folder)
    found = pd.DataFrame({name: with_few_labels(table, 5, method=method) for name, table in tables.items()}).T
    show("log loss with 5 labels a class", found)
    yield "fall in mean log loss", 1 - found.learn.mean() / found["drop"].mean(), "at least", 0.05
    yield "worst ratio of log losses", (found.learn / found["drop"]).max(), "at most", 1.1
    yield "tables over 0.03 worse", (found.learn > found["drop"] + 0.03).sum(), "at most", 2


def unlabelled_text(folder: Path, method: str) -> Iterator[Target]:
    """It has no target."""
    found = {
        (path.stem, own, size): with_few_labels(read(path), size, method=own, families=bnb.Text())
        for path in sorted((folder / "text").glob("*.csv"))
        for own in ("posterior", method)
        for size in (5, 50)
    }
    show("log loss by method and labels a class", pd.DataFrame(found).T)
    yield from ()


PARTS = {"sets": sets, "noise": noise, "balance": balance, "unlabelled": unlabelled, "text": unlabelled_text}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help="the parts to run; by default, every one")
    parser.add_argument("--method", default="calibrated", choices=["calibrated", "stacked"])
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose among {', '.join(PARTS)}")
    warnings.simplefilter(
        "ignore", bnb.BayesNBWarning
    )  # small folds have unseen levels and neglected classes
    missed = False
    for part in given.parts or PARTS:
        for name, value, kind, bound in PARTS[part](given.folder, given.method):
            missed |= not (met := BOUNDS[kind](value, bound))
            print(f"{'met' if met else 'MISSED':6} {name}: {value:.4g} ({kind} {bound})", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
