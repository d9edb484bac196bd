"""The built-in families' kernels, against what follows from `update` and `log_normalizer` alone."""

import numpy as np
import pytest

import bayesnb as bnb
from bayesnb.model.requirements import labelled_rows
from bayesnb.numerics.cells import as_floats, plain
from tests.families.cases import CASES, random_table


@pytest.mark.parametrize(
    "name", ["Gaussian", "LogNormal", "Categorical", "Poisson", "Exponential", "Multinomial"]
)
def test_a_kernel_agrees_with_its_default(name):
    table = random_table(CASES[name])
    fit = bnb.fit(table, "y", families=CASES[name].family, method="posterior")._fit
    (term,), (batch, _) = fit.terms, labelled_rows(fit, table, "y")
    cells, family, taken = batch.x.cells(term), term.family, np.resize([0.4, 1], (40, 1))
    x = as_floats(plain(cells))

    np.testing.assert_allclose(
        family._across(type(family).log_evidence, (term.prior,), (term.statistics,)),
        family._across(bnb.Conjugate.log_evidence, (term.prior,), (term.statistics,)),
    )
    np.testing.assert_allclose(
        family._predictive(term.posterior, 2).by_block(cells),
        bnb.Conjugate._predictive(family, term.posterior, 2).by_block(x),
        atol=1e-10,
    )
    np.testing.assert_allclose(
        family._leave_out(term.posterior, cells, batch.y, taken),
        bnb.Conjugate._leave_out(family, term.posterior, x, batch.y, taken),
        atol=1e-10,
    )
