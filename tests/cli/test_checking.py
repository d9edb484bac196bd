"""`bayesnb check`, and what `bayesnb show` hands over."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import bayesnb as bnb
from tests.cli.test_report import COLUMN, LEVEL, SCRIPT, cells, in_chromium, parse


def make_table(size, seed):
    rng = np.random.default_rng(seed)
    y = rng.random(size) < 0.4
    columns = {
        COLUMN: rng.normal(5 + y),
        "level": np.where(rng.random(size) < 0.2 + 0.5 * y, LEVEL, "=1+1"),
        "kind": np.where(y, SCRIPT, "plain"),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def model():
    return bnb.fit(make_table(400, 0), "kind", method="calibrated")


@pytest.fixture
def new(model, bayesnb):
    model.save("m.bnb")
    table = make_table(200, 1).assign(region=np.tile(["<i>north", "south", "south", None], 50))
    table.to_csv("new.csv", index=False)
    table.assign(**{COLUMN: table[COLUMN] / 12}).to_csv("moved.csv", index=False)
    return table


def figures(out, start):
    line = next(line for line in out.splitlines() if line.startswith(start))
    return [float(cell) for cell in line.removeprefix(start).split()]


def test_the_scores_add_up_over_chunks_and_groups(bayesnb, model, new, small_chunks):
    result = bayesnb("check m.bnb new.csv --by region --coverage 0.8 --fail-on-drift")
    assert result.status == 0 and result.out.startswith("No column has drifted.")
    groups = {"all": new, "region = south": new[new.region == "south"], "region = (missing)": new[3::4]}
    for start, rows in groups.items():
        proba, sets = model.predict_proba(rows), model.predict_set(rows, 0.8)
        right, sure = proba.idxmax(axis=1) == rows.kind, proba.max(axis=1)
        cover = np.mean([sets.loc[row, label] for row, label in rows.kind.items()])
        ece = (right - sure).groupby(np.ceil(10 * sure)).sum().abs().sum() / len(rows)
        expected = [len(rows), right.mean(), sure.mean(), log_loss(rows.kind, proba), cover]
        np.testing.assert_allclose(
            figures(result.out, start), [*expected, sets.sum(axis=1).mean(), ece], atol=6e-4
        )


def test_the_exit_status_tells_of_drift_only_when_asked(bayesnb, new):
    told, failed = bayesnb("check m.bnb moved.csv"), bayesnb("check m.bnb moved.csv --fail-on-drift")
    assert (told.status, failed.status) == (0, 3)
    assert re.search(rf"{re.escape(COLUMN)} +True +unit +about 0.08", told.out)


def test_without_labels_there_are_no_scores(bayesnb, new):
    new.drop(columns="kind").to_csv("bare.csv", index=False)
    result = bayesnb("check m.bnb bare.csv")
    assert result.status == 0 and "log_loss" not in result.out
    assert "need the labels in a column 'kind'" in bayesnb("check m.bnb bare.csv --by region").err


def test_weights_unknown_labels_and_a_new_balance(bayesnb, new):
    new.assign(w=np.where(new.kind == "plain", 0.1, 1)).to_csv("weighted.csv", index=False)
    assert "The class balance has moved" in bayesnb("check m.bnb weighted.csv --weight w").out
    new.assign(kind=new.kind.mask(new.index < 20, "other")).to_csv("other.csv", index=False)
    result = bayesnb("check m.bnb other.csv")
    assert figures(result.out, "all")[0] == 180 and "'other', which the model lacks" in result.err


def test_cells_that_cannot_be_scored_still_show_their_drift(bayesnb, new):
    bnb.fit(new[[COLUMN, "kind"]], "kind", families=bnb.LogNormal()).save("m.bnb")
    new.assign(**{COLUMN: new[COLUMN] - 5}).to_csv("less.csv", index=False)
    result = bayesnb("check m.bnb less.csv --fail-on-drift --report r.html")
    assert result.status == 3 and "There are no scores" in result.err and "log_loss" not in result.out


@pytest.mark.parametrize("command", ["check m.bnb moved.csv --by region", "show m.bnb"])
def test_in_a_browser_users_text_stays_text(bayesnb, model, new, command, tmp_path):
    assert bayesnb(command, "--report r.html").status == 0
    page = Path("r.html").read_text("utf-8")
    root = in_chromium(page, tmp_path) if shutil.which("chromium") else parse(page)
    assert not {"script", "i", "u"} & {node.tag for node in root.iter()}
    assert COLUMN in {node.text for node in root.iterfind(".//svg//text")}
    assert {row[0] for row in cells(root, "importance")} == {COLUMN, "level"}
    assert [int(row[2]) for row in cells(root, "scorecard")] == model.scorecard().points.tolist()
    if command.startswith("check"):
        assert cells(root, "drift")[0][:3] == [COLUMN, "True", "unit"]
        assert "region = <i>north" in [row[0] for row in cells(root, "scores")]
    assert "overwrite an input" in bayesnb(command, "--report m.bnb").err


def test_show_gives_a_scorecard_sql_and_importance(bayesnb, model, new):
    result = bayesnb("show m.bnb --scorecard --csv --double 40")
    assert result.table().points.tolist() == model.scorecard(double=40).points.tolist()
    assert "'=1+1" in result.table().step.tolist() and "move a probability by 0.0" in result.err
    assert LEVEL in bayesnb("show m.bnb --scorecard").out
    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("loans", database)
        found = pd.read_sql(bayesnb("show m.bnb --sql --table loans --keep region").out, database)
    np.testing.assert_allclose(found.p_plain, model.predict_proba(new).plain, atol=1e-9)
    assert found.region[0] == "<i>north"
    shown = figures(bayesnb("show m.bnb").out.partition("importance")[2], "level")
    assert shown == pytest.approx([model.importance(new).importance["level"]], abs=0.03)
    assert "Ask for one" in bayesnb("show m.bnb --sql --csv").err
