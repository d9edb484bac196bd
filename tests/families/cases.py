"""The families that the laws run over, each with a way to draw cells for it. Add a line for a new one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesnb as bnb


@dataclass
class Case:
    family: bnb.Family
    cells: Callable  # (random numbers, each row's class as 0, 1 or 2) -> a column
    fixed: bnb.Family | None = None  # of a conjugate family: the same, with nothing left to the data
    rescale: Callable | None = None  # a change of units that must change no probability


class Laplace(bnb.Family):
    def sample_parameters(self, num_classes, num_columns):
        shape = (num_classes, num_columns)
        return {"loc": numpyro.sample("loc", dist.Normal(0, 9).expand(shape).to_event()), "scale": 2.0}

    def likelihood(self, parameters):
        return dist.SoftLaplace(parameters["loc"], parameters["scale"])


def real(rng, y):
    return rng.normal(y, 1 + y / 2)


def positive(rng, y):
    return rng.gamma(2 + y)


def counts(rng, y):
    return rng.poisson(1 + rng.permutation(3)[y])


def levels(rng, y):
    return rng.binomial(3, (y + 1) / 4)


def words(rng, y):
    return [" ".join(np.array(WORDS)[rng.binomial(4, (c + 1) / 4, rng.integers(1, 6))]) for c in y]


def times(rng, y):
    hours = 24 * rng.integers(366, size=len(y)) + rng.binomial(23, (y + 1) / 4)
    return np.datetime64("2024-01-01T00:00:00") + hours * np.timedelta64(3600, "s")


def affine(x):
    return 1e4 - 250 * x


def scaled(x):
    return 1e-5 * x


WORDS = ["ab", "cd", "ef", "gh", "ij"]
NORMAL_PRIOR = {"loc": 0.5, "scale": 1.5, "loc_strength": 0.3, "scale_strength": 3}
GAMMA_PRIORS = {"concentration": dist.LogNormal(1, 1), "rate": dist.LogNormal(0, 1)}

CASES = {
    "Gaussian": Case(bnb.Gaussian(), real, bnb.Gaussian(**NORMAL_PRIOR), affine),
    "LogNormal": Case(bnb.LogNormal(), positive, bnb.LogNormal(**NORMAL_PRIOR), scaled),
    "Categorical": Case(
        bnb.Categorical(), levels, bnb.Categorical(levels=range(4), concentration=0.7), affine
    ),
    "Bernoulli": Case(
        bnb.Bernoulli(), lambda rng, y: levels(rng, y) > 1, bnb.Bernoulli(concentration=(2, 0.5))
    ),
    "Binned": Case(bnb.Binned(), real, bnb.Binned(edges=[0, 1, 2.5]), scaled),
    "Poisson": Case(bnb.Poisson(), counts, bnb.Poisson(rate=2, strength=0.5)),
    "Exponential": Case(bnb.Exponential(), positive, bnb.Exponential(rate=0.4, strength=3), scaled),
    "Multinomial": Case(bnb.Multinomial(), counts, bnb.Multinomial(concentration=(0.5, 2))),
    "Text": Case(bnb.Text(), words, bnb.Text(vocabulary=WORDS, concentration=0.5)),
    "StudentT": Case(bnb.StudentT(), real, rescale=scaled),
    "KernelDensity": Case(bnb.KernelDensity(), real, rescale=affine),
    "Custom": Case(bnb.Custom(dist.Gamma, priors=GAMMA_PRIORS), positive),
    "Family": Case(Laplace(), real),
}
CONJUGATE = [name for name, case in CASES.items() if case.fixed is not None]


# These compile slowly, so test_shaped.py holds them to `check_family` and to SciPy alone.
SHAPED = {
    "Hurdle": Case(bnb.Hurdle(bnb.LogNormal()), lambda rng, y: positive(rng, y) * (levels(rng, y) > 0)),
    "NegativeBinomial": Case(bnb.NegativeBinomial(), lambda rng, y: rng.negative_binomial(1 + y, 0.3)),
    "Ordinal": Case(bnb.Ordinal(), levels),
    "Cyclic": Case(bnb.Cyclic(24), lambda rng, y: rng.normal(3 * y - 2, 3) % 24),
    "Timestamp": Case(bnb.Timestamp(), times),
}


def random_table(case, rows=40, seed=0, missing=0.1):
    """Columns "u" and "v" of the case's cells, some missing, and the label "y"."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % 5 // 2)
    table = pd.DataFrame({name: case.cells(rng, y) for name in "uv"})
    table = table if case.cells in (words, times) else table.astype(float)
    return table.mask(rng.random(table.shape) < missing).assign(y=y)
