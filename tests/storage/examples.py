"""Small models that between them use every method, every built-in family and every key of the format."""

import warnings
from functools import cache

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer.autoguide import AutoNormal

import bayesnb as bnb
from tests.model.mixed import FAMILIES, mixed_table

TABLE = mixed_table().assign(
    when=lambda table: pd.to_datetime(table.real * 1e7 + 1.7e9, unit="s").dt.strftime("%Y-%m-%dT%H:%M"),
    spent=lambda table: table.wait * table.flag,
)
SHORT_CHAINS = bnb.NUTS(num_warmup=20, num_samples=10, num_chains=2, seed=3, target_accept_prob=0.7)
OPEN_FORMS = {
    "real": bnb.StudentT(df=4, loc=dist.Normal(0, 3)),
    "wait": bnb.Custom(dist.Gamma, priors={"concentration": 2.0, "rate": dist.LogNormal(0, 1)}),
    "cut": bnb.KernelDensity(),
}
OPTIONS = {
    "real": bnb.Gaussian(loc=0.5, scale=2, loc_strength=3, scale_strength=4),
    "colour": bnb.Categorical(concentration=[1, 2, 3, 4], levels=["red", "green", "blue", "amber"]),
    "cut": bnb.Binned(concentration=0.5),
    "events": bnb.Poisson(rate=2, strength=3),
    "sleeps": None,
}
SINGLES = {
    "when": bnb.Timestamp(zone="Europe/Paris"),
    "spent": bnb.Hurdle(bnb.Exponential(), concentration=2),
    "events": bnb.NegativeBinomial(strength=3),
    "size": bnb.Ordinal(),
    "wait": bnb.Cyclic(2.5),
}
JOINT = {
    ("real", "clock"): bnb.MultivariateGaussian(),
    ("wakes", "skewed"): bnb.MultivariateGaussian("shared", loc_strength=2),
    ("colour", "size", "cut"): bnb.TreeAugmented(concentration=2),
    ("flag", "n1"): bnb.OneDependence(),
}
FIRST = [name for name in TABLE if name not in ("when", "spent", "y", "w")]
FEW = ["real", "colour", "events"]
# name: (columns, options of the fit)
RECIPES = {
    "point": (
        FIRST,
        {
            "method": bnb.Point(alpha=0.5, class_alpha=2, ddof=0, var_smoothing=1e-3),
            "families": FAMILIES | OPEN_FORMS,
        },
    ),
    "posterior": (
        FIRST,
        {
            "method": "posterior",
            "families": FAMILIES | OPTIONS,
            "class_prior": dist.Dirichlet(np.arange(1.0, 4)),
        },
    ),
    "posterior-sampled": (
        ["real", "colour"],
        {
            "method": bnb.Posterior(nuts=SHORT_CHAINS),
            "families": {"real": OPEN_FORMS["real"]},
            "class_prior": "uniform",
        },
    ),
    "nuts": (FEW, {"method": SHORT_CHAINS, "families": {"events": bnb.Poisson()}}),
    "svi": (
        ["colour"],
        {
            "method": bnb.SVI(num_steps=20, guide=AutoNormal, num_samples=10, seed=1),
            "class_prior": {"a": 0.2, "b": 0.3, "c": 0.5},
        },
    ),
    "calibrated": (
        [*FEW, "body"],
        {"method": bnb.Calibrated(max_rows=50, seed=2), "families": {"body": bnb.Text()}},
    ),
    "stacked": (
        [*FEW, "body"],
        {"method": bnb.Stacked(max_rows=50, seed=2), "families": {"body": bnb.Text()}},
    ),
    "gaps": (list(SINGLES), {"method": "posterior", "families": SINGLES, "missing": "evidence"}),
    "strata": ([*FEW, "size"], {"method": bnb.Calibrated(max_rows=50, seed=2), "strata": "size"}),
    "joint-strata": (
        ["real", "clock", "body", "size"],
        {
            "method": "posterior",
            "families": {("real", "clock"): bnb.MultivariateGaussian(), "body": bnb.Text()},
            "strata": "size",
        },
    ),
    "joint": ([name for names in JOINT for name in names], {"method": "posterior", "families": JOINT}),
}


@cache
def fitted(name):
    columns, options = RECIPES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bnb.BayesNBWarning)  # chains this short rightly warn
        return bnb.fit(TABLE[[*columns, "y", "w"]], "y", sample_weight="w", **options)
