"""A fitted model that speaks pandas. Its methods check their arguments, delegate, and label the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesnb.data import merging
from bayesnb.data.cells import Cells, dates_of_levels
from bayesnb.data.counting import count_more
from bayesnb.data.labels import as_index, read_training, refuse_tracers
from bayesnb.data.table import Table
from bayesnb.families import Family
from bayesnb.families.levels.dirichlet import read_class_prior
from bayesnb.inference import balance, scoring, uncertainty
from bayesnb.inference.fit import Fit
from bayesnb.inference.programs import Guide, Program
from bayesnb.messages import check_share, check_whole
from bayesnb.methods import Method
from bayesnb.model import (
    class_balance,
    decisions,
    explanations,
    importance,
    imputing,
    information,
    requirements,
    scorecard,
    simulation,
    states,
    strata,
    summary,
)
from bayesnb.model.counts import COUNT_DRAWS, Counts
from bayesnb.state import State
from bayesnb.terms.predictor import Predictor
from bayesnb.terms.schema import Schema

if TYPE_CHECKING:
    import xarray


class Model:
    """A fitted, immutable model, from `fit`, `merge` or `load`.

    Methods that take rows match columns by name and keep the index. A missing cell is marginalised out,
    and so, with a warning, is a level that training did not see.

    >>> bnb.fit(tennis, "play", method="posterior")
    Model: posterior fit of 'play' on 14 rows
      classes      'no' (5), 'yes' (9)
      Categorical  'outlook', 'wind'
    """

    _fit: Fit
    _schema: Schema

    def __init__(self, fit: Fit) -> None:
        if (tables := dates_of_levels(fit.schema, fit.terms)) or fit.cells_of_levels:
            fit = replace(fit, cells_of_levels=tables)
        vars(self).update(_fit=fit, _schema=fit.schema)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Model is immutable. Fit another, or use `update`.")

    def __repr__(self) -> str:
        return summary.describe(self._fit)

    # What the model is

    @cached_property
    def classes(self) -> pd.Index:
        """The labels, in the order of every class axis."""
        return as_index(self._schema.classes)

    @property
    def target(self) -> Any:
        """The name of the target, or None."""
        return self._schema.target

    @property
    def method(self) -> Method:
        """The method, with its options."""
        return self._fit.method

    @property
    def schema(self) -> dict[Any, Family]:
        """Each column's family, with its levels, edges or vocabulary, in a plain array's column order."""
        families = {
            j: b.family for term in self._fit.generative_terms for b in term.blocks for j in b.columns
        }
        return {name: families[j] for j, name in enumerate(self._schema.names)}

    def summary(self, level: float = 0.9, *, top: int = 10) -> pd.DataFrame:
        """The parameters, a row for each column, class, parameter and level.

        `estimate` is the point estimate or the posterior mean. A posterior adds the `level` interval, the
        `point` estimate, and the `prior_share` of the information; a calibrated model adds each block's
        `weight` and each class's `offset`. Of a count or text block, each class's `top` tokens are shown.
        A stacked model starts with each view's weight, and a `note` on any that was dropped.
        """
        check_share("level", level)
        check_whole("top", top)
        return summary.summarise(self._fit, level, top)

    def pooling(self, column: Any = None) -> pd.DataFrame:
        """How much the strata differ in each column. The strata's own column stands for the class shares.

        `strength` is the most rows that the other strata count for: the fewer, the more they differ.
        `difference` is 1 / (1 + strength), and `borrowed` is the other strata's share in the estimates of
        the median stratum. Given a `column`, there is a row for each of its parameters in each stratum and
        class, with the `own`, `pooled` and `population` estimates. `summary` shows the population alone.

        >>> model = bnb.fit(tennis, "play", method="posterior", strata="outlook")
        >>> model.pooling().borrowed.round(1).to_dict()
        {'outlook': 0.5, 'wind': 0.3}
        """
        return strata.pooling(self._fit, column)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the training rows; empirical Bayes where a prior is pooled."""
        self._fit.require_posterior("log_evidence")
        requirements.closed_form(self._fit, "log_evidence")
        return float(self._fit.log_evidence())

    # Predictions

    def predict(self, data: Any, cost: pd.DataFrame | None = None, ties: str = "first") -> pd.Series:
        """The most probable class, or with `cost` (true class by action) the action of least expected cost.

        Actions need not be classes: add a column such as "refer". `ties="last"` picks the greatest label.
        """
        table, actions = (None, None) if cost is None else decisions.read_cost(cost, self._schema.classes)

        def choose(_: Any, log_proba: np.ndarray) -> np.ndarray:
            if table is None:
                return decisions.best(log_proba, ties)
            return decisions.least_risk(np.exp(log_proba), table, ties)

        cells, chosen = self._score(data, "log_proba", choose)
        return self._labels(self.classes if actions is None else as_index(actions), chosen.astype(int), cells)

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """p(class given row). With a posterior, densities are averaged over it and then normalised."""
        cells, log_proba = self._score(data, "log_proba")
        return self._by_class(cells, np.exp(log_proba, out=log_proba))

    def predict_log_proba(self, data: Any) -> pd.DataFrame:
        """log p(class given row)."""
        return self._by_class(*self._score(data, "log_proba"))

    def predict_joint_log_proba(self, data: Any) -> pd.DataFrame:
        """log p(class, row); in a calibrated model, the weighted score."""
        return self._by_class(*self._score(data, "joint"))

    def predict_set(
        self,
        data: Any,
        coverage: float = 0.9,
        *,
        calibration: tuple[Any, Any] | None = None,
        allow_empty: bool = False,
        by_class: bool = False,
    ) -> pd.DataFrame:
        """Conformal sets: for each row, whether each class is in a set that holds the truth with `coverage`.

        `calibration` is `(rows, labels)` that the fit has not seen, and makes that a guarantee. A calibrated
        model can do without, from its leave-one-out scores; the coverage is then approximate. It is an
        average over all rows, or with `by_class` over those of each class, however rare.
        """
        check_share("coverage", coverage)
        scores, weights, rows = requirements.conformal_scores(self._fit, calibration, by_class)
        least: Any = decisions.threshold(scores, weights, coverage)
        if rows is not None and by_class:
            least = decisions.thresholds_by_class(rows, coverage)
        elif rows is not None:
            decisions.warn_of_neglected(
                rows, decisions.reaching(rows.evidence, least, allow_empty), coverage, self.classes
            )
        cells, log_proba = self._score(data, "log_proba")
        return self._by_class(cells, decisions.reaching(log_proba, least, allow_empty))

    def explain(self, data: Any, *, top: int = 10) -> pd.DataFrame:
        """Each block's log evidence for each class, indexed by (row, block, term).

        With the block "(prior)", a row's terms add up to `predict_joint_log_proba`. In a text, count or
        sparse block, the terms are the `top` words or columns that decide most, and "(other)". A stacked
        model's joint views are split among the columns and words, at two predictions' time for each column.
        """
        check_whole("top", top, least=0)
        cells = self._cells(data)
        rows, blocks, terms, values = explanations.explain(self._fit, cells, top)
        cells.warn_of_ignored()
        levels = {"row": cells.table.index.to_flat_index()[rows], "block": blocks, "term": terms}
        return pd.DataFrame(values, summary.unsorted_index(levels), self.classes.copy())

    def impute(self, data: Any, draws: int | None = None, seed: int = 0) -> pd.DataFrame:
        """The table with its missing cells filled from the predictive, given the rest of each row.

        A number gets its mean and a level the most probable one. A row's label counts, if the table has it.
        With `draws` there are so many random completions, indexed by (draw, row).

        >>> rows = pd.DataFrame({"petal_length": [1.4, 5.9], "petal_width": [None, None]})
        >>> model = bnb.fit(iris[["petal_length", "petal_width", "species"]], "species")
        >>> model.impute(rows).petal_width.round(1).tolist()
        [0.2, 2.0]
        """
        return imputing.impute(self._fit, data, draws, seed)

    # How sure they are

    def sample_proba(self, data: Any, draws: int = 200, seed: int = 0) -> "xarray.DataArray":
        """Class probabilities as (draw, row, class).

        Parameters are drawn given the training data and that row, so the mean is `predict_proba`,
        or in a calibrated model near it.
        """
        import xarray

        requirements.draws(self._fit, "sample_proba", draws, seed)
        cells, log_proba = self._score(data, "log_proba")
        drawn = uncertainty.sample_proba(self._fit, cells, np.exp(log_proba), draws, seed)
        coords = {
            "draw": np.arange(draws),
            "row": cells.table.index.to_numpy(),
            "class": self.classes.to_numpy(),
        }
        return xarray.DataArray(drawn, coords, tuple(coords), name="probability")

    def uncertainty(self, data: Any, level: float = 0.9, draws: int = 200, seed: int = 0) -> pd.DataFrame:
        """How sure each prediction is.

        `lower` and `upper` bound the `probability` of the `prediction`. Its `entropy`, in nats, is
        `aleatoric` doubt plus the `epistemic` doubt that more rows would remove. `log_density` is low for a
        row unlike the training data; it covers the cells that are not among `num_missing` or `num_unseen`.
        """
        requirements.draws(self._fit, "uncertainty", draws, seed)
        check_share("level", level)
        cells, log_proba = self._score(data, "log_proba")
        predicted, proba = decisions.best(log_proba, "first"), np.exp(log_proba, out=log_proba)
        columns = {
            "prediction": self.classes.take(predicted).array,
            **uncertainty.of_table(self._fit, cells, proba, predicted, level, draws, seed),
            "log_density": scoring.score(self._fit, cells, "log_density"),
            "num_missing": cells.num_missing(),
            "num_unseen": cells.num_unseen(),
        }
        return pd.DataFrame(columns, cells.table.index)

    def predict_counts(
        self, data: Any, by: Any = None, level: float = 0.9, *, draws: int = COUNT_DRAWS, seed: int = 0
    ) -> pd.DataFrame:
        """How many of these rows are of each class: an `estimate`, and an interval for the real count.

        `by` is a column's name, or a value for each row; the index is then (value, class). The interval
        holds both the chance in each row's label and the model's doubt, which the rows share.

        >>> model = bnb.fit(iris[::2], "species", method="calibrated")
        >>> model.predict_counts(iris[1::2]).estimate.sum().round().item()
        75.0
        """
        check_share("level", level)
        refuse_tracers(data)
        counts = Counts(self._fit, draws, seed)
        counts.add(Table.of(data), by)
        return counts.table(level)

    # Checking the model

    def loo(self, data: Any, target: Any, sample_weight: Any = None, *, groups: Any = None) -> pd.Series:
        """Leave-one-out log p(y given x) for each training row, with the prior held fixed.

        It is exact for a point fit or a posterior, and a row leaves with its copies. A calibrated or stacked
        model is learned again without each tenth of the rows, or of the `groups` that `fit` was given.
        Rows that do not reproduce the model's statistics are refused. In a point fit, what a column pools
        over all classes is held fixed, as are the levels.
        """
        requirements.closed_form(self._fit, "loo")
        rows, index = requirements.training_rows(self._fit, data, target, sample_weight, groups)
        return pd.Series(requirements.held_out(self._fit, rows), index, name="loo")

    def pool_program(
        self, data: Any, target: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> Callable[[], None]:
        """The NumPyro model of a calibrated or stacked fit's pool, given its training rows' held-out scores.

        Its sites are `weights`, `offsets`, `amplitude`, `misfit` and `y`. It is a `functools.partial`, whose
        `keywords` are the scores and the prior.

        >>> program = bnb.fit(iris, "species", method="calibrated").pool_program(iris, "species")
        >>> program.keywords["log_prior"].shape[1]
        3
        """
        from bayesnb.pooling.method import pool_program

        if self._fit.calibration is None:
            raise ValueError('Only a pooled model has a pool. Fit with method="calibrated" or "stacked".')
        rows, _ = requirements.training_rows(self._fit, data, target, sample_weight, groups)
        return pool_program(self._fit, replace(rows, groups=None), rows.groups)

    def to_arviz(
        self,
        data: Any = None,
        target: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        draws: int = 1000,
        seed: int = 0,
        predictive: bool = False,
        max_bytes: int = 800_000_000,
    ) -> Any:
        """The prior, the posterior, its `log_prior` and any sampler statistics, for the installed ArviZ.

        Given the training rows, it adds their pointwise log p(y given x), and with `predictive` also prior
        and posterior replicas of each column. An exact posterior gives four chains of `draws`.
        A pooled model adds its `weights` and `offsets`, and `az.loo` of it is its `loo`.
        A result of more than `max_bytes` is refused before anything is drawn.
        """
        from bayesnb.model.export import to_arviz

        requirements.draws(self._fit, "to_arviz", draws, seed)
        check_whole("max_bytes", max_bytes)
        rows, index = None, None
        if data is not None or target is not None or predictive:
            rows, index = requirements.training_rows(self._fit, data, target, sample_weight, groups)
        return to_arviz(self._fit, self.classes, rows, index, draws, seed, predictive, max_bytes)

    def sample(self, rows: int, seed: int = 0, *, prior: bool = False) -> pd.DataFrame:
        """Synthetic rows with their labels, from the fit or, with `prior`, from before it saw any."""
        check_whole("rows", rows)
        check_whole("seed", seed, least=0)
        columns, y = simulation.sample(self._fit, rows, seed, prior)
        table = pd.DataFrame(dict(sorted(columns.items()))).set_axis(self._schema.names, axis=1)
        table.insert(table.shape[1], summary.label_column(self._schema), self.classes.take(y))
        return table

    def predictive_check(
        self,
        data: Any,
        target: Any,
        *,
        statistics: dict[str, Callable[[np.ndarray], float]] | None = None,
        prior: bool = False,
        level: float = 0.9,
        draws: int = 200,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Each class's statistics in each column, against their spread over tables drawn from the model.

        A `p_value`, the share of replicas above the `observed` value, near 0 or 1 shows a misfit. With
        `prior` the replicas come from the prior. Dates, counts, texts and sparse blocks are left out.
        `statistics` adds your own, by name: each is a function of one class's values in a numeric column.
        """
        check_share("level", level)
        check_whole("draws", draws)
        rows, _ = requirements.labelled_rows(self._fit, data, target)
        sites = simulation.draw_sites(self._fit, np.random.default_rng(seed), draws, prior)
        return simulation.predictive_check(self._fit, rows, sites, level, seed, statistics)

    # A balance that moves

    def with_class_prior(self, prior: Any) -> "Model":
        """The same model for rows whose classes come in other proportions. `prior` is as `fit` takes it.

        >>> model = bnb.fit(tennis, "play").with_class_prior({"no": 0.9, "yes": 0.1})
        >>> model.predict(tennis).unique().tolist()
        ['no']
        """
        requirements.own_class_prior(self._fit)
        return Model(balance.with_class_prior(self._fit, read_class_prior(prior, self._schema.classes)))

    def estimate_class_prior(
        self, data: Any, level: float = 0.9, *, calibration: tuple[Any, Any] | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Each class's share where these unlabelled rows come from: an `estimate`, `lower` and `upper`.

        Each class's rows must look as they did in training. The model's mistakes are allowed for, as its
        leave-one-out scores show them or as `calibration`, `(rows, labels)` that it has not seen, does.

        >>> model = bnb.fit(iris, "species", method="calibrated")
        >>> model.estimate_class_prior(iris[:60]).estimate.round(1).tolist()
        [0.8, 0.2, 0.0]
        """
        check_share("level", level)
        check_whole("seed", seed, least=0)
        cells = self._cells(data)
        shares = class_balance.estimate(self._fit, cells, calibration, level, seed)
        cells.warn_of_ignored()
        return pd.DataFrame(shares, self.classes.copy())

    # Handing it over

    def importance(self, data: Any, target: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """How much each column matters in these rows, the most telling first.

        `importance` is the mean share of probability that moves to other classes without the column's part
        of `explain`. Given the `target`, `log_loss` is how much the loss then rises. Training rows are each
        left out of the statistics for that. A block of columns goes by the name of its first. A stacked
        model looks at a sample of at most 20,000 rows.

        >>> bnb.fit(tennis, "play").importance(tennis).index.tolist()
        ['outlook', 'wind']
        """
        return importance.importance(self._fit, data, target, sample_weight)

    def value_of_information(self, data: Any) -> pd.DataFrame:
        """The entropy of the class, in nats, that learning each missing cell is expected to remove.

        It is 0 for a cell that is present.

        >>> rows = pd.DataFrame({"outlook": [None, "rain"], "wind": None})
        >>> bnb.fit(tennis, "play").value_of_information(rows).idxmax(axis=1).tolist()
        ['outlook', 'wind']
        """
        cells = self._cells(data)
        values = information.value_of_information(self._fit, cells)
        cells.warn_of_ignored()
        return pd.DataFrame(values, cells.table.index, self._schema.names.copy())

    def scorecard(
        self, *, base: float = 600, odds: float = 50, double: float = 20, steps: int = 10
    ) -> pd.DataFrame:
        """Whole `points` for each column's levels, or for at most so many `steps` of its numbers.

        With the line "(base)", a row's points add up to `base` where the second class has these `odds`, and
        `double` more points double them. More classes than two each have their own `points_LABEL`. A step
        runs from `lower` to under `upper`. `error` is the most points by which a line differs from the model
        in the training range, and `attrs["rounding"]` says how far that moves a probability.

        >>> bnb.fit(tennis, "play").scorecard().query("column == 'wind'").points.tolist()
        [-13, 11, 0]
        """
        return scorecard.scorecard(self._fit, base, odds, double, steps)

    def to_sql(self, table: Any, dialect: str = "sqlite", *, keep: Sequence[str] = ()) -> str:
        """One `SELECT` from `table` that gives `p_LABEL` for each class, after the columns to `keep`.

        `table` is a name such as "risk.loans", or a tuple of its parts. `dialect` is "sqlite", "duckdb",
        "postgres" or another of SQLGlot's. NULL is a missing cell, and so is an unseen level.

        >>> import contextlib, sqlite3
        >>> with contextlib.closing(sqlite3.connect(":memory:")) as database:
        ...     _ = tennis.to_sql("days", database)
        ...     pd.read_sql(bnb.fit(tennis, "play").to_sql("days"), database).round(2).p_yes[0].item()
        0.57
        """
        from bayesnb.model.sql import to_sql

        return to_sql(self._fit, table, dialect, keep)

    def drift(
        self, data: Any, sample_weight: Any = None, *, threshold: float = 0.1, level: float = 0.95
    ) -> pd.DataFrame:
        """For each column, whether these rows have `drifted` from the training rows, and by what `change`.

        A change counts if its population stability index, `psi`, reaches the `threshold`, and if it is real
        at this `level` over all columns together. What a new class balance explains is no drift, and that
        balance is in `attrs["class_balance"]`. `data` may be an iterator of tables, as from `pd.read_csv`.

        >>> new = iris.assign(petal_width=iris.petal_width / 2.54)
        >>> bnb.fit(iris, "species").drift(new).query("drifted").change.to_dict()
        {'petal_width': 'unit'}
        """
        from bayesnb.model.drift import Drift

        drift = Drift(self._fit, threshold, level)
        for table in data if isinstance(data, Iterator) else [data]:
            drift.add(table, sample_weight)
        return drift.table()

    # More rows, files, JAX and NumPyro

    def update(self, data: Any, target: Any, sample_weight: Any = None) -> "Model":
        """A new model, equal to one fit on the earlier rows and these. Bin edges stay as they are.

        A calibrated model keeps its views and their priors, and goes on learning their weights. A stacked
        one keeps its weights, clusters and splits.
        """
        merging.check_mergeable(self._fit)
        training = read_training(data, target, sample_weight).labelled()
        more = count_more(self._fit, training)
        fit = merging.add(self._fit, more).checked()
        return Model(fit if fit.calibration is None else states.with_more_rows(self._fit, fit, training))

    def save(self, path: str | PathLike[str], *, least_rows: int | None = None) -> None:
        """Write one file of arrays and JSON, atomically. `bayesnb.load` reads it.

        Where a class has only one or two rows in a stratum, its statistics give their cells away, and
        `least_rows` must say what to do. 1 saves the model as it is. With 3 or more, the file counts any
        fewer rows toward the population alone, which changes the predictions in their strata.
        """
        from bayesnb import storage

        storage.write(requirements.to_save(self._fit, least_rows), path)

    def encode(self, data: Any) -> Any:
        """The rows as an opaque pytree for `predictor` and `program`, with rows on each leaf's first axis."""
        cells = self._cells(data)
        encoded = scoring.encode(self._fit, cells)
        cells.warn_of_ignored()
        return encoded

    @property
    def predictor(self) -> Predictor:
        """The fit as a pytree, for use inside JAX."""
        return self._fit.predictor

    @cached_property
    def state(self) -> State:
        """The closed-form fit as a pytree, for learning and uncertainty inside JAX."""
        return states.state_of(self._fit)

    def with_state(self, state: State) -> "Model":
        """A model with this one's names and levels, and with the statistics and priors of `state`."""
        return Model(states.with_state(self._fit, state).checked())

    @cached_property
    def program(self) -> Callable[..., Any]:
        """The NumPyro model, `program(x=None, y=None, *, sample_weight=None, num_rows=None)`."""
        return self._fit.user_program or Program(self._fit)

    @cached_property
    def guide(self) -> Callable[..., Any]:
        """The fit as a NumPyro guide for `program`; `Delta` sites for a point fit."""
        return Guide(self._fit)

    def _cells(self, data: Any) -> Cells:
        refuse_tracers(data)
        return Cells.of(self._schema, Table.of(data))

    def _score(self, data: Any, what: str, reduce: scoring.Reduce | None = None) -> tuple[Cells, np.ndarray]:
        cells = self._cells(data)
        scores = scoring.score(self._fit, cells, what, reduce)
        cells.warn_of_ignored()
        return cells, scores

    def _by_class(self, cells: Cells, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, cells.table.index, self.classes.copy(), copy=False)

    def _labels(self, labels: pd.Index, positions: np.ndarray, cells: Cells) -> pd.Series:
        return pd.Series(labels.take(positions), cells.table.index, name=self.target)
