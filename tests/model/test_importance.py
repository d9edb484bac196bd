import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss

import bayesnb as bnb
from tests.pooling.test_stacking import crossed


def make_table(size, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(size) % 3
    columns = {
        "noise": rng.integers(20, size=size).astype(str),
        "weak": np.where(rng.random(size) < 0.2 + 0.25 * y, "u", "v"),
        "strong": rng.normal(y, 0.6 + y / 5),
    }
    return pd.DataFrame(columns), y


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated"])
def test_it_is_what_emptying_the_column_does(method):
    model, (rows, y) = bnb.fit(*make_table(300), method=method), make_table(200, 1)
    weight = np.arange(200) % 4
    found, whole = model.importance(rows, y, weight), model.predict_proba(rows)
    assert found.index[0] == "strong"
    for name in rows:
        without = model.predict_proba(rows.assign(**{name: None}))
        moved = np.average(abs(without - whole).sum(axis=1) / 2, weights=weight)
        rise = log_loss(y, without, sample_weight=weight) - log_loss(y, whole, sample_weight=weight)
        np.testing.assert_allclose(found.loc[name, ["importance", "log_loss"]], [moved, rise], atol=1e-12)
    assert model.importance(rows).columns.tolist() == ["importance"]


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_training_rows_are_left_out_so_that_noise_earns_nothing(method):
    rows, y = make_table(90)
    options = {"method": method, "class_prior": "uniform"}
    model, fewer = bnb.fit(rows, y, **options), rows.drop(columns="noise")
    expected = model.loo(rows, y).mean() - bnb.fit(fewer, y, **options).loo(fewer, y).mean()
    assert model.importance(rows, y).log_loss["noise"] == pytest.approx(expected)
    assert expected < 0 < model.importance(rows[1:], y[1:]).log_loss["noise"]


def test_a_stacked_model_credits_columns_that_tell_only_together():
    x = np.random.default_rng(0).normal(size=(900, 3))
    y = x[:, 1] * x[:, 2] > 0
    model = bnb.fit(x[:700], y[:700], method="stacked")
    found = model.importance(x[700:], y[700:])
    assert found.index[-1] == 0 and found.log_loss[[1, 2]].min() > 0.03 > found.log_loss[0]
    with pytest.warns(bnb.BayesNBWarning, match="training rows"):
        model.importance(x[:700], y[:700])


def test_strata_texts_and_far_cells_have_an_importance():
    rows, y = make_table(90)
    rows = rows.assign(noise=np.array(["red fox", "blue fox", "fox"])[y])
    assert bnb.fit(rows, y, families={"noise": bnb.Text()}).importance(rows, y).log_loss["noise"] > 0.1
    model = bnb.fit(rows[["weak", "strong"]], y, method="posterior", strata="weak")
    assert model.importance(rows, y).index.tolist() == ["strong", "weak"]
    far = bnb.fit(rows, y).importance(rows.assign(strong=1e200))
    assert far.importance.round(9).tolist()[1:] == [0, 0] and far.index[0] == "strong"


# The value of information


def expected_drop(model, row, name, values, shares):
    after = stats.entropy(
        model.predict_proba(row.loc[row.index.repeat(len(values))].assign(**{name: values})).T
    )
    return stats.entropy(model.predict_proba(row).iloc[0]) - shares / shares.sum() @ after


@pytest.mark.parametrize(
    "options",
    [
        {"method": "point"},
        {"method": "posterior"},
        {"families": {("weak", "noise"): bnb.TreeAugmented()}},
        {"families": {("strong", "other"): bnb.MultivariateGaussian()}},
    ],
)
def test_the_value_of_a_cell_is_the_entropy_that_it_removes_on_average(options):
    rows, y = make_table(300)
    rows["other"] = rows.strong / 2 + np.random.default_rng(5).normal(size=300)
    model = bnb.fit(rows, y, **options)
    row = rows[7:8].assign(weak=None, strong=np.nan)
    found = model.value_of_information(row).loc[7]
    assert found["noise"] == found["other"] == 0
    for name, values in {"weak": ["u", "v"], "strong": np.linspace(-8, 10, 200)}.items():
        joint = model.predict_joint_log_proba(row.loc[[7] * len(values)].assign(**{name: values}))
        expected = expected_drop(model, row, name, values, np.exp(joint).sum(axis=1).to_numpy())
        assert found[name] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_a_pooled_model_expects_what_real_cells_remove(method):
    rows, y = make_table(900)
    model, empty = bnb.fit(rows, y, method=method), rows[:1].assign(noise=None, weak=None, strong=np.nan)
    found = model.value_of_information(empty).iloc[0]
    for name in rows:
        real = expected_drop(model, empty, name, rows[name].to_numpy(), np.ones(900))
        assert found[name] == pytest.approx(real, rel=0.15, abs=0.01)


def test_a_missing_text_has_no_value_and_strata_are_refused():
    rows, y = make_table(60)
    model = bnb.fit(rows.assign(noise="red fox"), y, families={"noise": bnb.Text()})
    with pytest.warns(bnb.BayesNBWarning, match="'noise' get NaN"):
        assert model.value_of_information(rows.assign(noise=None)).noise.isna().all()
    with pytest.raises(ValueError, match="value_of_information does not take a model with strata"):
        bnb.fit(rows, y, method="posterior", strata="weak").value_of_information(rows)


def test_a_stacked_model_takes_a_sample_of_many_rows_whatever_their_order(monkeypatch):
    table = crossed(3000)[0].sort_values("c")
    model = bnb.fit(table[::10], "y", method=bnb.Stacked(views=["quadratic"]))
    whole = model.importance(table).importance
    monkeypatch.setattr("bayesnb.model.importance.MOST_STACKED_ROWS", 1000)
    assert 0 < abs(model.importance(table).importance - whole).max() < 0.01
