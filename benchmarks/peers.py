"""Score boosted peers on the folds of `benchmarks.quality`, into peer_scores.csv.

    pip install catboost interpret-core    # peers for this benchmark alone
    python benchmarks/peers.py DATA_FOLDER [--models NAME ...] [--sizes 50 all]

A score that the file already holds is skipped, so an interrupted run can be resumed.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.model_selection import StratifiedKFold

SCORES = Path(__file__).with_name("peer_scores.csv")
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
BAGS, PATIENCE = 5, 50


def boosted(x: pd.DataFrame, threads: int, **options: object) -> CatBoostClassifier:
    nominal = list(x.select_dtypes(exclude="number"))
    return CatBoostClassifier(
        cat_features=nominal, thread_count=threads, allow_writing_files=False, verbose=False, **options
    )


def catboost(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, threads: int) -> np.ndarray:
    """At its defaults."""
    return boosted(x, threads).fit(x, y).predict_proba(new, thread_count=threads)


def catboost_bagged(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, threads: int) -> np.ndarray:
    """The mean of five models, each stopped early on the fifth of the rows that it lacks."""
    bag, classes = np.argsort(y, kind="stable").argsort() % BAGS, np.unique(y).tolist()
    options = {"learning_rate": 0.05, "early_stopping_rounds": PATIENCE, "class_names": classes}
    options["loss_function"] = "MultiClass" if len(classes) > 2 else "Logloss"
    models = (
        boosted(x, threads, **options).fit(x[~out], y[~out], eval_set=(x[out], y[out]))
        for out in np.arange(BAGS)[:, None] == bag
    )
    return np.mean([model.predict_proba(new, thread_count=threads) for model in models], axis=0)


def ebm(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, threads: int) -> np.ndarray:
    """InterpretML's explainable boosting machine, whose defaults bag it and stop it early."""
    return ExplainableBoostingClassifier(n_jobs=threads).fit(x, y).predict_proba(new)


MODELS = {model.__name__: model for model in (catboost, catboost_bagged, ebm)}


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.sample(min(len(table), 5000), random_state=0)


def cross_validate(table: pd.DataFrame, model: str, size: str, threads: int) -> tuple[float, float]:
    """Log loss and accuracy.

    A class that the training rows lack gets no probability from plain CatBoost, as from a forest. The peers
    that stand for careful use give it that of one more row.
    """
    x, (y, classes) = table.drop(columns="class"), pd.factorize(table["class"], sort=True)
    nominal = list(x.select_dtypes(exclude="number"))
    x[nominal] = x[nominal].astype(object).fillna("(missing)").astype(str)
    scores = []
    for train, test in FOLDS.split(x, table["class"]):
        rows = train if size == "all" else train[: int(size)]
        proba = np.full((len(test), len(classes)), 0 if model == "catboost" else 1 / len(rows), float)
        proba[:, np.unique(y[rows])] = MODELS[model](x.iloc[rows], y[rows], x.iloc[test], threads)
        truth = proba[np.arange(len(test)), y[test]] / proba.sum(1)
        scores.append((-np.log(truth.clip(1e-15)).mean(), (proba.argmax(1) == y[test]).mean()))
    return tuple(np.mean(scores, axis=0).round(5))


def effort(table: pd.DataFrame, size: str) -> float:
    """Roughly, so that quick tables go first. Each nominal column makes features for every class."""
    classes, nominal = (
        table["class"].nunique() - 1,
        (table.select_dtypes(exclude="number").nunique() > 2).sum(),
    )
    return (200 + len(table) * (size == "all")) * classes * (table.shape[1] + 3 * nominal * classes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sizes", nargs="+", choices=("50", "all"), default=["50", "all"])
    parser.add_argument("--threads", type=int, default=-1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # small folds have classes of one row
    tables = {path.stem: read(path) for path in (arguments.folder / "tables").glob("*.csv")}
    if not SCORES.exists():
        SCORES.write_text("table,train_rows,model,log_loss,accuracy\n")
    done = {tuple(line.split(",")[:3]) for line in SCORES.read_text().splitlines()}
    jobs = product(tables, arguments.sizes, arguments.models)
    for name, size, model in sorted(jobs, key=lambda job: effort(tables[job[0]], job[1])):
        if (name, size, model) not in done:
            scores = cross_validate(tables[name], model, size, arguments.threads)
            with SCORES.open("a") as file:
                print(name, size, model, *scores, sep=",", file=file)


if __name__ == "__main__":
    main()
