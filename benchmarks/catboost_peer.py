"""Score CatBoost at its defaults on the folds of `benchmarks.quality`, into catboost_scores.csv.

    pip install catboost    # a peer for this benchmark alone
    python benchmarks/catboost_peer.py DATA_FOLDER

A table and size that the file already holds is skipped, so an interrupted run can be resumed.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.model_selection import StratifiedKFold

SCORES = Path(__file__).with_name("catboost_scores.csv")
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.sample(min(len(table), 5000), random_state=0)


def cross_validate(table: pd.DataFrame, train_rows: int | None, threads: int) -> tuple[float, float]:
    """Log loss and accuracy. A class that the training rows lack gets no probability, like a forest's."""
    x, (y, classes) = table.drop(columns="class"), pd.factorize(table["class"], sort=True)
    nominal = list(x.select_dtypes(exclude="number"))
    x[nominal] = x[nominal].astype(object).fillna("(missing)").astype(str)
    scores = []
    for train, test in FOLDS.split(x, table["class"]):
        model = CatBoostClassifier(
            cat_features=nominal, thread_count=threads, allow_writing_files=False, verbose=False
        ).fit(x.iloc[train[:train_rows]], y[train[:train_rows]])
        proba = np.zeros((len(test), len(classes)))
        proba[:, model.classes_] = model.predict_proba(x.iloc[test], thread_count=threads)
        truth = proba[np.arange(len(test)), y[test]]
        scores.append((-np.log(truth.clip(1e-15)).mean(), (proba.argmax(1) == y[test]).mean()))
    return tuple(np.mean(scores, axis=0).round(5))


def effort(table: pd.DataFrame, size: str) -> float:
    """Roughly, so that quick tables go first. Each nominal column makes features for every class."""
    classes, nominal = (
        table["class"].nunique() - 1,
        (table.select_dtypes(exclude="number").nunique() > 2).sum(),
    )
    return (2000 + len(table) * (size == "all")) * classes * (table.shape[1] + 3 * nominal * classes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=-1)
    arguments = parser.parse_args()
    tables = {path.stem: read(path) for path in (arguments.folder / "tables").glob("*.csv")}
    if not SCORES.exists():
        SCORES.write_text("table,train_rows,model,log_loss,accuracy\n")
    done = {tuple(line.split(",")[:2]) for line in SCORES.read_text().splitlines()}
    for name, size in sorted(product(tables, ("50", "all")), key=lambda job: effort(tables[job[0]], job[1])):
        if (name, size) not in done:
            scores = cross_validate(tables[name], None if size == "all" else 50, arguments.threads)
            with SCORES.open("a") as file:
                print(name, size, "catboost", *scores, sep=",", file=file)


if __name__ == "__main__":
    main()
