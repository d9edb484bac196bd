"""Closures share compiled code only if they compute the same."""

import jax
import numpy as np
import pytest

import bayesnb as bnb
from bayesnb.numerics.compiling import run_once


def test_arrays_that_a_closure_holds_may_change_for_free(compiles):
    def total(held):
        return run_once(lambda x: (x * held).sum(), np.ones(3))

    assert total(np.array([1.0, 2, 3])) == 6 and compiles()
    assert total(np.array([4.0, 5, 6])) == 15 and not compiles()


def with_rule(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda *parts: jax.jvp(function, *parts))
    return wrapped


@pytest.mark.parametrize(
    "power",
    [
        lambda x, n: x**n,
        lambda x, n: x ** float(n),
        lambda x, n: jax.jit(lambda x: x ** np.full(2, float(n)))(x),
        lambda x, n: with_rule(lambda x: x**n)(x),
        lambda x, n: jax.lax.fori_loop(1, n, lambda _, y: x * y, x),
    ],
)
def test_a_change_anywhere_inside_is_seen(power):
    assert [run_once(lambda x, n=n: power(x, n), np.full(2, 2.0))[0] for n in (2, 3)] == [4, 8]


def test_a_second_sampled_fit_compiles_nothing(compiles):
    def fit(seed, ones):
        y = np.arange(24) < ones
        x = np.random.default_rng(seed).normal(10 * seed + y)[:, None]
        return bnb.fit(x, y, families=bnb.StudentT())

    fit(0, ones=12), compiles()
    second = fit(1, ones=7)
    assert not compiles()
    assert second.summary().query("parameter == 'loc'").estimate.tolist() == pytest.approx([10, 11], abs=0.6)
