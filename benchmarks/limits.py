"""Every public call at each stated limit and at a tenth of it, under a cap on memory and time. Linux only.

    python -m benchmarks.limits [--axes rows columns ...] [--methods posterior ...] [--calls fit predict ...]

A line gives the seconds and the rise in peak memory at both sizes, and the ratio of the times.
A call may also refuse at once. One that passes a cap is killed, and the exit status is then 1.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnb as bnb
from benchmarks import inputs
from benchmarks.memory import status

MEGABYTES, SECONDS, NEW_ROWS = 1000, 120, 200


def levels(count):
    rng, y = np.random.default_rng(0), np.arange(2 * count) % 5
    shops = pd.Series(rng.permutation(2 * count) % count).astype(str)
    return pd.DataFrame({"shop": shops, "size": rng.normal(y)}), y, None


def classes(count):
    rng, y = np.random.default_rng(0), np.arange(25_000) % count
    return rng.normal(rng.normal(size=(count, 10))[y]), y, None


# Each limit, and a table that is large along that axis alone, with its families.
AXES = {
    "rows": (5_000_000, lambda size: (*inputs.numbers(size, 10, 3), None)),
    "columns": (50_000, lambda size: (*inputs.numbers(200, size, 3), None)),
    "classes": (5_000, classes),
    "levels": (100_000, levels),
    "words": (1_000_000, lambda size: (*inputs.documents(20_000, size, 5), bnb.Multinomial())),
}


def saved_and_loaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.bnb")
        return bnb.load(Path(folder) / "model.bnb")


# Each takes the model, the training table and its labels, and some new rows.
CALLS = {
    "predict": lambda model, x, y, new: model.predict(x),
    "predict_proba": lambda model, x, y, new: model.predict_proba(new),
    "predict_set": lambda model, x, y, new: model.predict_set(new, calibration=(new, y[:NEW_ROWS])),
    "explain": lambda model, x, y, new: model.explain(new[:10]),
    "uncertainty": lambda model, x, y, new: model.uncertainty(new),
    "uncertainty of one row": lambda model, x, y, new: model.uncertainty(new[:1]),
    "sample_proba": lambda model, x, y, new: model.sample_proba(new[:10]),
    "impute": lambda model, x, y, new: model.impute(new),
    "summary": lambda model, x, y, new: model.summary(),
    "log_evidence": lambda model, x, y, new: model.log_evidence,
    "loo": lambda model, x, y, new: model.loo(x, y),
    "to_arviz": lambda model, x, y, new: model.to_arviz(),
    "sample": lambda model, x, y, new: model.sample(NEW_ROWS),
    "predictive_check": lambda model, x, y, new: model.predictive_check(new, y[:NEW_ROWS]),
    "estimate_class_prior": lambda model, x, y, new: model.estimate_class_prior(new),
    "with_class_prior": lambda model, x, y, new: model.with_class_prior("uniform"),
    "update": lambda model, x, y, new: model.update(new, y[:NEW_ROWS]),
    "merge": lambda model, x, y, new: bnb.merge([model, model]),
    "save and load": lambda model, x, y, new: saved_and_loaded(model),
    "predictor": lambda model, x, y, new: np.asarray(model.predictor.log_proba(model.encode(new))),
    "state": lambda model, x, y, new: model.with_state(model.state.update(model.encode(new), y[:NEW_ROWS])),
    "dependence": lambda model, x, y, new: bnb.dependence(x, y),
}


def work(axis, size, method, names, pipe):
    """Fit, then make each call. It reports the resident memory before a call, and the result after."""
    warnings.simplefilter("ignore")
    x, y, families = AXES[axis][1](size)
    bnb.fit(*inputs.numbers(200), method=method).predict(inputs.numbers(200)[0])  # loads the libraries
    model, calls = None, {"fit": lambda *_: bnb.fit(x, y, method=method, families=families)} | CALLS
    for name in names:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before, start, note = status("VmRSS"), time.perf_counter(), ""
        pipe.send(before)
        try:
            result = calls[name](model, x, y, x[:NEW_ROWS])
        except (ValueError, TypeError) as error:
            result, note = None, f"refused: {error}"
        pipe.send((time.perf_counter() - start, status("VmHWM") - before, note))
        model, result = result if name == "fit" else model, None


def watch(process, pipe):
    """The next call's seconds, megabytes and note."""
    before, start = pipe.recv(), time.perf_counter()
    while not pipe.poll(0.05):
        resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        seconds, used = time.perf_counter() - start, int(resident[1]) * 1024 / 1e6 - before if resident else 0
        if seconds > SECONDS or used > 2 * MEGABYTES:
            process.kill()
            return seconds, used, "KILLED"
    seconds, used, note = pipe.recv()
    return seconds, used, "OVER THE CAP" if used > MEGABYTES else note


def measure(axis, size, method, names):
    """After a kill, a new process fits again and goes on."""
    results, context = {}, multiprocessing.get_context("spawn")
    while (left := [name for name in names if name not in results]) and not results.get("fit", [0, 0, ""])[2]:
        order, (ours, theirs) = list(dict.fromkeys(["fit", *left])), context.Pipe()
        process = context.Process(target=work, args=(axis, size, method, order, theirs))
        process.start()
        theirs.close()
        for name in order:
            results[name] = watch(process, ours)
            if results[name][2] == "KILLED" or results["fit"][2]:
                break
        process.kill()
        process.join()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--axes", nargs="+", choices=AXES, default=list(AXES))
    parser.add_argument("--methods", nargs="+", default=["point", "posterior", "calibrated", "stacked"])
    parser.add_argument("--calls", nargs="+", choices=["fit", *CALLS], default=["fit", *CALLS])
    options, failed = parser.parse_args(), False
    for axis in options.axes:
        for method in options.methods:
            limit = AXES[axis][0]
            print(f"\n{method}, {limit // 10:,} and {limit:,} {axis}", flush=True)
            tenth, whole = (measure(axis, size, method, options.calls) for size in (limit // 10, limit))
            for name in (name for name in whole if name in tenth):
                figures = (f"{own[name][0]:7.2f} s {own[name][1]:5.0f} MB" for own in (tenth, whole))
                note = whole[name][2] or tenth[name][2]
                print(
                    f"  {name:23}", *figures, f"{whole[name][0] / tenth[name][0]:6.1f}", note[:60], flush=True
                )
                failed |= note.isupper()
    sys.exit(failed)


if __name__ == "__main__":
    main()
