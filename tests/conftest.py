from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the public data folder ../shared/data is absent")
    return SHARED
