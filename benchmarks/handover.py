"""Scorecards, SQL, drift, the next question and monotone bins, on the public tables.

    python -m benchmarks.handover DATA_FOLDER [scorecard] [sql] [drift] [questions] [monotone]

Each table, of at most 5,000 rows, is split in halves at random. The exit status is 1 if a target is missed.
"""

import argparse
import sqlite3
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import bayesnb as bnb
from benchmarks.quality import BOUNDS, Target, read_tables

QUESTIONS, ASKED_ROWS = 3, 500
TABLES: dict[str, pd.DataFrame] = {}


@cache
def halves(name: str, method: str, seed: int = 0) -> tuple[bnb.Model, pd.DataFrame, pd.Series]:
    """A fit on one half, and the other's cells and labels."""
    table = TABLES[name].sample(frac=1, random_state=seed).reset_index(drop=True)
    train, new = table[::2], table[1::2].reset_index(drop=True)
    model = bnb.fit(train, "class", method=method, classes=sorted(table["class"].unique()))
    return model, new[list(model.schema)], new["class"]


def loss(model: bnb.Model, rows: pd.DataFrame, y: pd.Series) -> float:
    return log_loss(y, model.predict_proba(rows), labels=model.classes)


def points_of(card: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """As a clerk would add them up."""
    total = np.full(len(rows), card.points[0])
    for name, lines in card[1:].groupby("column"):
        x, steps = rows[name], lines[:-1]
        if steps.lower.notna().all():
            points = steps.points.to_numpy()[np.searchsorted(steps.lower, x, "right") - 1]
        else:
            points = x.map(dict(zip(steps.step, steps.points, strict=True))).fillna(0).to_numpy(int)
        total += np.where(x.isna(), lines.points.iloc[-1], points)
    return total


def scorecard() -> Iterator[Target]:
    found = {}
    for name in (name for name, table in TABLES.items() if table["class"].nunique() == 2):
        model, new, y = halves(name, "calibrated")
        card = model.scorecard()
        proba = 1 / (1 + 2 ** ((600 - points_of(card, new)) / 20) / 50)
        found[name] = {
            "columns": new.shape[1],
            "lines": len(card),
            "stated": card.attrs["rounding"]["mean"],
            "real": abs(proba - model.predict_proba(new).iloc[:, 1]).mean(),
            "cost": log_loss(y, proba) - loss(model, new, y),
        }
    table = pd.DataFrame(found).T
    print(table.round(4), table.mean().round(4), sep="\n")
    yield "lines for 13 columns", table.lines[table["columns"] == 13].max(), "below", 150


def sql() -> Iterator[Target]:
    gaps = {}
    for name, method in ((name, method) for name in TABLES for method in ("point", "calibrated")):
        model, new, _ = halves(name, method)
        with closing(sqlite3.connect(":memory:")) as database:
            new.to_sql("new", database)
            proba = pd.read_sql(model.to_sql("new"), database).to_numpy()
        gaps[name, method] = abs(proba - model.predict_proba(new).to_numpy()).max()
    yield "largest gap between SQLite and predict_proba, in 1e-9", max(gaps.values()) * 1e9, "at most", 1


def disturbed(column: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    if column.notna().any():
        yield "emptied", column.where(column.isna())
        if column.dtype.kind not in "iuf":
            yield "recoded", column.map("new {}".format, na_action="ignore")
        elif column.abs().max() > 0:
            yield "divided by 12", column / 12


def drift() -> Iterator[Target]:
    for method, splits, most_columns in (("point", 5, None), ("calibrated", 1, 3)):
        alarms, balances, tried, missed, others = [], 0, Counter(), [], 0
        for name, seed in ((name, seed) for name in TABLES for seed in range(splits)):
            model, new, _ = halves(name, method, seed)
            found = model.drift(new)
            alarms += [(name, found.index[found.drifted].tolist())] * bool(found.drifted.any())
            balances += found.attrs["class_balance"] is not None
        shifted = Counter()
        for name in TABLES:
            model, new, y = halves(name, method)
            for column in np.random.default_rng(0).permutation(new.columns)[:most_columns]:
                for change, cells in disturbed(new[column]):
                    found = model.drift(new.assign(**{column: cells})).drifted
                    tried[change] += 1
                    missed += [] if found[column] else [(name, str(column), change, int(cells.count()))]
                    others += found.drop(column).any()
            # Four in five rows of the commonest class go.
            found = model.drift(new[(y != y.mode()[0]) | (new.index % 5 == 0)])
            shifted.update(drifted=int(found.drifted.any()), told=int(bool(found.attrs["class_balance"])))
        print(f"{method}: false alarms {alarms}, and {balances} of a new balance, in {splits * len(TABLES)}")
        print(f"  disturbed {dict(tried)}; missed {missed}; another column named too in {others}")
        print(f"  of {len(TABLES)} tables with a new balance and no labels: {dict(shifted)}")
        yield f"{method}: tables with a false alarm", len(alarms) / splits / len(TABLES), "at most", 0.05
        yield f"{method}: disturbed columns missed", len(missed), "at most", 0


def questions() -> Iterator[Target]:
    found, rng = {}, np.random.default_rng(0)
    for name in TABLES:
        model, new, y = halves(name, "calibrated")
        best = model.importance(new).index[:QUESTIONS]
        new, y = new[:ASKED_ROWS], y[:ASKED_ROWS]
        asked = np.zeros(new.shape, bool)
        for _ in range(QUESTIONS):  # a cell that turns out to be missing has used its question up
            values = model.value_of_information(new.where(asked)).to_numpy()
            asked[np.arange(len(new)), np.where(asked, -1, values).argmax(1)] = True
        at_random = rng.random((5, *new.shape)).argsort(2) < QUESTIONS
        found[name] = {
            "chosen": loss(model, new.where(asked), y),
            "random": np.mean([loss(model, new.where(own), y) for own in at_random]),
            "important": loss(model, new.where(np.tile(new.columns.isin(best), (len(new), 1))), y),
        }
    table = pd.DataFrame(found).T
    print(table.round(3), table.mean().round(3), sep="\n")
    yield "tables on which chosen cells beat random ones", (table.chosen < table.random).sum(), "at least", 25
    yield "and beat the most important columns", (table.chosen < table.important).sum(), "at least", 16


def monotone() -> Iterator[Target]:
    """Four independent columns, whose log odds are a line, a step, a hinge and a falling wave."""
    costs = {}
    for size, method in (
        (size, method) for size in (200, 2000, 20_000) for method in ("point", "calibrated")
    ):
        each = []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            x = rng.normal(size=(size + 20_000, 4))
            odds = x[:, 0] + (x[:, 1] > 0.5) + x[:, 2].clip(0) - np.tanh(2 * x[:, 3]) - 0.7
            y = rng.logistic(size=len(x)) < odds
            free, kept = (
                loss(bnb.fit(x[:size], y[:size], method=method, families=family), x[size:], y[size:])
                for family in (bnb.Binned(), bnb.Binned(monotone=True))
            )
            each.append(kept - free)
        costs[size, method] = np.mean(each)
    print(pd.Series(costs).unstack().round(4))
    yield "greatest cost of monotone bins", max(costs.values()), "below", 0.01


def main() -> None:
    parts = {own.__name__: own for own in (scorecard, sql, drift, questions, monotone)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options, failed = parser.parse_args(), False
    warnings.simplefilter("ignore", bnb.BayesNBWarning)
    TABLES.update(read_tables(options.folder))
    for what, value, kind, bound in (target for name in options.parts for target in parts[name]()):
        met = BOUNDS[kind](value, bound)
        print(f"{what}: {value:.4g}, {kind} {bound}{'' if met else ': MISSED'}", flush=True)
        failed |= not met
    sys.exit(failed)


if __name__ == "__main__":
    main()
