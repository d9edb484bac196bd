"""Each program in `models/` beats plain naive Bayes on the problem that it is for."""

import runpy
from pathlib import Path

import pytest

MODELS = Path(__file__).parent.parent / "models"


@pytest.mark.parametrize("name", ["robust", "hierarchical", "semi_supervised", "noisy_labels"])
def test_a_gallery_model_has_the_lowest_log_loss(name):
    losses = runpy.run_path(str(MODELS / f"{name}.py"))["main"]()
    plain = losses.pop("point"), losses.pop("posterior")
    assert losses.popitem()[1] < min(plain)
