"""Scores over folds: their means and standard errors, and whether one method is better than another.

The two tests are those of Benavoli, Corani, Demšar and Zaffalon, "Time for a change", JMLR 2017.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bayesnb.data.labels import as_index
from bayesnb.evaluation.metrics import METRICS
from bayesnb.messages import check_number, check_whole, listing, quote

TEST_SHARE = "test_share"
# These follow all other columns, whose places programs may count on.
_LAST = ("roc_auc", "average_precision", "balanced_accuracy", TEST_SHARE)
_KEYS = ("method", "rows", "strength", "table", "fold")
_VERDICTS = ["p_better", "p_equal", "p_worse"]
_DRAWS = 50_000
_PRIOR_TABLES = 0.5  # the signed-rank test's prior is half a table on which the methods tie


def index_of(levels: Mapping[str, pd.Index]) -> pd.MultiIndex:
    """Levels in order of appearance keep the index sorted, so that it can be sliced."""
    codes, uniques = zip(*(level.factorize() for level in levels.values()), strict=True)
    return pd.MultiIndex(uniques, codes, names=list(levels))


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
    return in_column_order(means_over(by_fold.join(differences.add_suffix("_diff"))))


def in_column_order(table: pd.DataFrame) -> pd.DataFrame:
    return table[sorted(table, key=lambda name: name.removesuffix("_se") in _LAST)]


def paired_differences(
    scores: pd.DataFrame | Mapping[Any, pd.DataFrame],
    *,
    baseline: Any = None,
    metric: str = "log_loss",
    rope: float = 0.01,
    seed: int = 0,
) -> pd.DataFrame:
    """Each method's scores minus another's, and the probability that it is better, equal or worse.

    The result has a row for each (method, baseline), and for a curve each of its `rows` or `strength`. It
    gives each score's mean difference with its standard error, and then `p_better`, `p_equal` and `p_worse`.

    Args:
        scores: What `compare`, `learning_curve` or `prior_sensitivity` gives with `by_fold=True`: folds are
            paired, and judged by the Bayesian correlated t-test. Or `{table's name: what they give}`: each
            table's means are paired, and judged by the Bayesian signed-rank test.
        baseline: The method to set all others against. The default is every pair.
        metric: The score to judge by.
        rope: The region of practical equivalence: a difference in `metric` up to this counts as none.
        seed: Of the signed-rank test's draws.

    >>> scores = bnb.compare(iris, "species", methods=["zero_r", "point"], by_fold=True)
    >>> bnb.paired_differences(scores)[["accuracy", "accuracy_se", "p_better"]].round(2)
                     accuracy  accuracy_se  p_better
    method baseline
    point  zero_r        0.63         0.01       1.0
    """
    check_number("rope", rope, least=0)
    check_whole("seed", seed, least=0)
    table = _by_key(scores)
    if metric not in (metrics := [name for name in METRICS if name in table]):
        raise ValueError(f"metric is {quote(metric)}, which is not one of {listing(metrics, 10)}.")
    by_method = {name: own.droplevel("method") for name, own in table.groupby("method", sort=False)}
    differences = pd.concat(
        {pair: _minus(by_method, *pair, metrics) for pair in _pairs(list(by_method), baseline)},
        names=["method", "baseline"],
    )
    *keys, unit = differences.index.names

    def verdict(own: pd.DataFrame) -> np.ndarray:
        gains = METRICS[metric] * own[metric].dropna().to_numpy()
        if unit == "table":
            return signed_rank_test(gains, rope, seed)
        return correlated_t_test(gains, own[TEST_SHARE].mean() if TEST_SHARE in own else 1 / len(own), rope)

    result = means_over(differences, unit)
    result[_VERDICTS] = np.array([verdict(own) for _, own in differences.groupby(keys, sort=False)])
    return result


def _by_key(scores: Any) -> pd.DataFrame:
    """Scores by method, then by place on a curve, and last by what is paired: the fold, or the table."""
    if isinstance(scores, Mapping) and scores and all(isinstance(s, pd.DataFrame) for s in scores.values()):
        scores = pd.concat([own.reset_index().assign(table=k) for k, own in enumerate(scores.values())])
    flat = scores.reset_index() if isinstance(scores, pd.DataFrame) else pd.DataFrame()
    keys = [name for name in _KEYS if name in flat]
    if "method" not in keys or keys[-1] not in ("table", "fold"):
        raise ValueError(
            "paired_differences needs each fold's scores, or several tables'. "
            "Pass compare(..., by_fold=True), or {name: compare(...)}."
        )
    if flat.duplicated(keys).any():
        raise ValueError("Some fold is scored twice. For several tables, pass {name: its scores}.")
    table = flat.filter([*METRICS, TEST_SHARE]).set_axis(index_of({key: as_index(flat[key]) for key in keys}))
    if "table" not in keys:
        return table
    return table.filter(METRICS).groupby([key for key in keys if key != "fold"], sort=False).mean()


def _pairs(names: list[Any], baseline: Any) -> list[tuple[Any, Any]]:
    if baseline is not None and baseline not in names:
        raise ValueError(f"The baseline {quote(baseline)} is not among the methods. Use {listing(names)}.")
    if len(names) < 2:
        raise ValueError(f"A difference needs two methods, but there is only {listing(names)}. Add one.")
    if baseline is None:
        return [(later, earlier) for earlier, later in combinations(names, 2)]
    return [(name, baseline) for name in names if name != baseline]


def _minus(
    by_method: Mapping[Any, pd.DataFrame], name: Any, baseline: Any, metrics: list[str]
) -> pd.DataFrame:
    own, other = by_method[name], by_method[baseline].reindex(by_method[name].index)
    return (own[metrics] - other[metrics]).join(own.filter([TEST_SHARE]))


def correlated_t_test(gains: np.ndarray, test_share: float, rope: float) -> np.ndarray:
    """The probabilities that the mean gain is above, within and below ±rope.

    Folds overlap, so their gains are correlated. Nadeau and Bengio put that at the share of rows under test.
    """
    if len(gains) < 2 or test_share >= 1:
        return np.full(3, np.nan)
    scale = gains.std(ddof=1) * np.sqrt(1 / len(gains) + test_share / (1 - test_share))
    margins = np.array([gains.mean(), -gains.mean()]) - rope
    better, worse = stdtr(len(gains) - 1, margins / scale) if scale else np.heaviside(margins, 0.5)
    return np.array([better, max(1 - better - worse, 0), worse])


def signed_rank_test(gains: np.ndarray, rope: float, seed: int) -> np.ndarray:
    """The probabilities that the mean of two tables' gains is most often above, within or below ±rope.

    The gains' distribution has a Dirichlet process as its prior, so a draw of it is a weight for each table.
    """
    if not len(gains):
        return np.full(3, np.nan)
    weights = np.random.default_rng(seed).dirichlet([_PRIOR_TABLES, *np.ones(len(gains))], _DRAWS)
    midpoints = np.add.outer(np.r_[0, gains], np.r_[0, gains]) / 2
    above, below = np.heaviside(midpoints - rope, 0.5), np.heaviside(-midpoints - rope, 0.5)
    masses = np.array([(weights @ region * weights).sum(1) for region in (above, 1 - above - below, below)])
    wins = masses == masses.max(0)
    return (wins / wins.sum(0)).mean(1)
