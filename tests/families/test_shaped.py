"""Hurdle, NegativeBinomial, Ordinal, Cyclic and Timestamp, against SciPy and quadrature."""

import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb
from bayesnb.testing import check_family
from tests.families.cases import SHAPED, random_table

Y = np.array([0, 0, 0, 0, 0, 1, 1, 1])


def predictive(family, x, new, method="posterior"):
    """p(cell given class 0), after fitting `x` with the labels Y."""
    model = bnb.fit(pd.DataFrame({"x": x}), Y, families=family, method=method, class_prior="uniform")
    return 2 * np.exp(model.predict_joint_log_proba(pd.DataFrame({"x": new}))[0].to_numpy())


def mixed():
    tables = {name: random_table(case) for name, case in SHAPED.items()}
    table = pd.DataFrame({name: own.u for name, own in tables.items()}).assign(y=tables["Cyclic"].y)
    return table, {name: case.family for name, case in SHAPED.items()}


@pytest.mark.parametrize("name", SHAPED)
def test_check_family_passes(name):
    check_family(SHAPED[name].family, random_table(SHAPED[name], rows=24)[["u"]])


def test_a_hurdle_is_a_beta_and_a_student_t_of_logs():
    family = bnb.Hurdle(bnb.LogNormal(loc=0, scale=1), concentration=0.5)
    found = predictive(family, [0, 0, 0, np.e, np.e**3, 0, 1, 2], [0, 5])
    # The logs 1 and 3 make loc 4/3 at strength 3, and squares 2 + 2 + 8/3 on 4 degrees of freedom.
    of_log = stats.t(4, 4 / 3, (20 / 3 / 4 * (1 + 1 / 3)) ** 0.5).pdf(np.log(5))
    np.testing.assert_allclose(found, [3.5 / 6, 2.5 / 6 * of_log / 5])


def test_a_hurdle_of_counts_describes_one_less():
    found = predictive(bnb.Hurdle(bnb.Poisson(rate=2)), [0, 0, 0, 1, 4, 0, 1, 2], np.arange(80))
    np.testing.assert_allclose(found, np.append(4 / 7, 3 / 7 * stats.nbinom(2 + 3, 3 / 4).pmf(np.arange(79))))


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_a_hurdle_with_one_other_value_counts_only_the_zeros(method):
    x = pd.DataFrame({"x": [0, 0, 500, 500, 500, 0, 0, 500]})
    model = bnb.fit(x, Y, families=bnb.Hurdle(), method=method, class_prior="uniform")
    np.testing.assert_allclose(model.predict_proba(x[1:3])[0], [15 / 36, 20 / 34])


def test_negative_binomial_is_a_mixture_of_beta_negative_binomials():
    x, new = np.array([0, 0, 1, 7, 30, 2, 3, 5]), np.array([0, 1, 9, 200, 10**9, 10**17])
    weight, r = 2 / 8 + (Y == 0), 2 ** (np.arange(-12, 21) / 2)[:, None]
    logit = np.linspace(-40, 40, 4001)  # of the probability of one more event, under Beta(0, 1)
    more, stop = special.expit(logit), special.expit(-logit)

    def pmf(x):
        return special.binom(x + r - 1, x) * more**x * stop**r

    posterior = (
        stats.norm(np.log(2), 2).pdf(np.log(r))
        * stop
        * np.prod([pmf(k) ** w for k, w in zip(x, weight, strict=True)], 0)
    )
    expected = [(posterior * pmf(k)).sum() / posterior.sum() for k in new[:4]]
    found = predictive(bnb.NegativeBinomial(), x, new)
    np.testing.assert_allclose(found[:4], expected, rtol=1e-9)
    # Far out, the least concentration rules, and its tail is a power law.
    assert np.log(found[5] / found[4]) / np.log(1e8) == pytest.approx(-2 - 7 / 64, abs=0.4)


def test_cyclic_is_von_mises_integrated_over_its_parameters():
    x, new = np.array([23, 1, 0.5, 22, 3, 11, 14, 9]), np.array([0, 24, -24, 5.5, 12])
    k, loc = 2 ** (np.arange(-12, 29) / 2)[:, None], np.linspace(0, 2 * np.pi, 4000, endpoint=False)

    def log_pdf(hour):
        return stats.vonmises.logpdf(hour * np.pi / 12, k, loc) + np.log(np.pi / 12)

    rows = sum(w * log_pdf(hour) for hour, w in zip(x, 2 / 8 + (Y == 0), strict=True))
    posterior = special.softmax(rows + stats.norm(0, 2).logpdf(np.log(k)))
    expected = [(posterior * np.exp(log_pdf(hour))).sum() for hour in new]
    np.testing.assert_allclose(predictive(bnb.Cyclic(24), x, new), expected, rtol=1e-9)


def mixture_of_dirichlets(centres, weights, counts):
    priors = np.concatenate([rows * centres for rows in (4, 32, 256)])
    shares = np.tile(weights, 3) * stats.dirichlet_multinomial.pmf(counts, priors, sum(counts))
    return shares @ [stats.dirichlet(prior + counts).mean() for prior in priors] / shares.sum()


def test_ordinal_is_a_mixture_of_dirichlets_about_shifted_odds():
    shifts, pooled = np.arange(-8, 9) / 2, np.cumsum([2.5, 3.5, 1.5]) / 10
    centres = np.diff(special.expit(special.logit(pooled) - shifts[:, None]), prepend=0, append=1)
    expected = mixture_of_dirichlets(centres, stats.norm(0, 1.5).pdf(shifts), [2, 3, 0, 0])
    levels = ["none", "mild", "bad", "worst"]
    x = np.array(levels)[[0, 0, 1, 1, 1, 2, 3, 3]]
    np.testing.assert_allclose(predictive(bnb.Ordinal(levels=levels), x, levels), expected)
    ordered = pd.Categorical(x, levels, ordered=True)
    np.testing.assert_allclose(predictive(bnb.Ordinal(), ordered, levels), expected)
    with pytest.warns(bnb.BayesNBWarning, match="'x' declares no order.*'bad', 'mild', 'none', 'worst'"):
        predictive(bnb.Ordinal(), x, levels)


def test_a_timestamp_is_a_mixture_of_dirichlets_for_each_dial():
    mondays = pd.Timestamp("2024-01-01") + pd.to_timedelta([8, 8, 9, 14, 8, 14, 14, 20], "h")
    seen, pooled = np.array([8, 9, 14, 20]), np.array([3, 1, 3, 1])
    waves = [k * np.cos(seen * np.pi / 12 - peak * np.pi / 4) for k in (0.5, 1, 2) for peak in range(8)]
    centres = special.softmax(np.log(pooled) + np.array([0 * seen, *waves]), axis=1)
    expected = mixture_of_dirichlets(centres, [24] + 24 * [1], [3, 1, 1, 0])
    np.testing.assert_allclose(predictive(None, mondays, mondays.unique()), expected)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_a_month_that_training_did_not_see_says_nothing(method):
    days = pd.date_range("2025-01-01", periods=180)
    model = bnb.fit(pd.DataFrame({"day": days}), np.arange(180) % 20 == 0, method=method)
    july = pd.DataFrame({"day": pd.date_range("2025-07-01", periods=7)})
    assert model.predict_proba(july)[True].to_numpy() == pytest.approx(0.05, abs=0.02)
    if method == "posterior":
        assert model.sample_proba(july)[..., 1].mean() == pytest.approx(0.05, abs=0.02)


def test_the_same_moment_in_another_zone_or_type_is_the_same_cell():
    local = pd.to_datetime(["2024-01-08 08:00", "2024-01-08 09:00", "2024-07-08 08:00", "2024-07-08 09:00"])
    paris = pd.Series(local.tz_localize("Europe/Paris"))
    model = bnb.fit(paris.to_frame("x"), list("abab"), sample_weight=[50] * 4)
    expected = model.predict_proba(paris.to_frame("x"))
    assert expected.idxmax(axis=1).tolist() == list("abab")
    in_utc = ["2024-01-08T07:00Z", "2024-01-08 08:00:00+00:00", "2024-07-08 15:00+09", "2024-07-08 09:00"]
    for cells in (paris.dt.tz_convert("Asia/Tokyo"), local, in_utc, pd.Series(list(paris), dtype=object)):
        pd.testing.assert_frame_equal(model.predict_proba(pd.DataFrame({"x": cells})), expected)
    with pytest.raises(ValueError, match=r"'x' is Timestamp\(zone='Europe/Paris'\) for some rows"):
        bnb.merge([model, bnb.fit(paris.dt.tz_convert("UTC").to_frame("x"), list("abab"))])


def test_an_empty_cyclic_column_has_a_summary():
    table = pd.DataFrame({"x": [np.nan] * 4})
    summary = bnb.fit(table, list("abab"), method="posterior", families=bnb.Cyclic(24)).summary()
    assert summary[summary.column == "x"].prior_share.isna().all()


def test_a_column_of_objects_keeps_its_zone():
    paris = [datetime.datetime(2024, 7, 8, hour, tzinfo=ZoneInfo("Europe/Paris")) for hour in (8, 10)]
    model = bnb.fit(pd.DataFrame({"x": paris}, dtype=object), list("ab"), sample_weight=[50] * 2)
    assert model.predict(pd.DataFrame({"x": ["2024-07-08T06:00Z", "2024-07-08T08:00Z"]})).tolist() == [
        "a",
        "b",
    ]


DAYS = [datetime.date(2024, 1, 5), datetime.date(2024, 1, 6)]


@pytest.mark.parametrize(
    "cells", [[datetime.time(8), datetime.time(20)], DAYS, pd.array(DAYS, "date32[pyarrow]")]
)
def test_pythons_and_arrows_dates_and_times_are_timestamps(cells):
    table = pd.DataFrame({"x": cells})
    assert bnb.fit(table, ["a", "b"], sample_weight=[9, 9]).predict(table).tolist() == ["a", "b"]


@pytest.mark.parametrize("method", ["point", "posterior", "calibrated", "stacked"])
def test_they_work_together_in_each_closed_form_and_are_saved(method, tmp_path):
    table, families = mixed()
    model = bnb.fit(table, "y", families=families, method=method, missing="evidence")
    model.save(tmp_path / "model.bnb")
    joint = model.predict_joint_log_proba(table)
    np.testing.assert_allclose(bnb.load(tmp_path / "model.bnb").predict_joint_log_proba(table), joint)
    np.testing.assert_allclose(model.explain(table).groupby("row").sum(), joint)
    assert set(model.summary().family) >= set(SHAPED)
    assert (joint.idxmax(axis=1) == table.y).mean() > 0.7


def test_draws_average_to_the_prediction_and_leaving_out_holds_after_a_merge():
    table, families = mixed()
    model, *halves = (
        bnb.fit(own, "y", families=families, method="posterior") for own in (table, table[:20], table[20:])
    )
    drawn = model.sample_proba(table[:8], draws=3000).mean("draw")
    np.testing.assert_allclose(drawn, model.predict_proba(table[:8]), atol=0.02)
    np.testing.assert_allclose(bnb.merge(halves).loo(table, "y"), model.loo(table, "y"), atol=1e-9)


def test_a_summary_recovers_the_truth_across_the_turn():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"n": rng.negative_binomial(0.5, 0.5 / 6.5, 3000), "hour": rng.vonmises(0, 4, 3000) * 12 / np.pi}
    )
    families = {"n": bnb.NegativeBinomial(), "hour": bnb.Cyclic(24)}
    found = bnb.fit(table, np.zeros(3000, int), families=families, method="posterior").summary()[1:]
    assert found.parameter.tolist() == ["mean", "concentration", "loc", "concentration"]
    np.testing.assert_allclose((found.estimate + 12) % 24 - 12, [6, 0.5, 0, 4], atol=0.1, rtol=0.04)
    assert (found.upper - found.lower < 0.7).all()


@pytest.mark.parametrize(
    ("family", "cells", "options", "message"),
    [
        (lambda: bnb.Hurdle(bnb.StudentT()), [1], {}, "closed-form family of amounts"),
        (lambda: bnb.Hurdle(bnb.Categorical()), [1], {}, "closed-form family of amounts"),
        (bnb.Hurdle, [-1], {}, "holds -1 in row 0.*only 0 and numbers above 0"),
        (bnb.Hurdle, [0, 5], {"method": "nuts"}, "one value only in 'x'"),
        (bnb.NegativeBinomial, [0.5], {}, "whole numbers"),
        (bnb.NegativeBinomial, [1, 2], {"method": "nuts"}, "sums over a grid.*method='posterior'"),
        (lambda: bnb.Cyclic(0), [1], {}, "period must be a finite number above 0"),
        (lambda: bnb.Timestamp(zone="Paris"), [1], {}, "zone must name a time zone"),
        (bnb.Timestamp, [2024], {}, "'x' must hold dates, but row 0 has 2024"),
        (bnb.Timestamp, ["01/02/2024"], {}, "must hold dates.*pandas.to_datetime"),
    ],
)
def test_refusals(family, cells, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnb.fit(pd.DataFrame({"x": np.resize(cells, 8)}), Y, families=family(), **options)
