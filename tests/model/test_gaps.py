"""Missing cells as evidence and filled in."""

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb

FLIGHTS = pd.DataFrame({"delay": [3, 9, 1, 20, 4, 7, None, None], "fate": 6 * ["flew"] + 2 * ["cancelled"]})
GAP = pd.DataFrame({"delay": [np.nan]})
PETS = pd.DataFrame(
    {
        "coat": list("ppqqqq"),
        "size": [1.5, 2.5, 2, 10, 14, 12],
        "visits": pd.array([0, 1, 2, 5, 6, 7], "Int64"),
        "kind": list("aaabbb"),
    }
)


def test_gaps_count_in_the_intervals_of_a_wide_table():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    x = np.where(rng.random((400, 20)) < 0.1 + 0.2 * y[:, None], np.nan, rng.normal(size=(400, 20)))
    model = bnb.fit(x, y, method="posterior", missing="evidence")
    sure = model.uncertainty(x[:10], draws=2000)
    exact = model.sample_proba(x[:10], draws=2000).to_numpy()[:, range(10), sure.prediction]
    np.testing.assert_allclose(sure[["lower", "upper"]].T, np.quantile(exact, [0.05, 0.95], 0), atol=0.04)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_a_gap_counts_by_its_beta_predictive(method, tmp_path):
    model = bnb.fit(FLIGHTS, "fate", method=method, missing="evidence", class_prior="uniform")
    model.save(tmp_path / "model.bnb")
    before = 2 * 2.5 / 9  # two rows, at the share of gaps in all classes
    cancelled, flew = (2 + before) / 4, before / 8
    for own in (model, bnb.load(tmp_path / "model.bnb")):
        assert own.predict_proba(GAP).cancelled[0] == pytest.approx(cancelled / (cancelled + flew))


def test_gaps_add_up_over_batches_and_not_with_a_model_that_ignores_them():
    options = {"method": "posterior", "missing": "evidence"}
    whole, first = (bnb.fit(rows, "fate", **options) for rows in (FLIGHTS, FLIGHTS[:4]))
    pd.testing.assert_frame_equal(
        first.update(FLIGHTS[4:], "fate").predict_proba(FLIGHTS), whole.predict_proba(FLIGHTS)
    )
    with pytest.raises(ValueError, match="same `missing`"):
        bnb.merge([bnb.fit(FLIGHTS[:4], "fate", method="posterior"), whole])
    with pytest.raises(ValueError, match="missing must be 'ignore' or 'evidence'"):
        bnb.fit(FLIGHTS, "fate", missing="drop")


@pytest.mark.parametrize("method", ["posterior", "calibrated", "stacked"])
def test_gaps_that_go_with_the_class_beat_its_frequency_and_others_cost_nothing(method):
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.1
    for gaps, gain in ((y | (rng.random(600) < 0.02), 0.2), (rng.random(600) < 0.3, -0.01)):
        table = pd.DataFrame({"delay": np.where(gaps, np.nan, rng.normal(size=600))})
        scores = bnb.compare(table, y, methods=["zero_r", method], missing="evidence", folds=2).log_loss
        assert scores[method] < scores["zero_r"] - gain


def test_impute_mixes_the_classes_by_the_rest_of_the_row():
    model = bnb.fit(PETS[["coat", "size", "kind"]], "kind")
    rows = pd.DataFrame(
        {"size": [np.nan, np.nan, 12], "coat": ["p", None, None], "note": [None, "x", "y"]}, [7, 8, 9]
    )
    filled = model.impute(rows)
    # P(a given p) = (3/5) / (3/5 + 1/5), and P(q) = (2/5 + 4/5) / 2.
    assert filled["size"].tolist() == pytest.approx([0.75 * 2 + 0.25 * 12, 7, 12])
    assert filled.coat.tolist() == ["p", "q", "q"]
    pd.testing.assert_series_equal(filled.note, rows.note)
    assert rows["size"].isna().sum() == 2
    assert model.impute(rows.assign(kind=["b", "a", None]))["size"].tolist() == pytest.approx([12, 2, 12])


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated", "stacked"])
def test_impute_keeps_dtypes_and_every_cell_that_is_there(method):
    table = PETS.astype({"coat": "category"})
    holes = table.mask(np.eye(6, 4, dtype=bool))
    filled = bnb.fit(table, "kind", method=method).impute(holes.drop(columns="kind"))
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(holes.isna()), holes.drop(columns="kind"))


def test_imputed_draws_follow_the_posterior_predictive():
    family = bnb.Gaussian(loc=2, scale=1, loc_strength=1, scale_strength=7)
    table = PETS[["kind"]].assign(size=[1, 3, 2, -50.5, 50, 0])  # the other class leaves the draws room
    model = bnb.fit(table, "kind", method="posterior", families=family)
    drawn = model.impute(pd.DataFrame({"size": [np.nan, 5], "kind": "a"}), draws=4000)["size"].unstack()
    # Student's t with 10 degrees of freedom, and a squared scale of (7 + 2) / 10 · (1 + 1/4).
    assert [drawn[0].mean(), drawn[0].var()] == pytest.approx([2, 9 / 8 * 10 / 8], rel=0.08)
    assert (drawn[1] == 5).all()


def test_impute_knows_zeros_and_turns_and_says_what_it_leaves():
    table = pd.DataFrame({"hour": [0, 0, 2, 2, 4, 22], "n": [0, 0, 0, 6, 6, 6], "day": pd.Timestamp(0)})
    families = {"hour": bnb.Cyclic(24), "n": bnb.Hurdle(bnb.Poisson(rate=5))}
    with pytest.warns(bnb.BayesNBWarning, match="The gaps in 'day' stay"):
        filled = bnb.fit(table, [0] * 6, families=families).impute(table.reindex([9]))
    assert filled.hour[9] == pytest.approx(1)
    assert filled.n[9] == 3
