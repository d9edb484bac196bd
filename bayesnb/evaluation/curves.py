"""Scores against the number of training rows, and against the strength of the priors."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.evaluation.contenders import ALL, Arguments, Classifier, Contender, ZeroR, read_methods
from bayesnb.evaluation.experiment import EachWarningOnce, Experiment, Trial
from bayesnb.evaluation.folds import Fold, Folding
from bayesnb.evaluation.tables import fold_table, means_over
from bayesnb.inference.fit import Fit
from bayesnb.messages import check_number, listing, quote, warn
from bayesnb.methods import NUTS, SVI, Point, Posterior, name_of

_VARIABLE = ("method", "families", "class_prior", "missing")  # arguments under which priors can be varied


def learning_curve(
    data: Any,
    target: Any,
    *,
    sizes: Iterable[float] | None = None,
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
    chosen = read_methods(methods)
    folding = Folding(folds, shuffle, seed, repeats)
    run = Experiment.of(
        data, target, chosen, folding, groups, ties, families, class_prior, classes, sample_weight, missing
    )
    counts = _read_sizes(sizes, min(len(fold.train) for fold in run.folds))
    rng, scores = np.random.default_rng(seed), []
    with EachWarningOnce():
        for train, test in run.folds:
            order = rng.permutation(train) if shuffle else train
            own: dict[tuple[Any, int], dict[str, float]] = {}
            for size in counts:
                trial = run.trial(Fold(order[:size], test))
                own |= {(name, size): trial.predict(method).scores() for name, method in chosen.items()}
            scores.append({(name, size): own[name, size] for name in chosen for size in counts})
    return _tidy(fold_table(run, scores, ["method", "rows"]), by_fold)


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
    chosen = read_methods(None if methods == ALL else methods, ("point", "posterior"))
    for method in chosen.values():
        _check_has_priors(method)
    factors = sorted(set(map(float, _positive_numbers("strengths", strengths))))
    folding = Folding(folds, shuffle, seed, repeats)
    run = Experiment.of(
        data, target, chosen, folding, groups, ties, families, class_prior, classes, sample_weight, missing
    )
    with EachWarningOnce():
        scores = [
            {
                (name, strength): own
                for name, method in chosen.items()
                for strength, own in _by_strength(trial, method, factors).items()
            }
            for trial in map(run.trial, run.folds)
        ]
    return _tidy(fold_table(run, scores, ["method", "strength"]), by_fold)


def _check_has_priors(method: Contender) -> None:
    if isinstance(method, Classifier):
        raise ValueError(f"{method.name} has no priors that can be varied here. Use `compare` for it.")
    if isinstance(method, Arguments):
        if odd := [name for name in method.given if name not in _VARIABLE]:
            raise ValueError(
                f"The priors of a fit with {listing(odd)} cannot be varied here. Give `compare` a method for "
                "each prior instead."
            )
        method = method.method
    if not isinstance(method, ZeroR | Point | Posterior | NUTS | SVI):
        raise ValueError(
            f"The {name_of(method)} method learns its priors, so they cannot be varied. Use 'posterior'."
        )


def _by_strength(trial: Trial, method: Contender, strengths: list[float]) -> dict[float, dict[str, float]]:
    if isinstance(method, Arguments):
        given = trial.experiment.arguments_under(method.given)
        run = replace(trial.experiment, **{name: given[name] for name in _VARIABLE[1:]})
        trial, method = replace(trial, experiment=run), method.method
    usual, scores = trial.predict(method), {}
    for strength in strengths:
        own = usual if strength == 1 else trial.predict(method, partial(_with_stronger_priors, strength))
        scores[strength] = own.scores() | {
            "changed": own.mean(own.predicted != usual.predicted),
            "moved": own.mean(abs(own.proba - usual.proba).sum(1) / 2),
        }
    return scores


def _with_stronger_priors(factor: float, fit: Fit) -> Fit:
    if fixed := [block.name for term in fit.terms if not term.conjugate for block in term.blocks]:
        warn(
            f"No prior is varied for {listing(fixed, 10)}, so the results say nothing of any prior there: "
            "only conjugate priors have a strength. Give `compare` a method for each prior instead."
        )
    return fit.with_stronger_priors(factor)


def _positive_numbers(name: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise ValueError(f"{name} is empty. Give at least one number.")
    for value in values:
        check_number(f"Each of {name}", value, above=0)
    return values


def _tidy(table: pd.DataFrame, by_fold: bool) -> pd.DataFrame:
    return (table if by_fold else means_over(table)).reset_index()
