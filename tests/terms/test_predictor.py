"""`Predictor` and `fit_arrays` inside JAX."""

import functools
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesnb as bnb

rng = np.random.default_rng(0)
Y = rng.integers(3, size=300)
X = np.column_stack([rng.normal(Y), rng.binomial(2, (Y + 1) / 4), rng.gamma(Y + 1), rng.poisson(Y + 1)])
X[rng.random(X.shape) < 0.1] = np.nan
X[0] = [np.nan, 1, 2, 3]
FAMILIES = {1: bnb.Categorical(levels=range(3)), 2: bnb.LogNormal(), 3: bnb.Poisson()}
log_proba = jax.jit(bnb.Predictor.log_proba)


@pytest.fixture(scope="module", params=["point", "posterior"])
def model(request):
    return bnb.fit(X, Y, families=FAMILIES, method=request.param)


def test_it_follows_the_callers_dtype(model):
    expected = model.predict_log_proba(X)
    with jax.enable_x64(True):
        for dtype, tolerance in {np.float64: 1e-12, np.float32: 2e-5}.items():
            found = log_proba(model.predictor, X.astype(dtype))
            assert found.dtype == dtype
            np.testing.assert_allclose(found, expected, atol=tolerance)


def test_vmap_scan_and_leading_axes(model):
    x, predictor, expected = X[:6], model.predictor, model.predict_log_proba(X[:6])
    by_scan = jax.lax.scan(lambda _, row: (None, predictor.log_proba(row)), None, model.encode(x))[1]
    by_vmap = jax.jit(jax.vmap(predictor.log_proba))(x)
    for found in (by_scan, by_vmap, log_proba(predictor, x.reshape(2, 3, 4)).reshape(6, 3)):
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_log_density_sums_the_joint_over_classes(model):
    expected = special.logsumexp(model.predict_joint_log_proba(X[:6]), axis=1)
    found = jax.jit(bnb.Predictor.log_density)(model.predictor, X[:6])
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("rows", [6, 300])
def test_the_gradient_is_a_finite_difference_and_zero_at_a_missing_cell(model, rows):
    x, step = X[:rows], np.array([1e-6, 0, 0, 0])
    with jax.enable_x64(True):
        gradient = np.asarray(jax.jit(jax.grad(lambda x: model.predictor.log_proba(x)[:, 0].sum()))(x))
    slope = (model.predict_log_proba(x + step)[0] - model.predict_log_proba(x - step)[0]) / 2e-6
    np.testing.assert_allclose(gradient[:, 0], slope, atol=1e-7)
    assert np.isfinite(gradient).all()
    assert (gradient[np.isnan(x)] == 0).all()


def test_a_code_that_is_no_level_counts_as_missing(model):
    x = np.tile(X[0], (6, 1))
    x[:, 1] = [np.nan, -1, 3, 0.5, 1e9, -np.inf]
    found = np.asarray(log_proba(model.predictor, x))
    np.testing.assert_array_equal(found, np.tile(found[0], (6, 1)))


def test_integers_and_booleans_are_promoted():
    x = np.array([[0, 1], [1, 1], [1, 0], [0, 0], [1, 0]])
    model = bnb.fit(x, list("aabbb"), families=bnb.Bernoulli())
    for dtype in (np.int8, bool):
        np.testing.assert_allclose(
            log_proba(model.predictor, x.astype(dtype)), model.predict_log_proba(x), 1e-6
        )


def test_encoded_timestamps_survive_float32():
    table = pd.DataFrame({"time": 1.7e9 + np.array([0, 2, 3, 5]), "late": [False, False, True, True]})
    model = bnb.fit(table, "late", method=bnb.Point(ddof=0))
    assert np.exp(log_proba(model.predictor, model.encode(table))[1, 0]) == pytest.approx(special.expit(1.5))


def test_counts_in_the_millions_survive_float32():
    x = np.array([[3e6, 1e6], [2.99e6, 1.01e6]])
    predictor = bnb.fit(x, [0, 1], families=bnb.Multinomial(), method="posterior").predictor
    expected = special.log_softmax([stats.dirichlet_multinomial.logpmf([60, 40], a + 1, 100) for a in x])
    np.testing.assert_allclose(log_proba(predictor, np.array([60.0, 40])), expected, atol=1e-3)


def test_wrong_rows_are_refused(model):
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 4\).*\(3,\)"):
        model.predictor.log_proba(np.zeros(3))
    with pytest.raises(TypeError, match=r"model\.encode"):
        model.predictor.log_proba(pd.DataFrame(X))


RECIPES = {
    "point": {"families": FAMILIES},
    "posterior": {"families": FAMILIES, "method": "posterior"},
    "calibrated": {"families": FAMILIES, "method": "calibrated"},
    "stacked": {"families": FAMILIES, "method": "stacked"},
    "sampled": {"families": {1: None, 2: None, 3: None}, "method": bnb.SVI(num_steps=20, num_samples=30)},
    "kernel": {"families": bnb.KernelDensity()},
    "tokens": {"families": {0: None, (1, 2, 3): bnb.Multinomial()}, "method": "posterior"},
}
fitted = functools.cache(lambda name: bnb.fit(X, Y, **RECIPES[name]))


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
@pytest.mark.parametrize("name", RECIPES)
def test_an_export_takes_any_number_of_rows(name):
    model = fitted(name)
    x = X[:, list(model.schema)].astype(np.float32)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"rows, {x.shape[1]}"), x.dtype)
    written = jax.export.export(log_proba)(model.predictor, shape).serialize()
    exported = partial(jax.export.deserialize(written).call, model.predictor)
    for rows in (1, 300) if name == "posterior" else (300,):
        np.testing.assert_allclose(exported(x[:rows]), model.predict_log_proba(X)[:rows], atol=2e-3)


LOADING = """
import sys, jax, numpy as np
from pathlib import Path
from bayesnb import Predictor, load
exported = jax.export.deserialize(bytearray(Path("exported").read_bytes()))
np.save("found", exported.call(load("model.bnb").predictor, np.load("x.npy")))
"""


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
def test_an_export_runs_in_another_process(tmp_path):
    model, x = bnb.fit(X, Y, families=FAMILIES, method="calibrated"), X[:5].astype(np.float32)
    (tmp_path / "exported").write_bytes(jax.export.export(log_proba)(model.predictor, x).serialize())
    model.save(tmp_path / "model.bnb")
    np.save(tmp_path / "x", x)
    subprocess.run([sys.executable, "-c", LOADING], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), model.predict_log_proba(x), atol=1e-4)


@pytest.mark.filterwarnings("ignore::bayesnb.BayesNBWarning")
@pytest.mark.parametrize("name", ["point", "posterior", "sampled", "kernel", "tokens"])
def test_a_second_fit_of_the_same_shape_predicts_without_compiling(name, compiles):
    def predict(model):
        return model.predict_proba(X), log_proba(model.predictor, X[:, list(model.schema)])

    first, second = fitted(name), bnb.fit(X * [1.5, 1, 0.7, 1], Y, **RECIPES[name])
    before = predict(first)
    compiles()
    after = predict(second)
    assert compiles() == 0
    assert not np.allclose(before[1], after[1], rtol=0, atol=1e-3)


def test_a_bootstrap_by_vmap():
    weights = np.random.default_rng(0).poisson(1, (3, len(Y)))

    def replicate(weight):
        return bnb.fit_arrays(X, Y, num_classes=3, families=FAMILIES, sample_weight=weight).log_proba(X[:6])

    expected = [bnb.fit(X, Y, families=FAMILIES, sample_weight=w).predict_log_proba(X[:6]) for w in weights]
    np.testing.assert_allclose(jax.jit(jax.vmap(replicate))(weights), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["point", "posterior"])
def test_the_gradient_through_a_fit(method):
    x = np.column_stack([X, np.ones(len(X))])  # a constant column must not spoil it
    weight = np.random.default_rng(0).uniform(0.5, 2, len(Y))

    def score(x, weight):
        predictor = bnb.fit_arrays(
            x, Y, num_classes=3, families=FAMILIES, method=method, sample_weight=weight
        )
        return predictor.log_proba(jnp.array([0.5, 1, 2, 3, 1]))[0]

    def by_fit(step):
        model = bnb.fit(
            x, Y, families=FAMILIES, method=method, sample_weight=weight + step * (np.arange(300) == 1)
        )
        return model.predict_log_proba([[0.5, 1, 2, 3, 1]]).iloc[0, 0]

    with jax.enable_x64(True):
        of_cells, of_weights = jax.jit(jax.grad(score, (0, 1)))(x, weight)
    assert np.isfinite(of_cells).all()
    assert np.asarray(of_weights)[1] == pytest.approx((by_fit(1e-5) - by_fit(-1e-5)) / 2e-5, rel=1e-6)


def test_fit_arrays_leaves_out_unlabelled_rows_and_keeps_digits_in_float32():
    x = np.tile(np.float32([[1000], [1002], [1003], [1005], [9]]), (200_000, 2))
    predictor = bnb.fit_arrays(x, np.tile([0, 0, 1, 1, -1], 200_000), num_classes=2, method=bnb.Point(ddof=0))
    assert np.exp(log_proba(predictor, x[1]))[0] == pytest.approx(0.9525741268, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nuts"}, "'point', 'posterior' or 'calibrated'"),
        ({"num_classes": 2}, "classes 0 to 1.*not 2"),
        ({"y": Y[1:]}, r"y must have shape \(300,\)"),
        ({"families": bnb.Categorical()}, "levels of column 0"),
        ({"families": {2: bnb.StudentT()}}, "no closed form.*column 2"),
        ({"sample_weight": -np.ones(300)}, "not -1"),
    ],
)
def test_fit_arrays_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        bnb.fit_arrays(**{"x": X, "y": Y, "num_classes": 3} | options)


SHARDED = """
import jax, numpy as np, bayesnb as bnb
from jax.sharding import AxisType, NamedSharding, PartitionSpec
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
rng = np.random.default_rng(0)
y = rng.integers(3, size=512)
x = np.column_stack([rng.normal(y), rng.normal(-y), rng.binomial(2, (y + 1) / 4)]).astype(np.float32)
options = {"families": {2: bnb.Categorical(levels=range(3))}, "method": "posterior"}
expected = bnb.fit(x, y, **options).predict_log_proba(x)
meshes = [jax.make_mesh((4,), ("rows",), (kind,)) for kind in (AxisType.Auto, AxisType.Explicit)]
for place in [*(NamedSharding(mesh, PartitionSpec("rows")) for mesh in meshes), jax.devices()[3]]:
    rows, labels = jax.device_put((x, y), place)
    with jax.transfer_guard_device_to_host("disallow"):
        predictor = bnb.fit_arrays(rows, labels, num_classes=3, **options)
        found = jax.jit(bnb.Predictor.log_proba)(predictor, rows)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert found.devices() == rows.devices()
    print(len(found.addressable_shards[0].data))
"""


def test_rows_stay_on_their_devices_sharded_or_not():
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert done.stdout.split() == ["128", "128", "512"], done.stderr
