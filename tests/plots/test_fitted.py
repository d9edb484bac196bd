import tracemalloc

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import bayesnb as bnb
from bayesnb import plots


def band_at(collection, x):
    corners = collection.get_paths()[0].vertices
    return np.unique(corners[corners[:, 0] == x, 1])[[0, -1]]


def normal_posterior(values, pooled):
    """Location, its strength, scale and degrees of freedom under the default prior."""
    n = len(values)
    squares = (
        2 * pooled.var(ddof=0) + n * values.var(ddof=0) + n / (n + 1) * (values.mean() - pooled.mean()) ** 2
    )
    return (pooled.mean() + values.sum()) / (n + 1), n + 1, (squares / (n + 2)) ** 0.5, n + 2


@pytest.mark.parametrize(
    ("column", "family", "expected"),
    [
        ("beak", bnb.Gaussian(), lambda v, x: stats.norm.pdf(x, v.mean(), v.std())),
        ("beak", bnb.LogNormal(), lambda v, x: stats.lognorm.pdf(x, np.log(v).std(), 0, stats.gmean(v))),
        ("beak", bnb.Exponential(), lambda v, x: stats.expon.pdf(x, 0, v.mean())),
        ("eggs", bnb.Poisson(), lambda v, x: stats.poisson.pmf(x, v.mean())),
        ("beak", bnb.KernelDensity(), lambda v, x: stats.gaussian_kde(v)(x)),
    ],
)
def test_a_point_fits_curves_are_scipys_with_no_band(birds, ax, column, family, expected):
    model = bnb.fit(birds, "kind", method=bnb.Point(alpha=0, var_smoothing=0), families={column: family})
    assert plots.density(model, birds, "kind", column, ax=ax) is ax
    for line, (_, values) in zip(ax.lines, birds.groupby("kind")[column], strict=True):
        np.testing.assert_allclose(line.get_ydata(), expected(values, line.get_xdata()), rtol=1e-6)
    assert not ax.collections


def test_a_users_counting_family_is_drawn_on_whole_numbers(birds, ax):
    family = bnb.Custom(dist.Poisson, priors={"rate": dist.Gamma(1.0, 1e-6)})
    model = bnb.fit(birds[["eggs", "kind"]], "kind", families=family)
    x, y = plots.density(model, birds, "kind", "eggs", ax=ax).lines[1].get_data()
    np.testing.assert_allclose(y, stats.poisson.pmf(x, model.summary().estimate.iloc[-1]))


@pytest.mark.parametrize(("method", "error"), [("posterior", 1e-9), (bnb.NUTS(num_chains=2), 0.01)])
def test_a_posteriors_curve_is_student_and_its_band_spans_the_draws(birds, ax, method, error):
    model = bnb.fit(birds[["wing", "beak", "kind"]], "kind", method=method)
    x, y = plots.density(model, birds, "kind", "beak", level=0.8, ax=ax).lines[1].get_data()
    loc, strength, scale, df = normal_posterior(birds.beak[birds.kind == "owl"], birds.beak)
    np.testing.assert_allclose(y, stats.t.pdf(x, df, loc, scale * (1 + 1 / strength) ** 0.5), atol=error)
    rng = np.random.default_rng(1)
    sd = scale * (df / rng.chisquare(df, 20_000)) ** 0.5
    drawn = stats.norm.pdf(x[y.argmax()], rng.normal(loc, sd / strength**0.5), sd)
    np.testing.assert_allclose(
        band_at(ax.collections[1], x[y.argmax()]), np.quantile(drawn, [0.1, 0.9]), 0.05
    )


def test_histograms_are_of_the_weighted_rows_that_have_a_value(ax):
    table = pd.DataFrame({"x": [1, 2, 2, np.nan, 3, 1], "y": list("aaaabb"), "w": [3, 1, 1, 9, 1, 3]})
    plots.density(bnb.fit(table, "y", sample_weight="w"), table, "y", "x", sample_weight="w", ax=ax)
    first, second = (patch.get_data() for patch in ax.patches[::2])
    assert first.edges.tolist() == [0.5, 1.5, 2.5, 3.5]
    np.testing.assert_allclose([first.values, second.values], [[0.6, 0.4, 0], [0.75, 0, 0.25]])


def test_neither_a_spike_nor_a_stray_value_hides_the_data(ax):
    x = np.append(np.random.default_rng(0).normal(size=500), np.zeros(20))
    table = pd.DataFrame({"x": x, "y": np.repeat(["wide", "spike"], [500, 20])})
    model = bnb.fit(table, "y", method=bnb.Point(var_smoothing=1e-9))
    table.loc[0, "x"] = 1e6
    plots.density(model, table, "y", "x", ax=ax)
    assert ax.get_xlim()[1] < 6
    assert ax.get_ylim()[1] < 20 < ax.lines[0].get_ydata().max()


@pytest.mark.parametrize("column", ["colour", "wing", "big"])
def test_levels_have_their_shares_and_beta_intervals(birds, ax, column):
    birds = birds.assign(big=birds.wing >= 11)
    families = {"wing": bnb.Binned(edges=[11]), "big": bnb.Bernoulli()}
    model = bnb.fit(birds, "kind", method="posterior", families=families)
    plots.density(model, birds, "kind", column, classes=["owl"], ax=ax)
    second = birds.colour == "grey" if column == "colour" else birds.big
    counts = np.bincount(second[birds.kind == "owl"])
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], counts / 15)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), (counts + 1) / 17)
    ends = np.array(ax.collections[0].get_segments())[0, :, 0]
    np.testing.assert_allclose(ends, stats.beta.ppf([0.05, 0.95], *counts + 1), atol=0.03)


def test_many_classes_and_levels_are_cut_to_the_commonest(ax):
    rows = np.arange(400)
    table = pd.DataFrame({"x": pd.Categorical(np.minimum(rows % 40, 19)), "y": np.minimum(rows // 20, 14)})
    plots.density(bnb.fit(table, "y"), table, "y", "x", ax=ax)
    assert ax.get_ylabel() == "x (12 of 20 levels)"
    assert ax.get_yticklabels()[-1].get_text() == "19"
    assert ax.get_legend().get_title().get_text() == "10 of 15 classes"
    assert ax.get_legend().get_texts()[-1].get_text() == "14"


@pytest.mark.parametrize("family", [bnb.Gaussian(), bnb.MultivariateGaussian()])
def test_only_the_classes_shown_are_drawn_in_the_order_given(ax, family):
    y = np.arange(6000) % 300
    x = np.random.default_rng(0).normal(y[:, None] % 3 * 100, size=(6000, 2))
    model = bnb.fit(x, y, method="posterior", families=family)
    tracemalloc.start()
    plots.density(model, x, y, 0, classes=[299, 3], ax=ax)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # 400 draws at 200 points in all the classes take 192 MB
    for line, band, centre in zip(ax.lines, ax.collections, [200, 0], strict=True):
        points, curve = line.get_data()
        assert points[curve.argmax()] == pytest.approx(centre, abs=8)
        low, high = band_at(band, points[curve.argmax()])
        assert low < curve.max() < high


def test_a_column_of_a_sparse_matrix(birds, ax):
    matrix = scipy.sparse.csr_array(birds[["wing", "eggs"]].to_numpy())
    x, y = plots.density(bnb.fit(matrix, birds.kind), matrix, birds.kind, 1, ax=ax).lines[0].get_data()
    eggs = birds.eggs[birds.kind == "kite"]
    np.testing.assert_allclose(y, stats.norm.pdf(x, eggs.mean(), eggs.std()), rtol=1e-6)


def test_a_calibrated_density_is_not_weighted(birds, ax):
    model = bnb.fit(birds, "kind", method="calibrated")
    x, y = plots.density(model, birds, "kind", "wing", ax=ax).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.03)


def test_parameters_show_the_posterior_interval_against_the_point(birds, posterior, ax):
    assert plots.parameters(posterior, "wing", level=0.5, ax=ax) is ax
    owls = birds.wing[birds.kind == "owl"]
    loc, strength, scale, df = normal_posterior(owls, birds.wing)
    assert [line.get_xdata()[1] for line in ax.lines] == pytest.approx([loc, owls.mean()])
    expected = stats.t.interval(0.5, df, loc, scale / strength**0.5)
    np.testing.assert_allclose(ax.collections[0].get_segments()[1][:, 0], expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["kite", "owl"]


def test_text_has_parameters_but_no_density(ax):
    table = pd.DataFrame({"note": ["win win cash", "win now", "see you", "see me"], "y": list("sshh")})
    model = bnb.fit(table, "y", method="posterior", families=bnb.Text())
    plots.parameters(model, "note", top=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["h: see", "s: win"]
    with pytest.raises(ValueError, match=r"'note' is in a Text block.*plots\.parameters"):
        plots.density(model, table, "y", "note")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, b: plots.density(m, b, "kind", "wings"), "Did you mean 'wing'"),
        (lambda m, b: plots.density(m, b, "kind", "wing", classes=["emu"]), "'emu'.*'kite', 'owl'"),
        (lambda m, b: plots.density(m, b, "kind", "wing", level=90), "between 0 and 1"),
        (lambda m, b: plots.density(m, b.assign(wing=np.nan), "kind", "wing"), "'wing' has no values"),
        (lambda m, b: plots.density(bnb.fit(b.assign(wing=1), "kind"), b, "kind", "wing"), "constant"),
        (lambda m, b: plots.parameters(m, "wing", "mean"), "'mean'.*'loc', 'scale'"),
        (lambda m, b: plots.parameters(bnb.fit(b, "kind"), "wing"), 'method="posterior"'),
    ],
)
def test_refusals(birds, posterior, call, message):
    with pytest.raises(ValueError, match=message):
        call(posterior, birds)
