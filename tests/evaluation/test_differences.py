"""The expected probabilities are those of the `baycomp` package, version 1.0.3."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesnb as bnb

GAINS = np.array([0.031, -0.012, 0.024, 0.008, 0.045, 0.002, 0.019, -0.021, 0.037, 0.011, 0.026, 0.004])
VERDICTS = ["p_better", "p_equal", "p_worse"]


def by_fold(gains, **columns):
    """Scores in which "new" gains this much on "old", in accuracy and in log loss."""
    index = pd.MultiIndex.from_product([["old", "new"], range(len(gains))], names=["method", "fold"])
    gains = np.r_[0 * gains, gains]
    return pd.DataFrame({"accuracy": 0.5 + gains, "log_loss": 0.5 - gains, **columns}, index)


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
@pytest.mark.parametrize(
    ("rope", "repeats", "expected"),
    [  # two_on_single(0 * GAINS, GAINS, rope, repeats)
        (0.01, 1, [0.7031524789, 0.2907128533, 0.0061346678]),
        (0.01, 3, [0.63545579, 0.3249466852, 0.0395975248]),
        (0.03, 4, [0.1616018184, 0.8320188648, 0.0063793167]),
        (0, 2, [0.9037434023, 0, 0.0962565977]),
    ],
)
def test_the_correlated_t_test(metric, rope, repeats, expected):
    result = bnb.paired_differences(by_fold(GAINS, test_share=repeats / 12), metric=metric, rope=rope)
    assert result.loc[("new", "old"), VERDICTS].tolist() == pytest.approx(expected, abs=1e-9)


def test_scores_with_no_test_share_are_taken_for_one_pass_over_the_rows():
    pd.testing.assert_frame_equal(
        bnb.paired_differences(by_fold(GAINS)), bnb.paired_differences(by_fold(GAINS, test_share=1 / 12))
    )


@pytest.mark.parametrize(
    ("rope", "expected"),
    [  # SignedRankTest.probs(0 * GAINS, GAINS - 0.005, rope, nsamples=200_000)
        (0.0102, [0.5196, 0.4785, 0.0018]),
        (0.0152, [0.1619, 0.8381, 0]),
        (0, [0.9485, 0, 0.0515]),
    ],
)
def test_the_signed_rank_test(rope, expected):
    tables = {f"t{k}": by_fold(gain + np.array([-0.1, 0.1])) for k, gain in enumerate(GAINS - 0.005)}
    means = {name: own.groupby("method", sort=False).mean() for name, own in tables.items()}
    for scores in (tables, means, pd.concat(tables, names=["table"])):
        row = bnb.paired_differences(scores, rope=rope).loc["new", "old"]
        assert row[VERDICTS].tolist() == pytest.approx(expected, abs=0.01)  # four errors of the draws
        assert [row.accuracy, row.accuracy_se] == pytest.approx([GAINS.mean() - 0.005, stats.sem(GAINS)])


def test_the_same_scores_are_equal_and_one_fold_gives_no_verdict():
    same = by_fold(np.zeros(3))
    for scores in (same, {"a": same, "b": same}):
        assert bnb.paired_differences(scores)[VERDICTS].iloc[0].tolist() == [0, 1, 0]
    assert bnb.paired_differences(by_fold(GAINS[:1]))[VERDICTS].isna().all(axis=None)


def test_a_curve_is_judged_at_each_size(birds):
    options = {"methods": {"none": "zero_r", "same": "zero_r", 3: "posterior"}, "folds": 3, "repeats": 2}
    curve = bnb.learning_curve(birds, "kind", sizes=[20, 40], by_fold=True, **options)
    result = bnb.paired_differences(curve, baseline="none")
    assert result.index.tolist() == [(name, "none", rows) for name in ("same", 3) for rows in (20, 40)]
    pd.testing.assert_frame_equal(
        result.xs(40, level="rows"),
        bnb.paired_differences(bnb.compare(birds, "kind", by_fold=True, **options), baseline="none"),
    )
    across = bnb.paired_differences({"a": curve, "b": curve[curve.fold < 3]}, baseline="none")
    first_repeat = bnb.paired_differences(curve[curve.fold < 3], baseline="none")
    pd.testing.assert_series_equal(across.brier, (result.brier + first_repeat.brier) / 2)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (by_fold(GAINS), {"metric": "f1"}, "not one of 'accuracy', 'log_loss'"),
        (by_fold(GAINS), {"rope": -1}, "rope must be"),
        (pd.concat([by_fold(GAINS)] * 2), {}, "scored twice"),
        ({}, {}, "by_fold=True"),
    ],
)
def test_refusals(scores, options, message):
    with pytest.raises(ValueError, match=message):
        bnb.paired_differences(scores, **options)
