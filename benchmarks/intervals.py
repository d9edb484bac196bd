"""Whether intervals hold on real cells, where the model is wrong.

    python -m benchmarks.intervals DATA_FOLDER [--figure PNG] [--resume FOLDER]

A small network, and boosted trees, are each fitted to a whole table. Their probabilities are called the
truth, and the labels are drawn again from them. An interval is that of the predicted class's probability.
Its score is its width plus 20 times any miss, so lower is better.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.neural_network import MLPClassifier

import bayesnb as bnb

# The package's constants were chosen on the first half alone.
HALVES = {
    "chosen on": ("adult", "kr-vs-kp", "segment", "sick"),
    "held out": ("hypothyroid", "letter", "mushroom", "spambase", "splice"),
}
TRUTHS = {
    "network": MLPClassifier((32,), alpha=0.1, max_iter=100, random_state=0),
    "trees": HistGradientBoostingClassifier(max_depth=4, l2_regularization=10, max_iter=60, random_state=0),
}
SIZES = (100, 400, 2000)
LEVELS = (0.5, 0.7, 0.8, 0.9, 0.95)
MOST_ROWS, NEW_ROWS, DRAWS = 10_000, 300, 200


def as_numbers(table: pd.DataFrame) -> np.ndarray:
    x = pd.get_dummies(table, dtype=float)
    return ((x - x.mean()) / x.std()).fillna(0).clip(-6, 6).to_numpy()


def with_truth(path: Path, truth: str) -> tuple[pd.DataFrame, np.ndarray]:
    """A table's cells, and each row's true probabilities."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    table = table.sample(min(len(table), MOST_ROWS), random_state=0)
    table = table[table.groupby("class")["class"].transform("size") >= 10].reset_index(drop=True)
    x = as_numbers(cells := table.drop(columns="class"))
    return cells, TRUTHS[truth].fit(x, table["class"]).predict_proba(x)


def split(proba: np.ndarray, size: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels drawn from the truth; the rows to fit; and the others."""
    rng = np.random.default_rng([size, seed])
    y, order = rng.multinomial(1, proba / proba.sum(1, keepdims=True)).argmax(1), rng.permutation(len(proba))
    return y, order[:size], order[size:]


def logistic_draws(x: np.ndarray, y: np.ndarray, new: np.ndarray, num_classes: int) -> np.ndarray:
    """Laplace's approximation of logistic regression, with the prior's scale chosen by cross-validation."""
    seen, rng = np.unique(y), np.random.default_rng(0)
    folds = [(np.arange(len(y)) % 3 != k, np.arange(len(y)) % 3 == k) for k in range(3)]
    firsts = np.isin(np.arange(len(y)), np.unique(y, return_index=True)[1])  # no fold lacks a class
    folds = [(np.flatnonzero(a | firsts), np.flatnonzero(b | firsts)) for a, b in folds]
    fitted = LogisticRegressionCV(Cs=[0.03, 0.3, 3], cv=folds, scoring="neg_log_loss").fit(x, y)
    x, proba = np.c_[x, np.ones(len(x))], fitted.predict_proba(x)
    curvature = proba[:, :, None] * (np.eye(len(seen)) - proba[:, None])
    mean = np.c_[fitted.coef_, fitted.intercept_]
    curvature = curvature[:, 1:, 1:] if len(seen) == 2 else curvature
    hessian = np.block([[(x.T * own) @ x for own in row] for row in curvature.transpose(1, 2, 0)])
    prior = np.tile(np.append(np.full(x.shape[1] - 1, 1 / np.mean(fitted.C_)), 0.01), len(mean))
    root = np.linalg.cholesky(hessian + np.diag(prior))
    drawn = mean + np.linalg.solve(root.T, rng.normal(size=(mean.size, DRAWS))).T.reshape(-1, *mean.shape)
    logits = np.full((DRAWS, len(new), num_classes), -np.inf)
    logits[..., seen[0]] = 0
    logits[..., seen[-len(mean) :]] = np.c_[new, np.ones(len(new))] @ drawn.swapaxes(1, 2)
    return special.softmax(logits, axis=2)


def forest_draws(x: np.ndarray, y: np.ndarray, new: np.ndarray, num_classes: int) -> np.ndarray:
    """Forty forests, each of a bootstrap sample."""
    rng, proba = np.random.default_rng(0), np.zeros((40, len(new), num_classes))
    for seed, own in enumerate(proba):
        rows = rng.integers(len(y), size=len(y))
        forest = RandomForestClassifier(15, min_samples_leaf=2, random_state=seed).fit(x[rows], y[rows])
        own[:, forest.classes_] = forest.predict_proba(new)
    return proba


PEERS = {"Bayesian logistic regression": logistic_draws, "bootstrapped forest": forest_draws}


def scored(level: float, lower: np.ndarray, upper: np.ndarray, true: np.ndarray) -> dict[str, float]:
    miss = (lower - true).clip(0) + (true - upper).clip(0)
    score = upper - lower + 2 / (1 - level) * miss
    return {
        "level": level,
        "cover": np.mean(miss == 0),
        "width": np.mean(upper - lower),
        "score": score.mean(),
    }


def of_peer(name: str, cells: pd.DataFrame, proba: np.ndarray, size: int, seed: int) -> list[dict]:
    (y, train, others), x = split(proba, size, seed), as_numbers(cells)
    new = others[:NEW_ROWS]
    drawn = PEERS[name](x[train], y[train], x[new], proba.shape[1])
    own = np.arange(len(new)), drawn.mean(0).argmax(1)
    bounds = (np.quantile(drawn[:, *own], [(1 - a) / 2, (1 + a) / 2], 0, method="weibull") for a in LEVELS)
    return [scored(level, *ends, proba[new][own]) for level, ends in zip(LEVELS, bounds, strict=True)]


def of_method(method: str, cells: pd.DataFrame, proba: np.ndarray, size: int, seed: int) -> Iterator[dict]:
    y, train, others = split(proba, size, seed)
    model = bnb.fit(cells.iloc[train], y[train], method=method, classes=range(proba.shape[1]))
    new = others[:NEW_ROWS]
    for level in LEVELS:
        found = model.uncertainty(cells.iloc[new], level)
        true = proba[new, found.prediction.to_numpy(int)]
        counts = counts_held(model, cells.iloc[others[:2000]], y[others[:2000]]) if level == 0.9 else np.nan
        yield scored(level, found.lower.to_numpy(), found.upper.to_numpy(), true) | {"counts": counts}


def counts_held(model: bnb.Model, cells: pd.DataFrame, y: np.ndarray) -> float:
    """How often `predict_counts` holds the real count, by the levels or thirds of three columns.

    Counts that it expects to be under five are left out, since 0 to 1 nearly always holds.
    """
    held = []
    for name in cells.columns[cells.nunique() > 1].to_series().sample(3, random_state=0):
        by = cells[name] if cells[name].nunique() <= 20 else pd.qcut(cells[name].rank(method="first"), 3)
        by = pd.Series(pd.factorize(by)[0], cells.index)
        found = model.predict_counts(cells, by).query("estimate >= 5")
        real = pd.Series(y, cells.index).groupby(by).value_counts().reindex(found.index, fill_value=0)
        held += real.between(found.lower, found.upper).tolist()
    return float(np.mean(held))


def trials(folder: Path, remember: Callable, methods: list[str], repeats: int) -> Iterator[dict]:
    for (half, names), truth in product(HALVES.items(), TRUTHS):
        for name in names:
            cells, proba = remember(with_truth)(folder / "tables" / f"{name}.csv", truth)
            for size, seed, method in product(SIZES, range(repeats), methods):
                run = remember(of_peer) if method in PEERS else of_method
                keys = {"half": half, "table": name, "truth": truth, "rows": size, "method": method}
                yield from (keys | own for own in run(method, cells, proba, size, seed))


def draw(results: pd.DataFrame, path: Path) -> None:
    figure = Figure((4.8, 3.6), layout="constrained")
    ax = figure.subplots()
    ax.plot([0.5, 0.95], [0.5, 0.95], ":", color="black", label="cover equals level")
    for method, own in results.groupby("method", sort=False):
        ax.plot(own.groupby("level").cover.mean(), "o-", label=method)
    ax.set(xlabel="level asked for", ylabel="share of true probabilities covered", ylim=(0, 1))
    ax.legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=["calibrated", "stacked", *PEERS])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--figure", type=Path, help="draw the held-out half's cover into this image")
    parser.add_argument("--resume", type=Path, help="a folder that keeps the truths and the peers' scores")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of unseen levels, and of the peers' optimisers
    remember = joblib.Memory(options.resume, verbose=0).cache
    results = pd.DataFrame(trials(options.folder, remember, options.methods, options.repeats))
    at_90 = results[results.level == 0.9].drop(columns="level")
    for keys in (["half", "method"], ["half", "method", "truth", "rows"], ["half", "method", "table"]):
        print(at_90.groupby(keys).mean(numeric_only=True).round(3).to_string(), end="\n\n")
    if options.figure:
        draw(results[results.half == "held out"], options.figure)


if __name__ == "__main__":
    main()
