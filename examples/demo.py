"""Does a Bayesian fit give better probabilities than the classic one? Ask it of 569 breast biopsies.

The table, which comes with scikit-learn, is by Wolberg, Street and Mangasarian.
"""

from sklearn.datasets import load_breast_cancer

import bayesnb as bnb

cancer = load_breast_cancer(as_frame=True)
table = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
train, new = table[:500], table[500:]

point = bnb.fit(train, "diagnosis")
posterior = bnb.fit(train, "diagnosis", method="posterior")
print(point, posterior, sep="\n")

print("\nThe new rows that a calibrated fit is least sure of, with 90% intervals:")
doubt = bnb.fit(train, "diagnosis", method="calibrated").uncertainty(new).nsmallest(3, "probability")
print(doubt[["prediction", "probability", "lower", "upper"]].assign(truth=new.diagnosis).round(2))

print("\nFive-fold comparison (lower log loss, Brier score and calibration error are better):")
scores = bnb.compare(table, "diagnosis")
print(scores[["accuracy", "log_loss", "log_loss_se", "brier", "ece"]].round(3))
assert scores.log_loss["calibrated"] < scores.log_loss["point"] / 3
