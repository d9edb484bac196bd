"""A GPU rounds a float32 matrix product to ten bits, unless the lowered code asks for more."""

import re

import jax
import numpy as np
import pandas as pd

import bayesnb as bnb
from tests.families import cases
from tests.families.geometric import Geometric

Y = np.arange(256) % 2  # from so many rows on, the predictor has other kernels
RNG = np.random.default_rng(0)
OF_NUMBERS = [
    (bnb.Gaussian(), cases.real),
    (bnb.Categorical(levels=range(4)), cases.levels),
    (bnb.Poisson(), cases.counts),
    (bnb.Multinomial(), cases.counts),
    (bnb.MultivariateGaussian(), cases.real),
    (bnb.TreeAugmented(parts=bnb.Categorical(levels=range(4))), cases.levels),
    (bnb.Hurdle(bnb.LogNormal()), lambda rng, y: cases.positive(rng, y) * (cases.levels(rng, y) > 0)),
    (bnb.NegativeBinomial(), cases.counts),
    (bnb.Ordinal(levels=range(4)), cases.levels),
    (bnb.Cyclic(24), cases.positive),
    (Geometric(), cases.counts),
]
X = np.column_stack([cells(RNG, Y) for _, cells in OF_NUMBERS for _ in range(2)])
FAMILIES = {(2 * k, 2 * k + 1): family for k, (family, _) in enumerate(OF_NUMBERS)}
TABLE = pd.DataFrame({"x": cases.real(RNG, Y), "text": cases.words(RNG, Y), "day": cases.times(RNG, Y)})


def assert_highest(function, *arguments):
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", jax.jit(function).lower(*arguments).as_text())
    assert products
    assert [line for line in products if "HIGHEST, HIGHEST" not in line] == []


def predictions(predictor, x):
    return predictor.log_proba(x), predictor.joint_log_proba(x), predictor.log_density(x)


def test_a_fit_of_arrays_in_every_family():
    def answers(x, y, key):
        state = bnb.fit_state(x, y, num_classes=2, families=FAMILIES, method="posterior")
        return state.loo(x, y), state.uncertainty(key, x, draws=4)  # which predicts too

    assert_highest(answers, X, Y, jax.random.key(0))


def test_a_point_fit_with_soft_labels_and_its_gradient():
    def loss(x, y):
        return bnb.fit_arrays(x, y, num_classes=2, families=bnb.MultivariateGaussian()).log_proba(x).sum()

    assert_highest(jax.grad(loss), X[:, :2], np.eye(2)[Y])


def test_every_method_of_a_calibrated_state():
    def answers(state, x, y, key):
        state = state.update(x, y).merge(state.decay(0.5))
        drawn = state.sample_proba(key, x, draws=4)
        return predictions(state.predictor(), x), state.log_evidence(), state.loo(x, y), drawn

    table = TABLE[["x", "text"]]
    model = bnb.fit(table, Y, method="calibrated", families={"text": bnb.Text()})
    assert_highest(answers, model.state, model.encode(table), Y, jax.random.key(0))


def test_a_stacked_predictor():
    table = TABLE.assign(u=np.where(Y, 1, -1) * X[:, 0] + X[:, 1], v=X[:, 0])  # for joint views to find
    model = bnb.fit(table, Y, method="stacked", families={"text": bnb.Text()})
    assert_highest(predictions, model.predictor, model.encode(table))
