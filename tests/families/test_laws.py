"""What holds for every family, on seeded random tables."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density, log_likelihood

import bayesnb as bnb
from bayesnb.testing import check_family
from tests.families.cases import CASES, CONJUGATE, SHAPED, random_table

every_family = pytest.mark.parametrize("name", CASES)
conjugate_families = pytest.mark.parametrize("name", CONJUGATE)


def closed_forms_and_modes(names):
    pairs = [(name, "point") for name in names] + [(n, "posterior") for n in names if n in CONJUGATE]
    return pytest.mark.parametrize(("name", "method"), pairs)


@cache
def fitted(name, method):
    return bnb.fit(random_table(CASES[name]), "y", families=CASES[name].family, method=method)


def assert_same_probabilities(name, found, expected):
    # A mode is only as exact as its optimiser.
    np.testing.assert_allclose(found, expected, atol=1e-10 if name in CONJUGATE else 1e-4)


def drawn_sites(guide, seed):
    trace = handlers.trace(handlers.seed(guide, seed)).get_trace()
    return {name: site["value"] for name, site in trace.items()}


def test_the_cases_cover_every_public_family():
    exported = (getattr(bnb, name) for name in bnb.__all__ if name[0].isupper())
    families = {kind.__name__ for kind in exported if issubclass(kind, bnb.Family)}
    joint = {"MultivariateGaussian", "TreeAugmented", "OneDependence"}  # they have test files of their own
    assert set(CASES) | set(SHAPED) == families - joint - {"Conjugate"}


@every_family
def test_check_family_passes(name):
    check_family(CASES[name].family, random_table(CASES[name], rows=24).drop(columns="y"))


@every_family
def test_the_fast_path_is_the_programs_density(name):
    model, rows = fitted(name, "point"), random_table(CASES[name], rows=600, seed=1)

    @jax.jit
    def by_program(x, y):
        terms = log_likelihood(model.program, drawn_sites(model.guide, 0), x, y, batch_ndims=0)
        return sum(term.reshape(len(y), -1).sum(1) for term in terms.values())

    with jax.enable_x64(True):
        expected = np.stack([by_program(model.encode(rows), np.full(600, c)) for c in range(3)], 1)
    for count in (600, 40):  # many rows and few take different kernels
        np.testing.assert_allclose(model.predict_joint_log_proba(rows[:count]), expected[:count], rtol=1e-11)


@conjugate_families
def test_log_joint_minus_log_guide_is_the_evidence_at_every_draw(name):
    table = random_table(CASES[name])
    weight = np.random.default_rng(0).uniform(0.2, 3, len(table))
    model = bnb.fit(table, "y", families=CASES[name].family, method="posterior", sample_weight=weight)

    def gap(key):
        sites = drawn_sites(model.guide, key)
        rows = (model.encode(table), table.y.to_numpy()), {"sample_weight": weight}
        return log_density(model.program, *rows, sites)[0] - log_density(model.guide, *rows, sites)[0]

    with jax.enable_x64(True):
        compiled = jax.jit(gap)
        gaps = [compiled(jax.random.key(seed)) for seed in range(3)]
    np.testing.assert_allclose(gaps, model.log_evidence, rtol=1e-7)


@conjugate_families
def test_the_predictive_is_a_ratio_of_evidences(name):
    table, rows = random_table(CASES[name]), random_table(CASES[name], rows=600, seed=1)
    model = bnb.fit(table, "y", families=CASES[name].fixed, method="posterior")

    def evidence_with(row, label):
        more = pd.concat([table, rows.iloc[[row]].assign(y=label)], ignore_index=True)
        return bnb.fit(more, "y", families=CASES[name].fixed, method="posterior").log_evidence

    for complete in (False, True):  # with no missing training cell, all columns share a Student-t's df
        if complete:
            table = table.dropna()
            model = bnb.fit(table, "y", families=CASES[name].fixed, method="posterior")
        expected = np.array([[evidence_with(i, c) for c in range(3)] for i in range(8)]) - model.log_evidence
        for count in (600, 40):
            np.testing.assert_allclose(model.predict_joint_log_proba(rows[:count])[:8], expected, atol=1e-10)


@conjugate_families
@pytest.mark.parametrize("weighted", [False, True])
def test_loo_is_a_refit_without_the_row(name, weighted):
    table = random_table(CASES[name], rows=12)
    weight = np.array([0.4, 1, 2.5])[table.y] if weighted else np.ones(12)

    def fit(weight):
        return bnb.fit(table, "y", families=CASES[name].fixed, method="posterior", sample_weight=weight)

    refits = [fit(weight * (np.arange(12) != i)) for i in range(12)]
    expected = [refit.predict_log_proba(table).iloc[i, table.y[i]] for i, refit in enumerate(refits)]
    np.testing.assert_allclose(fit(weight).loo(table, "y", weight), expected, atol=1e-10)


@closed_forms_and_modes(CASES)
def test_weight_two_is_the_row_twice(name, method):
    table, family = random_table(CASES[name]), CASES[name].family
    weight = np.random.default_rng(0).permutation(np.resize([0, 1, 2, 3], len(table)))
    weighted = bnb.fit(table, "y", families=family, method=method, sample_weight=weight)
    repeated = bnb.fit(table.loc[table.index.repeat(weight)], "y", families=family, method=method)
    assert_same_probabilities(name, weighted.predict_proba(table), repeated.predict_proba(table))


@closed_forms_and_modes(CASES)
def test_the_order_of_rows_and_columns_changes_nothing(name, method):
    table = random_table(CASES[name])
    shuffled = table.sample(frac=1, random_state=0)[["y", "v", "u"]]
    found = bnb.fit(shuffled, "y", families=CASES[name].family, method=method).predict_proba(table)
    assert_same_probabilities(name, found, fitted(name, method).predict_proba(table))


@closed_forms_and_modes([name for name, case in CASES.items() if case.rescale])
def test_units_change_nothing(name, method):
    table = random_table(CASES[name])
    other = table.assign(u=CASES[name].rescale(table.u))
    found = bnb.fit(other, "y", families=CASES[name].family, method=method).predict_proba(other)
    assert_same_probabilities(name, found, fitted(name, method).predict_proba(table))


@conjugate_families
def test_the_posterior_nears_the_point_fit(name):
    table = random_table(CASES[name])

    def gap(copies):
        models = (bnb.fit(table, "y", method=m, families=CASES[name].fixed) for m in ("point", "posterior"))
        point, posterior = (bnb.Model(model._fit.reweighted(copies)) for model in models)
        return (point.predict_proba(table) - posterior.predict_proba(table)).abs().max(axis=None)

    # The gap goes as 1 / rows, once it is small: probabilities cannot differ by more than 1.
    assert gap(1) > gap(100) > 50 * gap(10_000) > 50**2 * gap(1_000_000) > 0
    assert gap(10_000) < 1e-3


@closed_forms_and_modes(CASES)
def test_float32_under_jit_agrees(name, method):
    model, table = fitted(name, method), random_table(CASES[name])
    found = jax.jit(bnb.Predictor.log_proba)(model.predictor, model.encode(table))
    assert found.dtype == np.float32
    np.testing.assert_allclose(np.exp(found), model.predict_proba(table), atol=1e-5)


@closed_forms_and_modes([name for name in CONJUGATE if name != "Text"])
def test_fit_arrays_is_fit(name, method):
    table, case = random_table(CASES[name]), CASES[name]
    family = case.fixed if name in ("Categorical", "Binned") else case.family
    x, y, weight = table[["u", "v"]].to_numpy(), table.y.to_numpy(), np.resize([0.0, 1, 2.5], len(table))
    options = {"families": family, "method": method, "sample_weight": weight}
    with jax.enable_x64(True):
        found = jax.jit(lambda x: bnb.fit_arrays(x, y, num_classes=3, **options).joint_log_proba(x))(x)
    np.testing.assert_allclose(found, bnb.fit(x, y, **options).predict_joint_log_proba(x), rtol=1e-11)
