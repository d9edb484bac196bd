"""A whole study: do Bayesian estimates give better probabilities than point estimates, and with how few rows?

Learning curves on four public tables, a figure (study.png), and a verdict for each size of training set.
"""

import warnings

import matplotlib.pyplot as plt
from sklearn import datasets

import bayesnb as bnb
from bayesnb import plots

# With so few rows, a point fit warns of the very weakness that is under study.
warnings.filterwarnings("ignore", "Some classes have too few values", bnb.BayesNBWarning)

tables = {
    "iris": datasets.load_iris(as_frame=True).frame,
    "wine": datasets.load_wine(as_frame=True).frame,
    "breast cancer": datasets.load_breast_cancer(as_frame=True).frame,
    "digits": datasets.load_digits(as_frame=True).frame,
}
design = {"methods": ["point", "posterior"], "sizes": [15, 40, 100], "folds": 5, "repeats": 2}
curves = {name: bnb.learning_curve(table, "target", by_fold=True, **design) for name, table in tables.items()}

figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
for ax, (name, curve) in zip(axes.flat, curves.items(), strict=True):
    plots.learning_curve(curve, "log_loss", ax=ax).set_title(name)
figure.savefig("study.png")
plt.close(figure)

# A difference of under 0.01 in log loss counts as none.
shown = ["log_loss", "log_loss_se", "p_better", "p_equal", "p_worse"]
for name, curve in curves.items():
    within = bnb.paired_differences(curve, rope=0.01).loc["posterior", "point"]
    print(f"{name}: posterior less point, by the correlated t-test\n{within[shown].round(3)}\n")

across = bnb.paired_differences(curves, rope=0.01).loc["posterior", "point"]
print(f"All tables, by the signed-rank test\n{across[shown].round(3)}\n")
for rows, p_better in across.p_better.items():
    verdict = "the posterior is better" if p_better > 0.95 else "these tables do not settle it"
    print(f"With {rows} training rows, {verdict} (probability {p_better:.3f}).")
print("Four tables are few: a study to be published would take twenty or more.")

assert across.p_better[15] > 0.95
assert across.log_loss[15] < across.log_loss[100]  # the gain shrinks as rows are added
