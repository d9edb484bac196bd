"""The stacked method's time against a default random forest on every core, and its memory. Linux only.

python -m benchmarks.stacking
"""

from functools import partial

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import bayesnb as bnb
from benchmarks import inputs
from benchmarks.memory import megabytes, show
from benchmarks.timing import line, race, spell, verdict

stacked = partial(bnb.fit, method="stacked")


def against_forest(name, ours, theirs, at_most):
    own, peer = race(ours, theirs)
    line(name, spell(own), spell(peer), f"{own / peer:.2f}", verdict(own / peer, at_most=at_most))


def speed(name, x, y):
    forest, rows = RandomForestClassifier(n_jobs=-1, random_state=0), (x[:5000], y[:5000])
    against_forest(f"fit 5,000 x 50, {name}", partial(stacked, *rows), partial(forest.fit, *rows), 1.5)
    ours, theirs = (partial(model.predict_proba, x[5000:]) for model in (stacked(*rows), forest))
    against_forest("  predict 100,000 rows", ours, theirs, 1)


def fit_and_predict(x, y):
    model = stacked(x, y)
    model.predict_log_proba(x[:10_000])
    for view in model.summary().query("note != ''").itertuples():
        print(f"    {view.family}: {view.note}", flush=True)


def main():
    line("Warm time", "stacked", "forest", "ratio", "target")
    for classes in (2, 10):
        speed(f"{classes} classes", *inputs.numbers(105_000, classes=classes))
        speed(
            f"{classes} classes of joint columns",
            *make_classification(105_000, 50, n_informative=15, n_classes=classes, random_state=0),
        )
    line("Peak MB beyond the input", "stacked", "", "target")
    for shape in [(1_000_000, 50, 10), (5000, 5000, 10), (20_000, 50, 1000)]:
        used = megabytes(fit_and_predict, *inputs.numbers(*shape))
        show("fit {:,} x {:,}, {:,} classes".format(*shape), used, limit=1000)


if __name__ == "__main__":
    main()
