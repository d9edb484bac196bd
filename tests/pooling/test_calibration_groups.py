"""Calibration with rows that belong together."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb
from bayesnb.data.labels import read_training
from bayesnb.inference.units import design_effect
from bayesnb.model.fitting import first_fit
from bayesnb.pooling.sample import Sample
from bayesnb.pooling.scores import view_scores


def visits(num_patients, seed, repeats=8):
    """Patients seen again and again. Only `x` tells of the label: the true log odds are 2x."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=num_patients)
    table = pd.DataFrame(rng.normal(size=(num_patients, 5))).add_prefix("noise")
    table = table.assign(x=rng.normal(2 * y - 1), ward=rng.integers(30, size=len(y)).astype(str), y=y)
    table = table.assign(patient=range(len(y)), ward=pd.Categorical(table.ward, list(map(str, range(30)))))
    return table.loc[table.index.repeat(repeats)].reset_index(drop=True)


def test_repeated_rows_do_not_mislead_with_or_without_their_groups():
    train, new = visits(100, 0), visits(1000, 1, repeats=1)

    def error(**options):
        found = bnb.fit(train, "y", method="calibrated", **options).predict_proba(new)[1]
        return np.abs(found - special.expit(2 * new.x)).mean()

    assert error(groups="patient", families={"patient": None}) < 0.07
    assert error(families={"patient": None}) < 0.07


def test_sets_cover_new_groups():
    new, covered = visits(1000, 9, repeats=1), []
    for seed in range(3):
        model = bnb.fit(visits(100, seed), "y", method="calibrated", groups="patient")
        covered.append(model.predict_set(new, allow_empty=True).to_numpy()[new.index, new.y].mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.035)


def scores_of(table, family, groups):
    fit, rows = first_fit(read_training(table, "y"), bnb.Calibrated(), family, None)
    sample = Sample(replace(rows, groups=groups), np.arange(30), np.ones(30), np.ones((30, 1)), np.ones(30))
    scores = view_scores(fit, sample)[0]
    return scores[0] - scores[1]


def test_a_rows_score_is_that_of_a_fit_without_its_group():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=30), "y": rng.integers(2, size=30)})
    groups = rng.integers(4, size=30)
    normal = scores_of(table, bnb.Gaussian(), groups)
    kernels = scores_of(table, bnb.KernelDensity(bandwidth=1), groups)
    for group in range(4):
        own, rest = table[groups == group], table[groups != group]
        model = bnb.fit(rest, "y", method="posterior", class_prior="uniform")
        np.testing.assert_allclose(normal[own.index], model.predict_log_proba(own) @ [1, -1])
        first, second = (stats.norm.pdf(own[["x"]], rest.x[rest.y == c]).mean(1) for c in (0, 1))
        np.testing.assert_allclose(kernels[own.index], np.log(first / second))


@pytest.mark.parametrize(
    ("y", "groups", "expected"),
    [
        ([0, 0, 0, 1, 1], [0, 0, 0, 1, 1], [3, 3, 3, 2, 2]),
        ([0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]),
        ([0, 1, 0, 1], [0, 1, 2, 3], [1, 1, 1, 1]),
    ],
)
def test_a_group_with_one_label_counts_as_one_row(y, groups, expected):
    np.testing.assert_allclose(design_effect(np.array(y), np.ones(len(y)), np.array(groups)), expected)


def test_groups_follow_their_rows_past_those_with_no_weight_or_no_label():
    train = visits(30, 0, repeats=3)
    more = pd.concat([train.head(4).assign(y=None, patient=None, w=1), train.tail(5).assign(w=0), train])
    with pytest.warns(bnb.BayesNBWarning, match="no label"):
        found = bnb.fit(more.fillna({"w": 1}), "y", method="calibrated", groups="patient", sample_weight="w")
    expected = bnb.fit(train.drop(columns="patient"), "y", method="calibrated", groups=train.patient)
    assert "patient" not in found.schema
    np.testing.assert_allclose(found.predict_proba(train), expected.predict_proba(train))


@pytest.mark.parametrize(
    ("groups", "message"),
    [("y", "groups is the target"), ([None, *range(19)], "Row 0 has no group")],
)
def test_groups_that_cannot_be_left_out_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        bnb.fit(visits(10, 0, repeats=2), "y", method="calibrated", groups=groups)


def test_a_single_group_cannot_be_left_out():
    with pytest.warns(bnb.BayesNBWarning, match="one group"):
        bnb.fit(visits(10, 0, repeats=2), "y", method="calibrated", groups=[7] * 20)


@pytest.mark.parametrize("signal", [0, 3])
def test_loo_is_the_prediction_of_a_fit_without_the_group(signal):
    """Noise is shrunk in every fold, and a clear signal in none."""
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    x, groups = rng.normal(signal * y, size=(4, 60)).T, rng.permutation(60) % 10
    found = bnb.fit(x, y, method="calibrated", groups=groups).loo(x, y, groups=groups)
    for is_held in groups == np.arange(3)[:, None]:
        refit = bnb.fit(x[~is_held], y[~is_held], method="calibrated", groups=groups[~is_held])
        expected = refit.predict_log_proba(x[is_held]).to_numpy()[range(6), y[is_held]]
        np.testing.assert_allclose(found[is_held], expected, atol=1e-6)
