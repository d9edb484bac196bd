from pathlib import Path

import jax
import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the public data folder ../shared/data is absent")
    return SHARED


@pytest.fixture(scope="session")
def read_shared(shared):
    """Reads a clean table of the public data, in which only an empty cell is missing."""
    return lambda name, **options: pd.read_csv(
        shared / name, keep_default_na=False, na_values=[""], **options
    )


@pytest.fixture
def compiles(caplog):
    """How many functions JAX has compiled since the last call."""

    def count():
        found = sum(record.message.startswith("Compiling") for record in caplog.records)
        caplog.clear()
        return found

    with jax.log_compiles():
        yield count
