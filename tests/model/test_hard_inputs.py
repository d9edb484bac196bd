"""Inputs that break other naive Bayes software, each with its known answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb

G = pd.DataFrame({"x": [0.0, 2, 3, 5], "class": list("aabb")})
C = pd.DataFrame({"u": list("ppqqq"), "v": list("ppqqq"), "class": list("aaabb")})
PLAIN = bnb.Point(ddof=0)
G_AT_2 = pytest.approx(special.expit(1.5), abs=1e-8)


def proba(model, **cells):
    return model.predict_proba(pd.DataFrame([cells])).iloc[0]


def test_an_unseen_level_counts_as_missing_with_one_warning():
    with pytest.warns(bnb.BayesNBWarning, match="'r' in column 'u'") as caught:
        assert proba(bnb.fit(C, "class"), u="r", v="p")["a"] == pytest.approx(18 / 23)
    assert len(caught) == 1
    assert caught[0].filename == __file__


def test_a_declared_level_has_a_probability():
    by_family = bnb.fit(C, "class", families={"u": bnb.Categorical(levels=list("pqr"))})
    by_dtype = bnb.fit(C.astype({"u": pd.CategoricalDtype(list("pqr"))}), "class")
    for model in (by_family, by_dtype):
        assert proba(model, u="r", v="p")["a"] == pytest.approx(3 / 4)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_cell_is_marginalised(missing):
    assert proba(bnb.fit(C, "class"), u=missing, v="p")["a"] == pytest.approx(18 / 23)
    assert proba(bnb.fit(G, "class"), x=missing)["a"] == pytest.approx(1 / 2)


def test_a_row_of_missing_cells_still_counts_for_the_class_prior():
    model = bnb.fit(pd.DataFrame({"x": [*G.x, np.nan], "class": list("aabba")}), "class", method=PLAIN)
    assert proba(model, x=2.0)["a"] == pytest.approx(special.expit(1.5 + np.log(3 / 2)))


def test_a_column_in_large_units_does_not_smooth_the_others():
    model = bnb.fit(G.assign(z=[-1e6, 1e6, -1e6, 1e6]), "class", method=PLAIN)
    assert proba(model, x=2, z=0)["a"] == G_AT_2


@pytest.mark.parametrize("constant", [7, 0.1, np.nan])
def test_a_constant_or_empty_column_carries_no_evidence(constant):
    assert proba(bnb.fit(G.assign(z=constant), "class", method=PLAIN), x=2, z=1e5)["a"] == G_AT_2


@pytest.mark.parametrize(("method", "prior"), [("point", 1 / 4), ("posterior", 2 / 6)])
def test_only_a_constant_gives_the_prior(method, prior):
    model = bnb.fit(pd.DataFrame({"x": 7, "class": list("abbb")}), "class", method=method)
    assert proba(model, x=7)["a"] == proba(model, x=8)["a"] == pytest.approx(prior)


def test_zero_variance_in_one_class():
    table = G.assign(x=[1, 1, 0, 2])
    family = bnb.Gaussian(loc=0, scale=1, loc_strength=0.01, scale_strength=2)
    posterior = bnb.fit(table, "class", method="posterior", families=family)
    assert proba(posterior, x=1)["a"] == pytest.approx(0.585483, abs=1e-6)
    smoothed = bnb.fit(table, "class", method=bnb.Point(var_smoothing=1e-9))
    # Its variance is 1e-9 of the column's, 1/2, and the other class's is 2.
    odds = stats.norm.pdf(1e-4, 0, 0.5e-9**0.5) / stats.norm.pdf(1e-4, 0, 2**0.5)
    assert proba(smoothed, x=1 + 1e-4)["a"] == pytest.approx(odds / (1 + odds), rel=1e-6)


@pytest.mark.parametrize("method", [PLAIN, "posterior"])
@pytest.mark.parametrize("rows", [1, 600])
def test_a_far_query_sums_to_one(method, rows):
    far = pd.DataFrame({"x": np.repeat([1e17, -1e17, 1e200, -1.7e308], rows)})
    found = bnb.fit(G, "class", method=method).predict_proba(far)
    np.testing.assert_allclose(found.sum(axis=1, skipna=False), 1)


def test_weight_zero_is_no_row():
    table = pd.DataFrame({"x": [*G.x, 1e6], "class": list("aabbb")})
    assert proba(bnb.fit(table, "class", method=PLAIN, sample_weight=[1, 1, 1, 1, 0]), x=2)["a"] == G_AT_2


def test_a_million_float32_rows():
    x = np.tile(G[["x", "x"]].to_numpy(np.float32) + 1000, (250_000, 1))
    model = bnb.fit(x, np.tile([0, 0, 1, 1], 250_000), method=PLAIN)
    found = model.predict_proba(np.float32([[1002, 1002]])).iloc[0, 0]
    assert found == pytest.approx(0.9525741268, abs=1e-8)


@pytest.mark.parametrize("method", [PLAIN, "posterior"])
def test_timestamps_keep_their_digits(method):
    expected = proba(bnb.fit(G, "class", method=method), x=2)["a"]
    found = proba(bnb.fit(G.assign(x=G.x + 1.7e9), "class", method=method), x=2 + 1.7e9)["a"]
    assert found == pytest.approx(expected, abs=1e-7)


def test_800_columns_do_not_underflow():
    model = bnb.fit(np.tile(G[["x"]], 800), G["class"], method=PLAIN)
    assert model.predict_proba(np.full((1, 800), 2.5)).loc[0, "a"] == pytest.approx(0.5, abs=1e-10)


def test_the_prior_counts_once():
    table = pd.DataFrame({"x": [0, 2] * 3, "u": list("pq") * 3, "class": list("aabbbb")})
    assert proba(bnb.fit(table, "class", method=PLAIN), x=5, u="p")["a"] == pytest.approx(1 / 3)


def test_a_row_impossible_in_every_class_gets_the_prior():
    table = pd.DataFrame({"u": list("ppq"), "v": list("ppq"), "class": list("aab")})
    model = bnb.fit(table, "class", method=bnb.Point(alpha=0))
    assert proba(model, u="p", v="p").tolist() == [1, 0]
    with pytest.warns(bnb.BayesNBWarning, match="impossible in every class"):
        assert proba(model, u="p", v="q").tolist() == pytest.approx([2 / 3, 1 / 3])


def test_a_class_of_one_row_borrows_the_pooled_variance():
    table = pd.DataFrame({"x": [0.0, 2, 7], "class": list("aab")})
    with pytest.warns(bnb.BayesNBWarning, match="classes 'b', in columns 'x'"):
        model = bnb.fit(table, "class")
    expected = [2 / 3 * stats.norm.pdf(3, 1, 2**0.5), 1 / 3 * stats.norm.pdf(3, 7, 13**0.5)]
    joint = model.predict_joint_log_proba(pd.DataFrame({"x": [3]}))
    np.testing.assert_allclose(np.exp(joint), [expected], rtol=1e-7)


def test_fractional_weights_point_to_ddof():
    with pytest.warns(bnb.BayesNBWarning, match=r"Point\(ddof=0\)"):
        bnb.fit(G, "class", sample_weight=[0.5, 0.5, 2, 2])
    with pytest.raises(ValueError, match=r"'x' weighs 1 rows.*Point\(ddof=0\)"):
        bnb.fit(G, "class", sample_weight=[0.25] * 4)
    assert proba(bnb.fit(G, "class", sample_weight=[0.25] * 4, method=PLAIN), x=2)["a"] == G_AT_2


def test_rows_with_no_label_are_left_out_and_counted():
    table = pd.DataFrame({"x": [*G.x, 50, 60], "class": [*G["class"], None, None]})
    with pytest.warns(bnb.BayesNBWarning, match="2 of 6 rows have no label"):
        assert proba(bnb.fit(table, "class", method=PLAIN), x=2)["a"] == G_AT_2


def test_one_class_is_certain():
    for method in ("point", "posterior"):
        assert proba(bnb.fit(G.assign(**{"class": "a"}), "class", method=method), x=9).tolist() == [1]
