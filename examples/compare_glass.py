"""Does naive Bayes beat always guessing the commonest class, and does a posterior add anything?

python examples/compare_glass.py              # wines by their chemistry, from scikit-learn
python examples/compare_glass.py glass.csv    # no header: a row number, the measurements, the class
"""

import sys

import pandas as pd
from sklearn.datasets import load_wine

import bayesnb as bnb

if len(sys.argv) > 1:
    table = pd.read_csv(sys.argv[1], header=None, index_col=0)
else:
    # The wines come sorted by class, and the folds below are blocks of consecutive rows.
    table = load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
target = table.columns[-1]

on_training = bnb.compare(table, target, folds=1)
held_out = bnb.compare(table, target, folds=5, shuffle=False)

print(f"{len(table)} rows, {table.shape[1] - 1} columns, {table[target].nunique()} classes\n")
print(f"{'method':12}{'training accuracy':>18}{'over 5 folds':>14}{'log loss':>18}")
for method, scores in held_out.iterrows():
    print(
        f"{method:12}{on_training.accuracy[method]:18.1%}{scores.accuracy:14.1%}"
        f"{scores.log_loss:10.3f} ± {scores.log_loss_se:.3f}"
    )
print(f"\nThe best probabilities, by held-out log loss: {held_out.log_loss.idxmin()}")
assert held_out.log_loss.min() < held_out.log_loss["zero_r"]
