"""`summary` against fractions and SciPy's distributions."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import bayesnb as bnb

KEYS = ["column", "family", "class", "parameter", "level"]
FIGURES = ["estimate", "lower", "upper", "point", "prior_share"]
Y = list("aaabb")
TABLE = pd.DataFrame({"x": [1.0, 2, 6, 3, 5], "c": list("ppqqq")})
MAIL = pd.DataFrame({"text": ["win " * 20 + "the " * 40 + "rare", "lunch " * 9 + "soon " * 30 + "the " * 40]})


def find(summary, **keys):
    """The one row of class a with these keys."""
    for key, value in ({"class": "a"} | keys).items():
        summary = summary[summary[key] == value]
    assert len(summary) == 1
    return summary.iloc[0]


def assert_describes(row, posterior, point, prior_share):
    expected = [posterior.mean(), *posterior.interval(0.8), point, prior_share]
    np.testing.assert_allclose(row[FIGURES].astype(float), expected, rtol=1e-7)


def test_a_point_fit_lists_its_estimates_in_the_order_of_the_columns():
    summary = bnb.fit(TABLE.assign(z=-TABLE.x), Y).summary()
    assert summary.columns.tolist() == [*KEYS, "estimate"]
    assert summary.column.tolist() == [None] * 2 + list("xxxxcccczzzz")
    assert summary.level[6:10].tolist() == list("pqpq")
    expected = [3 / 5, 2 / 5, 3, 4, 7**0.5, 2**0.5, 3 / 5, 2 / 5, 1 / 4, 3 / 4, -3, -4, 7**0.5, 2**0.5]
    np.testing.assert_allclose(summary.estimate, expected)


@pytest.mark.parametrize(
    ("family", "cells", "keys", "posterior", "point", "prior_share"),
    [
        (bnb.Categorical(), TABLE.c, {"level": "q"}, stats.beta(2, 3), 2 / 5, 2 / 5),
        (bnb.Bernoulli(concentration=(1, 3)), TABLE.c == "p", {}, stats.beta(5, 2), 5 / 7, 4 / 7),
        (bnb.Binned(edges=[4]), TABLE.x, {"level": "[-inf, 4)"}, stats.beta(3, 2), 3 / 5, 2 / 5),
        (bnb.Poisson(rate=2), TABLE.x, {}, stats.gamma(11, scale=1 / 4), 11 / 4, 1 / 4),
        (bnb.Exponential(rate=0.5), TABLE.x, {}, stats.gamma(4, scale=1 / 11), 4 / 11, 1 / 4),
        # The variance's scale is (2 · 1 + 14) / 5, as the prior is centred on the class's mean.
        (bnb.Gaussian(loc=3, scale=1), TABLE.x, {"parameter": "loc"}, stats.t(5, 3, 0.8**0.5), 3, 1 / 4),
        (
            bnb.LogNormal(loc=3, scale=1),
            np.exp(TABLE.x),
            {"parameter": "loc"},
            stats.t(5, 3, 0.8**0.5),
            3,
            1 / 4,
        ),
        (
            bnb.Gaussian(loc=3, scale=1),
            TABLE.x,
            {"parameter": "scale"},
            stats.gengamma(5 / 2, -2, scale=8**0.5),
            7**0.5,
            2 / 5,
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, bnb.Family) else "",
)
def test_an_exact_posterior(family, cells, keys, posterior, point, prior_share):
    summary = bnb.fit(pd.DataFrame({"v": cells}), Y, families=family, method="posterior").summary(0.8)
    assert summary.columns.tolist() == KEYS + FIGURES
    assert_describes(find(summary, column="v", **keys), posterior, point, prior_share)
    assert_describes(find(summary, parameter="class_probs"), stats.beta(4, 3), 3 / 5, 2 / 7)


def test_a_fixed_class_prior_has_no_spread():
    summary = bnb.fit(TABLE, Y, method="posterior", class_prior={"a": 0.1, "b": 0.9}).summary()
    assert find(summary, parameter="class_probs")[FIGURES].tolist() == pytest.approx([0.1] * 4 + [1])


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_a_masked_column_has_no_figures(method):
    summary = bnb.fit(TABLE.assign(k=7.0, empty=np.nan), Y, method=method).summary()
    assert summary.estimate.isna().tolist() == summary.column.isin(["k", "empty"]).tolist()


@pytest.mark.parametrize("family", [bnb.Gaussian(), bnb.Bernoulli()], ids=repr)
def test_a_sparse_block_lists_each_column(family):
    x = np.array([[1, 0], [0, 1], [1, 1], [0, 0], [1, 1]])
    dense, sparse = (
        bnb.fit(a, Y, families=family, method="posterior") for a in (x, scipy.sparse.csr_array(x))
    )
    pd.testing.assert_frame_equal(sparse.summary(), dense.summary())


def test_the_telling_words_are_neither_the_commonest_nor_the_rarest():
    summary = bnb.fit(MAIL, ["a", "b"], families=bnb.Text(), method="posterior").summary(0.8, top=2)
    words = summary[summary.column == "text"].groupby("class")["level"].agg(list)
    assert words["a"][0] == "win" and words["b"] == ["soon", "lunch"]
    assert_describes(find(summary, level="win"), stats.beta(21, 45), 21 / 66, 5 / 66)


@pytest.mark.parametrize(("alpha", "expected"), [(0, 3 / 4), (2, 5 / 8)])
def test_a_point_fit_of_counts(alpha, expected):
    counts = pd.DataFrame({"u": [3, 0], "v": [1, 3]})
    summary = bnb.fit(counts, ["a", "b"], families=bnb.Multinomial(), method=bnb.Point(alpha=alpha)).summary(
        top=1
    )
    assert summary.level[2:].tolist() == ["u", "v"]
    assert summary.estimate[2] == pytest.approx(expected)


def test_a_text_with_no_words_has_no_rows():
    summary = bnb.fit(pd.DataFrame({"text": ["", None]}), ["a", "b"], families=bnb.Text()).summary()
    assert summary.parameter.tolist() == ["class_probs"] * 2


def test_a_calibrated_model_tells_its_views_apart():
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    table = pd.DataFrame(
        {"x": rng.normal(3 * y * rng.choice([-1, 1], 120)), "c": rng.choice(["p", "q"], 120)}
    )
    model = bnb.fit(table, y, method="calibrated")
    summary = model.summary()
    assert not summary.duplicated([*KEYS, "view"]).any()
    assert summary[summary.column == "x"].view.max() > 0
    # Its figures rebuild the score.
    prior, levels = summary[:2], summary[(summary.column == "c") & (summary.level == table.c[0])]
    terms = model.explain(table[:1]).to_numpy()
    np.testing.assert_allclose(terms[0], np.log(prior.estimate) + prior.offset)
    np.testing.assert_allclose(
        terms[2], (np.log(levels.estimate) * levels.weight).groupby(levels["class"]).sum()
    )


def test_a_sampled_fit_summarises_its_draws():
    rng, y = np.random.default_rng(0), np.repeat(["a", "b"], 100)
    table = pd.DataFrame({name: rng.normal(5 * (y == "a")) for name in "kn"})
    table["text"] = np.where(y == "a", "win now", "see you")
    families = {"k": bnb.KernelDensity(), "text": bnb.Text()}
    families["n"] = bnb.Custom(dist.Normal, priors={"loc": dist.Normal(0, 100), "scale": 1.0})
    summary = bnb.fit(table, y, families=families, method=bnb.SVI(num_steps=2000)).summary()
    assert not summary.duplicated(KEYS).any()
    row = find(summary, column="n", parameter="loc")
    assert row.estimate == pytest.approx(table.n[:100].mean(), abs=0.15)
    assert row.upper - row.lower == pytest.approx(2 * 1.645 / 10, rel=0.4)
    assert 0 < find(summary, column="k", parameter="bandwidth").estimate < 1
    assert find(summary, level="win").estimate == pytest.approx(101 / 204, abs=0.03)


@pytest.mark.parametrize(("options", "name"), [({"level": 90}, "level"), ({"top": 0}, "top")])
def test_bad_arguments_are_refused(options, name):
    with pytest.raises(ValueError, match=name):
        bnb.fit(TABLE, Y).summary(**options)
