"""NumPyro's own distributions as JSON. A name is looked up only if it is listed here."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bayesnb.messages import quote
from bayesnb.storage.arrays import Numbers, require
from bayesnb.storage.values import read_value, write_value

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
