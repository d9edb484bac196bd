import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesnb as bnb


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="session")
def birds():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [25, 15])
    columns = {
        "wing": rng.normal(10 + 2 * y),
        "beak": rng.lognormal(y / 2, 0.5),
        "colour": np.where(rng.random(40) < 0.3 + 0.4 * y, "brown", "grey"),
        "eggs": rng.poisson(2 + 2 * y),
        "kind": np.array(["kite", "owl"])[y],
    }
    return pd.DataFrame(columns, pd.RangeIndex(100, 140))


@pytest.fixture(scope="session")
def posterior(birds):
    return bnb.fit(birds, "kind", method="posterior", families={"eggs": bnb.Poisson()})
