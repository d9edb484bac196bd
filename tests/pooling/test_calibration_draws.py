"""A calibrated model's draws go through its weights, its damping and its offsets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb

WEIGHTS, OFFSET, COPIES = {"x": 0.3, "colour": 2.0, "body": 0.6}, 0.8, 1e7


@pytest.fixture(scope="module")
def model():
    """With so many copies of these rows, every draw is at the rows' own means and frequencies."""
    bodies = ["ant ant bee", "ant ant bee", "ant ant bee", "ant bee bee", "ant bee bee", "ant bee bee"]
    rows = pd.DataFrame(
        {"x": [-1, 1, 0, 0, 2, 1], "colour": list("rrgrgg"), "body": bodies, "y": [0] * 3 + [1] * 3}
    )
    families = {"x": bnb.Gaussian(), "body": bnb.Text()}
    fit = bnb.fit(rows, "y", method="calibrated", families=families)._fit.reweighted(COPIES)
    terms = [
        replace(t, weight=np.array([WEIGHTS[t.first.name]]), damping=0.5 * t.reads_counts, range=None)
        for t in fit.terms
    ]
    calibration = replace(fit.calibration, offsets=np.array([0, OFFSET]), posterior=None)
    return bnb.Model(replace(fit, terms=tuple(terms), calibration=calibration))


NEW = pd.DataFrame({"x": [1.5, -1], "colour": ["r", "g"], "body": ["bee " * 4, "ant " * 9]})
LOG_ODDS = (
    OFFSET
    + WEIGHTS["x"]
    * (stats.norm.logpdf(NEW.x, 1, (2 / 3) ** 0.5) - stats.norm.logpdf(NEW.x, 0, (2 / 3) ** 0.5))
    + WEIGHTS["colour"] * np.log([1 / 2, 2])
    + WEIGHTS["body"] * np.log(2) * np.array([4 / 4**0.5, -9 / 9**0.5])
)


def test_every_draw_is_the_weighted_score(model):
    found = special.logit(model.sample_proba(NEW, draws=20)[..., 1])
    np.testing.assert_allclose(found, np.tile(LOG_ODDS, (20, 1)), atol=0.01)


def test_so_are_both_ends_of_the_interval(model):
    found = special.logit(model.uncertainty(NEW)[["lower", "upper"]])
    np.testing.assert_allclose(found, np.abs(np.c_[LOG_ODDS, LOG_ODDS]), atol=0.01)
