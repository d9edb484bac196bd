"""Awkward tables give the same probabilities by every route. The oracle is the plain fit in pandas."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

pytestmark = pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
ROWS = 120


def awkward_table(seed):
    """All seeds give the same shapes, so that they share compiled code. Odd ones have weights."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat([0, 1, 2], [60, 56, 4]))
    columns = {
        "plain": rng.normal(y, 1 + y / 2),
        "skewed": rng.lognormal(y) * 10.0 ** rng.integers(-6, 7),
        "offset": rng.choice([1.7e9, -4e11]) + 30 * rng.normal(y),
        "constant": rng.normal(),
        "constant in one class": np.where(y == 2, 3.0, rng.integers(2, 6, ROWS)),
        "level": np.where(rng.random(ROWS) < 0.3 + 0.3 * y, "p", "q"),
    }
    table = pd.DataFrame(columns).mask(rng.random((ROWS, len(columns))) < 0.1).assign(y=y)
    table.loc[20, "level"] = "rare"
    table.iloc[-10:] = table.iloc[:10].to_numpy()  # copies
    return table.assign(w=rng.uniform(500, 1500, ROWS)) if seed % 2 else table


@dataclass
class Case:
    method: str
    table: pd.DataFrame

    def fit(self, table):
        return bnb.fit(table, "y", method=self.method, sample_weight="w" if "w" in table else None)

    @cached_property
    def model(self):
        return self.fit(self.table)

    def check(self, proba, tolerance=1e-6):
        np.testing.assert_allclose(proba, self.model.predict_proba(self.table), atol=tolerance)


@pytest.fixture(
    scope="module",
    params=[
        ("point", 0),
        ("point", 1),
        ("posterior", 2),
        ("posterior", 3),
        ("calibrated", 5),
        ("stacked", 7),
    ],
    ids=lambda pair: f"{pair[0]}-{pair[1]}",
)
def case(request):
    method, seed = request.param
    return Case(method, awkward_table(seed))


def test_any_order_of_rows(case):
    case.check(case.fit(case.table.sample(frac=1, random_state=0)).predict_proba(case.table))


def test_dask(case):
    frame = dd.from_pandas(case.table, npartitions=3)
    cells = frame[[name for name in frame.columns if name not in ("y", "w")]]
    model = bnb.dask.fit(
        cells, frame.y, method=case.method, sample_weight=frame.w if "w" in frame.columns else None
    )
    case.check(bnb.dask.predict_proba(model, cells).compute())


def test_threads(case):
    with ThreadPoolExecutor(3) as pool:
        for proba in pool.map(lambda table: case.fit(table).predict_proba(table), [case.table] * 3):
            case.check(proba)


LOG_PROBA = jax.jit(bnb.Predictor.log_proba)


def test_the_jitted_predictor_in_float32(case):
    log_proba = LOG_PROBA(case.model.predictor, case.model.encode(case.table))
    assert log_proba.dtype == np.float32
    case.check(np.exp(log_proba), 2e-4)


@jax.jit
def predict_and_learn(state, x, y):
    return state.decay(1.0).predictor().log_proba(x), state.update(x, y)


def test_a_state_in_float32(case):
    model, table = case.model, case.table
    log_proba, state = predict_and_learn(model.state, model.encode(table), table.y.to_numpy())
    case.check(np.exp(log_proba), 2e-4)
    expected = model.update(table, "y").predict_proba(table)
    np.testing.assert_allclose(model.with_state(state).predict_proba(table), expected, atol=2e-4)
