"""`Model` and `fit`: the pandas face of the package."""

from bayesnb.model.fitting import fit, load, merge
from bayesnb.model.model import Model

__all__ = ["Model", "fit", "load", "merge"]
