"""Calibrated weights that go on learning, beside one fit of all the rows.

    python -m benchmarks.streams DATA_FOLDER

A model begins on 40 rows, and gets up to 1,500 more by `update`, a hundred at a time.
"""

import sys
import warnings
from pathlib import Path

import pandas as pd

import bayesnb as bnb
from benchmarks.quality import read, show

TABLES = ("adult", "car", "hypothyroid", "kr-vs-kp", "segment", "sick", "spambase", "splice", "yeast")


def log_losses(table: pd.DataFrame) -> dict[str, float]:
    size, classes = min(1540, len(table) - 300), sorted(table["class"].unique())
    train, new = table[:size], table[size : size + 1500]
    begun, whole = (
        bnb.fit(rows, "class", method="calibrated", classes=classes) for rows in (train[:40], train)
    )
    updated = begun
    for start in range(40, size, 100):
        updated = updated.update(train[start : start + 100], "class")
    truth = range(len(new)), whole.classes.get_indexer(new["class"])
    models = {"40 rows": begun, "updated": updated, "one fit": whole}
    return {name: -model.predict_log_proba(new).to_numpy()[truth].mean() for name, model in models.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", bnb.BayesNBWarning)  # of levels that the first rows lack
    folder = Path(sys.argv[1]) / "tables"
    show("log loss", pd.DataFrame({name: log_losses(read(folder / f"{name}.csv")) for name in TABLES}).T)
