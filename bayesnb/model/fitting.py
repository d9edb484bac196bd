"""The ways to get a `Model`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from os import PathLike
from typing import Any

import numpy as np

from bayesnb.data import merging
from bayesnb.data.advice import warn_of_better_families
from bayesnb.data.counting import first_count
from bayesnb.data.identifiers import less_entries, less_identifiers, set_groups_aside
from bayesnb.data.labels import Training, check_is_classification, read_training, without_placeholders
from bayesnb.data.strata import check_strata, with_strata_column
from bayesnb.families.levels.dirichlet import read_class_prior
from bayesnb.inference.fit import Fit
from bayesnb.messages import quote
from bayesnb.methods import NUTS, SVI, Calibrated, Method, as_method, name_of
from bayesnb.model import semi_supervised
from bayesnb.model.model import Model
from bayesnb.pooling import online
from bayesnb.terms.rows import Rows


def fit(
    data: Any,
    target: Any,
    *,
    method: str | Method = "point",
    families: Any = None,
    class_prior: Any = None,
    classes: Any = None,
    sample_weight: Any = None,
    program: Callable[..., Any] | None = None,
    groups: Any = None,
    strata: Any = None,
    missing: str = "ignore",
    unlabelled: str = "drop",
) -> Model:
    """Fit naive Bayes to a table.

    Args:
        data: A DataFrame, a 2-D NumPy or JAX array, a SciPy sparse matrix, or a Polars or Arrow table.
            An array's columns are named 0, 1, ...
        target: A column's name, or the labels.
        method: "point", "posterior", "nuts", "svi", "calibrated" or "stacked", or an object with its options.
        families: One family for all columns, or `{column or tuple of columns: family, or None to leave
            out}`. Other columns go by dtype: numbers are `Gaussian`; the rest are `Categorical`.
        class_prior: None to learn it, "uniform", `{label: probability}`, or a NumPyro `Dirichlet`.
        classes: All labels, where the data may lack some.
        sample_weight: Counts of the rows, or their importance, such as survey weights, on any scale; or the
            name of their column.
        program: Your own NumPyro program, for "nuts" and "svi". It gets unlabelled rows too, as -1.
        groups: For rows that belong together, such as one patient's visits: a value for each row, or the
            name of their column, which is then no feature. Calibration leaves a whole group out at a time.
        strata: The name of a column, such as the hospital, each of whose values has its own class shares and
            parameters, drawn toward the others'. It needs "posterior", "calibrated" or "stacked".
        missing: "ignore" marginalises a missing cell out. With "evidence", its being missing counts too.
        unlabelled: "drop" leaves rows with no label out, with a warning. "learn" lets them count as far as
            that helps to predict the labelled ones.

    >>> model = bnb.fit(iris, "species", method="posterior")
    >>> print(model.predict_proba(iris.iloc[[70]]).round(2))
        setosa  versicolor  virginica
    70     0.0        0.28       0.72
    """
    method = as_method(method)
    _check_program(program, method)
    semi_supervised.check_choice(unlabelled, program, strata)
    everything = read_training(data, target, sample_weight, classes)
    everything = without_placeholders(everything) if classes is None else everything
    check_is_classification(everything, declared=classes is not None)
    everything, group = set_groups_aside(everything, data, groups, sample_weight, strata)
    check_strata(everything, strata)
    families = families if groups is None else less_entries(families, everything.set_aside)
    families = with_strata_column(everything.table.names.tolist(), families, strata, method)
    families = less_identifiers(everything.table, families)
    group = None if group is None else group[everything.y >= 0]
    if unlabelled == "learn" and (everything.y < 0).any():
        counted, batch, others = semi_supervised.first_count(everything, method, families, missing)
        counted = complete(counted, class_prior)
        return Model(semi_supervised.learn(counted, batch, others, group).checked())
    training = everything if program else everything.labelled()
    counted, batch = first_fit(training, method, families, class_prior, program, missing, strata)
    return Model(infer(counted.checked(), batch, group))


def first_fit(
    training: Training,
    method: Method,
    families: Any,
    class_prior: Any,
    program: Callable[..., Any] | None = None,
    missing: str = "ignore",
    strata: Any = None,
) -> tuple[Fit, Rows]:
    """The statistics of a table that is at hand, and its rows with the user's weights."""
    counted, batch = first_count(training, method, families, program, missing, strata)
    return complete(counted, class_prior), batch


def complete(counted: Fit, class_prior: Any) -> Fit:
    """With its class prior, which needs all the rows' classes."""
    return replace(counted, class_prior=read_class_prior(class_prior, counted.schema.classes))


def infer(counted: Fit, batch: Rows, groups: np.ndarray | None = None, cuts_sets: bool = True) -> Fit:
    """Add whatever the statistics alone do not give."""
    warn_of_better_families(counted, batch.x)
    if not any(map(counted.is_drawn, counted.terms)) and not isinstance(counted.method, Calibrated):
        return counted
    from bayesnb.inference.sampling import run

    if counted.user_program is not None:
        return run.sample_user_program(counted, counted.discounted(batch))
    if not isinstance(counted.method, Calibrated):
        return run.sample(counted, counted.discounted(batch))
    from bayesnb.pooling.method import finished, of_rows

    learned = of_rows(counted, batch, groups, every_fold=cuts_sets)
    return finished(learned) if cuts_sets else learned.fit


def _check_program(program: Any, method: Method) -> None:
    if program is not None and not callable(program):
        raise TypeError(f"program must be a NumPyro model function, not {quote(program)}.")
    if program is not None and not isinstance(method, NUTS | SVI):
        raise ValueError(
            f"Your own program has no closed form: use method='nuts' or 'svi', not {name_of(method)!r}."
        )


def merge(models: Iterable[Model]) -> Model:
    """One model from several, equal to a single fit on all their rows.

    They must share their method, columns, families and class prior, and have closed forms. Classes,
    levels and words may differ. Pooled priors are derived again. Stacked models must come from one fit, by
    `update`, and its rows then count once for each.

    >>> halves = [bnb.fit(iris[:75], "species"), bnb.fit(iris[75:], "species")]
    >>> bnb.merge(halves).classes.tolist()
    ['setosa', 'versicolor', 'virginica']
    """
    models = [] if isinstance(models, Model) else list(models)
    if not models or not all(isinstance(model, Model) for model in models):
        raise (TypeError if models else ValueError)("merge takes a list of one or more fitted models.")
    fits = [model._fit for model in models]
    for own in fits:
        merging.check_mergeable(own)
        if own.calibration is not None and len(fits) > 1 and not merging.share_views(fits[0], own):
            raise ValueError(
                "Calibrated models and stacked ones each learn their own views, so they cannot be merged. "
                "Add the other rows to one with `update`, or fit all rows at once."
            )

    def add(total: Fit, own: Fit) -> Fit:
        merging.check_same_recipe(total, own)
        return merging.add(total, own)

    merged = reduce(add, fits).checked()
    return Model(online.realigned(fits[0], merged, np.arange(merged.num_classes)))


def load(path: str | PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is executed or imported.

    >>> bnb.fit(iris, "species").save(folder / "iris.bnb")
    >>> bnb.load(folder / "iris.bnb").predict(iris)[0]
    'setosa'
    """
    from bayesnb import storage

    return Model(storage.read(path))
