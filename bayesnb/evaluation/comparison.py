"""Methods on the same folds: side by side, against training size, and against prior strength."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import as_index
from bayesnb.evaluation.cross_validation import CrossValidation, EachWarningOnce
from bayesnb.evaluation.differences import index_of, means_over, summarise
from bayesnb.evaluation.estimators import ALL, Classifier, Estimator, NaiveBayes, Split, ZeroR, read_methods
from bayesnb.evaluation.folds import Fold, Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.messages import check_number, quote
from bayesnb.methods import NUTS, SVI, Point, Posterior


def compare(
    data: Any,
    target: Any,
    *,
    methods: Any = None,
    folds: Any = 5,
    groups: Any = None,
    strata: Any = None,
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
        strata: As in `fit`; the default methods then lack "point". The scores are for new rows of known
            strata, or for new strata if `groups` names the same column, which then stays in the table.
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
    chosen = read_methods(methods, strata=strata)
    folding = Folding(folds, shuffle, seed, repeats)
    run = CrossValidation.of(
        data,
        target,
        chosen,
        folding,
        groups,
        ties,
        families,
        class_prior,
        classes,
        sample_weight,
        missing,
        strata,
    )
    with EachWarningOnce():
        table = run.scores(run.predictions())
    return table if by_fold else summarise(table)


def held_out_predictions(
    data: Any,
    target: Any,
    *,
    methods: Any = None,
    folds: Any = 5,
    groups: Any = None,
    strata: Any = None,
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
    chosen = read_methods(methods, strata=strata)
    folding = Folding(folds, shuffle, seed, repeats)
    run = CrossValidation.of(
        data,
        target,
        chosen,
        folding,
        groups,
        ties,
        families,
        class_prior,
        classes,
        sample_weight,
        missing,
        strata,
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


def learning_curve(
    data: Any,
    target: Any,
    *,
    sizes: Iterable[float] | None = None,
    methods: Any = None,
    folds: Any = 5,
    groups: Any = None,
    strata: Any = None,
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
    """`compare`'s scores for each `method` and number of training `rows`, as a tidy table.

    `sizes` are numbers of rows, or floats up to 1.0 for shares of a fold's training rows; the default is six,
    evenly spaced in their logarithm. Each fold keeps its test rows, and trains on the first so many of its
    other rows: in random order, or without `shuffle` in the table's. The other arguments are `compare`'s.

    >>> curve = bnb.learning_curve(iris, "species", sizes=[10, 100], methods=["posterior"])
    >>> curve[["method", "rows", "accuracy"]].round(1)
          method  rows  accuracy
    0  posterior    10       0.8
    1  posterior   100       0.9
    """
    chosen = read_methods(methods, strata=strata)
    folding = Folding(folds, shuffle, seed, repeats)
    run = CrossValidation.of(
        data,
        target,
        chosen,
        folding,
        groups,
        ties,
        families,
        class_prior,
        classes,
        sample_weight,
        missing,
        strata,
    )
    counts = _read_sizes(sizes, min(len(fold.train) for fold in run.folds))
    rng, scores = np.random.default_rng(seed), []
    with EachWarningOnce():
        for train, test in run.folds:
            order = rng.permutation(train) if shuffle else train
            own: dict[tuple[Any, int], dict[str, float]] = {}
            for size in counts:
                split = run.split(Fold(order[:size], test))
                own |= {(name, size): run.predict(method, split).scores() for name, method in chosen.items()}
            scores.append({(name, size): own[name, size] for name in chosen for size in counts})
    return _tidy(run.tabulate(scores, ["method", "rows"]), by_fold)


def _read_sizes(sizes: Any, most: int) -> list[int]:
    if sizes is None:
        return np.unique(np.geomspace(min(10, (most + 1) // 2), most, 6).round().astype(int)).tolist()
    counts = set()
    for size in _positive_numbers("sizes", sizes):
        whole = isinstance(size, numbers.Integral) or (size > 1 and size % 1 == 0)
        if size > (most if whole else 1):
            raise ValueError(
                f"sizes has {quote(size)}, but a fold trains on {most:,} rows. "
                "Give whole numbers up to that, or shares up to 1.0."
            )
        counts.add(int(size) if whole else max(round(size * most), 1))
    return sorted(counts)


def prior_sensitivity(
    data: Any,
    target: Any,
    *,
    strengths: Iterable[float] = (0.01, 0.1, 1, 10, 100),
    methods: Any = None,
    folds: Any = 5,
    groups: Any = None,
    strata: Any = None,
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
    """`compare`'s scores for each `method` and prior `strength`, and how far the predictions move.

    At strength s, each conjugate prior counts for s times as many rows: concentrations, strengths, the class
    prior's Dirichlet, and a point fit's `alpha` and `class_alpha`. Other priors stay as they are, and a
    warning names their columns. Against the predictions at strength 1, `changed` is the share of test rows
    with another label, and `moved` is the mean probability that moves to other classes. `methods` defaults to
    "point" and "posterior"; the other arguments are `compare`'s.

    >>> table = bnb.prior_sensitivity(iris, "species", strengths=[1, 100], methods=["posterior"])
    >>> table[["strength", "log_loss", "changed", "moved"]].round(1)
       strength  log_loss  changed  moved
    0       1.0       0.1      0.0    0.0
    1     100.0       0.5      0.1    0.3
    """
    chosen = read_methods(None if methods == ALL else methods, ("point", "posterior"), strata)
    for method in chosen.values():
        _check_has_priors(method)
    factors = sorted(set(map(float, _positive_numbers("strengths", strengths))))
    folding = Folding(folds, shuffle, seed, repeats)
    run = CrossValidation.of(
        data,
        target,
        chosen,
        folding,
        groups,
        ties,
        families,
        class_prior,
        classes,
        sample_weight,
        missing,
        strata,
    )
    with EachWarningOnce():
        scores = [
            {
                (name, strength): own
                for name, method in chosen.items()
                for strength, own in _by_strength(run, split, method, factors).items()
            }
            for split in map(run.split, run.folds)
        ]
    return _tidy(run.tabulate(scores, ["method", "strength"]), by_fold)


def _check_has_priors(estimator: Estimator) -> None:
    if isinstance(estimator, ZeroR):
        return
    if isinstance(estimator, Classifier):
        raise ValueError(f"{estimator.name} has no priors that can be varied here. Use `compare` for it.")
    if estimator.has_program:
        raise ValueError(
            "The priors of a fit with 'program' cannot be varied here. Give `compare` a method for each "
            "prior instead."
        )
    if not isinstance(estimator.method, Point | Posterior | NUTS | SVI):
        raise ValueError(
            f"The {estimator.name} method learns its priors, so they cannot be varied. Use 'posterior'."
        )


def _by_strength(
    run: CrossValidation, split: Split, method: Estimator, strengths: list[float]
) -> dict[float, dict[str, float]]:
    usual, scores = run.predict(method, split), {}
    for strength in strengths:
        own = usual
        if strength != 1 and isinstance(method, NaiveBayes):
            own = run.predict(replace(method, prior_strength=strength), split)
        scores[strength] = own.scores() | {
            "changed": own.mean(own.predicted != usual.predicted),
            "moved": own.mean(abs(own.proba - usual.proba).sum(1) / 2),
        }
    return scores


def _positive_numbers(name: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise ValueError(f"{name} is empty. Give at least one number.")
    for value in values:
        check_number(f"Each of {name}", value, above=0)
    return values


def _tidy(table: pd.DataFrame, by_fold: bool) -> pd.DataFrame:
    return (table if by_fold else means_over(table)).reset_index()
