"""A model as the JSON of format 1. What a key means here never changes: a change is a new format."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.labels import as_index
from bayesnb.families import Categorical
from bayesnb.families.levels.dirichlet import ClassPrior
from bayesnb.inference.calibration import Calibration
from bayesnb.inference.fit import Fit, Samples
from bayesnb.inference.held_out import HeldOut
from bayesnb.inference.weights import SUMS, Weights
from bayesnb.messages import check_number, quote
from bayesnb.methods import Calibrated, Posterior, Stacked
from bayesnb.notation import Notation
from bayesnb.storage.blocks import read_blocks, write_block
from bayesnb.storage.posterior import read_posterior, write_posterior
from bayesnb.storage.recipes import OWN_CODE, read_family, read_method, write_method
from bayesnb.storage.values import Numbers, read_value, read_values, require, write_value, write_values
from bayesnb.storage.views import read_stack, write_stack
from bayesnb.terms.schema import Schema
from bayesnb.terms.sites import site_shapes
from bayesnb.terms.strata import Strata


def write_manifest(fit: Fit, numbers: Numbers) -> dict[str, Any]:
    schema = fit.schema
    require(fit.user_program is None, f"it has your own program, and a model file holds no code. {OWN_CODE}")
    return {
        "target": write_value(schema.target),
        "classes": write_values(schema.classes),
        "columns": write_values(schema.names.tolist()),
        "unused_columns": write_values(schema.unused),
        **({} if schema.notation == Notation() else {"notation": _write_notation(schema.notation)}),
        "method": write_method(fit.method),
        "class_prior": fit.class_prior and _write_class_prior(fit.class_prior, numbers),
        "class_counts": numbers.put(fit.class_counts),
        **({} if fit.weights is None else {"weights": _write_weights(fit.weights, fit.discount, numbers)}),
        **({} if fit.shares is None else {"strata": fit.shares.stratum}),
        # In the order in which their evidence is added, so that not even the last bit of a score changes.
        "blocks": [write_block(single, numbers) for term in fit.terms for single in term.split()],
        "samples": fit.samples and _write_samples(fit.samples, numbers),
        "calibration": fit.calibration and _write_calibration(fit.calibration, numbers),
    } | ({} if fit.stack is None else {"stack": write_stack(fit.stack, numbers)})


def read_manifest(written: dict[str, Any], numbers: Numbers) -> Fit:
    classes, names = _distinct(written, "classes"), _distinct(written, "columns")
    schema = Schema(
        names=_as_names(names),
        classes=classes,
        target=read_value(written["target"]),
        unused=read_values(written["unused_columns"]),
        notation=_read_notation(written["notation"], names) if "notation" in written else Notation(),
    )
    prior, samples, calibration = written["class_prior"], written["samples"], written["calibration"]
    fit = Fit(
        method=read_method(written["method"]),
        class_prior=None if prior is None else _read_class_prior(prior, numbers, len(classes)),
        class_counts=numbers.checked("class_counts", written["class_counts"], (len(classes),)),
        schema=schema,
        terms=read_blocks(written["blocks"], numbers, len(classes), _read_strata(written, numbers)),
        num_columns=len(names),
        samples=None if samples is None else _read_samples(samples, numbers),
        calibration=None if calibration is None else _read_calibration(calibration, numbers, len(classes)),
    )
    if "weights" in written:
        fit = replace(fit, **_read_weights(written["weights"], numbers, len(classes)))
    _check_blocks(fit)
    require(
        fit.shares is None or isinstance(fit.method, Posterior | Calibrated), "its method takes no strata"
    )
    _check_draws(fit)
    require(
        (calibration is not None) == isinstance(fit.method, Calibrated),
        "its calibration does not suit its method",
    )
    if isinstance(fit.method, Stacked):
        fit = replace(fit, stack=read_stack(written["stack"], numbers, fit))
    if fit.calibration is None or calibration.get("posterior") is None:
        return fit
    posterior = read_posterior(calibration["posterior"], numbers, fit)
    return replace(fit, calibration=replace(fit.calibration, posterior=posterior))


def _distinct(written: dict[str, Any], key: str) -> tuple[Any, ...]:
    values = read_values(written[key])
    require(0 < len(values) == len(set(values)), f"its {key} are missing or not distinct")
    return values


def _read_strata(written: dict[str, Any], numbers: Numbers) -> Strata | None:
    if (column := written.get("strata")) is None:
        return None
    own = [block for block in written["blocks"] if block["columns"] == [column] and block["generative"]]
    family = read_family(own[0]["family"], numbers) if own else None
    if not (type(column) is int and type(family) is Categorical and family.levels is not None):
        raise ValueError("its strata are no column of levels")
    return Strata(column, family.levels)


def _as_names(names: tuple[Any, ...]) -> pd.Index:
    if all(type(name) is int and name == j for j, name in enumerate(names)):
        return pd.RangeIndex(len(names))
    index = as_index(names)  # in which a datetime, for one, becomes a Timestamp
    return index if type(index[:1].item()) is type(names[0]) else pd.Index(names, object, tupleize_cols=False)


def _write_notation(notation: Notation) -> dict[str, Any]:
    return vars(notation) | {"naive": write_values(notation.naive)}


def _read_notation(written: dict[str, Any], names: tuple[Any, ...]) -> Notation:
    lists: dict[str, Any] = {key: read_values(written[key]) for key in ("missing", "not_missing", "naive")}
    placeholders = {name: read_values(words) for name, words in written["placeholders"].items()}
    lists["placeholders"] = placeholders
    notation = Notation(**written | lists)
    texts = chain(notation.missing, notation.not_missing, notation.layouts.values(), *placeholders.values())
    require(
        all(isinstance(text, str) for text in (*texts, notation.encoding or ""))
        and notation.decimal in (None, ".", ",")
        and set(notation.naive) <= set(names),
        "it does not say properly how its table was written",
    )
    return notation


def _write_weights(weights: Weights, discount: np.ndarray | None, numbers: Numbers) -> dict[str, Any]:
    return {name: numbers.put(getattr(weights, name)) for name in (*SUMS, "design_effect")} | {
        "continuous": float(weights.continuous),
        "log_possible": float(weights.log_possible),
        "discount": None if discount is None else numbers.put(discount),
    }


def _read_weights(written: dict[str, Any], numbers: Numbers, num_classes: int) -> dict[str, Any]:
    own = {name: numbers.checked(name, written[name], (num_classes,)) for name in (*SUMS, "design_effect")}
    discount = written["discount"] and numbers.checked("discount", written["discount"], (num_classes,))
    require(own["design_effect"].all() and (discount is None or discount.all()), "its weights are odd")
    for name in ("continuous", "log_possible"):
        check_number(name, written[name], least=0)
        own[name] = written[name]
    return {"weights": Weights(**own), "discount": discount}


def _write_class_prior(prior: ClassPrior, numbers: Numbers) -> dict[str, Any]:
    kind = "uniform" if prior.uniform else "fixed" if prior.fixed else "dirichlet"
    return {"kind": kind, "values": numbers.put(prior.values)}


def _read_class_prior(written: dict[str, Any], numbers: Numbers, num_classes: int) -> ClassPrior:
    fixed = {"dirichlet": False, "fixed": True, "uniform": True}[written["kind"]]
    values = numbers.checked("class_prior", written["values"], (num_classes,))
    return ClassPrior(values=values, fixed=fixed, uniform=written["kind"] == "uniform")


def _write_samples(samples: Samples, numbers: Numbers) -> dict[str, Any]:
    return {
        "sites": {name: numbers.put(draws) for name, draws in samples.sites.items()},
        "sampler": {name: numbers.put(values) for name, values in samples.sampler.items()},
    }


def _read_samples(written: dict[str, Any], numbers: Numbers) -> Samples:
    sites, sampler = (
        {name: numbers.get(at) for name, at in written[key].items()} for key in ("sites", "sampler")
    )
    shapes = {array.shape[:2] for array in (*sites.values(), *sampler.values())}
    require(
        sites and len(shapes) == 1 and len(shape := shapes.pop()) == 2 and all(shape), "its chains differ"
    )
    require(not any(np.isnan(draws).any() for draws in sites.values()), "its draws hold NaN")
    return Samples(sites, sampler)


def _write_calibration(calibration: Calibration, numbers: Numbers) -> dict[str, Any]:
    return {
        "offsets": numbers.put(calibration.offsets),
        "scores": numbers.put(calibration.scores),
        "score_weights": numbers.put(calibration.score_weights),
        "posterior": calibration.posterior and write_posterior(calibration.posterior, numbers),
    } | ({} if calibration.held_out is None else {"held_out": _write_held_out(calibration.held_out, numbers)})


def _write_held_out(rows: HeldOut, numbers: Numbers) -> dict[str, Any]:
    return {name: numbers.put(1.0 * array) for name, array in vars(rows).items()}


def _read_held_out(written: dict[str, Any], numbers: Numbers, num_rows: int, num_classes: int) -> HeldOut:
    y, weight = (numbers.checked(name, written[name], (num_rows,)) for name in ("y", "weight"))
    require(np.isin(y, range(num_classes)).all(), "its held-out rows have no proper classes")
    evidence = numbers.checked("evidence", written["evidence"], (num_rows, num_classes), signed=True)
    return HeldOut(evidence, y.astype(int), weight)


def _read_calibration(written: dict[str, Any], numbers: Numbers, num_classes: int) -> Calibration:
    scores = numbers.get(written["scores"])  # -inf for a class whose fixed probability is 0
    require(scores.ndim == 1 and not np.isnan(scores).any(), "its calibration has no proper scores")
    return Calibration(
        offsets=numbers.checked("offsets", written["offsets"], (num_classes,), signed=True),
        scores=scores,
        score_weights=numbers.checked("score_weights", written["score_weights"], scores.shape),
        held_out=written.get("held_out")
        and _read_held_out(written["held_out"], numbers, len(scores), num_classes),
    )


def _check_blocks(fit: Fit) -> None:
    covered = sorted(column for term in fit.generative_terms for column in term.columns)
    viewed = {column for term in fit.terms for column in term.columns}
    require(covered == list(range(fit.num_columns)) == sorted(viewed), "its blocks do not cover its columns")
    for term in fit.terms:
        for block in term.blocks:
            block.check_options(fit.method)


def _check_draws(fit: Fit) -> None:
    """Every site that has no closed form must be there, with as many numbers as its family takes."""
    sizes = {
        f"{block.name}.{name}": math.prod(shape) // len(term.blocks)
        for term in filter(fit.is_drawn, fit.terms)
        for name, shape in site_shapes(term, fit.num_classes).items()
        for block in term.blocks
    }
    sites = {} if fit.samples is None else fit.samples.sites
    if "class_probs" in sites:
        sizes["class_probs"] = fit.num_classes
    for name, size in sizes.items():
        require(name in sites and sites[name][0, 0].size == size, f"it lacks draws of {quote(name)}")
