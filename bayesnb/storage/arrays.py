"""A file's arrays: their numbers lie end to end, and the JSON says where each starts."""

import math
from typing import Any

import numpy as np

DTYPES = {name: np.dtype(name) for name in ("float64", "float32", "int64", "int32", "bool")}


class Refused(Exception):
    """What is wrong with a file that need not be damaged, to follow its name."""


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


class Numbers:
    """Collects the arrays of a file that is being written, or hands out those of one that was read."""

    def __init__(self, stored: np.ndarray | None = None) -> None:
        self._stored = np.empty(0) if stored is None else stored
        self._parts: list[np.ndarray] = []
        self._used = 0

    def __len__(self) -> int:
        return len(self._stored)

    def put(self, array: Any) -> dict[str, Any]:
        array = np.asarray(array)
        place: dict[str, Any] = {"start": self._used, "shape": list(array.shape)}
        if array.dtype != float:
            require(array.dtype.name in DTYPES, f"it holds an array of {array.dtype}. Use float64.")
            place["dtype"] = array.dtype.name
        self._parts.append(array.ravel())
        self._used += array.size
        return place

    def joined(self) -> np.ndarray:
        return np.concatenate(self._parts, dtype="<f8")

    def get(self, place: dict[str, Any]) -> np.ndarray:
        start, shape = place["start"], place["shape"]
        require(all(type(n) is int and n >= 0 for n in (start, *shape)), "an array has no proper place")
        size = math.prod(shape)
        self._used += size  # arrays that overlap could fill any memory from a small file
        require(
            max(start + size, self._used) <= len(self._stored), "its arrays need more numbers than it has"
        )
        with np.errstate(invalid="raise", over="raise"):
            return (
                self._stored[start : start + size]
                .reshape(shape)
                .astype(DTYPES[place.get("dtype", "float64")])
            )

    def checked(
        self, name: str, place: dict[str, Any], shape: tuple[int, ...], signed: bool = False
    ) -> np.ndarray:
        """A float64 array that must have this shape and be finite."""
        array = self.get(place)
        require(array.shape == shape, f"{name} has shape {array.shape}, not {shape}")
        require(array.dtype == float and np.isfinite(array).all(), f"{name} is not all finite float64")
        require(signed or (array >= 0).all(), f"{name} is negative")
        return array
