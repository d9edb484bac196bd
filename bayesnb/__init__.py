"""Naive Bayes as a probabilistic program.

Names load on first use, so that importing the package, or asking its command for help, is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesnb.evaluation import (
        compare,
        held_out_predictions,
        learning_curve,
        paired_differences,
        prior_sensitivity,
    )
    from bayesnb.evaluation.dependence import dependence
    from bayesnb.families import (
        Belief,
        Bernoulli,
        Binned,
        Categorical,
        Conjugate,
        Custom,
        Cyclic,
        Exponential,
        Family,
        Gaussian,
        Hurdle,
        KernelDensity,
        LogNormal,
        Multinomial,
        MultivariateGaussian,
        NegativeBinomial,
        OneDependence,
        Ordinal,
        Poisson,
        StudentT,
        Text,
        Timestamp,
        TreeAugmented,
    )
    from bayesnb.files.spec import load_spec
    from bayesnb.messages import BayesNBWarning
    from bayesnb.methods import NUTS, SVI, Calibrated, Point, Posterior, Stacked
    from bayesnb.model import Model, fit, load, merge
    from bayesnb.state import State, fit_arrays, fit_state
    from bayesnb.terms.predictor import Predictor

__version__ = "0.1.0"

_HOMES = {
    "model": "fit merge load Model",
    "state": "fit_state fit_arrays State",
    "terms.predictor": "Predictor",
    "methods": "Point Posterior NUTS SVI Calibrated Stacked",
    "families": "Gaussian LogNormal Categorical Bernoulli Binned Poisson Exponential Multinomial Text "
    "MultivariateGaussian TreeAugmented OneDependence "
    "Hurdle NegativeBinomial Ordinal Cyclic Timestamp "
    "StudentT KernelDensity Custom Family Conjugate Belief",
    "evaluation": "compare held_out_predictions paired_differences learning_curve prior_sensitivity",
    "evaluation.dependence": "dependence",
    "files.spec": "load_spec",
    "messages": "BayesNBWarning",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn", "dask", "testing"):
        return import_module(f"bayesnb.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'bayesnb' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bayesnb.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
