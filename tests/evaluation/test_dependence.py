"""Expected values are SciPy's, or follow from how the rows were drawn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import bayesnb as bnb

RNG = np.random.default_rng(0)
Y, Z = RNG.integers(0, 2, 4000), RNG.normal(size=(5, 4000))
TABLE = pd.DataFrame(
    {
        "u": Z[0] + 30 * Y,
        "v": (0.6 * Z[0] + 0.8 * Z[1]) * (2 * Y - 1),  # no correlation with u over both classes
        "square": Z[2] ** 2,
        "root": Z[2],
        "apart": Z[3] + 30 * Y,  # which goes with u only through the class
        "name": [f"row {i}" for i in range(4000)],
        "empty": np.nan,
    }
)


def test_it_finds_dependence_of_any_shape_and_none_that_the_class_explains():
    pairs = bnb.dependence(TABLE, Y)
    assert len(pairs) == 21 and pairs.iloc[:2, :2].to_numpy().tolist() == [["square", "root"], ["u", "v"]]
    assert 0.55 < pairs.dependence[1] < 0.62
    assert pairs.dependence[2:].max() < 0.12 and pairs.p_value[2:].min() > 0.001


def test_levels_get_the_g_test_on_the_rows_that_have_both():
    levels = pd.DataFrame({"a": (Z[0] > 0), "b": np.digitize(Z[0] + 5 * Z[1], [-2, 2]).astype(str)})[:300]
    levels, y, weight = levels.assign(b=levels.b.mask(Z[4, :300] > 1)), Y[:300], np.resize([1, 2], 300)
    tables = [pd.crosstab(levels.a[y == c], levels.b[y == c], weight[y == c], aggfunc="sum") for c in (0, 1)]
    g = sum(stats.chi2_contingency(table, lambda_="log-likelihood").statistic for table in tables)
    rows, pair = weight[levels.b.notna()].sum(), bnb.dependence(levels, y, sample_weight=weight).squeeze()
    assert [pair.information, pair.p_value, pair.rows] == pytest.approx(
        [(g - 4) / 2 / rows, stats.chi2.sf(g, 4), rows]
    )


def test_columns_that_it_cannot_judge():
    with pytest.warns(bnb.BayesNBWarning, match="'day' hold neither numbers nor levels"):
        assert len(bnb.dependence(TABLE[["u", "v"]].assign(day=pd.Timestamp("2024-01-01")), Y)) == 1
    with pytest.raises(ValueError, match="at least two columns"):
        bnb.dependence(TABLE[["u"]], Y)


def test_a_sparse_table_is_judged_as_its_dense_form():
    x = np.column_stack([Z[0].clip(0), Y, (Z[0] + Z[1]).clip(0), Z[2].clip(0)])
    pairs = bnb.dependence(sparse.csr_array(x), 1)
    assert pairs.iloc[0, :2].tolist() == [0, 2]
    pd.testing.assert_frame_equal(pairs, bnb.dependence(x, 1))


def test_too_many_pairs_are_refused_with_their_number():
    with pytest.raises(ValueError, match=r"50,000 columns make 1,249,975,000 pairs.*at most 2,000"):
        bnb.dependence(np.zeros((2, 50_000)), [0, 1])
