"""Scores as tables: for each fold, and as means with their standard errors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import as_index
from bayesnb.evaluation.experiment import Experiment
from bayesnb.evaluation.metrics import Predictions

TEST_SHARE = "test_share"
# These follow all other columns, whose places programs may count on.
_LAST = ("roc_auc", "average_precision", "balanced_accuracy", TEST_SHARE)


def index_of(levels: Mapping[str, pd.Index]) -> pd.MultiIndex:
    """Levels in order of appearance keep the index sorted, so that it can be sliced."""
    codes, uniques = zip(*(level.factorize() for level in levels.values()), strict=True)
    return pd.MultiIndex(uniques, codes, names=list(levels))


def score_folds(run: Experiment, predictions: Iterable[Mapping[Any, Predictions]]) -> pd.DataFrame:
    """The scores of each (method, fold)."""
    scores = [{(name,): own.scores() for name, own in fold.items()} for fold in predictions]
    return fold_table(run, scores, ["method"])


def fold_table(
    run: Experiment, scores: Sequence[Mapping[tuple[Any, ...], dict[str, float]]], names: list[str]
) -> pd.DataFrame:
    """One table from each fold's scores by key. `names` are those of the keys' parts."""
    shares = np.array([len(fold.test) for fold in run.folds]) / len(run.labelled)
    rows = {
        (*key, fold): own[key] | {TEST_SHARE: shares[fold]}
        for key in scores[0]
        for fold, own in enumerate(scores)
    }
    levels = dict(zip([*names, "fold"], map(as_index, zip(*rows, strict=True)), strict=True))
    return _in_order(pd.DataFrame(rows.values(), index_of(levels)))


def means_over(table: pd.DataFrame, level: str = "fold") -> pd.DataFrame:
    """Each score's mean over a level of the index, with its standard error `<score>_se` beside it.

    Testing the same rows again brings no new rows, so the error is that of a single pass over the table.
    """
    groups = table.groupby([name for name in table.index.names if name != level], sort=False)
    scores = [name for name in table if name != TEST_SHARE]
    passes = groups[TEST_SHARE].sum().round(9).clip(lower=1) if TEST_SHARE in table else 1
    both = groups[scores].mean().join(groups[scores].sem().mul(passes**0.5, axis=0).add_suffix("_se"))
    return both[[name + suffix for name in scores for suffix in ("", "_se")]]


def summarise(by_fold: pd.DataFrame) -> pd.DataFrame:
    """Means with their standard errors, and the differences from the method of lowest log loss."""
    paired = by_fold[["log_loss", "accuracy"]]
    best = paired.log_loss.groupby("method", sort=False).mean().idxmin()
    differences = paired - paired.xs(best, level="method").reindex(paired.index, level="fold")
    return _in_order(means_over(by_fold.join(differences.add_suffix("_diff"))))


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    return table[sorted(table, key=lambda name: name.removesuffix("_se") in _LAST)]
