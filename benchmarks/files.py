"""The command line on files: fit against pandas and scikit-learn, memory against rows, and a cold start.

python benchmarks/files.py [--rows 1000000]
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.naive_bayes import GaussianNB

from bayesnb.cli import main

COLUMNS, CLASSES = 50, 10
BAYESNB = [sys.executable, "-m", "bayesnb"]
# A child's peak starts from its parent's, so a small go-between does the measuring.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def write_table(path, rows):
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=rows)
    columns = {f"x{j}": rng.normal(y / 10).round(6) for j in range(COLUMNS)}
    pyarrow.csv.write_csv(pa.table(columns | {"y": y}), path)
    return path


def best_time(job, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def fit_with_bayesnb(path, model):
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        try:
            main(["fit", str(path), "--target", "y", "-o", str(model)])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(messages.getvalue()) from None


def fit_with_peers(path):
    table = pd.read_csv(path)
    GaussianNB().fit(table.drop(columns="y"), table["y"])


def cold_time(*arguments):
    return best_time(lambda: subprocess.run([*BAYESNB, *arguments], check=True, capture_output=True))


def peak_megabytes(*arguments):
    return float(subprocess.check_output([sys.executable, "-c", PEAK, *BAYESNB, *arguments]))


def run(folder, rows):
    tiny, small, large = (write_table(folder / f"{n}.csv", n) for n in (200, rows // 10, rows))
    model = folder / "model.bnb"

    ours, theirs = best_time(lambda: fit_with_bayesnb(large, model)), best_time(lambda: fit_with_peers(large))
    print(
        f"fit, {rows:,} x {COLUMNS} CSV: {ours:.2f} s; read_csv and GaussianNB: {theirs:.2f} s; "
        f"{theirs / ours:.2f} times as fast (target: 1)"
    )
    jobs = {
        "fit": lambda path: ("fit", path, "--target", "y", "-o", model),
        "predict": lambda path: ("predict", model, path, "-o", folder / "out.csv"),
    }
    for name, job in jobs.items():
        few, many = peak_megabytes(*job(small)), peak_megabytes(*job(large))
        print(
            f"{name}, peak memory: {few:.0f} MB at {rows // 10:,} rows, {many:.0f} MB at {rows:,}; "
            f"ratio {many / few:.2f} (target: flat)"
        )
    print(f"compare, 200 rows, cold: {cold_time('compare', tiny, '--target', 'y'):.2f} s (target: under 5)")
    print(f"--help, cold: {cold_time('--help'):.2f} s (target: under 0.5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), parser.parse_args().rows)
