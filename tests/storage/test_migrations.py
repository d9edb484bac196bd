import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import bayesnb as bnb
from tests.storage.keep import answers

FORMAT_1 = Path(__file__).parent / "format-1"


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json")), archive.read("numbers.npy")


def holds(new, old):
    """Whether the new JSON has all of the old, at most with further keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.bnb")), ids=lambda path: path.stem)
def test_a_format_1_model_saved_anew_has_lost_nothing(path, tmp_path):
    bnb.load(path).save(tmp_path / "anew.bnb")
    (old, old_numbers), (new, new_numbers) = contents(path), contents(tmp_path / "anew.bnb")
    del old["version"], old["written_by"]
    assert holds(new, old)
    assert new_numbers == old_numbers
    rows = pd.read_csv(FORMAT_1 / "rows.csv")
    assert answers(bnb.load(tmp_path / "anew.bnb"), rows) == answers(bnb.load(path), rows)


def test_a_format_1_model_goes_on_cutting_words_as_it_was_fitted_to():
    """To scikit-learn a combining accent ends a word, so this text holds "ant" and nothing else."""
    model, rows = bnb.load(FORMAT_1 / "posterior.bnb"), pd.read_csv(FORMAT_1 / "rows.csv")
    assert answers(model, rows.assign(body="ant\u0301s")) == answers(model, rows.assign(body="ant"))
    assert answers(model, rows.assign(body="ant")) != answers(model, rows.assign(body=""))
    more = model.update(rows.assign(body="yak\u0301s"), ["a"] * len(rows))
    assert "yak" in more.schema["body"].vocabulary


def test_a_format_1_model_says_that_its_sets_cannot_follow_a_new_balance():
    with pytest.warns(bnb.BayesNBWarning, match="sets stay cut for the old balance"):
        bnb.load(FORMAT_1 / "calibrated.bnb").with_class_prior("uniform")


def test_a_format_2_model_goes_on_without_ranges_or_borrowing():
    folder = FORMAT_1.with_name("format-2")
    rows = pd.read_csv(folder / "rows.csv").assign(real=float("nan"))
    grown = bnb.load(folder / "joint.bnb").update(rows, ["new"] * len(rows))
    assert grown.predict_proba(rows.assign(real=1e4)).new.min() > 0.99  # by the prior's heavy tails
    joint = [bnb.load(folder / "calibrated.bnb").explain(rows[:1].assign(real=far)) for far in (1e3, 1e4)]
    assert not joint[0].equals(joint[1])
