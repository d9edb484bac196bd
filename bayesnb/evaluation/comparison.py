"""Methods side by side, on the same folds."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from bayesnb.data.labels import as_index
from bayesnb.evaluation.experiment import ZERO_R, EachWarningOnce, Experiment, read_methods
from bayesnb.evaluation.metrics import METRICS, Predictions, over_folds
from bayesnb.messages import listing, quote

DEFAULT_METHODS = (ZERO_R, "point", "posterior", "calibrated")


def compare(
    data: Any,
    target: Any,
    *,
    methods: Any = None,
    folds: int = 5,
    shuffle: bool = True,
    seed: int = 0,
    by_fold: bool = False,
    ties: str = "first",
    families: Any = None,
    class_prior: Any = None,
    classes: Any = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Cross-validate methods on the same folds, and give a row of scores for each.

    The scores are `accuracy`, `log_loss` (natural, with probabilities clipped at 1e-15), `brier` (summed
    over classes) and `ece` (of the top label, in 10 equal bins). Each is weighted within a fold and averaged
    over folds, with `<score>_se` = sd / √folds beside it. `log_loss_diff` and `accuracy_diff`, also with
    `_se`, are paired differences from the method of lowest log loss.

    Args:
        methods: A list of names or methods, or `{name: method}`. The default is "zero_r", which gives every
            row the training rows' class frequencies, "point", "posterior" and "calibrated".
        folds: How many. One fold tests on the training rows.
        shuffle: Whether folds are stratified and drawn with `seed`, or are contiguous blocks.
        by_fold: Give the four scores for each (method, fold) instead.
        ties: "first" or "last", as in `Model.predict`.

    The other arguments are those of `fit`. Every fold declares all classes.

    >>> bnb.compare(iris, "species", methods=["zero_r", "point"])[["accuracy", "log_loss"]].round(2)
            accuracy  log_loss
    method
    zero_r      0.33      1.10
    point       0.96      0.13
    """
    chosen = read_methods(methods, DEFAULT_METHODS)
    run = Experiment.of(
        data, target, folds, shuffle, seed, ties, families, class_prior, classes, sample_weight
    )
    with EachWarningOnce():
        table = score_folds(run.predictions(chosen))
    return table if by_fold else summarise(table)


def score_folds(predictions: Iterable[Mapping[Any, Predictions]]) -> pd.DataFrame:
    """The scores of each (method, fold)."""
    scores = [{(name,): own.scores() for name, own in fold.items()} for fold in predictions]
    return fold_table(scores, ["method"])


def fold_table(
    scores: Sequence[Mapping[tuple[Any, ...], dict[str, float]]], names: list[str]
) -> pd.DataFrame:
    """One table from each fold's scores by key. `names` are those of the keys' parts."""
    rows = {(*key, fold): own[key] for key in scores[0] for fold, own in enumerate(scores)}
    levels = [as_index(level) for level in zip(*rows, strict=True)]
    # Levels in order of appearance keep the index sorted, so that it can be sliced.
    codes, uniques = zip(*(level.factorize() for level in levels), strict=True)
    return pd.DataFrame(rows.values(), pd.MultiIndex(uniques, codes, names=[*names, "fold"]))


def summarise(by_fold: pd.DataFrame) -> pd.DataFrame:
    """Means with their standard errors, and the differences from the method of lowest log loss."""
    means = over_folds(by_fold)
    paired = by_fold[["log_loss", "accuracy"]]
    differences = paired - paired.xs(means.log_loss.idxmin(), level="method").reindex(
        paired.index, level="fold"
    )
    return means.join(over_folds(differences.add_suffix("_diff")))


def paired_differences(scores: pd.DataFrame, *, baseline: Any = None) -> pd.DataFrame:
    """Each method's scores minus another's, fold by fold, as means with their standard errors.

    `scores` is what `compare(..., by_fold=True)` gives. The result has a row for each (method, baseline):
    every pair, or every method against the `baseline` named. Pairing takes out what the folds' own difficulty
    adds to both scores. Folds share training rows, so the errors are somewhat too small all the same.

    >>> scores = bnb.compare(iris, "species", methods=["zero_r", "point"], by_fold=True)
    >>> bnb.paired_differences(scores)[["accuracy", "accuracy_se"]].round(2)
                     accuracy  accuracy_se
    method baseline
    point  zero_r        0.63         0.01
    """
    if not isinstance(scores, pd.DataFrame) or scores.index.names != ["method", "fold"]:
        raise ValueError("paired_differences needs each fold's scores. Pass compare(..., by_fold=True).")
    by_method = {name: own.droplevel("method") for name, own in scores.groupby("method", sort=False)}
    if baseline is not None and baseline not in by_method:
        raise ValueError(
            f"The baseline {quote(baseline)} is not among the methods. Use {listing(by_method)}."
        )
    if len(by_method) < 2:
        raise ValueError(f"A difference needs two methods, but there is only {listing(by_method)}. Add one.")
    pairs = [(later, earlier) for earlier, later in combinations(by_method, 2)]
    if baseline is not None:
        pairs = [(name, baseline) for name in by_method if name != baseline]
    differences = {pair: (by_method[pair[0]] - by_method[pair[1]]).filter(METRICS) for pair in pairs}
    return over_folds(pd.concat(differences, names=["method", "baseline"]))
