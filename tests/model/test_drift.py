import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

FAMILIES = {
    "amount": bnb.LogNormal(),
    "paid": bnb.Hurdle(),
    "visits": bnb.Poisson(),
    "hour": bnb.Cyclic(24),
    "size": bnb.KernelDensity(),
    "age": bnb.Binned(),
    "note": bnb.Text(),
}
JOINT = {("size", "age"): bnb.MultivariateGaussian(), ("colour", "amount"): bnb.TreeAugmented()}


def make_table(size, seed, share=0.5):
    """Most of its numbers are far from normal, and its shops are many."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(size) < share)
    columns = {
        "size": rng.normal(1.5 * y),
        "age": np.where(rng.random(size) < 0.1, np.nan, rng.integers(20, 50, size) + 15 * y),
        "amount": rng.lognormal(y, 1.5),
        "paid": rng.lognormal(3, 1, size) * (rng.random(size) < 0.15),
        "visits": rng.negative_binomial(1, 0.3, size),
        "hour": rng.normal(20, 3, size) % 24,
        "colour": np.where(rng.random(size) < 0.2 + 0.6 * y, "red", "blue"),
        "shop": rng.zipf(1.3, size).astype(str),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=size), "D"),
        "note": rng.choice(["red fox", "a lazy old dog", "fox and dog"], size),
    }
    return pd.DataFrame(columns), y


@pytest.fixture(scope="module", params=["point", "calibrated", "named", "joint", "strata"])
def model(request):
    options = {
        "calibrated": {"method": "calibrated"},
        "named": {"families": FAMILIES},
        "joint": {"families": JOINT},
        "strata": {"method": "posterior", "strata": "note"},
    }.get(request.param, {})
    rows, y = make_table(1000, 0)
    with bnb.messages.held_warnings():
        return bnb.fit(rows.assign(y=y), "y", **options)


def drifted(model, rows, *more):
    return model.drift(rows, *more).query("drifted").change.to_dict()


def test_rows_of_the_same_source_raise_no_alarm(model):
    for seed, size in enumerate([1, 10, 40, 300, 5000], 1):
        found = model.drift(make_table(size, seed)[0])
        assert found.index.tolist() == list(model.schema)
        assert not found.drifted.any() and found.attrs["class_balance"] is None


def test_each_changed_column_is_named_and_no_other(model):
    rows = make_table(600, 1)[0]
    numbers = ["size", "age", "amount", "paid", "visits", "hour"]
    found = drifted(model, rows.assign(**{name: rows[name] / 12 for name in numbers[::2]}, note=None))
    assert set(found) == {*numbers[::2], "note"}
    found = drifted(model, rows.assign(**{name: rows[name] / 12 for name in numbers[1::2]}, day=pd.NaT))
    assert set(found) == {*numbers[1::2], "day"}
    changed = rows.assign(colour=rows.colour.str.upper(), age=np.nan, size="big")
    assert drifted(model, changed) == {"colour": "new levels", "age": "gaps", "size": "new values"}
    assert set(drifted(model, rows.assign(size=rows["size"] + 1))) == {"size"}


@pytest.mark.parametrize("labelled", [False, True])
def test_a_new_class_balance_is_reported_as_that(model, labelled):
    rows, y = make_table(2000, 1, share=0.1)
    rows = rows.assign(y=y) if labelled else rows
    found = model.drift(rows)
    assert not found.drifted.any() and found.change["size"] == "class balance"
    assert found.attrs["class_balance"]["now"][1] == pytest.approx(y.mean(), abs=1e-9 if labelled else 0.04)
    assert set(drifted(model, rows.assign(visits=rows.visits * 3))) == {"visits"}


def test_the_index_by_hand_and_a_change_must_be_both_real_and_large():
    def levels(a, b):
        return pd.DataFrame({"x": ["a"] * a + ["b"] * b})

    model = bnb.fit(levels(50_000, 50_000), np.arange(100_000) % 2)
    found = model.drift(levels(70_000, 30_000)).loc["x"]
    assert found.drifted and found.psi == pytest.approx(0.2 * np.log(1.4) - 0.2 * np.log(0.6), rel=1e-3)
    small, unsure = model.drift(levels(55_000, 45_000)).loc["x"], model.drift(levels(7, 3)).loc["x"]
    assert small.p_value < 1e-9 and not small.drifted
    assert unsure.psi > 0.1 and not unsure.drifted
    assert model.drift(levels(55_000, 45_000), threshold=0.005).drifted["x"]


def test_a_change_of_unit_gives_its_factor():
    rng = np.random.default_rng(0)
    model = bnb.fit(pd.DataFrame({"pay": rng.gamma(5, 9000, 2000)}), np.arange(2000) % 2)
    found = model.drift(pd.DataFrame({"pay": rng.gamma(5, 750, 2000)})).loc["pay"]
    assert found.change == "unit" and found.detail.startswith("about 0.08")


def test_chunks_a_saved_model_and_weights_give_the_same(tmp_path):
    model, rows = (
        bnb.fit(*make_table(500, 0), families=FAMILIES),
        make_table(900, 1)[0],
    )
    rows["size"] += 1
    model.save(tmp_path / "m.bnb")
    chunks = (rows[start : start + 100] for start in range(0, 900, 100))
    pd.testing.assert_frame_equal(bnb.load(tmp_path / "m.bnb").drift(chunks), model.drift(rows))
    both = pd.concat([rows, make_table(900, 2)[0]], ignore_index=True)
    assert drifted(model, both, np.repeat([1, 1e-3], 900)) == {"size": "values"}
    assert drifted(model, both, np.repeat([1e-3, 1], 900)) == {}
    assert drifted(model, both.assign(w=np.repeat([0, 5], 900)), "w") == {}


def test_a_few_zeros_are_no_surprise_in_a_count_that_is_mostly_zero():
    visits = pd.DataFrame({"visits": np.tile([0] * 18 + [5, 35], 50)})
    model = bnb.fit(visits, np.arange(1000) // 500, families=bnb.NegativeBinomial())
    assert drifted(model, visits[:10]) == {} and drifted(model, 0 * visits) == {"visits": "values"}


def test_refusals():
    rows, y = make_table(50, 0)
    model = bnb.fit(rows[["size"]], y)
    with pytest.raises(ValueError, match="at least one"):
        model.drift(rows[:0])
    with pytest.raises(ValueError, match="no column 'size'"):
        model.drift(rows[["age"]])
