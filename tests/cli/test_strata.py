import json
from pathlib import Path

import pandas as pd
import pytest

import bayesnb as bnb
from tests.model.test_strata import hospitals


@pytest.fixture
def table(bayesnb):
    table = hospitals(120).round(3).sort_values("site", ignore_index=True)
    table.assign(site=table.site.str[1:].astype(int)).to_csv("sites.csv", index=False)
    return table.assign(site=table.site.str[1:].astype(int).astype(str))


def test_a_fit_in_chunks_is_that_of_the_whole_file(bayesnb, table, small_chunks):
    command = "fit sites.csv --target y --strata site -o m.bnb"
    assert "--least-rows 3" in bayesnb(command).err
    assert not Path("m.bnb").exists()
    assert "Saved the posterior fit" in bayesnb(f"{command} --least-rows 1").err
    expected = bnb.fit(table, "y", method="posterior", strata="site").predict_proba(table)
    pd.testing.assert_frame_equal(bnb.load("m.bnb").predict_proba(table), expected)
    predicted = bayesnb("predict m.bnb sites.csv --explain 2 --uncertainty").table()
    assert predicted.p_ill.tolist() == pytest.approx(expected.ill.tolist(), abs=1e-3)
    assert "8 in 'site'" in bayesnb("show m.bnb").out
    assert "like an identifier" in bayesnb("fit sites.csv --target y --strata age -o m.bnb").err


def test_compare_scores_known_and_new_strata_and_reports_them(bayesnb, table):
    command = "compare sites.csv --target y --strata site --folds 2 --json"
    known = json.loads(bayesnb(f"{command} --report page.html").out)
    new = json.loads(bayesnb(f"{command} --group site --methods posterior").out)
    assert list(known) == ["zero_r", "posterior", "calibrated"]
    expected = bnb.compare(table, "y", methods="posterior", strata="site", groups="site", folds=2).log_loss
    assert known["posterior"]["log_loss"] < new["posterior"]["log_loss"] == pytest.approx(expected.item())
    assert 'id="strata"' in Path("page.html").read_text()
