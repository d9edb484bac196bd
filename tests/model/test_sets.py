"""Conformal sets of classes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.model.decisions import reaching, threshold

NINE = np.log(np.arange(1, 10) / 10)  # the probabilities that nine rows gave their true class


def sets(proba, coverage, scores=NINE, weights=None, allow_empty=True):
    weights = np.ones(len(scores)) if weights is None else weights
    return reaching(np.log(proba), threshold(scores, weights, coverage), allow_empty).tolist()


@pytest.mark.parametrize(
    ("coverage", "threshold"), [(0.9, 0.1), (0.81, 0.1), (0.8, 0.2), (0.7, 0.3), (0.05, 0.9)]
)
def test_the_threshold_is_the_score_of_rank_n_plus_one_times_coverage(coverage, threshold):
    assert sets([[threshold - 0.001, threshold]], coverage) == [[False, True]]


def test_too_few_rows_for_the_coverage_give_full_sets():
    assert sets([[1e-300, 1.0]], 0.91) == [[True, True]]


def test_a_set_is_empty_only_where_that_is_allowed():
    assert sets([[0.4, 0.6]], 0.1) == [[False, False]]
    assert sets([[0.4, 0.6]], 0.1, allow_empty=False) == [[False, True]]


@pytest.mark.parametrize("coverage", [0.3, 0.5, 0.75, 0.9])
def test_a_weight_repeats_its_score(coverage):
    weights, proba = np.array([1, 3, 1, 2, 5, 1, 1, 4, 2]), np.linspace(0.05, 0.95, 10)[None]
    assert sets(proba, coverage, weights=weights) == sets(proba, coverage, np.repeat(NINE, weights))


@pytest.mark.parametrize(("coverage", "covered"), [(0.5, 10), (0.88, 18), (0.9, 18), (0.95, 19)])
def test_of_twenty_exchangeable_rows_exactly_the_promised_number_is_covered(coverage, covered):
    proba = np.random.default_rng(0).random(20)
    found = [sets([[p]], coverage, np.log(np.delete(proba, row)))[0][0] for row, p in enumerate(proba)]
    assert sum(found) == covered


def plants(num_rows, seed):
    """Five near copies of one measurement, which make naive Bayes far too sure."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=num_rows)
    cells = rng.normal(y)[:, None] + rng.normal(scale=0.1, size=(num_rows, 5))
    return pd.DataFrame(cells, np.arange(num_rows)[::-1]).assign(kind=np.array(list("abc"))[y])


def coverage_of(found, table):
    return found.to_numpy()[np.arange(len(table)), found.columns.get_indexer(table.kind)].mean()


@pytest.fixture(scope="module")
def overconfident():
    return bnb.fit(plants(100, 0), "kind")


def test_held_out_rows_give_coverage_to_a_wrong_model(overconfident):
    held_out, new = plants(3000, 1), plants(3000, 2)
    found = overconfident.predict_set(new, 0.9, calibration=(held_out, held_out.kind))
    assert coverage_of(found, new) == pytest.approx(0.9, abs=0.02)
    assert found.index.equals(new.index)
    assert found.dtypes.to_dict() == dict.fromkeys("abc", bool)


@pytest.mark.parametrize("max_rows", [20_000, 800])
def test_a_calibrated_model_covers_from_its_own_scores(max_rows):
    model, new = bnb.fit(plants(1500, 0), "kind", method=bnb.Calibrated(max_rows=max_rows)), plants(3000, 2)
    assert coverage_of(model.predict_set(new, allow_empty=True), new) == pytest.approx(0.9, abs=0.03)


def test_another_model_needs_held_out_rows(overconfident):
    with pytest.raises(ValueError, match=r"calibration=\(rows, labels\)"):
        overconfident.predict_set(plants(5, 1))


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan])
def test_coverage_is_a_share(overconfident, coverage):
    rows = plants(5, 1)
    with pytest.raises(ValueError, match="coverage"):
        overconfident.predict_set(rows, coverage, calibration=(rows, rows.kind))


def test_a_held_out_label_that_is_no_class_is_named(overconfident):
    rows = plants(5, 1).assign(kind="weed")
    with pytest.raises(ValueError, match="weed"):
        overconfident.predict_set(rows, calibration=(rows, rows.kind))


def with_a_rare_class(num_rows, seed):
    rng = np.random.default_rng(seed)
    rare = rng.random(num_rows) < 0.025
    return pd.DataFrame({"x": rng.normal(rare), "kind": np.where(rare, "rare", "common")})


@pytest.mark.parametrize("method", ["point", "calibrated", bnb.Calibrated(max_rows=2000)], ids=str)
def test_sets_by_class_cover_the_class_that_other_sets_are_warned_to_miss(method):
    train, known, new = (with_a_rare_class(12_000, seed) for seed in range(3))
    model, rare = bnb.fit(train, "kind", method=method), new[new.kind == "rare"]
    calibration = (known, known.kind) if method == "point" else None
    with pytest.warns(
        bnb.BayesNBWarning, match="only about [0-5]% of those of class 'rare'. Use by_class=True"
    ):
        assert model.predict_set(rare, calibration=calibration).rare.mean() < 0.05
    found = model.predict_set(new, calibration=calibration, by_class=True, allow_empty=True)
    for kind, rows in found.groupby(new.kind):
        assert rows[kind].mean() == pytest.approx(0.9, abs=0.05)


def test_a_class_with_too_few_rows_for_the_coverage_is_in_every_set(overconfident):
    known = pd.concat([rows.head(8 if kind == "a" else 9) for kind, rows in plants(100, 1).groupby("kind")])
    found = overconfident.predict_set(plants(300, 2), calibration=(known, known.kind), by_class=True)
    assert found.all().tolist() == [True, False, False]


def test_a_file_from_before_sets_by_class_says_what_to_do():
    folder = Path(__file__).parents[1] / "storage" / "format-1"
    with pytest.raises(ValueError, match="Fit it again"):
        bnb.load(folder / "calibrated.bnb").predict_set(pd.read_csv(folder / "rows.csv"), by_class=True)
