"""How time grows with ten times the rows, columns or classes, and whether compiling grows with rows.

python -m benchmarks.scaling
"""

from functools import partial

import jax

import bayesnb as bnb
from benchmarks import inputs
from benchmarks.timing import line, race, spell, verdict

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


def compiling():
    spent = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: spent.append(seconds) if event.startswith("/jax/core/compile/") else None
    )

    def first_call(rows):
        jax.clear_caches()
        spent.clear()
        jobs("Gaussian", rows=rows)[1]()
        return sum(spent)

    small, large = (min(first_call(rows) for _ in range(3)) for rows in (BASE["rows"], 10 * BASE["rows"]))
    line(
        "compiling a first fit and predict, rows", spell(small), spell(large), f"{large / small:.1f}", "flat"
    )


if __name__ == "__main__":
    line("From 100,000 x 50 with 10 classes", "base", "ten times", "ratio", "target")
    for kind in KINDS:
        growth(kind)
    compiling()
