"""How good the probabilities are, table by table, beside other software.

    python -m benchmarks.quality DATA_FOLDER [all] [50] [disturbed] [text] [bundled] [--figure PNG]

The folder holds `tables/`, `text/` and `reference/peer_scores.csv`; `benchmarks/peers.py` makes the rest.
The peers were scored in the same way: at most 5,000 rows, five stratified folds, natural log loss clipped
at 1e-15. The exit status is 1 if a target is missed.
"""

import argparse
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesnb as bnb

METHODS = ("point", "posterior", "calibrated", "stacked")
POOLS = ("calibrated", "stacked")
PEERS = (
    "sklearn_nb",
    "sklearn_nb_sigmoid",
    "khiops",
    "logistic",
    "forest",
    "catboost",
    "catboost_bagged",
    "ebm",
)
DRAWN = {
    "stacked": "bayesnb, stacked",
    "calibrated": "bayesnb, calibrated",
    "catboost": "CatBoost",
    "forest": "random forest",
    "logistic": "logistic regression",
    "sklearn_nb": "scikit-learn's naive Bayes",
}
TEXT_TARGETS = {"sms-spam": 0.052, "trec-questions": 0.67, "reuters-grain": 0.067}
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
BOUNDS = {"at most": operator.le, "at least": operator.ge, "below": operator.lt}

Target = tuple[str, float, str, float]  # what is measured, its value, the kind of bound, the bound


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.sample(min(len(table), 5000), random_state=0)


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: read(path) for path in sorted((folder / "tables").glob("*.csv"))}


def cross_validate(
    table: pd.DataFrame, method: str, train_rows: int | None = None, families: dict | None = None
) -> pd.Series:
    """Log loss, also with a fifth of the test cells missing; accuracy; and the coverage of 90% sets."""
    scores, classes, rng = [], sorted(table["class"].unique()), np.random.default_rng(0)
    for train, test in FOLDS.split(table, table["class"]):
        rows, new = table.iloc[train[:train_rows]], table.iloc[test].drop(columns="class")
        model = bnb.fit(rows, "class", method=method, classes=classes, families=families)
        truth = np.arange(len(new)), model.classes.get_indexer(table["class"].iloc[test])
        proba, gapped = (
            model.predict_proba(x).to_numpy() for x in (new, new.mask(rng.random(new.shape) < 0.2))
        )
        fold = {
            "log_loss": -np.log(proba[truth].clip(1e-15)).mean(),
            "log_loss_with_gaps": -np.log(gapped[truth].clip(1e-15)).mean(),
            "accuracy": (proba.argmax(1) == truth[1]).mean(),
        }
        if method in POOLS:
            fold["coverage"] = model.predict_set(new, coverage=0.9, allow_empty=True).to_numpy()[truth].mean()
        scores.append(fold)
    return pd.DataFrame(scores).mean()


@dataclass(frozen=True)
class Bench:
    folder: Path
    cross_validate: Callable[..., pd.Series]  # which remembers its results

    def scores(
        self, tables: dict[str, pd.DataFrame], methods: tuple = METHODS, **options: object
    ) -> pd.DataFrame:
        """A row for each table, and a column for each metric and method."""
        rows = {
            name: pd.concat({own: self.cross_validate(table, own, **options) for own in methods}).swaplevel()
            for name, table in tables.items()
        }
        return pd.DataFrame(rows).T.sort_index(axis=1, level=0, sort_remaining=False)

    def beside_peers(self, train_rows: int | None) -> pd.DataFrame:
        files = self.folder / "reference" / "peer_scores.csv", Path(__file__).with_name("peer_scores.csv")
        peers = pd.concat(pd.read_csv(file, dtype={"train_rows": str}) for file in files)
        peers = peers[(peers.train_rows == str(train_rows or "all")) & peers.model.isin(PEERS)]
        theirs = peers.pivot(index="table", columns="model", values=["log_loss", "accuracy"])
        return self.scores(read_tables(self.folder), train_rows=train_rows).join(theirs)


def show(title: str, table: pd.DataFrame) -> None:
    print(
        f"\n{title}\n{pd.concat([table, table.mean().to_frame('mean').T]).round(3).to_string()}", flush=True
    )


def at_one_size(scores: pd.DataFrame, size: str, bounds: dict[str, float], slack: float) -> Iterator[Target]:
    for metric in ("log_loss", "log_loss_with_gaps", "accuracy", "coverage"):
        show(f"{metric}, trained on {size}", scores[metric])
    loss, gapped = scores["log_loss"], scores["log_loss_with_gaps"].mean()
    for method, bound in bounds.items():
        yield f"{method}: mean log loss with {size}", loss[method].mean(), "at most", bound
    yield (
        f"stacked less calibrated on the worst table, {size}",
        (loss.stacked - loss.calibrated).max(),
        "at most",
        slack,
    )
    yield f"stacked against calibrated with gaps, {size}", gapped.stacked, "below", gapped.calibrated
    for peer in loss.columns.intersection(["catboost_bagged", "ebm"]):
        show(f"log_loss where {peer} has a score, {size}", loss[["stacked", "catboost", peer]].dropna())
    both = loss.dropna(subset="catboost")
    yield f"tables that CatBoost has scored with {size}", len(both), "at least", len(loss)
    yield f"stacked against CatBoost on those, {size}", both.stacked.mean(), "below", both.catboost.mean()


def all_rows(bench: Bench) -> Iterator[Target]:
    scores = bench.beside_peers(None)
    yield from at_one_size(scores, "all rows", {"calibrated": 0.355, "stacked": 0.265}, slack=0.02)
    for method, bound in {"calibrated": 0.85, "stacked": 0.89}.items():
        yield f"{method}: mean accuracy", scores["accuracy"][method].mean(), "at least", bound
    loss, coverage = scores["log_loss"], scores["coverage"].calibrated.mean()
    for peer, bound in {"sklearn_nb_sigmoid": 28, "khiops": 22}.items():
        yield (
            f"calibrated: tables better than {peer}",
            (loss.calibrated < loss[peer]).sum(),
            "at least",
            bound,
        )
    yield "calibrated: coverage of 90% sets", coverage, "at least", 0.89
    yield "calibrated: coverage of 90% sets", coverage, "at most", 0.93


def few_rows(bench: Bench) -> Iterator[Target]:
    yield from at_one_size(
        bench.beside_peers(50), "50 rows", {"calibrated": 0.61, "stacked": 0.53}, slack=0.05
    )


def disturbed(bench: Bench) -> Iterator[Target]:
    """The log loss when a random column is copied ten times, or 50 columns of noise are added."""
    rng, plain = np.random.default_rng(0), read_tables(bench.folder)
    variants: dict[str, dict[str, pd.DataFrame]] = {"plain": plain, "copies": {}, "noise": {}}
    for name, table in plain.items():
        copies = pd.DataFrame(dict.fromkeys(range(10), table[rng.choice(table.columns.drop("class"))]))
        noise = pd.DataFrame(rng.normal(size=(len(table), 50)), table.index)
        for kind, more in {"copies": copies, "noise": noise}.items():
            variants[kind][name] = table.join(more.add_prefix("added_"))
    by_kind = {
        kind: bench.scores(own, METHODS[1:], train_rows=None).log_loss for kind, own in variants.items()
    }
    show("log loss with added columns", loss := pd.concat(by_kind, axis=1))
    for kind in ("copies", "noise"):
        of_mean, mean = loss[kind].mean() / loss.plain.mean() - 1, (loss[kind] / loss.plain - 1).mean()
        print(f"\nRise of the mean from {kind}: {of_mean.round(3).to_dict()}")
        yield f"calibrated: mean rise in log loss from {kind}", mean.calibrated, "at most", 0.05
        yield f"stacked: rise in mean log loss from {kind}", of_mean.stacked, "below", 0.08


def text(bench: Bench) -> Iterator[Target]:
    tables = {name: read(bench.folder / "text" / f"{name}.csv") for name in TEXT_TARGETS}
    loss = bench.scores(tables, families={"text": bnb.Text()}).log_loss
    pairs = bench.scores(tables, ("stacked",), families={"text": bnb.Text(ngram_range=(1, 2))}).log_loss
    show("log loss on texts", loss.join(pairs.add_suffix(", word pairs")))
    for name, bound in TEXT_TARGETS.items():
        yield f"calibrated: log loss on {name}", loss.calibrated[name], "at most", bound
    yield "stacked against logistic regression on texts", loss.stacked.mean(), "below", 0.221


def bundled(bench: Bench) -> Iterator[Target]:
    """scikit-learn's own tables, which need no folder. They have no target."""
    loaders = {
        "wine": datasets.load_wine,
        "wdbc": datasets.load_breast_cancer,
        "digits": datasets.load_digits,
    }
    tables = {
        name: load(as_frame=True).frame.rename(columns={"target": "class"}) for name, load in loaders.items()
    }
    logistic = make_pipeline(StandardScaler(), LogisticRegression())
    theirs = [
        -cross_val_score(
            logistic, table.drop(columns="class"), table["class"], cv=FOLDS, scoring="neg_log_loss"
        ).mean()
        for table in tables.values()
    ]
    show("log_loss on scikit-learn's tables", bench.scores(tables).log_loss.assign(logistic=theirs))
    yield from ()


def draw(bench: Bench, path: Path) -> None:
    """A peer that has not scored every table is left out."""
    figure = Figure((7.6, 2.3), layout="constrained")
    for ax, size in zip(figure.subplots(1, 2, sharey=True), (None, 50), strict=True):
        loss = bench.beside_peers(size).log_loss[list(DRAWN)].dropna(axis=1).rename(columns=DRAWN)
        colours = ["#1f5fa8", "#7fa9d6"] + ["#b5b5b5"] * (loss.shape[1] - 2)
        ax.bar_label(ax.barh(loss.columns, loss.mean(), 0.7, color=colours), fmt="%.3f", padding=3)
        ax.set_title(f"Mean log loss on {len(loss)} tables, {size or 'all'} rows", loc="left", size=10)
        ax.set(xticks=[], xmargin=0.18, ylim=(loss.shape[1] - 0.5, -0.5))
        ax.spines[["top", "right", "bottom"]].set_visible(False)
        ax.tick_params(left=False)
    figure.savefig(path, dpi=130)


PARTS = {"all": all_rows, "50": few_rows, "disturbed": disturbed, "text": text, "bundled": bundled}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help="the parts to run; by default, every one")
    parser.add_argument("--figure", type=Path, help="draw the mean log losses into this image")
    parser.add_argument(
        "--resume", type=Path, help="a folder that keeps finished scores; empty it after a change"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose among {', '.join(PARTS)}")
    warnings.simplefilter("ignore", UserWarning)  # small folds have unseen levels and classes of one row
    with TemporaryDirectory() as scratch:
        bench = Bench(
            arguments.folder, joblib.Memory(arguments.resume or scratch, verbose=0).cache(cross_validate)
        )
        targets = [target for part in arguments.parts or PARTS for target in PARTS[part](bench)]
        if arguments.figure:
            draw(bench, arguments.figure)
    met = [BOUNDS[kind](value, bound) for _, value, kind, bound in targets]
    print()
    for (name, value, kind, bound), ok in zip(targets, met, strict=True):
        print(f"{'met' if ok else 'MISSED':6} {name}: {value:.4g} ({kind} {bound:.4g})")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
