"""Each program in `models/` beats plain naive Bayes on the split that its script prints."""

import runpy
from pathlib import Path

import pytest

MODELS = Path(__file__).parent.parent / "models"


# Whether one transition in thousands diverges depends on the processor's rounding.
@pytest.mark.filterwarnings("ignore:NUTS may not have converged. . of its transitions diverged. To mend")
@pytest.mark.parametrize("name", ["robust", "hierarchical", "semi_supervised", "noisy_labels"])
def test_a_gallery_model_has_the_lowest_log_loss(name):
    losses = runpy.run_path(str(MODELS / f"{name}.py"))["main"]()
    plain = losses.pop("point"), losses.pop("posterior")
    assert losses.popitem()[1] < min(plain)
