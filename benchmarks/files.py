"""The command line on files: fit against pandas and scikit-learn, memory against rows, and a cold start.

python -m benchmarks.files [--rows 1000000]
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.naive_bayes import GaussianNB

from bayesnb.cli import app
from benchmarks.timing import line, race, spell, verdict

COLUMNS, CLASSES = 50, 10
BAYESNB = [sys.executable, "-m", "bayesnb"]
# A child's peak starts from its parent's, so a small go-between does the measuring.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""


def write_table(folder, rows):
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=rows)
    columns = {f"x{j}": rng.normal(y / 10).round(6) for j in range(COLUMNS)}
    pyarrow.csv.write_csv(pa.table(columns | {"y": y}), path := str(folder / f"{rows}.csv"))
    return path


def in_this_process(*arguments):
    with contextlib.redirect_stderr(io.StringIO()):
        app(arguments, standalone_mode=False)


def in_a_new_process(*arguments):
    subprocess.run([*BAYESNB, *arguments], check=True, capture_output=True)


def fit_with_peers(path):
    table = pd.read_csv(path)
    GaussianNB().fit(table.drop(columns="y"), table["y"])


def peak_megabytes(*arguments):
    return float(subprocess.check_output([sys.executable, "-c", PEAK, *BAYESNB, *arguments]))


def run(folder, rows):
    tiny, small, large = (write_table(folder, n) for n in (200, rows // 10, rows))
    model = str(folder / "model.bnb")
    fit = ("fit", "--target", "y", "-o", model)
    predict = ("predict", "-o", str(folder / "out.csv"), model)

    ours, theirs = race(partial(in_this_process, *fit, large), partial(fit_with_peers, large))
    line("Against read_csv and GaussianNB, start-up aside", "bayesnb", "peers", "times", "target")
    name, ratio = f"fit, {rows:,} x {COLUMNS} CSV", theirs / ours
    line(name, spell(ours), spell(theirs), f"{ratio:.2f}", verdict(ratio, at_least=1.5))

    line("Peak memory of the process, MB", f"{rows // 10:,}", f"{rows:,}", "ratio", "target")
    for command in (fit, predict, ("check", "--report", str(folder / "check.html"), model)):
        few, many = peak_megabytes(*command, small), peak_megabytes(*command, large)
        line(command[0], f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}", verdict(many / few, at_most=1.1))

    line("In a new process", "time", "target, s")
    for name, command, limit in [
        (f"compare, 200 x {COLUMNS}", ("compare", tiny, "--target", "y"), 1.9),
        ("--help", ("--help",), 0.5),
    ]:
        (seconds,) = race(partial(in_a_new_process, *command))
        line(name, spell(seconds), verdict(seconds, at_most=limit))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), parser.parse_args().rows)
