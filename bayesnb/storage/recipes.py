"""Methods and families as JSON. Every option is written out, so a later default changes no saved model."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from numpyro.infer import autoguide

from bayesnb.families.base import NAMED, options_of
from bayesnb.messages import quote
from bayesnb.methods import METHODS
from bayesnb.storage.arrays import Numbers, Refused
from bayesnb.storage.distributions import LIKELIHOODS, name_in, read_prior, write_prior
from bayesnb.storage.values import read_value, read_values, write_value, write_values

_GUIDES = """
    AutoBatchedLowRankMultivariateNormal AutoBatchedMultivariateNormal AutoBNAFNormal AutoDAIS AutoDelta
    AutoDiagonalNormal AutoIAFNormal AutoLaplaceApproximation AutoLowRankMultivariateNormal
    AutoMultivariateNormal AutoNormal
"""
GUIDES = {name: getattr(autoguide, name) for name in _GUIDES.split()}
OWN_CODE = "To keep such a model, fit it again where it is needed, or save the draws from `to_arviz`."


def write_method(method: Any) -> dict[str, Any]:
    def option(key: str, value: Any) -> Any:
        if key == "guide" and value is not None:
            return name_in(GUIDES, value, "Give as guide a class of numpyro.infer.autoguide itself.")
        if key == "views":
            return list(value)
        return write_method(value) if key == "nuts" else write_value(value)

    name = name_in(METHODS, type(method), "Use one of bayesnb's own methods.")
    return {"name": name} | {key: option(key, value) for key, value in options_of(method).items()}


def read_method(written: dict[str, Any]) -> Any:
    def option(key: str, value: Any) -> Any:
        if key == "guide" and value is not None:
            return GUIDES[value]
        return read_method(value) if key == "nuts" else value if key == "views" else read_value(value)

    return _built(METHODS[written["name"]], written, option)


def write_family(family: Any, numbers: Numbers) -> dict[str, Any]:
    def option(key: str, value: Any) -> Any:
        if key == "family":
            return write_family(value, numbers)
        if key == "distribution":
            return name_in(LIKELIHOODS, value, "Give Custom one of NumPyro's own distributions.")
        if key == "priors":
            return {argument: write_prior(prior, numbers) for argument, prior in value.items()}
        if key == "parts" and value is not None:
            return [write_family(part, numbers) for part in value]
        return write_values(value) if isinstance(value, tuple) else write_prior(value, numbers)

    remedy = f"Custom, with NumPyro's distributions, can be saved, and so can a named Conjugate. {OWN_CODE}"
    name = name_in(NAMED, type(family), remedy)
    return {"name": name} | {key: option(key, value) for key, value in options_of(family).items()}


def read_family(written: dict[str, Any], numbers: Numbers) -> Any:
    def option(key: str, value: Any) -> Any:
        if key == "family":
            return read_family(value, numbers)
        if key == "distribution":
            return LIKELIHOODS[value]
        if key == "priors":
            return {argument: read_prior(prior, numbers) for argument, prior in value.items()}
        if key == "parts" and value is not None:
            return tuple(read_family(part, numbers) for part in value)
        return read_values(value) if isinstance(value, list) else read_prior(value, numbers)

    if written["name"] not in NAMED:
        raise Refused(
            f"uses the family {quote(written['name'])}, which is not defined here. Loading imports nothing: "
            "first import the module that defines it."
        )
    return _built(NAMED[written["name"]], written, option)


def _built(kind: Any, written: dict[str, Any], option: Callable[[str, Any], Any]) -> Any:
    return kind(**{own.name: option(own.name, written[own.name]) for own in fields(kind) if own.init})
