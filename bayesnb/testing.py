"""The laws that every family obeys, as a function for your own tests."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.infer.util import log_likelihood
from scipy import stats

from bayesnb.families import Conjugate, Family
from bayesnb.families.base import NAMED, LogLikelihood
from bayesnb.families.belief import Parameters
from bayesnb.inference.scoring import score_on_host
from bayesnb.messages import held_warnings, quote
from bayesnb.model import Model, fit, load, merge
from bayesnb.model.requirements import labelled_rows
from bayesnb.numerics.cells import as_floats, plain
from bayesnb.numerics.compiling import run_once
from bayesnb.terms.predictor import Predictor
from bayesnb.terms.rows import Rows
from bayesnb.terms.sites import sampled_sites
from bayesnb.terms.term import Term

__all__ = ["check_family"]

ROWS, DRAWS = 24, 4000


def check_family(family: Family, data: Any = None, seed: int = 0) -> None:
    """Fit small tables with the family, and raise an `AssertionError` that names each law that it breaks.

    `data` is a few dozen rows of cells that it takes, in one column or several. By default they are drawn
    from its fit to some small numbers.

    >>> from bayesnb.testing import check_family
    >>> check_family(bnb.Poisson(), pd.DataFrame({"visits": [0, 1, 0, 6, 9, 2, 1, 0, 3]}))
    """
    if not isinstance(family, Family):
        raise TypeError(f"check_family takes an instance of a bayesnb.Family, not {quote(family)}.")
    broken = []
    with held_warnings():
        cells = _drawn_cells(family, seed) if data is None else pd.DataFrame(data).reset_index(drop=True)
        if len(cells) < 6:
            raise ValueError(f"check_family needs at least 6 rows of data, not {len(cells)}.")
        case = _Case(family, cells, np.arange(len(cells)) % 3, seed)
        for law in _LAWS + _CONJUGATE_LAWS * isinstance(family, Conjugate):
            try:
                law(case)
            except AssertionError as error:
                broken.append(f"- {law.__doc__} {error}")
    if broken:
        raise AssertionError("\n".join([f"These laws do not hold for {family!r}:", *broken]))


def _drawn_cells(family: Family, seed: int) -> pd.DataFrame:
    """Two columns, drawn from a fit to the first of some tame tables that the family takes."""
    rng = np.random.default_rng(seed)
    tame: list[np.ndarray] = [rng.integers(0, 2, (ROWS, 2)), rng.integers(1, 5, (ROWS, 2))]
    tame.append(rng.uniform(0.1, 0.9, (ROWS, 2)))
    if family._level_labels:
        tame.append(rng.choice(np.fromiter(family._level_labels, object), (ROWS, 2)))
    if family.reads == "text":
        tame.append(rng.choice(["ab cd", "cd ef ef", "ab", "gh ab ab"], (ROWS, 2)))
    if family.reads == "dates":
        tame.append(np.datetime64("2024-01-01T00") + rng.integers(0, 24 * 366, (ROWS, 2)).astype("m8[h]"))
    for cells in reversed(tame):
        try:
            model = fit(pd.DataFrame(cells), np.zeros(ROWS, int), families=family)
        except ValueError:
            continue
        return model.sample(ROWS, seed).iloc[:, :-1]
    raise ValueError(f"No cells were found that {family!r} takes. Give check_family some as `data`.")


@dataclass(frozen=True)
class _Case:
    family: Any
    cells: pd.DataFrame
    y: np.ndarray
    seed: int

    def fit(self, rows: Any = slice(None), method: str = "", **options: Any) -> Model:
        method = method or ("posterior" if isinstance(self.family, Conjugate) else "point")
        return fit(self.cells.iloc[rows], self.y[rows], families=self.family, method=method, **options)

    @cached_property
    def model(self) -> Model:
        return self.fit()

    def predicts_alike(self, model: Model, other: Model | None = None) -> None:
        # A mode is only as exact as its optimiser.
        tolerance = 1e-8 if isinstance(self.family, Conjugate) else 1e-3
        _agree(self.proba(model, self.cells), self.proba(other or self.model, self.cells), tolerance)

    @staticmethod
    def proba(model: Model, cells: pd.DataFrame) -> np.ndarray:
        """By the route that `predictive` takes too, so that the family's formulas compile once for all."""
        return np.exp(score_on_host(model._fit, model._cells(cells), "log_proba"))

    @cached_property
    def term(self) -> Term:
        return self.model._fit.terms[0]

    @cached_property
    def batch(self) -> Rows:
        return labelled_rows(self.model._fit, self.cells, self.y)[0]

    @cached_property
    def x(self) -> Any:
        """The cells as the term reads them."""
        return self.batch.x.cells(self.term)

    @cached_property
    def predictive(self) -> np.ndarray:
        """(rows, blocks, classes)."""
        return np.asarray(self.term.family._predictive(self.term.posterior, self.term.width).by_block(self.x))

    def statistics(self, weight: np.ndarray) -> Any:
        return replace(self.batch, weight=weight).count([self.term])[0].statistics

    def log_evidence(self, weight: np.ndarray) -> float:
        """Of the rows at these weights, under the prior of all rows."""
        family = self.term.family
        return family._across(type(family).log_evidence, (self.term.prior,), (self.statistics(weight),)).sum()

    def draws(self, belief: Any) -> Parameters:
        return belief.draw(np.random.default_rng(self.seed), (DRAWS, *self.term.belief_shape(3)))


def _agree(found: Any, expected: Any, tolerance: float = 1e-8) -> None:
    found, expected = np.broadcast_arrays(np.asarray(found, float), np.asarray(expected, float))
    if (wrong := ~np.isclose(found, expected, rtol=tolerance, atol=tolerance)).any():
        raise AssertionError(f"Found {found[wrong][0]:.9g} where {expected[wrong][0]:.9g} was expected.")


def _point_fit_is_the_program(case: _Case) -> None:
    """A point fit's scores are the likelihood at its parameters."""
    model = case.fit(method="point")

    def by_program(x: Any, y: Any) -> Any:
        sites = {
            name: s["value"] for name, s in handlers.trace(handlers.seed(model.guide, 0)).get_trace().items()
        }
        terms = log_likelihood(model.program, sites, x, y, batch_ndims=0)
        return sum(term.reshape(len(y), -1).sum(1) for term in terms.values())

    with jax.enable_x64(True):
        labels = np.arange(3)[:, None].repeat(len(case.y), 1)
        expected = run_once(partial(jax.lax.map, partial(by_program, model.encode(case.cells))), labels)
    # Before 0.12.1, JAX's betaln is off by about 1e-6, and so is NumPyro's negative binomial.
    tolerance = 1e-8 if jax.__version_info__ >= (0, 12, 1) else 1e-6
    _agree(model.predict_joint_log_proba(case.cells).T, expected, tolerance)


def _weights_are_repeats(case: _Case) -> None:
    """A row of weight 2 is the row twice, in any order."""
    weight = np.resize([2, 1, 3, 1], len(case.y))
    repeated = np.random.default_rng(case.seed).permutation(np.arange(len(weight)).repeat(weight))
    case.predicts_alike(case.fit(sample_weight=weight), case.fit(repeated))


def _missing_cells_say_nothing(case: _Case) -> None:
    """A row of missing cells gets the class prior."""
    _agree(case.proba(case.model, case.cells.reindex(-1 - case.cells.index)), case.model._fit.class_probs)


def _jit_agrees(case: _Case) -> None:
    """The jitted predictor, in float32, agrees with the model."""
    found = run_once(Predictor.log_proba, case.model.predictor, case.model.encode(case.cells))
    _agree(np.exp(found), case.proba(case.model, case.cells), 1e-3)


def _saving_changes_nothing(case: _Case) -> None:
    """A family that has a name comes back from a file as it was."""
    if type(case.family) in NAMED.values():
        with tempfile.TemporaryDirectory() as folder:
            case.model.save(Path(folder, "model.bnb"))
            case.predicts_alike(load(Path(folder, "model.bnb")))


def _statistics_add(case: _Case) -> None:
    """The statistics of some rows and of the others add up to those of all."""
    if not any(part.is_cut for part in case.term.first.parts):  # each half would find its own bins
        case.predicts_alike(merge([case.fit(slice(4)), case.fit(slice(4, None))]))
    state, x = case.model.state, case.model.encode(case.cells)
    with jax.enable_x64(True):
        state = state.decay(0.5).update(x, case.y, np.full(len(case.y), 2)).decay(0.4)
    case.predicts_alike(case.model.with_state(state))


def _predictive_is_a_ratio_of_evidences(case: _Case) -> None:
    """A row's predictive is the evidence with it over the evidence without it."""
    ones, rows = np.ones(len(case.y)), np.arange(6)
    try:
        before = case.log_evidence(ones)
    except ValueError:  # the family says that it has no evidence
        return
    expected = [case.log_evidence(ones + row) - before for row in np.eye(6, len(ones))]
    _agree(case.predictive[rows, :, case.y[rows]].sum(1), expected)


def _leaving_out_is_a_refit(case: _Case) -> None:
    """Leaving a row out gives the predictive of a fit without it."""
    term, expected = case.term, []
    for i, others in enumerate(1 - np.eye(6, len(case.y))):
        refit = term.family._predictive(term.family._updated(term.prior, case.statistics(others)), term.width)
        expected.append(np.asarray(refit.by_block(case.x))[i].sum(0))
    x, y, own = case.x[:6], case.y[:6], np.eye(3)[case.y[:6]]
    found = (case.predictive[:6] + term.left_out_elsewhere(x, own)).sum(1)
    found[own > 0] = term.family._leave_out(term.posterior, x, y, np.ones((6, 1))).sum(1)
    _agree(found, expected)


def _predictive_averages_the_likelihood(case: _Case) -> None:
    """The predictive is the likelihood averaged over the posterior's draws."""
    with jax.enable_x64(True):
        each, draws = jax.vmap(LogLikelihood(case.term.fitted), (0, None)), case.draws(case.term.posterior)
        terms = np.asarray(run_once(each, draws, as_floats(plain(case.x))))  # (draws, rows, classes, blocks)
    rows = np.arange(len(case.y))
    drawn, expected = terms[:, rows, case.y], case.predictive[rows, :, case.y]
    ratios = np.exp(drawn - expected)
    standard_error = ratios.std(0) / DRAWS**0.5
    errors = (ratios.mean(0) - 1) / (standard_error + 1e-9)
    if not abs(errors).max() < 6:
        raise AssertionError(f"One average is {ratios.mean(0).flat[abs(errors).argmax()]:.3g} times it.")


def _the_priors_are_one(case: _Case) -> None:
    """`sample_parameters` and `prior` describe the same prior."""
    with jax.enable_x64(True):
        sites = jax.vmap(lambda seed: sampled_sites(case.term.sample_parameters, jax.random.key(seed), 1))
        by_program = jax.device_get(run_once(sites, case.seed * DRAWS + np.arange(DRAWS)))
    by_belief = case.draws(case.term.prior_by_class)
    if by_belief.keys() != by_program.keys():
        raise AssertionError(f"The sites are {list(by_program)}, but `sample` gives {list(by_belief)}.")
    for name, draws in by_belief.items():
        if stats.ks_2samp(*(a.reshape(DRAWS, -1)[:, 0] for a in (draws, by_program[name]))).pvalue < 1e-6:
            raise AssertionError(f"Their draws of {quote(name)} differ.")


_Law = Callable[[_Case], None]
_LAWS: list[_Law] = [
    _point_fit_is_the_program,
    _weights_are_repeats,
    _missing_cells_say_nothing,
    _jit_agrees,
    _saving_changes_nothing,
]
_CONJUGATE_LAWS: list[_Law] = [
    _statistics_add,
    _predictive_is_a_ratio_of_evidences,
    _leaving_out_is_a_refit,
    _predictive_averages_the_likelihood,
    _the_priors_are_one,
]
