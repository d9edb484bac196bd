import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import bayesnb as bnb
from bayesnb.cli import fitting
from bayesnb.cli.fitting import held_out_lines
from bayesnb.cli.inputs import Sample
from bayesnb.files.spec import Roles, Spec
from bayesnb.model import Model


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


def test_dates_and_groups(bayesnb, plants, no_score):
    days = pd.date_range("2026-01-01", periods=60, freq="5D")
    table = plants.assign(sown=days.strftime("%Y%m%d"), bed=np.arange(60) % 12)
    table.to_csv("t.csv", index=False)
    result = bayesnb("fit t.csv --target kind --date sown --group bed --method calibrated -o m.bnb")
    assert "Timestamp: 'sown'" in result.err
    table = table.assign(sown=days, bed=table.bed.astype(str))
    assert_same_model("m.bnb", bnb.fit(table, "kind", method="calibrated", groups="bed"), table)


def test_rows_with_no_label_are_learned_from_across_chunks(bayesnb, small_chunks, monkeypatch):
    monkeypatch.setattr("bayesnb.cli.report.columns.MOST_PLOTS", 1)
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


def held_out(result):
    """Log loss and accuracy, and then Zero-R's."""
    assert result.status == 0, result.err
    line = next(line for line in result.err.splitlines() if line.startswith("Held out"))
    return list(map(float, re.findall(r"\d+\.\d+", line)))


def test_fit_shows_a_held_out_score_beside_zero_r(bayesnb, plants):
    Path("s.toml").write_text('target = "kind"\nignore = ["colour"]\nmethod = { name = "point", ddof = 0 }')
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    proba = cross_val_predict(GaussianNB(), plants[["height"]], plants.kind, cv=folds, method="predict_proba")
    accuracy = 100 * np.mean((proba[:, 1] > 0.5) == (plants.kind == "rose"))
    expected = [round(log_loss(plants.kind, proba), 3), round(accuracy, 1), 0.693, 50]
    assert held_out(bayesnb("fit plants.csv --spec s.toml -o m.bnb")) == expected


def test_a_leak_is_pointed_out_and_groups_and_weights_count(bayesnb):
    pots = np.arange(200) // 5
    table = pd.DataFrame({"pot": pots, "shelf": [f"s{pot}" for pot in pots], "kind": pots % 2})
    table.assign(n=1 + 2 * table.kind).to_csv("t.csv", index=False)
    assert "gives the target away" in bayesnb("fit t.csv --target kind --ignore pot,n -o m.bnb").err
    by_pot = bayesnb("fit t.csv --target kind --group pot --weight n -o m.bnb")
    assert held_out(by_pot)[1:] == [75, round(-np.log(0.75) * 0.75 - np.log(0.25) * 0.25, 3), 75]


def test_the_score_of_a_sorted_stream_is_from_all_over_it(bayesnb, small_chunks, monkeypatch):
    monkeypatch.setattr("bayesnb.cli.fitting.MOST_ROWS", 60)
    shelves = np.arange(240) // 3  # which repeat in the file, and hardly in a sample
    table = pd.DataFrame({"shelf": [f"s{n}" for n in shelves], "kind": shelves // 40})
    table.to_csv("t.csv", index=False)
    result = bayesnb("fit t.csv --target kind -o m.bnb")
    assert "(60 rows, within a sample of 60)" in result.err
    assert held_out(result)[2] == pytest.approx(np.log(2), abs=0.05)


def test_no_sampler_runs_for_the_score(plants, monkeypatch):
    monkeypatch.setattr("bayesnb.inference.sampling.run.sample", None)
    model, sample = bnb.fit(plants, "kind"), Sample(100)
    sample.add(plants)
    roles = Roles(Spec(target="kind", families={("height",): bnb.StudentT()}), list(plants))
    said = held_out_lines(Model(replace(model._fit, method=bnb.NUTS())), roles, sample)
    assert "(60 rows, by posterior fits, with the default family for 'height')" in said[0]


def test_a_table_that_cannot_be_scored_is_still_fitted(bayesnb):
    result = bayesnb("fit - --target kind --group pot -o m.bnb", stdin="x,pot,kind\np,1,a\nq,1,b\n")
    assert (result.status, bnb.load("m.bnb").classes.tolist()) == (0, ["a", "b"])
    assert "There is no held-out score" in result.err
