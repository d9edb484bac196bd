"""A calibrated model's file cannot be joined to a list of the people that it was fitted to."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=400)
PEOPLE = pd.DataFrame(RNG.normal(0.5 * Y[:, None], size=(400, 3)), columns=list("abc")).assign(ill=Y)


def saved(table, folder):
    bnb.fit(table, "ill", method="calibrated").save(folder / "model.bnb")
    with zipfile.ZipFile(folder / "model.bnb") as file:
        return {name: file.read(name) for name in file.namelist()}


def test_no_address_is_in_it(tmp_path):
    with pytest.warns(bnb.BayesNBWarning, match="'email'"):
        members = saved(PEOPLE.assign(email=[f"p{i}@example.org" for i in range(400)]), tmp_path)
    assert "email" in json.loads(members["model.json"])["unused_columns"]
    assert not any(b"example.org" in member for member in members.values())


def test_its_scores_do_not_follow_the_rows(tmp_path):
    saved(PEOPLE, tmp_path)
    model = bnb.load(tmp_path / "model.bnb")
    kept = model._fit.calibration
    assert (np.diff(kept.held_out.y) >= 0).all()
    other = bnb.fit(PEOPLE[::-1], "ill", method="calibrated")._fit.calibration
    np.testing.assert_allclose(kept.scores, other.scores, atol=1e-9)


def test_its_scores_are_no_rows_own(tmp_path):
    """They lie on a smooth curve through a few quantiles, where real rows' would be scattered."""
    saved(PEOPLE, tmp_path)
    kept = bnb.load(tmp_path / "model.bnb")._fit.calibration.held_out
    odds = (kept.evidence @ [-1, 1])[kept.y == 1]
    slopes = np.diff(odds) / np.diff(stats.norm.ppf((np.arange(len(odds)) + 0.5) / len(odds)))
    assert np.mean(np.abs(np.diff(slopes)) < 1e-6) > 0.4
