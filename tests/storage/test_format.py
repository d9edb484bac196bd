"""The format is a contract: old files go on loading."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.storage.migrations import VERSION
from tests.storage.keep import answers

HERE = Path(__file__).parent
KEPT = sorted(HERE.glob("format-*/*.bnb"))


def test_every_format_has_its_kept_models():
    assert {path.parent.name for path in KEPT} == {f"format-{n}" for n in range(1, VERSION + 1)}


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_kept_model_answers_as_it_did_when_it_was_saved(path):
    found = answers(bnb.load(path), pd.read_csv(path.parent / "rows.csv"))
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(found.pop("joint"), expected.pop("joint"), rtol=1e-9, atol=1e-9)
    assert found == expected


@pytest.mark.parametrize(
    "path", [p for p in KEPT if p.parent.name == f"format-{VERSION}"], ids=lambda p: p.stem
)
def test_the_writer_still_writes_this_format(path, tmp_path):
    def contents(file):
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("model.json")) | {"written_by": ""}, archive.read("numbers.npy")

    bnb.load(path).save(tmp_path / "again.bnb", least_rows=1)
    assert contents(tmp_path / "again.bnb") == contents(path)


def test_a_file_written_by_hand_from_the_manual(tmp_path):
    """P(good) = 0.6, P(clear | good) = 0.8 and P(clear | bad) = 0.4 give P(good | clear) = 0.75."""
    block = {
        "name": "texture",
        "columns": [0],
        "family": {"name": "Categorical", "concentration": None, "levels": ["blurred", "clear"]},
        "given": None,
        "sparse": False,
        "generative": True,
        "weight": 1.0,
        "damping": 0.0,
        "statistics": {"counts": {"start": 2, "shape": [2, 1, 2]}},
        "rare": None,
    }
    manifest = {
        "format": "bayesnb-model",
        "version": 1,
        "target": "melon",
        "classes": ["bad", "good"],
        "columns": ["texture"],
        "unused_columns": [],
        "method": {"name": "point", "alpha": 0, "class_alpha": 0, "ddof": 1, "var_smoothing": 0},
        "class_prior": None,
        "class_counts": {"start": 0, "shape": [2]},
        "blocks": [block],
        "samples": None,
        "calibration": None,
    }
    with zipfile.ZipFile(tmp_path / "melons.bnb", "w") as archive:
        archive.writestr("model.json", json.dumps(manifest))
        with archive.open("numbers.npy", "w") as member:
            np.save(member, np.array([40.0, 60, 24, 16, 12, 48]))
    proba = bnb.load(tmp_path / "melons.bnb").predict_proba(pd.DataFrame({"texture": ["clear"]}))
    assert proba.loc[0, "good"] == pytest.approx(0.75)
