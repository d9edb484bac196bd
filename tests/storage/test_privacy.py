"""A calibrated or stacked model's file cannot be joined to a list of the people that it was fitted to."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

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


def stack_in_file(table, folder, families=None, **options):
    bnb.fit(table, "ill", method=bnb.Stacked(**options), families=families).save(folder / "model.bnb")
    return bnb.load(folder / "model.bnb")._fit.stack


def recovered_rows(stack):
    """Every point that a view holds, taken back through the features to the table's own units."""
    features, points = stack.features, []
    for view in stack.views:
        if hasattr(view, "anchors"):
            scale = view.scale if view.name == "process" else view.projection.diagonal()
            points.append(view.anchors[:-2].T / -2 / scale + features.mean)
    heights = np.pad((features.slopes * np.diff(features.knots)).cumsum(1), ((0, 0), (1, 0)))
    cells = [np.interp(*line) for line in zip(np.vstack(points).T, heights, features.knots, strict=True)]
    return np.transpose(cells) + features.high + features.low


@pytest.mark.parametrize(("options", "expected"), [({"least_rows": 1}, 400), ({}, 0)])
def test_rows_can_be_recovered_from_a_stacked_file_only_if_that_was_chosen(tmp_path, options, expected):
    table = PEOPLE.assign(ill=np.r_[2, 3, 3, 1 * (PEOPLE.a * PEOPLE.b > 0)[3:]])  # with two tiny classes
    found = recovered_rows(stack_in_file(table, tmp_path, views=["neighbours", "process"], **options))
    assert len(found) > 100
    assert (cdist(table[list("abc")], found).min(1) < 1e-3).sum() == expected


@pytest.mark.parametrize("least_rows", [3, 10])
def test_no_point_or_leaf_stands_for_fewer_rows(tmp_path, least_rows):
    table = PEOPLE.assign(ill=np.r_[2, 1 * (PEOPLE.a * PEOPLE.b > 0)[1:]])
    for name in ("neighbours", "trees"):
        (view,) = stack_in_file(table, tmp_path, views=[name], least_rows=least_rows).views
        assert least_rows <= view.statistics["counts"].sum(1).min().round(6) < 2 * least_rows


@pytest.mark.parametrize(("least_rows", "linked"), [(1, True), (3, False)])
def test_the_rare_words_of_one_text_cannot_be_linked(tmp_path, least_rows, linked):
    """Those that no other text has would share a coefficient."""
    notes = [f"{'cough fever' if ill else 'well rested'} name{i} street{i}" for i, ill in enumerate(Y)]
    table = pd.DataFrame({"note": notes, "ill": Y})
    (view,) = stack_in_file(table, tmp_path, {"note": bnb.Text()}, least_rows=least_rows).views
    assert np.count_nonzero(view.coefficients[:, 0]) == 4 + 800 * linked
