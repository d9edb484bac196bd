"""Which tumours should go to a specialist? Those for which a second opinion costs less than a guess."""

import pandas as pd
from sklearn.datasets import load_breast_cancer

import bayesnb as bnb

tumours = load_breast_cancer(as_frame=True).frame
tumours["truth"] = tumours.pop("target").map({0: "malignant", 1: "benign"})
train, new = tumours[::2], tumours[1::2]
# A row for each true class, and a column for each action.
cost = pd.DataFrame({"clear": [0, 50], "treat": [10, 0], "refer": [1, 1]}, index=["benign", "malignant"])

paid = {}
for method in ("point", "calibrated"):
    action = bnb.fit(train, "truth", method=method).predict(new, cost=cost).rename("action")
    outcomes = pd.crosstab(new.truth, action).reindex_like(cost).fillna(0).astype(int)
    paid[method] = (outcomes * cost).to_numpy().sum() / len(new)
    print(f"{method}: a cost of {paid[method]:.2f} a case\n{outcomes}\n")
assert paid["calibrated"] < 1 < paid["point"]  # referring every case would cost 1
