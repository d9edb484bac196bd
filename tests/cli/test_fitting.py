import json
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.cli import fitting


def assert_same_model(path, expected, rows):
    saved = bnb.load(path)
    assert saved.schema == expected.schema
    pd.testing.assert_frame_equal(saved.predict_log_proba(rows), expected.predict_log_proba(rows), rtol=1e-9)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_chunks_give_the_model_of_one_read(bayesnb, plants, small_chunks, method):
    plants["doors"] = ["2", "4"] * 27 + ["more"] * 6
    plants["late"] = [np.nan] * 25 + np.sin(np.arange(35)).tolist()
    plants.loc[:19, "kind"] = None
    plants.to_csv("plants.csv", index=False)
    result = bayesnb(f"fit plants.csv --target kind --method {method} -o m.bnb")
    assert "20 of 60 rows have no label and are left out. A fit with --unlabelled learn" in result.err
    assert_same_model("m.bnb", bnb.fit(plants[20:], "kind", method=method), plants)


def test_a_closed_form_fit_never_holds_more_than_a_chunk(bayesnb, plants, small_chunks, monkeypatch):
    sizes, count = [], fitting.first_count
    monkeypatch.setattr(
        fitting, "first_count", lambda rows, *a, **k: sizes.append(len(rows.y)) or count(rows, *a, **k)
    )
    assert bayesnb("fit plants.csv --target kind -o m.bnb").status == 0
    assert sizes == [20, 20, 20]


def test_bin_edges_come_from_all_rows(bayesnb, plants, small_chunks):
    Path("s.toml").write_text('target = "kind"\nfamilies.height = "binned"')
    bayesnb("fit plants.csv --spec s.toml -o m.bnb")
    assert_same_model("m.bnb", bnb.fit(plants, "kind", families={"height": bnb.Binned()}), plants)


@pytest.mark.parametrize(
    ("spelled", "prior"),
    [
        ("{ fern = 0.9, rose = 0.1 }", {"fern": 0.9, "rose": 0.1}),
        ('"uniform"', "uniform"),
        ("{ dirichlet = [20, 1] }", np.array([20.0, 1.0])),
    ],
)
def test_a_prior_may_cover_a_class_that_shows_late(bayesnb, plants, small_chunks, spelled, prior):
    Path("s.toml").write_text(f'target = "kind"\nclass_prior = {spelled}')
    bayesnb("fit plants.csv --spec s.toml -o m.bnb")
    prior = dist.Dirichlet(prior) if isinstance(prior, np.ndarray) else prior
    assert_same_model("m.bnb", bnb.fit(plants, "kind", class_prior=prior), plants)


def test_a_first_chunk_may_be_too_light_or_too_empty_for_a_model(bayesnb, plants, small_chunks):
    plants["w"] = [0.01] * 20 + [0] * 20 + [2] * 20
    plants["kind"] = ["fern", "rose"] * 30
    plants["note"] = [None] * 20 + ["tall and thin", "thin thorns"] * 20
    plants.to_csv("plants.csv", index=False)
    result = bayesnb("fit plants.csv --target kind --weight w --text note -o m.bnb")
    assert (result.status, "note:" in result.err) == (0, False), result.err
    expected = bnb.fit(plants, "kind", families={"note": bnb.Text()}, sample_weight="w")
    assert_same_model("m.bnb", expected, plants[40:])


def test_a_terminal_gets_a_progress_bar(bayesnb, plants, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = bayesnb("fit plants.csv --target kind -o m.bnb")
    assert "100%" in result.err
    assert result.out == ""


def test_flags_override_a_spec(bayesnb, plants):
    Path("s.toml").write_text(
        'target = "other"\nmethod = "nuts"\nfamilies.height = "poisson"\nignore = ["colour"]'
    )
    flags = "--target kind --method point --ignore height --categorical colour"
    bayesnb("fit plants.csv --spec s.toml -o m.bnb", flags)
    assert_same_model("m.bnb", bnb.fit(plants[["colour", "kind"]], "kind"), plants)


def test_weights_and_show(bayesnb):
    Path("t.csv").write_text("sky,n,melon\nclear,48,good\ndull,12,good\nclear,16,bad\ndull,24,bad\n")
    Path("s.toml").write_text('method = { name = "point", alpha = 0 }')
    bayesnb("fit t.csv --spec s.toml --target melon --weight n -o m.bnb")
    assert bayesnb("predict m.bnb -", stdin="sky\nclear\n").table().p_good[0] == pytest.approx(0.75)
    assert "Target 'melon', 2 classes: 'bad', 'good'." in bayesnb("show m.bnb").out
    numbers = bayesnb("show m.bnb --csv").table().select_dtypes("float").to_numpy()
    assert set(numbers.round(9).ravel()) >= {0.6, 0.4, 0.8, 0.2}


def test_gaps_that_show_in_a_late_chunk_count_as_evidence(bayesnb, plants, small_chunks):
    plants.loc[45:, "height"] = np.nan
    plants.to_csv("plants.csv", index=False)
    bayesnb("fit plants.csv --target kind --missing-evidence -o m.bnb")
    assert_same_model("m.bnb", bnb.fit(plants, "kind", missing="evidence"), plants)
    assert bayesnb("predict m.bnb -", stdin="height,colour\n?,\n").table().p_rose[0] > 0.9


def test_dates_and_groups(bayesnb, plants):
    days = pd.date_range("2026-01-01", periods=60, freq="5D")
    table = plants.assign(sown=days.strftime("%Y%m%d"), bed=np.arange(60) % 12)
    table.to_csv("t.csv", index=False)
    result = bayesnb("fit t.csv --target kind --date sown --group bed --method calibrated -o m.bnb")
    assert "Timestamp: 'sown'" in result.err
    table = table.assign(sown=days, bed=table.bed.astype(str))
    assert_same_model("m.bnb", bnb.fit(table, "kind", method="calibrated", groups="bed"), table)


def test_rows_with_no_label_are_learned_from_across_chunks(bayesnb, small_chunks):
    kind = pd.Series(["fern", "rose"] * 100)
    cells = np.random.default_rng(0).normal((kind == "rose").to_numpy()[:, None], size=(200, 8)).round(3)
    few = pd.DataFrame(cells).add_prefix("x").assign(kind=kind[:12])
    few.to_csv("t.csv", index=False)
    flags = "t.csv --target kind --unlabelled learn"
    bayesnb("fit", flags, "--method posterior -o m.bnb")
    assert_same_model("m.bnb", bnb.fit(few, "kind", method="posterior", unlabelled="learn"), few)
    scores = json.loads(
        bayesnb("compare", flags, "--methods zero_r,posterior --folds 3 --json --report r.html").out
    )
    expected = bnb.compare(
        few, "kind", methods={"m": {"method": "posterior", "unlabelled": "learn"}}, folds=3
    )
    assert list(scores) == ["zero_r", "posterior", "posterior+unlabelled"]
    assert scores["posterior+unlabelled"]["log_loss"] == pytest.approx(expected.log_loss["m"])
    assert scores["posterior+unlabelled"]["log_loss"] != scores["posterior"]["log_loss"]
