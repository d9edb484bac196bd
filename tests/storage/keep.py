"""Run `python -m tests.storage.keep` once for each new format, and commit the folder that it makes."""

import json
from pathlib import Path

import pandas as pd

from bayesnb import Calibrated
from bayesnb.storage.migrations import VERSION
from tests.storage.examples import RECIPES, TABLE, fitted


def answers(model, rows):
    """What a saved model must go on saying."""
    found = {"classes": model.classes.tolist(), "joint": model.predict_joint_log_proba(rows).values.tolist()}
    if isinstance(model.method, Calibrated):
        found["sets"] = model.predict_set(rows, 0.8).values.tolist()
    return found


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{VERSION}"
    folder.mkdir()  # the files of an existing format are never written again
    TABLE[3::4].drop(columns=["w", "y"]).to_csv(folder / "rows.csv", index=False)
    for name in RECIPES:
        fitted(name).save(folder / f"{name}.bnb", least_rows=1)
        expected = answers(fitted(name), pd.read_csv(folder / "rows.csv"))
        (folder / f"{name}.json").write_text(json.dumps(expected, allow_nan=False) + "\n")
