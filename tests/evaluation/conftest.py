import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def birds():
    """60 rows of three overlapping classes, with a number, a level, a count and some gaps."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 1, 2], [30, 18, 12]))
    columns = {
        "wing": np.where(rng.random(60) < 0.1, np.nan, rng.normal(y)),
        "colour": np.where(rng.random(60) < 0.2 + 0.3 * y, "brown", "grey"),
        "eggs": rng.poisson(2 + y),
        "kind": np.array(["wren", "owl", "kite"])[y],
    }
    return pd.DataFrame(columns, pd.RangeIndex(100, 160))
