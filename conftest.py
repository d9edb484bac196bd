"""Settings for all tests, and the names that docstring examples take for granted."""

import gc
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import bayesnb as bnb

# Tests spend their time compiling, not running, and LLVM's optimiser triples that. XLA_FLAGS= turns it on.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
gc.set_threshold(50_000)  # tracing makes so many objects that the usual 700 costs a twentieth of the time


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace, tmp_path_factory):
    flowers = load_iris()
    iris = pd.DataFrame(flowers.data, columns=["sepal_length", "sepal_width", "petal_length", "petal_width"])
    tennis = {
        "outlook": [{"s": "sunny", "o": "overcast", "r": "rain"}[day] for day in "ssorrrossrsoor"],
        "wind": [{"w": "weak", "s": "strong"}[day] for day in "wswwwsswwwssws"],
        "play": [{"y": "yes", "n": "no"}[day] for day in "nnyyynynyyyyyn"],
    }
    doctest_namespace.update(
        bnb=bnb,
        np=np,
        pd=pd,
        iris=iris.assign(species=flowers.target_names[flowers.target]),
        tennis=pd.DataFrame(tennis),
        folder=tmp_path_factory.mktemp("examples"),
    )
