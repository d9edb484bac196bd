"""Models that cannot be saved, and files that cannot be loaded."""

import enum
import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.storage import file as model_file
from bayesnb.storage.recipes import write_family, write_method
from bayesnb.storage.values import Numbers
from tests.storage.examples import fitted

SMALL = pd.DataFrame({"x": [0.0, 2, 3, 5], "c": list("pqpq"), "y": list("aabb")})


class Wide(bnb.Gaussian):
    """A user's family, which must not be saved as the one that it extends."""


class Skewed(dist.Normal):
    pass


def test_a_model_with_a_users_code_is_refused_and_the_old_file_stays(tmp_path):
    path, plain = tmp_path / "model.bnb", bnb.fit(SMALL, "y")
    plain.save(path)
    before, colours = path.read_bytes(), list(enum.Enum("Colour", "red blue"))
    with_program = bnb.Model(replace(plain._fit, user_program=lambda x, y: None))
    for model, reason in [
        (bnb.fit(SMALL, "y", families={"x": Wide()}), "in column 'x', 'Wide' is code.*Custom"),
        (with_program, "your own program.*fit it again"),
        (bnb.fit(SMALL[["c"]], colours * 2), "of type Colour.*strings or numbers"),
    ]:
        with pytest.raises(ValueError, match=rf"Cannot save the model to .*model\.bnb: .*{reason}"):
            model.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_users_code_inside_an_option_is_refused():
    with pytest.raises(ValueError, match=r"'<lambda>' is code.*NumPyro's own distributions"):
        write_family(bnb.Custom(lambda rate: dist.Poisson(rate), priors={"rate": 1.0}), Numbers())
    with pytest.raises(ValueError, match=r"'Skewed' is code.*usual priors"):
        write_family(bnb.StudentT(loc=Skewed()), Numbers())
    with pytest.raises(ValueError, match=r"'<lambda>' is code.*autoguide"):
        write_method(bnb.SVI(guide=lambda model: model))


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return packed.getvalue()


def as_npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def members_of(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.bnb"


@pytest.fixture
def members(path):
    return members_of(bnb.fit(SMALL, "y"), path)


def assert_refused(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=rf"mine\.bnb {message}"):
        bnb.load(path)


def edited(members, keys, value):
    manifest = place = json.loads(members["model.json"])
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    return zipped(members | {"model.json": json.dumps(manifest)})


FOREIGN = {
    "empty": b"",
    "csv": b"x,y\n1,a\n",
    "pickle": pickle.dumps({"a": 1}),
    "npz": zipped({"arr_0.npy": as_npy([1.0])}),
    "another model": zipped({"model.json": '{"format": "layers-model"}'}),
    "a list": zipped({"model.json": "[]"}),
}


@pytest.mark.parametrize("contents", FOREIGN.values(), ids=FOREIGN)
def test_a_foreign_file(path, contents):
    assert_refused(path, contents, "is not a bayesnb model")


def test_a_missing_file(path):
    with pytest.raises(FileNotFoundError, match=r"mine\.bnb"):
        bnb.load(path)


def test_a_file_cut_off_anywhere(path, members):
    whole = path.read_bytes()
    for size in [*range(4, len(whole), 13), len(whole) - 1]:
        assert_refused(path, whole[:size], "is truncated or damaged")


def test_a_flipped_bit_is_refused_or_changes_nothing(path, members):
    whole, refusals = path.read_bytes(), []
    for at in range(0, len(whole), 3):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            bnb.load(path).save(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert path.read_bytes() == whole
    assert len(refusals) > 0.8 * len(whole) / 3
    assert all(message.startswith(str(path)) for message in refusals)


def test_a_newer_format(path):
    newer = zipped({"model.json": '{"format": "bayesnb-model", "version": 99}'})
    assert_refused(path, newer, "is in model format 99, .* up to format 3. Upgrade")


def test_a_file_that_was_zipped_again_loads_unless_it_is_oversized(path, members, monkeypatch):
    path.write_bytes(zipped(members, zipfile.ZIP_DEFLATED))
    assert bnb.load(path).classes.tolist() == ["a", "b"]
    monkeypatch.setattr(model_file, "MAX_GROWTH", 10_000)
    for name, large in {"model.json": b" " * 20_000, "numbers.npy": as_npy(np.zeros(2500))}.items():
        contents = zipped(members | {name: large}, zipfile.ZIP_DEFLATED)
        assert_refused(path, contents, f"is oversized: its {name} would unpack to 20,")


def test_numbers_that_are_not_float64_are_never_unpickled_or_allocated(path, members):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    for numbers in [as_npy(np.array([{}], object)), as_npy(np.zeros(99, "f4")), header.getvalue()]:
        assert_refused(
            path, zipped(members | {"numbers.npy": numbers}), "is truncated.*header of numbers.npy"
        )


@pytest.mark.parametrize(
    "keys, value, cause",
    [
        (["version"], "1", "version"),
        (["classes"], ["a", "a"], "not distinct"),
        (["classes"], ["a", "b", "c"], r"class_counts has shape \(2,\), not \(3,\)"),
        (["classes", 0], {"builtins.set": []}, "misnames 'builtins.set'"),
        (["class_counts", "shape"], [10**15], "more numbers than it has"),
        (["method", "alpha"], -1, "alpha must be"),
        (["method"], {"name": "calibrated", "max_rows": 5, "seed": 0}, "calibration does not suit"),
        (["blocks", 0, "columns"], [1], "do not cover its columns"),
        (["blocks", 1, "family", "levels"], ["p"], "counts of block 'c' has shape"),
    ],
)
def test_a_manifest_that_no_fit_could_have_written(path, members, keys, value, cause):
    assert_refused(path, edited(members, keys, value), rf"is truncated or damaged \(.*{cause}")


def test_a_family_that_is_not_defined_is_named_and_not_imported(path, members):
    content = edited(members, ["blocks", 0, "family", "name"], "mine.Family")
    assert_refused(path, content, "uses the family 'mine.Family', which is not defined here")


def test_statistics_that_no_rows_could_give(path, members):
    size = len(np.load(io.BytesIO(members["numbers.npy"])))
    for value, cause in [(np.nan, "not all finite"), (-1.0, "negative")]:
        assert_refused(path, zipped(members | {"numbers.npy": as_npy(np.full(size, value))}), f".*{cause}")


def test_a_sampled_model_without_its_draws(path):
    assert_refused(path, edited(members_of(fitted("svi"), path), ["samples"], None), ".*lacks draws")
