"""Families: a prior and a likelihood for each kind of column."""

from bayesnb.families.base import Family
from bayesnb.families.belief import Belief
from bayesnb.families.conjugate import Conjugate
from bayesnb.families.counts.negative_binomial import NegativeBinomial
from bayesnb.families.counts.poisson import Exponential, Poisson
from bayesnb.families.counts.tokens import Multinomial, Text
from bayesnb.families.custom import Custom
from bayesnb.families.joint.forest import OneDependence, TreeAugmented
from bayesnb.families.joint.multivariate_gaussian import MultivariateGaussian
from bayesnb.families.levels.categorical import Bernoulli, Binned, Categorical, Gaps
from bayesnb.families.levels.ordinal import Ordinal
from bayesnb.families.levels.timestamp import Timestamp
from bayesnb.families.numbers.cyclic import Cyclic
from bayesnb.families.numbers.gaussian import Gaussian, LogNormal
from bayesnb.families.numbers.hurdle import Hurdle
from bayesnb.families.numbers.kernel_density import KernelDensity
from bayesnb.families.numbers.student_t import StudentT

__all__ = [
    "Belief",
    "Bernoulli",
    "Binned",
    "Categorical",
    "Conjugate",
    "Custom",
    "Cyclic",
    "Exponential",
    "Family",
    "Gaps",
    "Gaussian",
    "Hurdle",
    "KernelDensity",
    "LogNormal",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "OneDependence",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Text",
    "Timestamp",
    "TreeAugmented",
]
