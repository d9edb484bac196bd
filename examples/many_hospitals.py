"""Sixty hospitals, most with a handful of patients: one model for all, one for each, or something between?"""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesnb as bnb

rng = np.random.default_rng(0)
size = rng.lognormal(0, 1.2, 60)
hospital = rng.choice(60, 1200, p=size / size.sum())
# Hospitals differ in how many patients are ill, and in how the marker responds. Age is the same everywhere.
ill = rng.random(1200) < expit(rng.normal(-0.5, 1, 60))[hospital]
patients = pd.DataFrame(
    {
        "hospital": pd.Categorical([f"H{own}" for own in hospital]),
        "marker": rng.normal(ill * rng.normal(1, 1.5, 60)[hospital]),
        "age": rng.normal(55 + 6 * ill, 12),
        "ill": ill,
    }
)

methods = {
    "one model": {"method": "posterior", "families": {"hospital": None}},
    "hospital as a column": {"method": "posterior"},
    "strata": {"method": "posterior", "strata": "hospital"},
}
loss = bnb.compare(patients, "ill", methods=methods).log_loss
print(loss.round(3), end="\n\n")

model = bnb.fit(patients, "ill", method="posterior", strata="hospital")
print(model.pooling().round(2), end="\n\n")

largest = patients.hospital.value_counts().index[0]
new = pd.DataFrame(
    {"marker": 1.0, "age": 60, "hospital": [largest, "elsewhere"]}, [largest, "a new hospital"]
)
doubt = model.uncertainty(new)[["prediction", "probability", "lower", "upper"]]
print(doubt.round(2))
width = doubt.upper - doubt.lower
assert loss.idxmin() == "strata"
assert width["a new hospital"] > width[largest]
