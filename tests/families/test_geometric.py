"""A family that the package has never heard of gets everything. Expected values are SciPy's."""

import sys
from dataclasses import dataclass
from pathlib import Path

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import bayesnb as bnb
from bayesnb.families.base import NAMED
from bayesnb.testing import check_family
from tests.families import geometric
from tests.families.geometric import Beta, Geometric

RNG = np.random.default_rng(0)
Y = np.arange(30) % 2
TABLE = pd.DataFrame(
    {"u": RNG.geometric(0.6 - 0.4 * Y) - 1.0, "v": RNG.geometric(0.3 + 0.1 * Y) - 1.0, "y": Y}
)
TABLE.loc[[3, 8], "u"] = np.nan
X = TABLE[["u", "v"]]


def fit(method="posterior", table=TABLE, strength=2.0):
    return bnb.fit(table, "y", method=method, families=Geometric(strength))


def beliefs(table=TABLE, strength=2.0):
    """Each class's and column's Beta."""
    by_class = table.groupby("y")
    return strength + by_class.count().to_numpy(), strength + by_class.sum().to_numpy()


def joint(table=TABLE, strength=2.0):
    terms = stats.betanbinom.logpmf(X.to_numpy()[:, None], 1, *beliefs(table, strength))
    return np.nansum(terms, 2) + np.log((np.bincount(table.y) + 1) / (len(table) + 2))


PROBA = special.softmax(joint(), 1)


def test_it_is_short_and_uses_public_names_alone():
    source = Path(geometric.__file__).read_text()
    assert len(source.splitlines()) <= 60
    assert "bayesnb." not in source and "._" not in source
    manual = Path(__file__).parents[2] / "docs" / "extending.md"
    assert source[source.index("@dataclass") :] in manual.read_text()


def test_it_obeys_the_laws():
    check_family(Geometric())


def test_a_point_fit():
    a, b = beliefs()
    expected = np.nansum(stats.geom.logpmf(X.to_numpy()[:, None] + 1, a / (a + b)), 2) + np.log(0.5)
    np.testing.assert_allclose(fit("point").predict_joint_log_proba(X), expected)


def test_the_posterior_and_its_explanation():
    np.testing.assert_allclose(fit().predict_joint_log_proba(X), joint())
    terms = fit().explain(X).xs("v", level="block")
    np.testing.assert_allclose(terms, stats.betanbinom.logpmf(X.to_numpy()[:, None], 1, *beliefs())[..., 1])


def test_nuts_finds_the_posterior():
    model = fit(bnb.NUTS(num_warmup=200, num_samples=600, num_chains=2))
    np.testing.assert_allclose(model.predict_proba(X), PROBA, atol=0.02)


def test_a_calibrated_fit_weights_its_scores():
    model = fit("calibrated")
    weights = model.summary().groupby("column").weight.first().to_numpy()
    expected = weights[1] * stats.betanbinom.logpmf(X.to_numpy()[:, None], 1, *beliefs())[..., 1]
    np.testing.assert_allclose(model.explain(X).xs("v", level="block"), expected)
    assert weights[0] > weights[1] > 0  # u tells the classes apart better


def test_rows_add_up_by_every_road():
    first, rest = TABLE[:7], TABLE[7:]
    by_dask = bnb.dask.fit(
        dd.from_pandas(TABLE, npartitions=3), "y", method="posterior", families=Geometric(2)
    )
    with jax.enable_x64(True):
        state = jax.jit(bnb.State.update)(fit(table=first).state, X[7:].to_numpy(), Y[7:])
    for model in (
        fit(table=first).update(rest, "y"),
        bnb.merge([fit(table=first), fit(table=rest)]),
        by_dask,
        fit(table=first).with_state(state),
    ):
        np.testing.assert_allclose(model.predict_proba(X), PROBA)


def test_loo_and_evidence():
    expected = [special.log_softmax(joint(TABLE.drop(i))[i])[Y[i]] for i in range(30)]
    np.testing.assert_allclose(fit().loo(TABLE, "y"), expected)
    evidence = (special.betaln(*beliefs()) - special.betaln(2, 2)).sum() + special.betaln(16, 16)
    assert fit().log_evidence == pytest.approx(evidence)


def test_draws_average_to_the_predictive():
    np.testing.assert_allclose(fit().sample_proba(X, draws=2000).mean("draw"), PROBA, atol=0.015)
    few, many = fit().uncertainty(X), fit(table=pd.concat([TABLE] * 100)).uncertainty(X)
    assert 7 < (few.upper - few.lower).median() / (many.upper - many.lower).median() < 13


def test_the_summary_has_the_betas_intervals():
    rows = fit().summary().query("parameter == 'probs'").sort_values(["class", "column"])
    posterior = stats.beta(*map(np.ravel, beliefs()))
    expected = [posterior.mean(), *posterior.interval(0.9)]
    np.testing.assert_allclose(rows[["estimate", "lower", "upper"]].T, expected, atol=0.012)


def test_the_plots_draw_it():
    x, height = bnb.plots.density(fit(), TABLE, "y", "v", ax=Figure().subplots()).lines[1].get_data()
    np.testing.assert_allclose(height, stats.betanbinom.pmf(x, 1, *(a[1, 1] for a in beliefs())))


def test_prior_sensitivity_varies_its_strength():
    options = {"methods": ["posterior"], "class_prior": "uniform", "folds": 2}
    varied = bnb.prior_sensitivity(TABLE, "y", families=Geometric(2), strengths=[10], **options)
    strong = bnb.compare(TABLE, "y", families=Geometric(20), **options)
    assert varied.log_loss.item() == pytest.approx(strong.log_loss.item()) and varied.moved.item() > 0.01


def test_its_strength_can_be_traced():
    def evidence(strength):
        options = {"num_classes": 2, "method": "posterior", "families": Geometric(strength)}
        return bnb.fit_state(X.to_numpy(), Y, **options).log_evidence()

    a, b = beliefs()
    slope = special.psi(a) + special.psi(b) - 2 * special.psi(a + b) - 2 * (special.psi(2) - special.psi(4))
    assert jax.grad(evidence)(2.0) == pytest.approx(slope.sum(), rel=1e-3)


def test_it_is_saved_by_name_and_loading_imports_nothing(tmp_path, monkeypatch):
    fit().save(tmp_path / "m.bnb")
    np.testing.assert_allclose(bnb.load(tmp_path / "m.bnb").predict_proba(X), PROBA)
    monkeypatch.delitem(NAMED, "Geometric")
    monkeypatch.delitem(sys.modules, geometric.__name__)  # importing it would name the family again
    with pytest.raises(ValueError, match="uses the family 'Geometric', which is not defined here"):
        bnb.load(tmp_path / "m.bnb")


def test_a_value_outside_its_support_is_refused():
    with pytest.raises(ValueError, match=r"Column 'v' holds 0\.5 in row 0, but Geometric takes only"):
        fit(table=TABLE.assign(v=0.5))


@dataclass(frozen=True)
class Scaled(Beta):
    factor: float

    def update(self, statistics):
        return Scaled(**vars(super().update(statistics)), factor=self.factor)

    def log_normalizer(self):
        return self.factor * super().log_normalizer()


@dataclass(frozen=True)
class Faulty(Geometric):
    """Right at its defaults. The faults are numbers, so that all share one compilation."""

    normaliser: float = 1.0
    failures: float = 1.0
    most_weight: float = 9.0

    def prior(self, pooled):
        return Scaled(self.strength, self.failures, self.normaliser)

    def statistics(self, x, weight):
        return super().statistics(x, weight.clip(max=self.most_weight))


@pytest.mark.parametrize(
    ("fault", "law"),
    [
        ({"normaliser": 1.1}, "likelihood averaged"),
        ({"failures": 2.0}, "the same prior"),
        ({"most_weight": 1.0}, "the row twice"),
    ],
)
def test_check_family_names_the_law_that_is_broken(fault, law):
    with pytest.raises(AssertionError, match=law) as error:
        check_family(Faulty(**fault), X[["v"]])
    assert "jitted" not in str(error.value)
