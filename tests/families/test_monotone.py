import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

import bayesnb as bnb

EDGES = [-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5]
MIDDLES = np.arange(-1.75, 2, 0.5)


@pytest.fixture(scope="module")
def loans():
    """The odds rise with income, but for a dip; and more so where `other` is high."""
    rng = np.random.default_rng(0)
    income, other = rng.normal(size=(2, 400))
    odds = income * (1 + 1.5 * other) - 2 * (abs(income - 0.75) < 0.25) + other
    return pd.DataFrame({"income": income, "other": other, "paid": 1 * (rng.logistic(size=400) < odds)})


def fit(table, monotone=True, **options):
    return bnb.fit(table, "paid", families={"income": bnb.Binned(edges=EDGES, monotone=monotone)}, **options)


def log_odds(model, other=np.nan):
    return np.diff(model.predict_log_proba(pd.DataFrame({"income": MIDDLES, "other": other})))[:, 0]


@pytest.mark.parametrize("method", ["point", "posterior"])
@pytest.mark.parametrize("monotone", [True, "increasing", "decreasing"])
def test_the_odds_are_the_isotonic_regression_of_the_smoothed_counts(loans, method, monotone):
    table = loans.assign(income=loans.income * (-1 if monotone is True else 1))
    counts = pd.crosstab(np.digitize(table.income, EDGES), table.paid).to_numpy() + 1
    totals = counts.sum(1)
    shares = isotonic_regression(counts[:, 1] / totals, weights=totals, increasing=monotone == "increasing").x
    expected = np.log(shares / (1 - shares) * counts[:, 0].sum() / counts[:, 1].sum())
    terms = fit(table, monotone, method=method).explain(pd.DataFrame({"income": MIDDLES, "other": 0}))
    np.testing.assert_allclose(np.diff(terms.xs("income", level="block"))[:, 0], expected, atol=1e-12)


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated", "stacked"])
def test_the_odds_never_turn_back_whatever_the_other_cells(loans, method, tmp_path):
    assert np.diff(log_odds(fit(loans, False, method=method), -1.0)).min() < -0.1
    models = [fit(loans, method=method, missing="evidence")]
    if method != "stacked":
        models.append(fit(loans[:200], method=method).update(loans[200:], "paid"))
    models[0].save(tmp_path / "m.bnb")
    for model in (*models, bnb.load(tmp_path / "m.bnb")):
        for other in (-2.0, 0.0, 2.0, np.nan):
            steps = np.diff(log_odds(model, other))
            assert steps.min() > -1e-12 and steps.max() > 0.05


def test_an_update_equals_one_fit(loans):
    updated = fit(loans[:100]).update(loans[100:], "paid")
    np.testing.assert_allclose(log_odds(updated), log_odds(fit(loans)), atol=1e-12)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_leave_one_out_equals_refitting(loans, method):
    table = loans[["income", "paid"]][:30].copy()
    table.loc[3, "income"] = np.nan
    expected = [
        fit(table.drop(i), method=method).predict_log_proba(table.loc[[i]]).iloc[0, table.paid[i]]
        for i in table.index
    ]
    model = fit(table, method=method)
    np.testing.assert_allclose(model.loo(table, "paid"), expected, atol=1e-10)
    if method == "posterior":
        x, y = table[["income"]].to_numpy(), table.paid.to_numpy()
        np.testing.assert_allclose(jax.jit(bnb.State.loo)(model.state, x, y), expected, atol=1e-4)


def test_a_state_learns_the_same_odds_under_jit(loans):
    x, y = loans[["income", "other"]].to_numpy(), loans.paid.to_numpy()
    first = fit(loans[:200], method="posterior")
    after = jax.jit(lambda state, rows: state.update(x[200:], y[200:]).predictor().log_proba(rows))
    found = np.diff(after(first.state, np.c_[MIDDLES, np.nan * MIDDLES]))[:, 0]
    np.testing.assert_allclose(found, log_odds(fit(loans, method="posterior")), atol=1e-4)


def test_draws_average_to_the_monotone_prediction(loans):
    model, rows = fit(loans, method="posterior"), pd.DataFrame({"income": MIDDLES, "other": np.nan})
    np.testing.assert_allclose(
        model.sample_proba(rows, 4000).mean("draw"), model.predict_proba(rows), atol=0.01
    )


def test_a_spec_can_ask_for_it(loans, tmp_path):
    (tmp_path / "s.toml").write_text(
        'target = "paid"\nfamilies.income = { family = "binned", monotone = true }'
    )
    assert np.diff(log_odds(bnb.load_spec(tmp_path / "s.toml").fit(loans))).min() > -1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: bnb.Binned(monotone="up"), "'increasing' or 'decreasing', not 'up'"),
        (lambda table: fit(table.assign(paid=table.index % 3)), "'income' need two classes"),
        (lambda table: fit(table).update(table.assign(paid=2), "paid"), "'income' need two classes"),
        (lambda table: fit(table, method="nuts"), "'income' has monotone bins"),
        (lambda table: fit(table, method="posterior").log_evidence, "no closed form"),
        (lambda table: bnb.TreeAugmented(parts=bnb.Binned(monotone=True)), "cannot be monotone"),
    ],
)
def test_what_would_break_the_order_is_refused(loans, call, message):
    with pytest.raises(ValueError, match=message):
        call(loans)
