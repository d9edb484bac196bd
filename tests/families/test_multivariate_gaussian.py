"""Expected values are scikit-learn's, and SciPy's on the textbook's normal-inverse-Wishart."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

import bayesnb as bnb

RNG = np.random.default_rng(0)
Y = np.resize([0, 1, 2, 0], 36)
X = pd.DataFrame(RNG.normal(size=(36, 3)) @ [[1, 0.9, 0], [0, 0.5, 2], [0, 0, 3]], columns=list("uvw"))
X += Y[:, None] * [0.8, 0.2, -1] + [0, 5, 100]
GAPPY = X.mask(RNG.random(X.shape) < 0.25)
GAPPY.iloc[0] = np.nan
PRIOR = {"loc": (0.0, 4.0, 99.0), "scale": (1.0, 2.0, 3.0), "loc_strength": 0.5, "scale_strength": 1.0}
PAIRS = np.triu_indices(3, 1)
both = pytest.mark.parametrize("covariance", ["class", "shared"])


def fit(covariance, x=X, y=Y, method="posterior", prior=PRIOR, **options):
    return bnb.fit(x, y, method=method, families=bnb.MultivariateGaussian(covariance, **prior), **options)


def textbook(covariance, x=X, y=Y):
    """Each class's m, κ, Ψ and degrees of freedom, after Murphy (2007), section 9."""
    x, before, beliefs = np.asarray(x), 3 * np.diag(PRIOR["scale"]) ** 2, []
    for rows in (x[y == c] for c in range(3)):
        n, gap, deviations = len(rows), rows.mean(0) - PRIOR["loc"], rows - rows.mean(0)
        gain = deviations.T @ deviations + 0.5 * n / (0.5 + n) * np.outer(gap, gap)
        beliefs.append((PRIOR["loc"] + n / (0.5 + n) * gap, 0.5 + n, gain, n))
    m, kappa, gain, n = map(np.array, zip(*beliefs, strict=True))
    if covariance == "shared":
        gain, n = [gain.sum(0)] * 3, [n.sum()] * 3
    return list(zip(m, kappa, before + gain, np.add(n, 3), strict=True))


def joint(covariance, row, x=X, y=Y):
    has, densities = ~np.isnan(row), np.zeros(3)
    for c, (m, kappa, psi, df) in enumerate(textbook(covariance, x, y) if has.any() else ()):
        shape = psi[has][:, has] * (1 + 1 / kappa) / df
        densities[c] = stats.multivariate_t(m[has], shape, df).logpdf(row[has])
    return densities + np.log((np.bincount(y) + 1) / (len(y) + 3))


def test_point_fits_are_discriminant_analysis():
    exact = bnb.Point(ddof=0, var_smoothing=0)
    linear = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    np.testing.assert_allclose(fit("shared", method=exact).predict_proba(X), linear.predict_proba(X), 1e-7)
    quadratic = QuadraticDiscriminantAnalysis(store_covariance=True).fit(X, Y)
    # Whether scikit-learn divides by n or by n - 1 depends on its version.
    ddof = 0 if np.allclose(quadratic.covariance_[0], X[Y == 0].cov(ddof=0)) else 1
    found = fit("class", method=bnb.Point(ddof=ddof, var_smoothing=0)).predict_proba(X)
    np.testing.assert_allclose(found, quadratic.predict_proba(X), 1e-7)


@both
def test_a_point_fit_integrates_missing_cells_out(covariance):
    by_class = [X[c == Y].cov().to_numpy() for c in range(3)]
    pooled = np.average(by_class, 0, np.bincount(Y) - 1)
    found = fit(covariance, method="point").predict_joint_log_proba(GAPPY).to_numpy()
    for c, own in enumerate(by_class if covariance == "class" else [pooled] * 3):
        for row, has, score in zip(GAPPY.to_numpy(), GAPPY.notna().to_numpy(), found[:, c], strict=True):
            mean = X[c == Y].mean().to_numpy()[has]
            density = stats.multivariate_normal(mean, own[has][:, has]).logpdf(row[has]) if has.any() else 0
            assert score == pytest.approx(density + np.log(np.mean(c == Y)), 1e-6)


@both
def test_the_predictive_is_students_with_gaps_and_under_jit(covariance):
    model, expected = fit(covariance), [joint(covariance, row) for row in GAPPY.to_numpy()]
    np.testing.assert_allclose(model.predict_joint_log_proba(GAPPY), expected)
    np.testing.assert_allclose(model.explain(GAPPY).groupby("row").sum(), expected)
    found = jax.jit(bnb.Predictor.joint_log_proba)(model.predictor, model.encode(GAPPY))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_gradient_at_a_missing_cell_is_zero():
    predictor, row, step = fit("class").predictor, np.array([0.5, np.nan, 99]), np.array([1e-5, 0, 0])
    slope = jax.jit(jax.grad(lambda x: predictor.log_proba(x)[0]))(row)
    ahead, behind = (special.log_softmax(joint("class", row + s))[0] for s in (step, -step))
    assert slope[1] == 0 and slope[0] == pytest.approx((ahead - behind) / 2e-5, 1e-3)


@both
def test_the_evidence_is_the_product_of_predictives(covariance):
    start = fit(covariance, X[:4], Y[:4]).log_evidence
    rest = sum(joint(covariance, X.to_numpy()[i], X[:i], Y[:i])[Y[i]] for i in range(4, len(Y)))
    assert fit(covariance).log_evidence - start == pytest.approx(rest)


@both
def test_leaving_a_row_out_is_a_refit(covariance):
    rows = enumerate(X.to_numpy())
    expected = [special.log_softmax(joint(covariance, x, X.drop(i), np.delete(Y, i)))[Y[i]] for i, x in rows]
    np.testing.assert_allclose(fit(covariance).loo(X, Y), expected)
    refits = [fit(covariance, GAPPY.drop(i), np.delete(Y, i)).predict_log_proba(GAPPY) for i in range(6)]
    model, expected = fit(covariance, GAPPY), [refit.iloc[i, Y[i]] for i, refit in enumerate(refits)]
    np.testing.assert_allclose(model.loo(GAPPY, Y)[:6], expected)
    if covariance == "shared":
        np.testing.assert_allclose(model.state.loo(GAPPY.to_numpy(), Y)[:6], expected, atol=1e-3)


def test_one_column_is_gaussian():
    expected, found = (
        bnb.fit(GAPPY[["w"]], Y, method="posterior"),
        fit("class", GAPPY[["w"]], prior={"scale_strength": 2}),
    )
    np.testing.assert_allclose(found.predict_joint_log_proba(X), expected.predict_joint_log_proba(X))
    assert found.log_evidence == pytest.approx(expected.log_evidence)


def test_a_row_with_gaps_teaches_what_it_has():
    table = fit("class", GAPPY, method=bnb.Point(var_smoothing=0)).summary().query("`class` == 0")
    own = GAPPY[Y == 0]
    for parameter, expected in {
        "loc": own.mean(),
        "scale": own.std(),
        "correlation": own.corr().to_numpy()[PAIRS],
    }.items():
        np.testing.assert_allclose(table[table.parameter == parameter].estimate, np.ravel(expected))


def test_pairs_that_contradict_each_other_still_give_a_density():
    t, gap = np.linspace(-1, 1, 12), np.full(12, np.nan)
    x = pd.DataFrame(np.hstack([[t, t, gap], [gap, t, t], [t, gap, -t]]).T, columns=X.columns)
    for method in ("point", "posterior"):
        assert np.isfinite(fit("class", x, method=method, prior={}).predict_log_proba(x.fillna(0))).all(
            axis=None
        )


@both
def test_rows_add_up_in_any_order_of_rows_and_columns(covariance):
    x, weight = GAPPY.assign(v=GAPPY.v + 1.7e9), np.resize([1, 2, 3], len(Y))
    repeated = np.arange(len(Y)).repeat(weight)
    expected = fit(covariance, x.iloc[repeated], Y[repeated], prior={}).predict_proba(x)
    first = fit(covariance, x[:2], Y[:2], prior={}, sample_weight=weight[:2])
    rest = fit(covariance, x[2:][["w", "u", "v"]], Y[2:], prior={}, sample_weight=weight[2:])
    for model in (first.update(x[2:], Y[2:], weight[2:]), bnb.merge([first, rest])):
        np.testing.assert_allclose(model.predict_proba(x), expected, 1e-5)


@both
@pytest.mark.parametrize("method", ["point", "posterior"])
def test_constant_and_empty_columns_and_units_change_nothing(covariance, method):
    plain = fit(covariance, method=method, prior={})
    more = fit(covariance, X.assign(c=0.1, e=np.nan), method=method, prior={})
    found = more.predict_joint_log_proba(GAPPY.assign(c=1e9, e=3.0))
    np.testing.assert_allclose(found, plain.predict_joint_log_proba(GAPPY))
    if method == "posterior":
        assert more.log_evidence == pytest.approx(plain.log_evidence)
        np.testing.assert_allclose(more.loo(X.assign(c=0.1, e=np.nan), Y), plain.loo(X, Y))
    units = [1e-12, 1, 1e12]
    found = fit(covariance, X * units, method=method, prior={}).predict_proba(GAPPY * units)
    np.testing.assert_allclose(found, plain.predict_proba(GAPPY))


@both
def test_a_collinear_column_adds_nothing_to_a_point_fit(covariance):
    model = fit(covariance, X.assign(s=X.u + X.v), method="point", prior={})
    rows, expected = X.assign(s=X.u + X.v), fit(covariance, method="point").predict_proba(X)
    for x in (rows, rows.assign(u=np.nan)):
        np.testing.assert_allclose(model.predict_proba(x), expected, atol=1e-5)


@both
def test_more_columns_than_rows(covariance):
    y = np.arange(40) % 2
    x = np.random.default_rng(1).normal(size=(40, 30)) + 2 * y[:, None]
    with pytest.warns(bnb.BayesNBWarning, match="too few rows for a covariance of the 30 columns"):
        point = fit(covariance, x[:10], y[:10], "point", {})
    for model in (point, fit(covariance, x[:10], y[:10], prior={})):
        assert (model.predict(x[10:]) == y[10:]).all()


@both
def test_draws_for_a_row_are_scipys_after_adding_it(covariance):
    row, draws, rng = np.array([1.5, np.nan, 103]), 4000, np.random.default_rng(1)
    proba, expected = special.softmax(joint(covariance, row)), []
    for c, size in enumerate(rng.multinomial(draws, proba)):
        beliefs = textbook(covariance, [*X.to_numpy(), np.nan_to_num(row)], np.append(Y, c))
        scores, matrices = np.log(rng.dirichlet(np.bincount([*Y, c]) + 1, size)), None
        for k, (m, kappa, psi, df) in enumerate(beliefs):
            if matrices is None or covariance == "class":
                matrices = stats.invwishart(df + 1, psi[::2, ::2]).rvs(size, rng)
            roots = np.linalg.cholesky(matrices)
            z = np.linalg.solve(roots, (row - m)[::2, None])[..., 0] - rng.normal(size=(size, 2)) / kappa**0.5
            scores[:, k] -= (z**2).sum(1) / 2 + np.linalg.slogdet(roots)[1]
        expected.append(special.softmax(scores, 1))
    found = fit(covariance).sample_proba(pd.DataFrame([row], columns=X.columns), draws).to_numpy()[:, 0]
    assert (stats.ks_2samp(found, np.concatenate(expected)).pvalue > 1e-3).all()


@both
def test_the_summary_has_the_inverse_wisharts_intervals(covariance):
    _, _, psi, df = textbook(covariance)[1]
    matrices = stats.invwishart(df + 2, psi).rvs(20000, np.random.default_rng(0))
    scale = matrices.diagonal(0, 1, 2) ** 0.5
    table = fit(covariance).summary().query("`class` == 1")
    for name, draws in {
        "scale": scale,
        "correlation": (matrices / scale[:, None] / scale[..., None])[:, *PAIRS],
    }.items():
        found = table[table.parameter == name]
        expected = [draws.mean(0), *np.quantile(draws, [0.05, 0.95], axis=0)]
        np.testing.assert_allclose(found[["estimate", "lower", "upper"]].T, expected, 0.01, 0.015)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"covariance": "full"}, 'must be "class" or "shared"'),
        ({"scale": [1, 0, 1]}, "scale must be a finite number above 0"),
        ({"loc": [1, 2]}, "has 3 columns, but its loc has 2 numbers"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        bnb.fit(X, Y, families=bnb.MultivariateGaussian(**options))
