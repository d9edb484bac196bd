"""Families: a prior and a likelihood for each kind of column."""

from bayesnb.families.base import Family
from bayesnb.families.belief import Belief
from bayesnb.families.bernoulli import Bernoulli
from bayesnb.families.binned import Binned
from bayesnb.families.categorical import Categorical
from bayesnb.families.conjugate import Conjugate
from bayesnb.families.custom import Custom
from bayesnb.families.cyclic import Cyclic
from bayesnb.families.exponential import Exponential
from bayesnb.families.forest import OneDependence, TreeAugmented
from bayesnb.families.gaps import Gaps
from bayesnb.families.gaussian import Gaussian
from bayesnb.families.hurdle import Hurdle
from bayesnb.families.kernel_density import KernelDensity
from bayesnb.families.lognormal import LogNormal
from bayesnb.families.multinomial import Multinomial
from bayesnb.families.multivariate_gaussian import MultivariateGaussian
from bayesnb.families.negative_binomial import NegativeBinomial
from bayesnb.families.ordinal import Ordinal
from bayesnb.families.poisson import Poisson
from bayesnb.families.student_t import StudentT
from bayesnb.families.text import Text
from bayesnb.families.timestamp import Timestamp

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
