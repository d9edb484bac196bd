"""Each program in `models/` runs as a script, and finds the truth that its problem hides.

Which model has the least log loss depends on the split, so docs/performance.md gives that over several.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA

import bayesnb as bnb

MODELS = Path(__file__).parent.parent / "models"
IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)

# Whether one transition in thousands diverges depends on the processor's rounding.
pytestmark = pytest.mark.filterwarnings(
    "ignore:NUTS may not have converged. . of its transitions diverged. To mend"
)


@pytest.fixture
def run(monkeypatch):
    """Run a script, and give the labels and the posterior of the last model that it fits."""
    fits, fit = [], bnb.fit

    def recording(rows, labels, **options):
        fits.append((labels, fit(rows, labels, **options)))
        return fits[-1][1]

    def run(name):
        runpy.run_path(str(MODELS / f"{name}.py"), run_name="__main__")
        return fits[-1][0], fits[-1][1].to_arviz().posterior

    monkeypatch.setattr(bnb, "fit", recording)
    return run


def test_the_robust_model_finds_the_centres_of_the_cells_that_were_not_spoilt(run):
    _, posterior = run("robust")
    for name, centres in IRIS.groupby(SPECIES).median().items():
        np.testing.assert_allclose(posterior[f"{name}.loc"].mean(["chain", "draw"]), centres, atol=0.35)


def test_the_hierarchical_model_finds_from_40_digits_how_all_1797_are_spread(run):
    _, posterior = run("hierarchical")
    pixels, y = load_digits(return_X_y=True, as_frame=True)
    classes = PCA(6, random_state=0).set_output(transform="pandas").fit_transform(pixels).groupby(y)
    for parameter, truth in {"between": classes.mean().std(), "within": classes.std().mean()}.items():
        found = [posterior[f"{name}.{parameter}"].median().item() for name in truth.index]
        assert np.mean(found / truth) == pytest.approx(1, abs=0.15)


def test_the_model_of_noisy_labels_finds_how_many_are_wrong(run):
    labels, posterior = run("noisy_labels")
    assert posterior["flip"].mean().item() == pytest.approx(
        (labels != SPECIES[labels.index]).mean(), abs=0.06
    )
