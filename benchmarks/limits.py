"""Every public call at each stated limit and at a tenth of it, under a cap on memory and time. Linux only.

    python -m benchmarks.limits [--axes rows columns ...] [--methods posterior ...] [--calls fit predict ...]

A line gives the seconds and the rise in peak memory at both sizes, and the ratio of the times.
A call may also refuse at once. One that passes a cap is killed, and the exit status is then 1.
"""

import argparse
import ctypes
import io
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.model_selection import ShuffleSplit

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


def strata(count):
    x, y = inputs.numbers(100 * count, 20, 2)
    site = np.random.default_rng(0).integers(count, size=len(y))
    return pd.DataFrame(x + np.sin(site)[:, None]).assign(site=site), y, None


# Each limit, and a table that is large along that axis alone, with its families.
AXES = {
    "rows": (5_000_000, lambda size: (*inputs.numbers(size, 10, 3), None)),
    "columns": (50_000, lambda size: (*inputs.numbers(200, size, 3), None)),
    "classes": (5_000, classes),
    "levels": (100_000, levels),
    "strata": (10_000, strata),
    "words": (1_000_000, lambda size: (*inputs.documents(20_000, size, 5), bnb.Multinomial())),
}


def saved_and_loaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.bnb", least_rows=3)
        return bnb.load(Path(folder) / "model.bnb")


@dataclass
class Job:
    x: Any
    y: np.ndarray
    families: Any
    method: str
    many: slice  # the new rows, for a call whose result has a few numbers for each
    strata: str | None
    model: Any = None

    def fit(self):
        self.model = bnb.fit(self.x, self.y, method=self.method, families=self.families, strata=self.strata)

    def rows(self, some=slice(NEW_ROWS)):
        return self.x[some], self.y[some]

    @property
    def new(self):
        return self.x[self.many]

    @property
    def with_gaps(self):
        rows = self.rows()[0]
        if scipy.sparse.issparse(rows):
            return rows
        return pd.DataFrame(rows).mask(np.random.default_rng(0).random(rows.shape) < 0.5)

    @property
    def first_column(self):
        return next(iter(self.model.schema))

    def plot(self, function, *arguments):
        function(*arguments, ax=Figure().subplots()).figure.savefig(io.BytesIO())

    def evaluate(self, function, **options):
        fold = ShuffleSplit(1, test_size=0.2, random_state=0)  # one of the default five
        options |= {"families": self.families, "strata": self.strata}
        return function(self.x, self.y, methods=[self.method], folds=fold, **options)


CALLS = {
    "fit": Job.fit,
    "predict": lambda job: job.model.predict(job.x),
    "predict_proba": lambda job: job.model.predict_proba(job.new),
    "predict_set": lambda job: job.model.predict_set(job.new, calibration=job.rows()),
    "explain": lambda job: job.model.explain(job.x[:10]),
    "uncertainty": lambda job: job.model.uncertainty(job.new),
    "uncertainty of one row": lambda job: job.model.uncertainty(job.x[:1]),
    "predict_counts": lambda job: job.model.predict_counts(job.new),
    "sample_proba": lambda job: job.model.sample_proba(job.x[:10]),
    "impute": lambda job: job.model.impute(job.new),
    "importance": lambda job: job.model.importance(job.new, job.y[job.many]),
    "value_of_information": lambda job: job.model.value_of_information(job.with_gaps),
    "scorecard": lambda job: job.model.scorecard(),
    "to_sql": lambda job: job.model.to_sql("rows"),
    "drift": lambda job: job.model.drift(job.x),
    "summary": lambda job: job.model.summary(),
    "pooling": lambda job: (job.model.pooling(), job.model.pooling(job.first_column)),
    "log_evidence": lambda job: job.model.log_evidence,
    "loo": lambda job: job.model.loo(job.x, job.y),
    "to_arviz": lambda job: job.model.to_arviz(),
    "sample": lambda job: job.model.sample(job.many.stop),
    "predictive_check": lambda job: job.model.predictive_check(*job.rows()),
    "estimate_class_prior": lambda job: job.model.estimate_class_prior(job.new),
    "with_class_prior": lambda job: job.model.with_class_prior("uniform"),
    "update": lambda job: job.model.update(*job.rows(job.many)),
    "merge": lambda job: bnb.merge([job.model, job.model]),
    "save and load": lambda job: saved_and_loaded(job.model),
    "predictor": lambda job: np.asarray(job.model.predictor.log_proba(job.model.encode(job.rows()[0]))),
    "state": lambda job: job.model.with_state(
        job.model.state.update(job.model.encode(job.rows()[0]), job.rows()[1])
    ),
    "dependence": lambda job: bnb.dependence(job.x, job.y),
    "compare": lambda job: job.evaluate(bnb.compare),
    "held_out_predictions": lambda job: job.evaluate(bnb.held_out_predictions),
    "learning_curve": lambda job: job.evaluate(bnb.learning_curve, sizes=[0.5]),
    "prior_sensitivity": lambda job: job.evaluate(bnb.prior_sensitivity, strengths=[10]),
    "plots.density": lambda job: job.plot(bnb.plots.density, job.model, job.x, job.y, job.first_column),
    "plots.parameters": lambda job: job.plot(bnb.plots.parameters, job.model, job.first_column),
    "plots.pooling": lambda job: job.plot(bnb.plots.pooling, job.model, job.first_column),
    "plots.evidence": lambda job: job.plot(bnb.plots.evidence, job.model, job.x[:1]),
    "plots.predictions": lambda job: job.plot(bnb.plots.predictions, job.model, job.new),
    "plots.importance": lambda job: job.plot(bnb.plots.importance, job.model.importance(job.new)),
    "plots.drift": lambda job: job.plot(bnb.plots.drift, job.model.drift(job.new)),
    "plots of probabilities": lambda job: [
        job.plot(plot, job.model.predict_proba(job.new), job.y[job.many])
        for plot in (bnb.plots.roc, bnb.plots.precision_recall, bnb.plots.reliability, bnb.plots.referral)
    ],
}


def work(axis, size, method, names, pipe):
    """Make each call. It reports the resident memory before a call, and the result after."""
    warnings.simplefilter("ignore")
    many = slice(size // 10 if axis == "rows" else NEW_ROWS)
    job = Job(*AXES[axis][1](size), method, many, "site" if axis == "strata" else None)
    bnb.fit(*inputs.numbers(200), method=method).predict(inputs.numbers(200)[0])  # loads the libraries
    for name in names:
        ctypes.CDLL(None).malloc_trim(0)  # or memory that an earlier call freed would hide this one's
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        before, start, note = status("VmRSS"), time.perf_counter(), ""
        pipe.send(before)
        try:
            CALLS[name](job)
        except (ValueError, TypeError) as error:
            note = f"refused: {error}"
        except MemoryError:
            note = "OUT OF MEMORY"
        pipe.send((time.perf_counter() - start, status("VmHWM") - before, note))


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
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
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
