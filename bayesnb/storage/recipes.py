"""Methods and families as JSON. Every option is written out, so a later default changes no saved model."""

from typing import Any

from numpyro.infer import autoguide

from bayesnb import families, methods
from bayesnb.storage.arrays import Numbers
from bayesnb.storage.distributions import LIKELIHOODS, name_in, read_prior, write_prior
from bayesnb.storage.values import read_value, read_values, write_value, write_values

METHODS: dict[str, tuple[type, str]] = {
    "point": (methods.Point, "alpha class_alpha ddof var_smoothing"),
    "posterior": (methods.Posterior, "nuts"),
    "nuts": (methods.NUTS, "num_warmup num_samples num_chains seed target_accept_prob"),
    "svi": (methods.SVI, "num_steps guide seed num_samples"),
    "calibrated": (methods.Calibrated, "max_rows seed"),
}
FAMILIES: dict[str, tuple[type, str]] = {
    "Gaussian": (families.Gaussian, "loc scale loc_strength scale_strength"),
    "LogNormal": (families.LogNormal, "loc scale loc_strength scale_strength"),
    "Categorical": (families.Categorical, "concentration levels"),
    "Bernoulli": (families.Bernoulli, "concentration"),
    "Binned": (families.Binned, "concentration edges"),
    "Poisson": (families.Poisson, "rate strength"),
    "Exponential": (families.Exponential, "rate strength"),
    "Multinomial": (families.Multinomial, "concentration"),
    "Text": (families.Text, "concentration ngram_range analyzer min_count num_features binary vocabulary"),
    "StudentT": (families.StudentT, "df loc scale"),
    "KernelDensity": (families.KernelDensity, "bandwidth"),
    "Custom": (families.Custom, "distribution priors"),
}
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
        return write_method(value) if key == "nuts" else write_value(value)

    name = name_in(_kinds(METHODS), type(method), "Use one of bayesnb's own methods.")
    return {"name": name} | {key: option(key, getattr(method, key)) for key in METHODS[name][1].split()}


def read_method(written: dict[str, Any]) -> Any:
    def option(key: str, value: Any) -> Any:
        if key == "guide" and value is not None:
            return GUIDES[value]
        return read_method(value) if key == "nuts" else read_value(value)

    kind, keys = METHODS[written["name"]]
    return kind(**{key: option(key, written[key]) for key in keys.split()})


def write_family(family: Any, numbers: Numbers) -> dict[str, Any]:
    def option(key: str, value: Any) -> Any:
        if key == "distribution":
            return name_in(LIKELIHOODS, value, "Give Custom one of NumPyro's own distributions.")
        if key == "priors":
            return {argument: write_prior(prior, numbers) for argument, prior in value.items()}
        return write_values(value) if isinstance(value, tuple) else write_prior(value, numbers)

    name = name_in(
        _kinds(FAMILIES), type(family), f"Custom, with NumPyro's distributions, can be saved. {OWN_CODE}"
    )
    return {"name": name} | {key: option(key, getattr(family, key)) for key in FAMILIES[name][1].split()}


def read_family(written: dict[str, Any], numbers: Numbers) -> Any:
    def option(key: str, value: Any) -> Any:
        if key == "distribution":
            return LIKELIHOODS[value]
        if key == "priors":
            return {argument: read_prior(prior, numbers) for argument, prior in value.items()}
        return read_values(value) if isinstance(value, list) else read_prior(value, numbers)

    kind, keys = FAMILIES[written["name"]]
    return kind(**{key: option(key, written[key]) for key in keys.split()})


def _kinds(table: dict[str, tuple[type, str]]) -> dict[str, type]:
    return {name: kind for name, (kind, _) in table.items()}
