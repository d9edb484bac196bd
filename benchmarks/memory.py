"""Peak resident memory beyond the input, each job in a process of its own. Linux only.

python -m benchmarks.memory
"""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from sklearn.naive_bayes import GaussianNB, MultinomialNB

import bayesnb as bnb
from benchmarks import inputs
from benchmarks.timing import line, verdict

MB = 1e6


def status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / MB


def growth(job, arguments):
    """How far the job raises the peak. A small fit first loads the libraries, which are no part of it."""
    x, y = inputs.numbers(200)
    bnb.fit(x, y).predict(x)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = status("VmRSS")
    job(*arguments)
    return status("VmHWM") - before


def megabytes(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(growth, job, arguments).result()


def ours(x, y, **options):
    bnb.fit(x, y, **options).predict_log_proba(x)


def theirs(estimator, x, y):
    estimator.fit(x, y).predict_log_proba(x)


def uncertainty(x, y):
    bnb.fit(x, y, method="posterior").uncertainty(x, draws=200)


def stream(batches):
    model = bnb.fit(*inputs.numbers(50_000))
    for _ in range(batches - 1):
        model = model.update(*inputs.numbers(50_000))


def show(name, used, peer=None, limit=None):
    line(name, f"{used:.0f}", "" if peer is None else f"{peer:.0f}", verdict(used, at_most=limit))


def main():
    line("Peak MB beyond the input", "bayesnb", "peer", "target")
    x, y = inputs.numbers(1_000_000)
    limit = 500 + round(len(x) * 10 * 8 / MB)  # 500 MB and the output
    peer = megabytes(theirs, GaussianNB(), x, y)
    show("Gaussian fit and predict, 1,000,000 x 50", megabytes(ours, x, y), peer, limit)
    show("  posterior", megabytes(partial(ours, method="posterior"), x, y), limit=limit)
    show("  calibrated fit", megabytes(partial(bnb.fit, method="calibrated"), x, y), limit=1000)
    show("uncertainty, 200 draws, 100,000 x 50", megabytes(uncertainty, x[:100_000], y[:100_000]), limit=1000)
    x, y = inputs.documents()
    size = round((x.data.nbytes + x.indices.nbytes + x.indptr.nbytes) / MB)
    counting, peer = partial(ours, families=bnb.Multinomial()), megabytes(theirs, MultinomialNB(), x, y)
    show(f"Multinomial fit and predict, {size} MB of counts", megabytes(counting, x, y), peer, 2 * size)
    show("  posterior", megabytes(partial(counting, method="posterior"), x, y), limit=2 * size)
    for batches in (10, 100):
        show(f"update, {batches} batches of 50,000 x 50", megabytes(stream, batches))


if __name__ == "__main__":
    main()
