"""Speed against scikit-learn in the same run, through the public functions, warm.

    python -m benchmarks.speed [gaussian] [categorical] [mixed] [text] [posterior] [calibrated] [state] [gpu]

"read" is the floor: one NumPy pass over the input, on one core.
"""

import sys
from functools import partial

import jax
import numpy as np
import pandas as pd
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import bayesnb as bnb
from benchmarks import inputs
from benchmarks.timing import elapsed, line, race, spell, verdict

log_proba = jax.jit(bnb.Predictor.log_proba)


def faster(name, ours, theirs, target=None, read=None, calls=1):
    times = race(ours, theirs, *([read.max] if read is not None else []), calls=calls)
    ratio, floor = times[1] / times[0], "" if read is None else spell(times[2])
    line(
        name, spell(times[0]), spell(times[1]), floor, f"{ratio:.1f} faster", verdict(ratio, at_least=target)
    )


def slower(name, ours, theirs, target):
    times = race(ours, theirs)
    ratio = times[0] / times[1]
    line(name, *map(spell, times), "", f"{ratio:.2f} times", verdict(ratio, at_most=target))


def predicting(model, x):
    return partial(model.predict_log_proba, x)


def gaussian():
    x, y = inputs.numbers(1_000_000)
    faster("Gaussian fit, 1,000,000 x 50", lambda: bnb.fit(x, y), lambda: GaussianNB().fit(x, y), 10, x)
    point, posterior, peer = bnb.fit(x, y), bnb.fit(x, y, method="posterior"), GaussianNB().fit(x, y)
    faster("  point predict", predicting(point, x), predicting(peer, x), 20, x)
    faster("  posterior predictive", predicting(posterior, x), predicting(peer, x), 10, x)
    predictor, row = jax.device_put((point.predictor, x[0]))
    faster(
        "  one row, jitted Predictor",
        lambda: log_proba(predictor, row).block_until_ready(),
        predicting(peer, x[:1]),
        target=8,
        read=x[0],
        calls=500,
    )
    table = pd.DataFrame(x[:1000]).add_prefix("x")
    point, peer = bnb.fit(table, y[:1000]), GaussianNB().fit(table, y[:1000])
    faster("  one row, pandas", predicting(point, table[:1]), predicting(peer, table[:1]), 4, calls=100)


def categorical():
    x, y = inputs.codes(300_000)
    ours, theirs = lambda: bnb.fit(x, y, families=bnb.Categorical()), lambda: CategoricalNB().fit(x, y)
    faster("Categorical fit, 300,000 x 50, 8 levels", ours, theirs, 40, x)
    faster("  predict", predicting(ours(), x), predicting(theirs(), x), 10, x)


class JoinedPeer:
    """What a scikit-learn user builds for a mixed table: it has no naive Bayes for one."""

    def __init__(self, table, y):
        pipelines = {
            "number": make_pipeline(SimpleImputer(), GaussianNB()),
            "string": make_pipeline(OrdinalEncoder(encoded_missing_value=8), CategoricalNB()),
        }
        self.parts = {kind: pipeline.fit(table.filter(like=kind), y) for kind, pipeline in pipelines.items()}
        self.log_prior = np.log(np.bincount(y) / len(y))

    def predict_log_proba(self, table):
        joint = sum(
            pipeline[-1].predict_joint_log_proba(pipeline[0].transform(table.filter(like=kind)))
            for kind, pipeline in self.parts.items()
        )
        joint -= self.log_prior
        return joint - np.logaddexp.reduce(joint, axis=1, keepdims=True)


def mixed():
    table, y = inputs.mixed(300_000)
    ours, theirs = lambda: bnb.fit(table, y), lambda: JoinedPeer(table, y)
    faster("Mixed DataFrame fit, 300,000 x 20, strings and gaps", ours, theirs)
    model, peer = ours(), theirs()
    faster("  predict", predicting(model, table), predicting(peer, table))
    faster("  one row", predicting(model, table[:1]), predicting(peer, table[:1]), 4, calls=20)


def text():
    x, y = inputs.documents()
    ours, theirs = partial(bnb.fit, x, y, families=bnb.Multinomial()), lambda: MultinomialNB().fit(x, y)
    faster("Multinomial fit, 200,000 x 50,000, 20 classes", ours, theirs, 3.5, x.data)
    peer = predicting(theirs(), x)
    faster("  point predict", predicting(ours(), x), peer, 3, x.data)
    slower("  posterior predictive", predicting(ours(method="posterior"), x), peer, 3)


def posterior():
    x, y = inputs.numbers(100_000)
    model, peer = bnb.fit(x, y, method="posterior"), GaussianNB().fit(x, y)
    slower(
        "uncertainty, 200 draws, 100,000 x 50",
        lambda: model.uncertainty(x),
        lambda: peer.predict_proba(x),
        5,
    )
    slower("loo, against our posterior predictive", lambda: model.loo(x, y), predicting(model, x), 3)
    x, y = inputs.numbers(1_000_000, columns=10, classes=3)
    nuts = partial(bnb.fit, method="nuts")
    slower(
        "NUTS, 1,000,000 x 10, against 1,000 x 10", lambda: nuts(x, y), lambda: nuts(x[:1000], y[:1000]), 2
    )


def calibrated():
    x, y = inputs.numbers(100_000)
    ours, peer = partial(bnb.fit, method="calibrated"), CalibratedClassifierCV(GaussianNB())
    slower(
        "Calibrated fit, 100,000 x 50, CalibratedClassifierCV", lambda: ours(x, y), lambda: peer.fit(x, y), 3
    )
    model, peer = ours(x, y), GaussianNB().fit(x, y)
    slower("  its uncertainty, GaussianNB", lambda: model.uncertainty(x), lambda: peer.predict_proba(x), 6)
    tables = [inputs.numbers(1000 + k, 20, classes=2 + 4 * k) for k in range(3)] + [inputs.mixed(1000)]
    slowest = max(elapsed(partial(ours, *table)) for table in tables)
    line(
        "  1,000 x 20, slowest of four new shapes, seconds",
        spell(slowest),
        "",
        "",
        "",
        verdict(slowest, at_most=1),
    )


def state():
    x, y = inputs.numbers(10_100, columns=20, classes=5)
    start, peer = bnb.fit_state(x[:100], y[:100], num_classes=5), GaussianNB().fit(x[:100], y[:100])
    stream = jax.device_put((x[100:], y[100:]))

    @jax.jit
    def ours(state, stream):
        return jax.lax.scan(lambda s, row: (s.update(*row), s.predictor().log_proba(row[0])), state, stream)

    def theirs():
        for row in range(100, 200):
            peer.predict_proba(x[row : row + 1]), peer.partial_fit(x[row : row + 1], y[row : row + 1])

    times = np.divide(race(lambda: jax.block_until_ready(ours(start, stream)), theirs), [10_000, 100])
    ratio = times[1] / times[0]
    name = "A step of predict and update in a scan, 20 columns"
    line(name, *map(spell, times), "", f"{ratio:.1f} faster", verdict(ratio, at_least=100))


def gpu():
    """The jitted paths on resident float32 data, each checked against the host's float64 first."""
    device = jax.devices()[0]
    if device.platform == "cpu" and "gpu" not in sys.argv:
        print("The jitted paths on a GPU: not measured, as JAX finds none")
        return
    x, y = inputs.numbers(1_000_000)
    model, peer = bnb.fit(x, y, method="posterior"), GaussianNB().fit(x, y)
    rows, labels, key = *jax.device_put((x.astype(np.float32), y)), jax.random.key(0)
    fit = jax.jit(partial(bnb.fit_state, num_classes=10, method="posterior"))
    point, posterior = jax.device_put(bnb.fit(x, y).predictor), fit(rows, labels)
    doubt, expected = jax.jit(bnb.State.uncertainty), model.uncertainty(x[:1000])
    np.testing.assert_allclose(log_proba(point, rows)[:1000], peer.predict_log_proba(x[:1000]), atol=1e-3)
    found = doubt(posterior, key, rows[:100_000])
    for name in ("probability", "lower", "upper"):
        np.testing.assert_allclose(found[name][:1000], expected[name], atol=0.02)

    def evidence(strength):
        family = bnb.Gaussian(loc_strength=strength)
        return bnb.fit_state(rows, labels, num_classes=10, families=family, method="posterior").log_evidence()

    def ready(function, *arguments):
        return lambda: jax.block_until_ready(function(*arguments))

    print(f"On {device.device_kind}, 1,000,000 x 50 in float32")
    faster("  Predictor", ready(log_proba, point, rows), predicting(peer, x), target=200)
    faster("  fit_state", ready(fit, rows, labels), lambda: GaussianNB().fit(x, y))
    sweep = ready(jax.jit(jax.vmap(evidence)), np.geomspace(0.01, 100, 1000))
    slower("  vmap over 1,000 priors, against one fit_state", sweep, ready(fit, rows, labels), None)
    uncertain = ready(doubt, posterior, key, rows[:100_000])
    faster("  uncertainty of 100,000 rows", uncertain, lambda: peer.predict_proba(x[:100_000]))
    # A copy reads and writes each byte once, which shows the bandwidth that the card has.
    scoring, copying = race(ready(log_proba, point, rows), ready(jax.jit(lambda a: a + 1), rows))
    share = (rows.nbytes * (1 + 10 / 50) / scoring) / (2 * rows.nbytes / copying)
    line(
        "  Predictor's share of the memory bandwidth",
        "",
        "",
        "",
        f"{share:.2f}",
        verdict(share, at_least=0.5),
    )


if __name__ == "__main__":
    jobs = {
        job.__name__: job for job in (gaussian, categorical, mixed, text, posterior, calibrated, state, gpu)
    }
    line(
        f"JAX {jax.__version__}, scikit-learn {sklearn.__version__}",
        "bayesnb",
        "peer",
        "read",
        "ratio",
        "target",
    )
    for name in sys.argv[1:] or jobs:
        jobs[name]()
