"""A stacked model's joint views as JSON. On the way back, they must be able to score a row."""

from dataclasses import fields
from typing import Any

import numpy as np
import scipy.sparse

from bayesnb.inference.fit import Fit
from bayesnb.messages import check_number
from bayesnb.storage.values import Numbers, require
from bayesnb.terms.views import VIEWS
from bayesnb.terms.views.features import Features, has_features
from bayesnb.terms.views.stack import Stack

MAX_SETTING = 16  # of a view's whole-number options, each of which counts passes over the rows


def write_stack(stack: Stack, numbers: Numbers) -> dict[str, Any]:
    return {
        "views": [
            {"name": view.name, "weight": float(weight), "source": source} | _write_fields(view, numbers)
            for view, weight, source in zip(stack.views, stack.weight, stack.sources, strict=True)
        ],
        "features": stack.features and _write_fields(stack.features, numbers),
        "importance": numbers.put(stack.importance),
        "fallback": float(stack.fallback),
        "rate": numbers.put(stack.rate),
        "fitted": float(stack.fitted),
        "places": stack.places,
        "calibrated_weight": stack.calibrated_weight,
        "notes": dict(stack.notes),
    }


def read_stack(written: dict[str, Any], numbers: Numbers, fit: Fit) -> Stack:
    views, features = written["views"], written["features"]
    for weight in (written["calibrated_weight"], written["fitted"], *(view["weight"] for view in views)):
        check_number("a view's weight", weight, least=0)
    check_number("fallback", written["fallback"], least=-1)
    require(
        all(name in VIEWS and isinstance(note, str) for name, note in written["notes"].items()),
        "its notes are odd",
    )
    stack = Stack(
        views=tuple(_read_fields(VIEWS[view["name"]], view, numbers) for view in views),
        weight=np.array([view["weight"] for view in views], float),
        sources=tuple(view["source"] for view in views),
        features=features and _read_fields(Features, features, numbers),
        importance=numbers.checked(
            "importance", written["importance"], tuple(written["importance"]["shape"])
        ),
        places=tuple((term, tuple(cells)) for term, cells in written["places"]),
        fallback=np.array(written["fallback"], float),
        rate=numbers.checked("rate", written["rate"], tuple(written["rate"]["shape"])),
        fitted=np.array(written["fitted"], float),
        calibrated_weight=written["calibrated_weight"],
        notes=tuple(written["notes"].items()),
    )
    _check_suits(stack, fit)
    return stack


def _write_fields(tree: Any, numbers: Numbers) -> dict[str, Any]:
    def write(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: numbers.put(value[name]) for name in sorted(value)}
        return value if isinstance(value, int) else numbers.put(value)

    return {own.name: write(getattr(tree, own.name)) for own in fields(tree)}


def _read_fields(kind: Any, written: dict[str, Any], numbers: Numbers) -> Any:
    def array(name: str, place: dict[str, Any]) -> np.ndarray:
        return numbers.checked(f"{name} of a view", place, tuple(place["shape"]), signed=True)

    def read(name: str, is_setting: bool) -> Any:
        if is_setting:
            require(type(written[name]) is int and 0 < written[name] <= MAX_SETTING, f"its {name} is odd")
            return written[name]
        if name == "statistics":
            return {key: array(key, place) for key, place in written[name].items()}
        return array(name, written[name])

    return kind(**{own.name: read(own.name, own.type is int) for own in fields(kind)})


def _check_suits(stack: Stack, fit: Fit) -> None:
    """It must score a row, and learn it. Each term's last column is set, so that too few words show."""
    problem = "its views do not suit its blocks"
    require(all(has_features(fit.terms[term]) for term, _ in stack.places), problem)
    for view, source in zip(stack.views, stack.sources, strict=True):
        require(
            view.reads_counts and fit.terms[source].reads_counts
            if source is not None
            else not view.reads_counts,
            problem,
        )
    last = {term: np.eye(1, fit.terms[term].width, fit.terms[term].width - 1) for term in stack.terms}
    row = {term: scipy.sparse.csr_array(x) if fit.terms[term].sparse else x for term, x in last.items()}
    with np.errstate(all="ignore"):
        scores = stack.by_view(row)
        if len(stack.rate):
            scores += (stack + stack.counted(row, np.ones((1, fit.num_classes)))).refreshed().by_view(row)
    require(all(own.shape == (1, fit.num_classes) and np.isfinite(own).all() for own in scores), problem)
