"""The joint families beside the package's other features. Their own numbers are tested in their own files."""

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.cli import main
from bayesnb.testing import check_family

RNG = np.random.default_rng(0)
Y = np.arange(60) % 2
U, V, W = RNG.normal(size=(3, 60)).round(2)
# The class shows only in how u goes with v, and k with w.
TABLE = pd.DataFrame(
    {"u": U, "v": U * (2 * Y - 1) + V / 4, "k": np.where((W > 0) == Y, "1", "b"), "w": W, "y": Y}
)
GAPPY = TABLE.mask((RNG.random(TABLE.shape) < 0.1) & (TABLE.columns != "y"))
PARTS = [bnb.Categorical(), bnb.Binned(edges=[0])]
FAMILIES = {
    "class": {("u", "v"): bnb.MultivariateGaussian()},
    "shared": {("u", "v"): bnb.MultivariateGaussian("shared")},
    "tree": {("k", "w"): bnb.TreeAugmented(parts=PARTS)},
    "average": {("k", "w"): bnb.OneDependence(parts=PARTS)},
}
each = pytest.mark.parametrize("name", FAMILIES)


def fit(name, method="posterior", table=GAPPY):
    return bnb.fit(table, "y", method=method, families=FAMILIES[name])


@pytest.mark.parametrize("family", [bnb.MultivariateGaussian("shared"), bnb.OneDependence()], ids=repr)
def test_the_laws_hold(family):
    check_family(family, TABLE[["u", "w"]][:24] > 0 if family.reads == "parts" else TABLE[["u", "w"]][:24])


@pytest.mark.parametrize("name", ["class", "tree", "average"])
@pytest.mark.parametrize("method", ["calibrated", "stacked"])
def test_a_weighted_block_finds_what_no_column_shows(name, method, tmp_path):
    model, new = fit(name, method, TABLE[:40]), TABLE[40:]
    assert (model.predict(new) == new.y).mean() >= 0.85
    np.testing.assert_allclose(model.explain(new).groupby("row").sum(), model.predict_joint_log_proba(new))
    model.save(tmp_path / "m.bnb")
    pd.testing.assert_frame_equal(bnb.load(tmp_path / "m.bnb").summary(), model.summary())


@each
def test_dask_gives_one_fit(name):
    parts = dd.from_pandas(GAPPY, npartitions=3)
    found = bnb.dask.fit(parts, "y", method="posterior", families=FAMILIES[name])
    np.testing.assert_allclose(found.predict_proba(GAPPY), fit(name).predict_proba(GAPPY))


@pytest.mark.parametrize("name", ["shared", "tree"])
def test_a_point_fits_loo_is_a_refit(name):
    refits = [fit(name, "point", GAPPY.drop(i)).predict_log_proba(GAPPY).iloc[i, Y[i]] for i in range(12)]
    np.testing.assert_allclose(fit(name, "point").loo(GAPPY, "y")[:12], refits)


@pytest.mark.parametrize(
    "family", [bnb.MultivariateGaussian(), bnb.TreeAugmented(parts=bnb.Binned(edges=[0]))], ids=repr
)
def test_a_state_learns_and_is_differentiated_inside_jax(family):
    x, option = GAPPY[["w", "u", "v"]].to_numpy(), family.strengths[-1]

    def evidence(strength):
        options = {
            "num_classes": 2,
            "method": "posterior",
            "families": family._with_options(**{option: strength}),
        }
        return bnb.fit_state(x[:30], Y[:30], **options).update(x[30:], Y[30:]).log_evidence()

    def on_host(strength):
        return bnb.fit(
            x, Y, method="posterior", families=family._with_options(**{option: strength})
        ).log_evidence

    expected = on_host(2.0), (on_host(2.001) - on_host(1.999)) / 0.002
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(evidence))(2.0), expected, 1e-3)


def test_nuts_finds_the_closed_forms():
    families = FAMILIES["shared"] | FAMILIES["tree"]
    methods = "posterior", bnb.NUTS(num_warmup=200, num_samples=600, num_chains=1)
    exact, sampled = (bnb.fit(TABLE, "y", method=own, families=families).summary() for own in methods)
    figures = ["estimate", "lower", "upper"]
    assert (abs(sampled[figures] - exact[figures]).max(axis=1) < 0.15 * (exact.upper - exact.lower)).all()


def test_a_spec_and_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GAPPY.to_csv("rows.csv", index=False)
    (rows := GAPPY[GAPPY.k == "1"]).to_csv("new.csv", index=False)  # in which k could pass for a number
    (tmp_path / "spec.toml").write_text(
        """
        target = "y"
        method = "posterior"
        [families]
        first = { family = "multivariate_gaussian", covariance = "shared", columns = ["u", "v"] }
        [families.second]
        family = "tree_augmented"
        columns = ["k", "w"]
        parts = ["categorical", { family = "binned", edges = [0] }]
        """
    )
    for command in ("fit rows.csv --spec spec.toml -o m.bnb", "predict m.bnb new.csv -o out.csv"):
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
    model = bnb.fit(GAPPY, "y", method="posterior", families=FAMILIES["shared"] | FAMILIES["tree"])
    np.testing.assert_allclose(pd.read_csv("out.csv").p_1, model.predict_proba(rows)[1])


@pytest.mark.parametrize("family", [bnb.MultivariateGaussian(), bnb.OneDependence()], ids=repr)
def test_a_block_of_constants_leaves_the_class_prior(family):
    x, y = np.ones((4, 2)), np.array([0, 1, 1, 1])
    model = bnb.fit(x, y, method="calibrated", families=family, class_prior={0: 0.3, 1: 0.7})
    np.testing.assert_allclose(model.predict_proba(x)[1], 0.7)
    assert model.summary().estimate[:2].tolist() == [0.3, 0.7]
