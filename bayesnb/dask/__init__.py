"""Fit and predict on Dask DataFrames and arrays, a partition at a time. It needs the `dask` extra."""

from bayesnb.dask.fitting import fit
from bayesnb.dask.predicting import predict, predict_proba

__all__ = ["fit", "predict", "predict_proba"]
