"""How good the probabilities are, table by table, beside other software.

    python -m benchmarks.quality DATA_FOLDER [all] [50] [disturbed] [text] [bundled]

The folder holds `tables/`, `text/` and `reference/peer_scores.csv`. The peers were scored in the same
way: at most 5,000 rows, five stratified folds, natural log loss clipped at 1e-15. The exit status is 1
if a target is missed.
"""

import argparse
import operator
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesnb as bnb

METHODS = ("point", "posterior", "calibrated")
PEERS = ("sklearn_nb", "sklearn_nb_sigmoid", "khiops", "logistic", "forest")
TEXT_TARGETS = {"sms-spam": 0.052, "trec-questions": 0.67, "reuters-grain": 0.067}
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
BOUNDS = {"at most": operator.le, "at least": operator.ge}

Target = tuple[str, float, str, float]  # what is measured, its value, the kind of bound, the bound


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.sample(min(len(table), 5000), random_state=0)


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: read(path) for path in sorted((folder / "tables").glob("*.csv"))}


def cross_validate(
    table: pd.DataFrame, method: str, train_rows: int | None = None, families: dict | None = None
) -> pd.Series:
    """Log loss and accuracy, and for the calibrated method the coverage of its 90% sets."""
    scores, classes = [], sorted(table["class"].unique())
    for train, test in FOLDS.split(table, table["class"]):
        model = bnb.fit(
            table.iloc[train[:train_rows]], "class", method=method, classes=classes, families=families
        )
        new = table.iloc[test]
        proba = model.predict_proba(new)
        truth = np.arange(len(new)), proba.columns.get_indexer(new["class"])
        fold = {
            "log_loss": -np.log(proba.to_numpy()[truth].clip(1e-15)).mean(),
            "accuracy": (proba.to_numpy().argmax(1) == truth[1]).mean(),
        }
        if method == "calibrated":
            fold["coverage"] = model.predict_set(new, coverage=0.9, allow_empty=True).to_numpy()[truth].mean()
        scores.append(fold)
    return pd.DataFrame(scores).mean()


def each_method(tables: dict[str, pd.DataFrame], **options: object) -> pd.DataFrame:
    """A row for each table, and a column for each metric and method."""
    rows = {
        name: pd.concat({method: cross_validate(table, method, **options) for method in METHODS}).swaplevel()
        for name, table in tables.items()
    }
    return pd.DataFrame(rows).T.sort_index(axis=1, level=0, sort_remaining=False)


def show(title: str, table: pd.DataFrame) -> None:
    print(
        f"\n{title}\n{pd.concat([table, table.mean().to_frame('mean').T]).round(3).to_string()}", flush=True
    )


def beside_peers(folder: Path, train_rows: int | None) -> pd.DataFrame:
    peers = pd.read_csv(folder / "reference" / "peer_scores.csv", dtype={"train_rows": str})
    peers = peers[(peers.train_rows == str(train_rows or "all")) & peers.model.isin(PEERS)]
    theirs = peers.pivot(index="table", columns="model", values=["log_loss", "accuracy"])
    scores = each_method(read_tables(folder), train_rows=train_rows).join(theirs)
    for metric in ("log_loss", "accuracy", "coverage"):
        show(f"{metric}, trained on {train_rows or 'all'} rows", scores[metric])
    return scores


def all_rows(folder: Path) -> Iterator[Target]:
    scores = beside_peers(folder, None)
    loss, coverage = scores["log_loss"], scores["coverage"].calibrated.mean()
    yield "mean log loss", loss.calibrated.mean(), "at most", 0.355
    yield "mean accuracy", scores["accuracy"].calibrated.mean(), "at least", 0.85
    yield (
        "tables better than sigmoid scikit-learn",
        (loss.calibrated < loss.sklearn_nb_sigmoid).sum(),
        "at least",
        28,
    )
    yield "tables better than Khiops", (loss.calibrated < loss.khiops).sum(), "at least", 22
    yield "coverage of 90% sets", coverage, "at least", 0.89
    yield "coverage of 90% sets", coverage, "at most", 0.93


def few_rows(folder: Path) -> Iterator[Target]:
    yield (
        "mean log loss with 50 rows",
        beside_peers(folder, 50)["log_loss"].calibrated.mean(),
        "at most",
        0.61,
    )


def disturbed(folder: Path) -> Iterator[Target]:
    """The rise in log loss when a random column is copied ten times, or 50 columns of noise are added."""
    rng, rises = np.random.default_rng(0), {}
    for name, table in read_tables(folder).items():
        copied = table[rng.choice(table.columns.drop("class"))]
        additions = {
            "copies": pd.DataFrame(dict.fromkeys(range(10), copied)),
            "noise": pd.DataFrame(rng.normal(size=(len(table), 50)), table.index),
        }
        plain = {method: cross_validate(table, method).log_loss for method in METHODS[1:]}
        rises[name] = {
            (kind, method): cross_validate(table.join(more.add_prefix("added_")), method).log_loss / loss - 1
            for kind, more in additions.items()
            for method, loss in plain.items()
        }
    rise = pd.DataFrame(rises).T
    show("relative rise in log loss", rise)
    for kind in ("copies", "noise"):
        yield f"mean rise in log loss from {kind}", rise[kind].calibrated.mean(), "at most", 0.05


def text(folder: Path) -> Iterator[Target]:
    tables = {name: read(folder / "text" / f"{name}.csv") for name in TEXT_TARGETS}
    scores = each_method(tables, families={"text": bnb.Text()})
    show("texts", scores)
    for name, bound in TEXT_TARGETS.items():
        yield f"log loss on {name}", scores["log_loss"].calibrated[name], "at most", bound


def bundled(_: Path) -> Iterator[Target]:
    """scikit-learn's own tables, which played no part in choosing the recipe. They have no target."""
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
    show("log_loss on scikit-learn's tables", each_method(tables)["log_loss"].assign(logistic=theirs))
    yield from ()


PARTS = {"all": all_rows, "50": few_rows, "disturbed": disturbed, "text": text, "bundled": bundled}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help="the parts to run; by default, every one")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose among {', '.join(PARTS)}")
    warnings.simplefilter("ignore", UserWarning)  # small folds have unseen levels and classes of one row
    targets = [target for part in arguments.parts or PARTS for target in PARTS[part](arguments.folder)]
    met = [BOUNDS[kind](value, bound) for _, value, kind, bound in targets]
    print()
    for (name, value, kind, bound), ok in zip(targets, met, strict=True):
        print(f"{'met' if ok else 'MISSED':6} {name}: {value:.4g} ({kind} {bound})")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
