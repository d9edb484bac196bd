"""The held-out score that `bayesnb fit` shows: that of `compare`, on no more rows than it takes to tell."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from bayesnb.cli.sample import Sample
from bayesnb.cli.terminal import collected_warnings
from bayesnb.evaluation.cross_validation import CrossValidation
from bayesnb.evaluation.estimators import ZERO_R, read_methods
from bayesnb.evaluation.folds import Folding
from bayesnb.evaluation.metrics import Predictions
from bayesnb.families import Conjugate
from bayesnb.files.wording import counted
from bayesnb.messages import listing
from bayesnb.methods import NUTS, SVI, Method, Posterior, name_of
from bayesnb.model import Model
from bayesnb.spec import Roles, keeping

MOST_ROWS, MOST_CELLS = 5000, 500_000
FOLDS = 5
ENOUGH_TESTED = 500  # rows, on which an accuracy has a standard error of at most 2.2 points


def held_out_lines(model: Model, roles: Roles, sample: Sample) -> list[str]:
    """What there is to say of how well the model predicts. It is saved, so this does not fail."""
    # A sampler would run again for each fold, so closed forms stand in for it.
    method = Posterior() if isinstance(model.method, NUTS | SVI) else model.method
    drawn = [names for names, family in roles.families.items() if not isinstance(family, Conjugate)]
    try:
        with collected_warnings():  # the fit has given them already
            arguments = _arguments(model, roles, sample.rows)
            own, baseline = _predictions(sample.rows, roles.target, method, arguments)
    except (ValueError, TypeError, MemoryError) as error:
        return [f"There is no held-out score. {error}"]
    ours, theirs = own.scores(), baseline.scores()
    how = [f"by {name_of(method)} fits"] if method != model.method else []
    if drawn:
        how.append(f"with the default family for {listing(name for names in drawn for name in names)}")
    if roles.spec.unlabelled == "learn":
        how.append("without the unlabelled rows")
    if len(sample.rows) < sample.num_offered:
        how.append(f"within a sample of {len(sample.rows):,}")
    lines = [
        f"Held out ({', '.join([counted(len(own.y), 'row'), *how])}): "
        f"log loss {ours['log_loss']:.3f}, accuracy {ours['accuracy']:.1%}. "
        f"Zero-R, which reads no column: {theirs['log_loss']:.3f}, {theirs['accuracy']:.1%}."
    ]
    return lines + _verdict(ours, theirs)


def _arguments(model: Model, roles: Roles, rows: pd.DataFrame) -> dict[str, Any]:
    """The model's own classes and columns, though in a sample a column of many levels hardly repeats."""
    arguments = roles.arguments(rows)
    given = {
        key: own for key, own in (arguments["families"] or {}).items() if isinstance(own, Conjugate | None)
    }
    taken = {name for names, own in roles.families.items() if isinstance(own, Conjugate) for name in names}
    kept = keeping(rows, (name for name in model.schema if name not in taken))
    return arguments | {"families": kept | given, "classes": model.classes.tolist()}


def _predictions(rows: pd.DataFrame, target: str, method: Method, arguments: Any) -> list[Predictions]:
    """The method's and Zero-R's, for the same rows."""
    units = rows[arguments["groups"]].nunique() if "groups" in arguments else len(rows)
    if units < 2:
        raise ValueError("It takes two rows, or two groups of them.")
    methods = read_methods({"own": method, ZERO_R: ZERO_R})
    run = CrossValidation.of(rows, target, methods, Folding(min(FOLDS, units)), **arguments)
    needed = math.ceil(ENOUGH_TESTED * len(run.folds) / len(rows))
    by_fold = list(replace(run, folds=run.folds[:needed]).predictions())
    return [Predictions.joined([fold[name] for fold in by_fold]) for name in methods]


def _verdict(ours: dict[str, float], theirs: dict[str, float]) -> list[str]:
    if ours["log_loss"] >= theirs["log_loss"] and ours["accuracy"] > theirs["accuracy"]:
        return ["Its probabilities are worse than Zero-R's. `bayesnb compare` scores other methods."]
    if ours["log_loss"] >= theirs["log_loss"]:
        return ["It predicts no better than Zero-R."]
    if 1 - ours["accuracy"] < (1 - theirs["accuracy"]) / 100:
        return ["It is hardly ever wrong. Check that no column gives the target away."]
    return []
