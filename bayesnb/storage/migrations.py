"""The JSON of an older format as that of the current one, so that there is one reader."""

from typing import Any

# The options that format 2 gave to families and methods of format 1, with the values that those had.
OPTIONS_SINCE_2: dict[str, dict[str, Any]] = {"Text": {"tokenizer": "sklearn"}}


def _from_1(manifest: dict[str, Any]) -> dict[str, Any]:
    def filled(recipe: dict[str, Any] | None) -> dict[str, Any] | None:
        return recipe and recipe | OPTIONS_SINCE_2.get(recipe["name"], {})

    blocks = [
        block | {key: filled(block[key]) for key in ("family", "given")} for block in manifest["blocks"]
    ]
    return manifest | {"method": filled(manifest["method"]), "blocks": blocks}


def _with_free_bins(family: dict[str, Any] | None) -> dict[str, Any] | None:
    if family and family["name"] in ("TreeAugmented", "OneDependence") and family["parts"]:
        return family | {"parts": list(map(_with_free_bins, family["parts"]))}
    return family | {"monotone": False} if family and family["name"] == "Binned" else family


def _from_2(manifest: dict[str, Any]) -> dict[str, Any]:
    blocks = [
        block
        | {"range": None, "borrows": False}
        | {key: _with_free_bins(block[key]) for key in ("family", "given")}
        for block in manifest["blocks"]
    ]
    if "stack" not in manifest:
        return manifest | {"blocks": blocks}
    # Its views kept rows, and nothing from which to learn more.
    stack, none = manifest["stack"], {"start": 0, "shape": [0]}
    unkept = {"statistics": {}, "selection": none, "prior_scatter": none, "strength": none}
    views = [view | unkept | {"variances": view.get("doubt")} for view in stack["views"]]
    renamed = {"importance": stack["salience"], "fallback": stack["regain"]}
    stack = stack | renamed | {"views": views, "rate": none, "fitted": 1.0}
    return manifest | {"blocks": blocks, "stack": stack, "method": manifest["method"] | {"least_rows": 1}}


_STEPS = [_from_1, _from_2]  # each leads from one format to the next
VERSION = len(_STEPS) + 1


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    for step in _STEPS[manifest["version"] - 1 :]:
        manifest = step(manifest)
    return manifest
