"""How time grows with ten times the rows, columns or classes, and what a first call costs.

python -m benchmarks.scaling
"""

from functools import partial

import jax
import numpy as np
import pandas as pd

import bayesnb as bnb
from benchmarks import inputs
from benchmarks.timing import elapsed, line, race, spell, verdict

BASE = {"rows": 100_000, "columns": 50, "classes": 10}
KINDS = {
    "Gaussian": (inputs.numbers, {}),
    "Gaussian posterior": (inputs.numbers, {"method": "posterior"}),
    "categorical": (inputs.codes, {"families": bnb.Categorical()}),
}


def jobs(kind, **size):
    make, options = KINDS[kind]
    x, y = make(**BASE | size)
    fit = partial(bnb.fit, x, y, **options)
    return fit, partial(fit().predict_log_proba, x)


def growth(kind):
    for axis, size in BASE.items():
        times = race(*jobs(kind), *jobs(kind, **{axis: 10 * size}))
        for name, small, large in zip(("fit", "predict"), times[:2], times[2:], strict=True):
            ratio = large / small
            line(
                f"{kind} {name}, {axis}",
                spell(small),
                spell(large),
                f"{ratio:.1f}",
                verdict(ratio, at_most=12),
            )


def first_calls():
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.append(event) if event.endswith("backend_compile_duration") else None
    )
    x, y = inputs.numbers(150)
    first = elapsed(partial(bnb.fit(x, y, method="posterior").predict_proba, x))
    line(
        "First prediction of 150 x 50; compiles",
        spell(first),
        "",
        f"{len(compiles)}",
        verdict(len(compiles), at_most=0),
    )
    batches = [pd.DataFrame({"shop": [f"shop {k}", "first"] * 500, "y": [0, 1] * 500}) for k in range(40)]
    model = bnb.fit(batches[0], "y")
    for batch in batches:
        model = model.update(batch, "y")
        model.predict(batch)
    line(
        "40 batches with a new level each; compiles",
        "",
        "",
        f"{len(compiles)}",
        verdict(len(compiles), at_most=5),
    )

    def first_prediction(sizes):
        rng = np.random.default_rng(0)
        table = pd.DataFrame({j: rng.permutation(1000) % size for j, size in enumerate(sizes)}).astype(str)
        return elapsed(partial(bnb.fit(table, np.arange(1000) % 3).predict_proba, table))

    equal, unequal = (min(first_prediction(own) for _ in range(3)) for own in ([100] * 200, range(2, 202)))
    name = "First prediction, 200 columns of equal and unequal sizes"
    line(name, spell(equal), spell(unequal), f"{unequal / equal:.1f}", verdict(unequal / equal, at_most=2))


if __name__ == "__main__":
    line("From 100,000 x 50 with 10 classes", "base", "ten times", "ratio", "target")
    for kind in KINDS:
        growth(kind)
    first_calls()
