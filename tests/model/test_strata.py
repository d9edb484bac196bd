"""Partial pooling, against formulas, against plain fits, and through every face of a model."""

import warnings
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import special, stats

import bayesnb as bnb
from bayesnb.data import merging
from bayesnb.numerics.compiling import quick_jit
from bayesnb.terms.strata import base as strata
from tests.families.geometric import Geometric

pytestmark = pytest.mark.filterwarnings("ignore:Some columns have a better family")


def hospitals(rows=300, sites=8, spread=1.0, seed=0):
    """Sites differ in their share of the sick, in `level` and in `sign`, but not in `age`."""
    rng = np.random.default_rng(seed)
    site = rng.integers(sites, size=rows)
    y = 1 * (rng.random(rows) < special.expit(spread * rng.normal(size=sites))[site])
    shift, odds = spread * rng.normal(size=(2, sites, 2))
    return pd.DataFrame(
        {
            "level": y + shift[site, y] + rng.normal(size=rows),
            "site": [f"s{own:02}" for own in site],
            "age": 50 + 5 * y + 10 * rng.normal(size=rows),
            "sign": np.where(rng.random(rows) < special.expit(2 * odds[site, y]), "yes", "no"),
            "y": np.array(["ill", "well"])[y],
        }
    )


TABLE = hospitals()
GAPPED = TABLE.assign(
    level=TABLE.level.mask(TABLE.index % 7 == 0),
    site=TABLE.site.mask(TABLE.index % 31 == 0).mask(TABLE.index == 5, "alone"),
    sign=TABLE.sign.mask(TABLE.site == "s03"),
)
NEW = pd.concat([GAPPED[:40], TABLE[:3].assign(site="elsewhere")], ignore_index=True)


def fit(table, method="posterior", **options):
    return bnb.fit(table, "y", method=method, strata="site", **options)


@cache
def fitted(method="posterior"):
    return fit(GAPPED, method)


def assert_same(ours, theirs, rows=NEW):
    assert_allclose(ours.predict_joint_log_proba(rows), theirs.predict_joint_log_proba(rows), atol=1e-9)


def log_loss(model, rows):
    scores = model.predict_log_proba(rows)
    return -scores.to_numpy()[np.arange(len(rows)), scores.columns.get_indexer(rows.y)].mean()


@pytest.fixture
def strength_of_4(monkeypatch):
    monkeypatch.setattr(strata, "STRENGTHS", np.array([4.0]))


def test_a_small_table_by_hand(strength_of_4):
    table = pd.DataFrame({"site": list("aaabbbbbb"), "sign": list("xxzxzzzxx"), "y": list("nnynnnnyy")})
    # Site b and the prior have 5 + 3 labels, which count as 8 · 4 / 12. Site a adds its own 2 and 1.
    shares = np.array([5 / 3 + 2, 3 / 3 + 1]) / (8 / 3 + 3)
    # Site b's 4 rows of class n count 4 / 8 each, and its 2 of class y count 4 / 6.
    of_x = np.array([(1 + 1 / 2 + 2) / (2 + 2 + 2), (1 + 4 / 3) / (2 + 4 / 3 + 1)])
    assert_allclose(np.exp(fit(table).predict_joint_log_proba(table[:1]))[:1], [shares * of_x])


def test_the_spread_between_other_strata_is_not_lent_as_spread_within(strength_of_4):
    table = pd.DataFrame({"site": list("abbcc"), "x": [1.0, 0, 2, 10, 12], "y": "n"})
    model = fit(table, families={"x": bnb.Gaussian(loc=0, scale=1)}, classes=["n", "y"])
    # Sites b and c have squares of 4 within and 100 between, and 2 rows each. Their 4 rows count as 2.
    lent = (4 + 100 * 4 / (4 + 2)) / 2
    # The prior has 1 row at 0, and squares of 2. With a's own row, the mean is (0 + 2 · 6 + 1) / 4.
    squares = 2 + lent + 2 * 6**2 + 1 - 4 * (13 / 4) ** 2
    expected = stats.t(5, 13 / 4, (squares / 5 * (1 + 1 / 4)) ** 0.5).logpdf(1)
    assert model.explain(table[:1]).n[0]["x"].sum() == pytest.approx(expected)


def test_the_strength_follows_how_well_the_others_foretell_each_stratum():
    counts = pd.crosstab([TABLE.y, TABLE.site], TABLE.sign).to_numpy().reshape(2, 8, 2)
    others = counts.sum(1, keepdims=True) - counts

    def evidence(strength):
        prior = 1 + others / (1 + others.sum(2, keepdims=True) / strength)
        return stats.dirichlet_multinomial.logpmf(counts, prior, counts.sum(2)).sum()

    found = fit(TABLE).pooling()
    posterior = special.softmax([evidence(strength) for strength in strata.STRENGTHS])
    assert found.difference["sign"] == pytest.approx(posterior @ (1 / (1 + strata.STRENGTHS)))
    assert found.index.tolist() == ["site", "level", "age", "sign"]
    assert found.difference["age"] < 0.02 < 0.3 < found.difference["level"]
    assert found.borrowed["level"] < 0.2 < 0.5 < found.borrowed["age"]


FAMILIES = [
    bnb.Gaussian(),
    bnb.LogNormal(),
    bnb.Poisson(),
    bnb.NegativeBinomial(),
    bnb.Exponential(),
    bnb.Bernoulli(),
    bnb.Categorical(levels=range(6)),
    bnb.Ordinal(levels=range(6)),
    bnb.Binned(edges=[1.5, 3.5]),
    bnb.Cyclic(6),
    bnb.Hurdle(bnb.LogNormal()),
    bnb.Timestamp(),
    Geometric(),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_a_stratum_is_a_plain_fit_to_its_rows_and_the_others_at_a_lower_weight(family, strength_of_4):
    rng = np.random.default_rng(1)
    cells = rng.integers(isinstance(family, bnb.LogNormal), 2 if family == bnb.Bernoulli() else 6, (36, 2))
    table = pd.DataFrame(cells, columns=["u", "v"])
    if family.reads == "dates":
        table = (table * 10**6 + 1.7e9).apply(pd.to_datetime, unit="s")
    table = table.assign(y=list("ny") * 18, site=list("aabbaa") * 6)
    model, own, plain = fit(table, families=family), table[table.site == "b"], table.drop(columns="site")
    parts = [
        bnb.fit(plain[rows], "y", method="posterior", families=family)._fit
        for rows in (table.site == "b", table.site != "b")
    ]
    mixed = bnb.Model(merging.add(parts[0], parts[1].reweighted(4 / (4 + 12))))
    assert_allclose(model.predict_proba(own), mixed.predict_proba(own), atol=1e-9)
    whole = bnb.fit(plain, "y", method="posterior", families=family)
    assert_allclose(model.predict_proba(own.assign(site="new")), whole.predict_proba(own), atol=1e-9)
    assert np.isfinite(model.loo(table, "y")).all()
    assert model.pooling("u").pooled.notna().all()
    assert (model.uncertainty(own, draws=20).eval("upper - lower") > 0).all()
    compiled = quick_jit(lambda predictor, x: predictor.log_proba(x))(model.predictor, model.encode(own))
    assert_allclose(np.exp(compiled), model.predict_proba(own), atol=1e-4)


def test_a_new_stratum_or_none_gets_the_population_and_a_wider_interval():
    plain = bnb.fit(GAPPED.drop(columns="site"), "y", method="posterior")
    rows = TABLE[:40]

    def width(model, rows):
        return model.uncertainty(rows).eval("upper - lower").mean()

    for site in ("elsewhere", None):
        assert_same(fitted(), plain, rows.assign(site=site))
        assert width(fitted(), rows.assign(site=site)) > 1.5 * max(width(fitted(), rows), width(plain, rows))
    assert fitted().uncertainty(NEW).num_unseen.tolist() == [0] * 40 + [1] * 3
    assert fitted().uncertainty(NEW[:0]).empty


def test_the_mean_of_the_draws_is_the_prediction():
    assert_allclose(
        fitted().sample_proba(NEW, draws=4000).mean("draw"), fitted().predict_proba(NEW), atol=0.02
    )


@pytest.mark.parametrize("method", ["posterior", "calibrated", "stacked"])
def test_small_strata_that_differ_gain_and_random_ones_cost_nothing(method):
    table = hospitals(3000, 40)
    train, test = table[:800], table[800:]
    as_column = bnb.fit(train, "y", method=method)
    assert log_loss(fit(train, method), test) < log_loss(as_column, test) - 0.05
    train = train.assign(site=np.random.default_rng(0).permutation(train.site))
    plain = bnb.fit(train.drop(columns="site"), "y", method=method)
    assert log_loss(fit(train, method), test) < log_loss(plain, test) + 0.005


def test_leave_one_out_is_a_fit_without_the_row(strength_of_4):
    table = GAPPED[:45].drop(columns="age")
    families = {"level": bnb.Gaussian(loc=0, scale=1)}
    found = fit(table, families=families).loo(table, "y")
    for row in table.index:
        without = fit(table.drop(row), families=families).predict_log_proba(table.loc[[row]])
        assert found[row] == pytest.approx(without.loc[row, table.y[row]], abs=1e-9)


def test_leave_one_out_refuses_rows_that_have_changed_their_stratum():
    first = TABLE.index[(TABLE.y == "ill") & (TABLE.site == "s00")][0]
    second = TABLE.index[(TABLE.y == "ill") & (TABLE.site == "s01")][0]
    swapped = TABLE.copy()
    swapped.loc[[first, second], "site"] = ["s01", "s00"]
    with pytest.raises(ValueError, match=r"column '(level|sign)' differs"):
        fit(TABLE).loo(swapped, "y")


def test_updates_and_merges_of_parts_with_other_strata_levels_and_classes_are_exact():
    table = GAPPED.sort_values(["y", "sign", "site"])
    parts = [table[:40], table[40:200], table[200:]]
    assert_same(fit(parts[1]).update(parts[2], "y").update(parts[0], "y"), fitted())
    parts = [GAPPED[GAPPED.site > "s04"], GAPPED[~(GAPPED.site > "s04")].iloc[:, ::-1]]
    assert_same(bnb.merge([fit(part) for part in parts]), fitted())
    assert_same(fit(parts[0]).update(parts[1], "y"), fitted())
    with pytest.raises(ValueError, match="differ in their `strata`"):
        bnb.merge([fit(TABLE), bnb.fit(TABLE, "y", method="posterior")])


def test_a_calibrated_model_learns_new_strata():
    known, more = TABLE[TABLE.site > "s02"], TABLE[TABLE.site <= "s02"]
    model = fit(known, "calibrated")
    assert log_loss(model.update(more[::2], "y"), more[1::2]) < log_loss(model, more[1::2]) - 0.05


def test_counts_as_weights_are_repeated_rows():
    table = TABLE[["site", "sign", "y"]]
    counted = table.value_counts().reset_index()
    assert_same(fit(counted, sample_weight="count"), fit(table))


def test_the_scale_of_survey_weights_changes_nothing():
    weight = np.random.default_rng(0).uniform(0.5, 2, len(GAPPED))
    assert_same(fit(GAPPED, sample_weight=weight), fit(GAPPED, sample_weight=100 * weight))


def test_a_class_prior_moves_every_stratum_alike():
    moved = fit(GAPPED, class_prior={"ill": 0.9, "well": 0.1}).predict_joint_log_proba(NEW)
    usual = (GAPPED.y.value_counts().sort_index() + 1) / (len(GAPPED) + 2)
    assert_allclose(moved - fitted().predict_joint_log_proba(NEW) + np.log(usual), np.log([[0.9, 0.1]] * 43))


@pytest.mark.parametrize("method", ["posterior", "calibrated", "stacked"])
def test_explanations_files_and_jit_agree_with_the_prediction(method, tmp_path):
    model = fitted(method)
    joint, terms = model.predict_joint_log_proba(NEW), model.explain(NEW)
    assert_allclose(terms.groupby("row").sum(), joint, atol=1e-9)
    of_stratum = terms.xs("(stratum)", level="term")
    assert (of_stratum.loc[42] == 0).all(axis=None)
    assert (of_stratum.loc[1, "level"] != 0).all()
    model.save(tmp_path / "model.bnb", least_rows=1)
    assert_same(bnb.load(tmp_path / "model.bnb"), model)
    compiled = jax.jit(lambda predictor, x: predictor.joint_log_proba(x))
    assert_allclose(compiled(model.predictor, model.encode(NEW)), joint, atol=1e-3)
    assert (model.uncertainty(NEW, draws=20).eval("upper - lower") > 0).all()


def test_sets_cover_new_rows_of_known_strata():
    table = hospitals(3000, 20)
    sets = fit(table[:1000], "calibrated").predict_set(table[1000:], 0.9)
    assert sets.to_numpy()[np.arange(2000), sets.columns.get_indexer(table.y[1000:])].mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_a_state_learns_and_answers_as_the_model_does():
    table = GAPPED[["site", "y"]].assign(level=GAPPED.level + 1e9)
    model, whole, rows = fit(table[:200]), fit(table), table[200:]
    y = model.classes.get_indexer(rows.y)
    state = model.state.update(model.encode(rows), y)
    assert_allclose(model.with_state(state).predict_proba(rows), whole.predict_proba(rows), atol=1e-3)
    x = whole.encode(rows)
    assert_allclose(np.exp(state.predictor().log_proba(x)), whole.predict_proba(rows), atol=1e-3)
    assert_allclose(state.loo(x, y), whole.loo(table, "y")[200:], atol=1e-3)
    drawn = state.sample_proba(jax.random.key(0), x, draws=1000)
    assert_allclose(drawn.mean(0), whole.predict_proba(rows), atol=0.04)


def test_a_plain_array_has_the_stratum_in_its_own_column():
    x = np.c_[TABLE.level, pd.factorize(TABLE.site, sort=True)[0], TABLE.age]
    model = bnb.fit(x, TABLE.y, method="posterior", strata=1)
    expected = fit(TABLE.drop(columns="sign")).predict_proba(TABLE)
    assert_allclose(model.predict_proba(x), expected)
    assert_allclose(np.exp(model.predictor.log_proba(x)), expected, atol=1e-4)


def test_the_closed_form_is_the_programs_posterior():
    model = fitted()
    arguments = model.encode(GAPPED), model.classes.get_indexer(GAPPED.y)

    def gap(key):
        trace = handlers.trace(handlers.seed(model.guide, key)).get_trace()
        sites = {name: site["value"] for name, site in trace.items()}
        assert sites["level.loc"].shape == (2, 10)
        joint, guide = (log_density(f, arguments, {}, sites)[0] for f in (model.program, model.guide))
        return joint - guide

    def rows(key):
        trace = handlers.trace(handlers.seed(model.program, key)).get_trace(num_rows=7)
        return {name: site["value"] for name, site in trace.items()}

    with jax.enable_x64(True):
        compiled = quick_jit(gap)
        gaps = [float(compiled(jax.random.key(seed))) for seed in range(3)]
    drawn = jax.eval_shape(rows, jax.random.key(0))
    assert np.ptp(gaps) < 1e-6
    assert drawn["level.x"].shape == drawn["site.x"].shape == (7,)


def test_arviz_gets_a_stratum_dimension():
    tree = fitted().to_arviz(GAPPED, "y", draws=250)
    posterior, pooled = tree.posterior, fitted().pooling("level").set_index(["parameter", "stratum", "class"])
    assert posterior["sign.probs"].dims == ("chain", "draw", "class", "stratum", "sign.level")
    assert posterior.stratum.values[[0, -1]].tolist() == ["alone", "(new)"]
    drawn = posterior["level.loc"].sel(stratum="s01").mean(["chain", "draw"])
    assert_allclose(drawn, pooled.pooled["loc"]["s01"], atol=0.04)
    importance = -special.logsumexp(-tree.log_likelihood["y"].values.reshape(1000, -1), 0, b=1e-3)
    assert np.median(abs(importance - fitted().loo(GAPPED, "y"))) < 0.03


def test_own_estimates_are_the_stratums_and_pooled_ones_lie_toward_the_population():
    shares = fitted().pooling("site").set_index(["stratum", "class"])
    assert_allclose(shares.own, pd.crosstab(GAPPED.site, GAPPED.y, normalize="index").stack())
    assert shares.loc[("alone", GAPPED.y[5])].pooled < 0.9
    means = (
        fitted()
        .pooling("level")
        .query("parameter == 'loc'")
        .set_index(["stratum", "class"])
        .dropna(subset="own")
    )
    assert_allclose(means.own, GAPPED.groupby(["site", "y"])["level"].mean())
    assert (means.pooled - means.population).abs().mean() < (means.own - means.population).abs().mean()


def test_the_plot_shows_each_stratums_own_and_pooled_estimates():
    from matplotlib.figure import Figure

    ax = bnb.plots.pooling(fitted(), "sign", label="ill", level="no", ax=Figure().subplots())
    table = (
        fitted()
        .pooling("sign")
        .query("`class` == 'ill' and level == 'no'")
        .sort_values("rows", kind="stable")
    )
    assert_allclose([line.get_xdata() for line in ax.lines[:2]], [table.own, table.pooled])
    assert ax.get_xlabel() == "probs of sign: no, in class ill"
    assert bnb.plots.density(fitted(), GAPPED, "y", "level", ax=Figure().subplots()).lines


def test_the_summary_is_the_populations():
    plain = bnb.fit(GAPPED, "y", method="posterior")
    pd.testing.assert_frame_equal(fitted().summary(), plain.summary())
    assert "strata       9 in 'site'" in repr(fitted())


def test_compare_scores_known_and_new_strata():
    methods = {
        "strata": "posterior",
        "pooled": {"method": "posterior", "strata": None, "families": {"site": None}},
    }
    known = bnb.compare(TABLE, "y", methods=methods, strata="site", folds=3).log_loss
    new = bnb.compare(TABLE, "y", methods=methods, strata="site", groups="site", folds=3).log_loss
    assert known["strata"] < known["pooled"] - 0.05
    assert new["strata"] == pytest.approx(new["pooled"])
    assert bnb.compare(TABLE, "y", strata="site", folds=2).index.tolist() == [
        "zero_r",
        "posterior",
        "calibrated",
    ]
    with pytest.raises(ValueError, match="method='point'"):
        bnb.compare(TABLE, "y", methods=["point"], strata="site")


def test_groups_within_strata_do_not_vouch_for_themselves():
    table = hospitals(2300, 10)
    rng, test = np.random.default_rng(0), table[300:]
    visits = pd.concat([table[:300].assign(patient=range(300))] * 4, ignore_index=True)
    visits[["level", "age"]] += rng.normal(size=(1200, 2)) * [0.3, 3]
    assert log_loss(fit(visits, "calibrated", groups="patient"), test) < log_loss(
        fit(visits.drop(columns="patient"), "calibrated"), test
    )
    assert "site" in fit(TABLE, "calibrated", groups="site").schema


def test_gaps_as_evidence():
    table = TABLE.assign(age=TABLE.age.mask((TABLE.y == "ill") & (TABLE.index % 2 == 0)))
    assert log_loss(fit(table, missing="evidence"), table) < log_loss(fit(table), table) - 0.03


@pytest.mark.parametrize("method", ["posterior", "calibrated"])
def test_dask_gives_the_same_model(method):
    import dask.dataframe as dd

    parts = dd.from_pandas(GAPPED.sort_values("site", ignore_index=True), npartitions=4)
    model = bnb.dask.fit(parts, "y", method=method, strata="site")
    assert_allclose(model.predict_proba(NEW), fitted(method).predict_proba(NEW), atol=1e-6)


def test_the_classifier_and_a_spec(tmp_path):
    from bayesnb.sklearn import NaiveBayesClassifier

    classifier = NaiveBayesClassifier(method="posterior", strata="site").fit(
        GAPPED.drop(columns="y"), GAPPED.y
    )
    assert_same(classifier.model_, fitted())
    (tmp_path / "spec.toml").write_text('target = "y"\nstrata = "site"')
    assert_same(bnb.load_spec(tmp_path / "spec.toml").fit(GAPPED), fitted())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "stie"}, "'stie'.*site"),
        ({"strata": "age"}, "holds measurements"),
        ({"strata": "name"}, "like an identifier"),
        ({"strata": "empty"}, "no row has a stratum"),
        ({"strata": "y"}, "another part"),
        ({"strata": TABLE.site}, "name of a column"),
        ({"method": "point"}, "no weight to a prior"),
        ({"method": "nuts"}, "closed form"),
        ({"unlabelled": "learn"}, "does not take strata"),
        ({"families": {"site": None}}, "holds the strata"),
        ({"families": {"age": bnb.StudentT()}}, "'age', StudentT, has no sufficient statistics"),
        ({"families": {("age", "sign"): bnb.OneDependence()}}, "is a mean of models"),
        ({"families": {"sign": bnb.Text(min_count=2)}}, "Drop min_count"),
        ({"families": {"age": bnb.Binned(monotone=True)}}, "monotone log odds"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, message):
    table = TABLE.assign(name=[f"p{j}" for j in TABLE.index], empty=None)
    with warnings.catch_warnings(action="ignore"), pytest.raises((ValueError, TypeError), match=message):
        bnb.fit(table, "y", **{"method": "posterior", "strata": "site"} | options)


def test_more_strata_than_memory_holds_are_refused(monkeypatch):
    monkeypatch.setattr("bayesnb.numerics.memory.memory_limit", lambda: 10**9)
    rows = np.arange(20_000)
    table = pd.DataFrame({"site": rows // 2, "code": pd.Categorical(rows % 1000), "y": rows % 2})
    with pytest.raises(ValueError, match="in 2 classes and 10,000 strata, would take about"):
        fit(table)


def test_the_evidence_is_refused():
    with pytest.raises(ValueError, match="does not take a model with strata"):
        _ = fitted().log_evidence


# Rows that are drawn or filled in

APART = pd.DataFrame({"site": list("ab") * 200, "y": list("nnyy") * 100})[: 400 - 120].pipe(
    lambda table: table.assign(
        x=np.random.default_rng(0).normal(10 * (table.site == "b") + 3 * (table.y == "y")),
        sign=np.where((table.site == "b") ^ (table.index % 23 == 0), "up", "down"),
    ).drop(table.index[(table.site == "b") & (table.y == "n")][10:])
)


def test_a_gap_is_filled_from_its_own_stratum():
    model = fit(APART)
    rows = pd.DataFrame({"site": ["a", "b", "b", None], "y": list("nnyy"), "x": np.nan, "sign": None})
    means = APART.groupby(["site", "y"]).x.mean()
    expected = [means["a", "n"], means["b", "n"], means["b", "y"], APART.x[APART.y == "y"].mean()]
    with pytest.warns(bnb.BayesNBWarning, match="gaps in 'site' stay"):
        filled = model.impute(rows)
    assert_allclose(filled.x, expected, atol=0.2)
    assert filled.sign[:3].tolist() == ["down", "up", "up"]
    assert_allclose(model.impute(rows[:3], draws=300).x.groupby(level=1).mean(), expected[:3], atol=0.4)


def test_a_sample_has_each_stratums_size_shares_and_cells():
    drawn = fit(APART).sample(4000)
    assert list(drawn) == ["site", "x", "sign", "y"]
    ours, theirs = (table.groupby(["site", "y"]).x for table in (drawn, APART))
    assert_allclose(ours.size() / len(drawn), theirs.size() / len(APART), atol=0.03)
    assert_allclose(ours.mean(), theirs.mean(), atol=0.3)


def test_replicas_keep_each_rows_stratum():
    replicas = fit(APART).to_arviz(APART, "y", draws=25, predictive=True).posterior_predictive["x.x"]
    assert abs(replicas.mean(["chain", "draw"]) - APART.x.to_numpy()).mean() < 1
    check = fit(APART).predictive_check(APART, "y")
    assert check.query("statistic in ['mean', 'sd']").p_value.between(0.02, 0.98).all()


def test_totals_over_many_strata_keep_the_doubt_about_what_they_share(monkeypatch):
    monkeypatch.setattr(strata, "STRENGTHS", np.array([1e9]))
    train, new = hospitals(80, 20, spread=0), hospitals(3000, 20, spread=0, seed=1)
    new = new.assign(level=new.level + 2)
    plain = bnb.fit(train.drop(columns="site"), "y", method="posterior").predict_counts(new)
    found = fit(train).predict_counts(new)
    assert_allclose(found.estimate, plain.estimate)
    assert_allclose(found.upper - found.lower, plain.upper - plain.lower, rtol=0.25)


def test_intervals_mostly_cover_where_strata_differ_more_than_rows():
    rng = np.random.default_rng(0)
    loc, site, y = 2 * rng.normal(size=(80, 2, 3)), np.arange(80).repeat(12), rng.integers(2, size=960)
    table = pd.DataFrame(rng.normal(loc[site, y])).assign(site=site, y=y)
    is_known = (site < 50) & (table.index % 12 < 5)
    doubt = fit(table[is_known]).uncertainty(table[~is_known])
    scores = stats.norm.logpdf(table[[0, 1, 2]].to_numpy()[:, None], loc[site]).sum(2)[~is_known]
    truth = special.softmax(scores, axis=1)[np.arange(len(doubt)), doubt.prediction]
    covered = (doubt.lower <= truth) & (truth <= doubt.upper)
    assert covered.groupby(site[~is_known] < 50).mean().min() > 0.75


# What a file holds


def cells_in(model, table):
    """How many of the rows' levels are some stratum's own mean."""
    own = model.pooling("level").query("parameter == 'loc'").own.dropna().to_numpy()
    return np.isclose(table.level.to_numpy()[:, None], own, rtol=1e-9, atol=0).any(1).sum()


@pytest.mark.parametrize("method", ["posterior", "calibrated"])
def test_a_file_gives_away_the_rows_of_small_strata_only_by_choice(method, tmp_path):
    table, path = hospitals(150, 25), tmp_path / "model.bnb"
    model, sizes = fit(table, method), table.groupby(["site", "y"])["level"].transform("size")
    with pytest.raises(ValueError, match=f"cells of about {(sizes < 3).sum()} rows.*least_rows=3"):
        model.save(path)
    assert not path.exists()
    model.save(path, least_rows=1)
    assert cells_in(bnb.load(path), table) == (sizes == 1).sum() > 0
    model.save(path, least_rows=3)
    loaded = bnb.load(path)
    assert cells_in(loaded, table) == 0
    assert loaded.pooling("level").rows.pipe(lambda rows: rows[rows > 0]).min() == 3
    assert_same(loaded, model, table.assign(site="elsewhere"))
    loaded.save(path)


def test_a_single_row_that_is_set_aside_cannot_be_had_by_subtraction(tmp_path):
    table = pd.DataFrame(
        {"site": list("abbbcccc") * 2, "y": np.repeat(["n", "y"], 8), "level": np.arange(16) ** 0.5}
    )
    fit(table).save(tmp_path / "model.bnb", least_rows=3)
    rows = bnb.load(tmp_path / "model.bnb").pooling("level").groupby("stratum").rows.max()
    assert rows.to_dict() == {"a": 0, "b": 0, "c": 4}
