"""Methods, families and distributions as JSON.

Every option is written out, so a later default changes no saved model.
A name is looked up only if it is listed here.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from numpyro.infer import autoguide

from bayesnb.families.base import NAMED, options_of
from bayesnb.messages import quote
from bayesnb.methods import METHODS
from bayesnb.storage.values import (
    Numbers,
    Refused,
    read_value,
    read_values,
    require,
    write_value,
    write_values,
)

# The attributes from which a prior is built again, in its constructor's order, and the priors that have them.
_PRIORS = {
    "loc scale": "Cauchy Gumbel Laplace Levy Logistic LogNormal Normal SoftLaplace",
    "scale": "HalfCauchy HalfNormal",
    "rate": "Exponential",
    "df": "Chi2",
    "low high": "LogUniform Uniform",
    "concentration rate": "Gamma Gompertz InverseGamma",
    "concentration1 concentration0": "Beta Kumaraswamy",
    "mean concentration": "BetaProportion",
    "df loc scale": "StudentT",
    "scale alpha": "Pareto",
    "scale concentration": "Weibull",
    "loc concentration": "VonMises",
    "loc scale asymmetry": "AsymmetricLaplace",
    "loc scale quantile": "AsymmetricLaplaceQuantile",
    "concentration sharpness scale": "Dagum",
    "alpha low": "LowerTruncatedPowerLaw",
    "alpha low high": "DoublyTruncatedPowerLaw",
    "probs": "CategoricalProbs",
    "logits": "CategoricalLogits",
    "base_dist": "FoldedDistribution",
    "base_dist low": "LeftTruncatedDistribution LeftTruncatedGamma",
    "base_dist high": "RightTruncatedDistribution RightTruncatedGamma",
    "base_dist low high": "TwoSidedTruncatedDistribution TwoSidedTruncatedGamma",
    "base_dist batch_shape": "ExpandedDistribution",
    "base_dist transforms": "TransformedDistribution",
    "mixing_distribution component_distribution": "MixtureSameFamily",
    "mixing_distribution component_distributions": "MixtureGeneral",
}
_TRANSFORMS = {
    "": "SigmoidTransform SoftplusTransform",
    "domain": "ExpTransform",
    "exponent": "PowerTransform",
    "loc scale domain": "AffineTransform",
}
_DOMAINS = {
    "": "nonnegative positive real unit_interval",
    "lower_bound": "greater_than greater_than_eq",
    "upper_bound": "less_than less_than_eq",
    "lower_bound upper_bound": "interval",
}
_OTHER_LIKELIHOODS = """
    Bernoulli BernoulliLogits BernoulliProbs BetaBinomial BetaNegativeBinomial Binomial BinomialLogits
    BinomialProbs DiscreteUniform GammaPoisson Geometric GeometricLogits GeometricProbs HurdleGamma
    HurdleLogNormal HurdleNegativeBinomial2 HurdlePoisson NegativeBinomial NegativeBinomial2
    NegativeBinomialLogits NegativeBinomialProbs Poisson RelaxedBernoulli RelaxedBernoulliLogits
    TruncatedCauchy TruncatedGamma TruncatedNormal ZeroInflatedNegativeBinomial2 ZeroInflatedPoisson
"""
PRIORS = {
    name: (found if isinstance(found := getattr(home, name), type) else type(found), attributes.split())
    for home, table in ((dist, _PRIORS), (transforms, _TRANSFORMS), (constraints, _DOMAINS))
    for attributes, names in table.items()
    for name in names.split()
}
LIKELIHOODS = {
    name: getattr(dist, name) for name in " ".join([*_PRIORS.values(), _OTHER_LIKELIHOODS]).split()
}


def name_in(table: dict[str, Any], code: Any, remedy: str) -> str:
    """The name under which a class or function is known."""
    for name, known in table.items():
        if code is known:
            return name
    raise ValueError(
        f"{quote(getattr(code, '__name__', code))} is code that the format does not know, and a model file "
        f"holds no code. {remedy}"
    )


def write_prior(prior: Any, numbers: Numbers) -> Any:
    """A distribution, or any of its arguments."""
    if isinstance(prior, np.ndarray | jax.Array):
        return {"array": numbers.put(prior)}
    if isinstance(prior, list):
        return [write_prior(item, numbers) for item in prior]
    if not isinstance(prior, dist.Distribution | transforms.Transform | constraints.Constraint):
        return write_value(prior)
    name = name_in(
        {name: kind for name, (kind, _) in PRIORS.items()},
        type(prior),
        "Use one of NumPyro's usual priors, such as Normal, LogNormal, Gamma or Beta.",
    )
    arguments = [write_prior(getattr(prior, attribute), numbers) for attribute in PRIORS[name][1]]
    return {"numpyro": name, "arguments": arguments}


def read_prior(written: Any, numbers: Numbers) -> Any:
    if isinstance(written, list):
        return [read_prior(item, numbers) for item in written]
    if isinstance(written, dict) and "array" in written:
        return numbers.get(written["array"])
    if not (isinstance(written, dict) and "numpyro" in written):
        return read_value(written)
    kind, attributes = PRIORS[written["numpyro"]]
    require(len(written["arguments"]) == len(attributes), f"{kind.__name__} has the wrong arguments")
    return kind(*read_prior(written["arguments"], numbers))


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
