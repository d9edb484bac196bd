"""The zip around a model: written atomically, and read without trusting any size that it states."""

import json
import os
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bayesnb import __version__
from bayesnb.inference.fit import Fit
from bayesnb.storage.atomic import replacing
from bayesnb.storage.manifest import read_manifest, write_manifest
from bayesnb.storage.migrations import VERSION, upgraded
from bayesnb.storage.values import Numbers, Refused, require

FORMAT = "bayesnb-model"
MANIFEST, NUMBERS = "model.json", "numbers.npy"
MAX_MANIFEST = 2**29
MAX_GROWTH = 2**26  # how much more than the file's own size its members may hold
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write(fit: Fit, path: str | PathLike[str]) -> None:
    numbers = Numbers()
    try:
        header = {"format": FORMAT, "version": VERSION, "written_by": f"bayesnb {__version__}"}
        text = json.dumps(header | write_manifest(fit, numbers), allow_nan=False).encode()
        require(
            len(text) <= MAX_MANIFEST, "its names and words take over 512 MiB. Use Text(num_features=...)."
        )
    except ValueError as error:
        raise ValueError(f"Cannot save the model to {path}: {error}") from None
    try:
        # A bare ZipInfo has a fixed date and no compression, so equal models give equal files.
        with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(MANIFEST), text)
            with archive.open(zipfile.ZipInfo(NUMBERS), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, numbers.joined(), (1, 0), allow_pickle=False)
    except OSError as error:  # named for the user's file, not for the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def read(path: str | PathLike[str]) -> Fit:
    with Path(path).open("rb") as file:
        try:
            return _read(file)
        except Refused as error:
            raise ValueError(f"{path} {error}") from None
        except MemoryError:
            raise ValueError(f"{path} is too large for this machine's memory.") from None
        except _DAMAGE as error:
            cause = f"it lacks or misnames {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(
                f"{path} is truncated or damaged ({cause[:300]}). Copy it again, or save the model anew."
            ) from error


def _read(file: BinaryIO) -> Fit:
    foreign = Refused("is not a bayesnb model. Give a file from `Model.save` or `bayesnb fit`.")
    if file.read(4) != b"PK\x03\x04":
        raise foreign
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        if MANIFEST not in archive.namelist():
            raise foreign
        manifest = json.loads(_contents(archive, MANIFEST, min(size + MAX_GROWTH, MAX_MANIFEST)))
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise foreign
        _check_version(manifest["version"])
        return read_manifest(upgraded(manifest), Numbers(_numbers(archive, size + MAX_GROWTH)))


def _check_version(version: Any) -> None:
    require(type(version) is int and version >= 1, "its version is not a number from 1 up")
    if version > VERSION:
        raise Refused(
            f"is in model format {version}, but bayesnb {__version__} reads only up to format {VERSION}. "
            "Upgrade to a newer bayesnb."
        )


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> zipfile.ZipInfo:
    info = archive.getinfo(name)
    if info.file_size > limit:
        raise Refused(
            f"is oversized: its {name} would unpack to {info.file_size:,} bytes, and the limit is {limit:,}. "
            "Use the file as bayesnb wrote it."
        )
    # Of other compressions, zipfile unpacks all there is, whatever size was asked for.
    require(info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "its compression is unknown")
    return info


def _contents(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    info = _member(archive, name, limit)
    with archive.open(info) as member:
        return member.read(info.file_size)


def _numbers(archive: zipfile.ZipFile, limit: int) -> np.ndarray:
    info = _member(archive, NUMBERS, limit)
    with archive.open(info) as member:
        # The header is compared, not parsed: all that it may say follows from the member's size.
        start = member.read(10)
        header = member.read(int.from_bytes(start[8:], "little"))
        count = (info.file_size - member.tell()) // 8
        expected = f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({count},), }}".encode()
        honest = start[:8] == np.lib.format.magic(1, 0) and header.rstrip() == expected
        require(honest, f"the header of {NUMBERS} does not describe its {count:,} float64 numbers")
        return np.frombuffer(member.read(info.file_size), "<f8", count)
