"""What the families for awkward columns gain, and how well `impute` fills gaps.

    python -m benchmarks.columns DATA_FOLDER

The folder holds `tables/`. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnb as bnb
from benchmarks.quality import FOLDS, read, read_tables, show

HIDDEN = 0.2  # the share of the test rows' cells that are to be filled


def capital_gain(folder: Path) -> pd.Series:
    """Cross-validated log loss on that one column of the census table."""
    table = read(folder / "tables" / "adult.csv")[["capital-gain", "class"]]
    methods = {"zero_r": "zero_r"} | {
        f"{type(family).__name__}, {method}": {"method": method, "families": family}
        for family in (bnb.Gaussian(), bnb.Hurdle(bnb.LogNormal()))
        for method in ("point", "posterior")
    }
    return bnb.compare(table, "class", methods=methods, folds=FOLDS).log_loss


def filling_errors(table: pd.DataFrame, method: str) -> pd.Series:
    """The mean error in hidden cells of unlabelled test rows, by `impute` and by the column alone.

    A level's error is 0 or 1, and a number's is its squared error over the column's variance.
    """
    rng, errors = np.random.default_rng(0), []
    features = table.drop(columns="class")
    numbers = features.select_dtypes("number").astype(float)
    features = features.assign(**numbers)
    for train, test in FOLDS.split(table, table["class"]):
        known, truth = features.iloc[train], features.iloc[test]
        hidden = truth.notna() & (rng.random(truth.shape) < HIDDEN) & (known.nunique() > 1)
        usual = known.mode().iloc[0].to_dict() | known[numbers.columns].mean().to_dict()
        model = bnb.fit(known, table["class"].iloc[train], method=method)
        fills = {"impute": model.impute(truth.mask(hidden)), "mean or mode": truth.mask(hidden).fillna(usual)}
        for name, filled in fills.items():
            wrong = (filled != truth).astype(float)
            wrong = wrong.assign(**(filled[numbers.columns] - truth[numbers.columns]) ** 2 / numbers.var())
            errors.append((name, wrong.to_numpy()[hidden.to_numpy()].mean()))
    return pd.DataFrame(errors).groupby(0)[1].mean()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", bnb.BayesNBWarning)
    loss, tables = capital_gain(folder), read_tables(folder)
    print(f"Log loss on capital gain alone\n{loss.round(3).to_string()}")
    met = [loss.filter(like="Hurdle").max() < loss.zero_r]
    for method in ("posterior", "calibrated"):
        errors = pd.DataFrame({name: filling_errors(table, method) for name, table in tables.items()}).T
        show(f"Error in filled cells, {method}", errors)
        better = (errors["impute"] < errors["mean or mode"]).sum()
        print(f"impute is better on {better} of {len(errors)} tables; the target is 25.")
        met.append(better >= 25)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
