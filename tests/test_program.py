"""The program under NumPyro's own tools."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

import bayesnb as bnb

TABLE = pd.DataFrame({"size": [0.0, 2, 3, 5, np.nan], "colour": list("ppqrq"), "kind": list("aabbb")})
Y = np.array([0, 0, 1, 1, 1])
PRIOR = bnb.Gaussian(loc=1, scale=2, loc_strength=0.5, scale_strength=3)
MODEL = bnb.fit(TABLE, "kind", method="posterior", families={"size": PRIOR})


def test_the_sites_and_their_shapes():
    trace = handlers.trace(handlers.seed(MODEL.program, 0)).get_trace(num_rows=7)
    assert {name: site["value"].shape for name, site in trace.items() if site["type"] == "sample"} == {
        "class_probs": (2,),
        "size.loc": (2,),
        "size.scale": (2,),
        "colour.probs": (2, 3),
        "y": (7,),
        "size.x": (7,),
        "colour.x": (7,),
    }


def test_the_log_joint_is_the_one_written_out_in_scipy():
    shares, loc, scale = np.array([0.3, 0.7]), np.array([1.0, 4]), np.array([1.5, 0.5])
    probs, codes = np.array([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]]), np.array([0, 0, 1, 2, 1])
    expected = (
        stats.dirichlet.logpdf(shares, [1, 1])
        + (stats.invgamma.logpdf(scale**2, 3 / 2, scale=3 * 2**2 / 2) + np.log(2 * scale)).sum()
        + stats.norm.logpdf(loc, 1, scale / 0.5**0.5).sum()
        + sum(stats.dirichlet.logpdf(own, [1, 1, 1]) for own in probs)
        + np.log(shares[Y] * probs[Y, codes]).sum()
        + np.nansum(stats.norm.logpdf(TABLE["size"], loc[Y], scale[Y]))
    )
    sites = {"class_probs": shares, "size.loc": loc, "size.scale": scale, "colour.probs": probs}
    for x in (MODEL.encode(TABLE), np.column_stack([TABLE["size"], codes])):
        found = jax.jit(lambda x: log_density(MODEL.program, (x, Y), {}, sites)[0])(x)
        assert found == pytest.approx(expected, rel=1e-5)


def test_predictive_under_the_guide_is_the_posterior_predictive():
    predictive = Predictive(MODEL.program, guide=MODEL.guide, num_samples=4000)
    drawn = jax.jit(lambda key: predictive(key, y=np.array([0])))(jax.random.key(0))
    # Class a has 0 and 2: the posterior has loc 1, loc_strength 2.5, 5 degrees of freedom and squares 14.
    student = stats.t(5, 1, (14 / 5 * (1 + 1 / 2.5)) ** 0.5)
    assert stats.kstest(drawn["size.x"][:, 0], student.cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(drawn["colour.x"][:, 0]), [2400, 800, 800]).pvalue > 0.01


def test_a_point_fits_guide_holds_its_estimates():
    trace = handlers.trace(handlers.seed(bnb.fit(TABLE, "kind").guide, 0)).get_trace()
    assert {type(site["fn"]).__name__ for site in trace.values()} == {"Delta"}
    np.testing.assert_allclose(trace["size.loc"]["value"], [1, 4])
    np.testing.assert_allclose(trace["size.scale"]["value"], 2**0.5, rtol=1e-6)
    np.testing.assert_allclose(trace["colour.probs"]["value"][0], [0.6, 0.2, 0.2], rtol=1e-6)


def test_arguments_must_agree_on_the_rows():
    with pytest.raises(ValueError, match="disagree on the number of rows"):
        MODEL.program(y=Y, num_rows=3)
