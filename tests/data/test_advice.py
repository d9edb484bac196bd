"""Columns that call for another family: a warning names it, and the calibrated methods try it."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

RNG = np.random.default_rng(0)
Y = np.arange(240) % 10 == 0
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(
    7 * RNG.integers(99, size=240) + np.where(Y, 5, RNG.integers(6, size=240)), "D"
)
COLUMNS = {
    "Hurdle(LogNormal())": ("paid", (RNG.random(240) < 0.3 + 0.6 * Y) * RNG.lognormal(5 + 2 * Y, 1)),
    "NegativeBinomial()": ("visits", RNG.negative_binomial(1 + 5 * Y, 0.3)),
    "Cyclic(24)": ("DepHour", np.where(Y, RNG.normal(0, 1, 240) % 24, RNG.uniform(0, 24, 240))),
    "Ordinal()": ("grade", pd.Categorical(RNG.binomial(9, 0.4 + 0.3 * Y), ordered=True)),
    "Timestamp()": ("day", DAYS.strftime("%Y-%m-%d")),
}
every_column = pytest.mark.parametrize("family", COLUMNS)


def table_for(family):
    return pd.DataFrame(dict([COLUMNS[family]]))


@every_column
@pytest.mark.parametrize("method", ["point", "posterior"])
def test_the_default_stays_and_a_warning_names_the_better_family(family, method):
    table = table_for(family)
    with pytest.warns(
        bnb.BayesNBWarning, match=f"{re.escape(family)} for .* in '{table.columns[0]}'"
    ) as caught:
        model = bnb.fit(table, Y, method=method)
    (default,) = model.schema.values()
    assert type(default) in (bnb.Gaussian, bnb.Categorical)
    bnb.fit(table, Y, method=method, families=type(default)())  # a family that was chosen is not questioned
    advised = eval(re.search("families=(.*), or use", str(caught[0].message))[1], {"bayesnb": bnb})
    assert [repr(own) for own in advised.values()] == [family]


@every_column
@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_the_family_is_a_view_that_saves(family, method, tmp_path):
    model = bnb.fit(table := table_for(family), Y, method=method)
    assert family.partition("(")[0] in set(model.summary().family)
    model.save(tmp_path / "model.bnb")
    np.testing.assert_allclose(
        bnb.load(tmp_path / "model.bnb").predict_proba(table), model.predict_proba(table)
    )


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
@pytest.mark.parametrize(("family", "odd"), list(zip(COLUMNS, [-5.0, 2.5, 99.0, 12, "soon"], strict=True)))
def test_a_view_refuses_no_cell_that_the_default_takes(family, odd):
    model = bnb.fit(table := table_for(family), Y, method="calibrated")
    new = pd.DataFrame([odd], columns=table.columns)
    for own in (model, model.update(new, [True])):
        assert 0 < own.predict_proba(new)[True][0] < 1


def test_dates_in_text_are_learned_from():
    with pytest.warns(bnb.BayesNBWarning, match="unseen"):
        scores = bnb.compare(table_for("Timestamp()"), Y, methods=["zero_r", "calibrated"]).log_loss
    assert scores.calibrated < 0.7 * scores.zero_r


def test_a_plain_array_holds_dates_in_text_as_codes_of_levels():
    table = table_for("Timestamp()")
    model = bnb.fit(table, Y, method="calibrated")
    levels = model.schema["day"].levels
    rows, codes = pd.DataFrame({"day": [*levels, None, None]}), np.append(range(len(levels) + 1), np.nan)
    for predictor, x in ((model.predictor, codes[:, None]), (model.state.predictor(), model.encode(rows))):
        log_proba = jax.jit(bnb.Predictor.log_proba)(predictor, x)
        np.testing.assert_allclose(log_proba, model.predict_log_proba(rows), atol=1e-4)
    with pytest.raises(TypeError, match="need encoding"):  # a state has no labels to read
        model.state.predictor().log_proba(codes[:, None])


def test_ordinary_columns_get_no_warning():
    columns = {
        "hours_per_week": RNG.integers(0, 24, 240),
        "age": RNG.integers(18, 90, 240),
        "flag": RNG.integers(0, 2, 240),
        "poisson": RNG.poisson(4, 240),
        "price": RNG.lognormal(8, 1, 240).round(),
        "empty": np.nan,
        "size": pd.Categorical(RNG.integers(0, 3, 240), ordered=True),
    }
    assert len(bnb.fit(pd.DataFrame(columns), Y).schema) == len(columns)
