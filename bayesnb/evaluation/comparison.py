"""Methods side by side, on the same folds."""

from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import as_index
from bayesnb.evaluation.contenders import read_methods
from bayesnb.evaluation.experiment import EachWarningOnce, Experiment
from bayesnb.evaluation.folds import Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.evaluation.tables import index_of, score_folds, summarise


def compare(
    data: Any,
    target: Any,
    *,
    methods: Any = None,
    folds: Any = 5,
    groups: Any = None,
    repeats: int = 1,
    shuffle: bool = True,
    seed: int = 0,
    by_fold: bool = False,
    ties: str = "first",
    families: Any = None,
    class_prior: Any = None,
    classes: Any = None,
    sample_weight: Any = None,
    missing: str = "ignore",
) -> pd.DataFrame:
    """Cross-validate methods on the same folds, and give a row of scores for each.

    The scores are `accuracy`, `log_loss` (natural, with probabilities clipped at 1e-15), `brier` (summed
    over classes), `ece` (of the top label, in 10 equal bins), `roc_auc`, `average_precision` and
    `balanced_accuracy`. Each is weighted within a fold and averaged over folds, with `<score>_se` beside it:
    sd / √folds, counting the folds of one repeat only. `log_loss_diff` and `accuracy_diff`, also with `_se`,
    are paired differences from the method of lowest log loss.

    Args:
        methods: A list, or `{name: method}`. A method is what `fit` takes as one, a dict of `fit`'s
            arguments, a scikit-learn classifier, or "zero_r", which gives every row the training rows' class
            frequencies. The default is "zero_r", "point", "posterior" and "calibrated"; "all" adds any other
            method that has a closed form.
        folds: How many, a scikit-learn splitter, or a list of (train, test) positions. One fold tests on the
            training rows.
        groups: A value for each row, or the name of their column, which is then no feature. No fold trains
            and tests on rows of the same group.
        repeats: How many times to draw the folds.
        shuffle: Whether folds are stratified and drawn with `seed`, or are contiguous blocks.
        by_fold: Give the scores for each (method, fold) instead, with the fold's `test_share` of the rows.
        ties: "first" or "last", as in `Model.predict`.

    The other arguments are those of `fit`. Every fold declares all classes.

    >>> bnb.compare(iris, "species", methods=["zero_r", "point"])[["accuracy", "log_loss"]].round(2)
            accuracy  log_loss
    method
    zero_r      0.33      1.10
    point       0.96      0.13
    """
    chosen = read_methods(methods)
    folding = Folding(folds, shuffle, seed, repeats)
    run = Experiment.of(
        data, target, chosen, folding, groups, ties, families, class_prior, classes, sample_weight, missing
    )
    with EachWarningOnce():
        table = score_folds(run, run.predictions())
    return table if by_fold else summarise(table)


def held_out_predictions(
    data: Any,
    target: Any,
    *,
    methods: Any = None,
    folds: Any = 5,
    groups: Any = None,
    repeats: int = 1,
    shuffle: bool = True,
    seed: int = 0,
    ties: str = "first",
    families: Any = None,
    class_prior: Any = None,
    classes: Any = None,
    sample_weight: Any = None,
    missing: str = "ignore",
) -> pd.DataFrame:
    """The predictions that `compare` scores, given the same arguments.

    There is a row for each (method, fold, row), the last by the data's index. The columns are the true
    `label`, the `prediction`, the row's `weight`, and `proba` with a column for each class.

    >>> held_out = bnb.held_out_predictions(iris, "species", methods=["point"]).loc["point"]
    >>> int((held_out.prediction != held_out.label).sum())
    6
    >>> held_out.proba.columns.tolist()
    ['setosa', 'versicolor', 'virginica']
    """
    chosen = read_methods(methods)
    folding = Folding(folds, shuffle, seed, repeats)
    run = Experiment.of(
        data, target, chosen, folding, groups, ties, families, class_prior, classes, sample_weight, missing
    )
    with EachWarningOnce():
        by_fold = list(run.predictions())
    own = Predictions.joined([fold[name] for name in chosen for fold in by_fold])
    del by_fold  # before the table makes a third copy of rows x classes numbers
    tests, labels = [fold.test for fold in run.folds] * len(chosen), as_index(run.training.classes)
    name, number = np.divmod(np.repeat(np.arange(len(tests)), list(map(len, tests))), len(run.folds))
    rows = run.training.table.index.to_flat_index()[np.concatenate(tests)]
    columns = {
        ("label", ""): labels[own.y],
        ("prediction", ""): labels[own.predicted],
        ("weight", ""): own.weight,
    }
    columns |= {("proba", label): proba for label, proba in zip(labels, own.proba.T, strict=True)}
    index = index_of({"method": as_index(chosen)[name], "fold": pd.Index(number), "row": rows})
    return pd.DataFrame(columns, index)
