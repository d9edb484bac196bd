"""How many threads work on the chunks."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from scipy import linalg
from threadpoolctl import threadpool_limits

import bayesnb as bnb
from bayesnb.numerics import chunks


def workers(count=12):
    return set(chunks.map_chunks(lambda _: time.sleep(0.005) or threading.get_ident(), range(count)))


@pytest.fixture
def four_cores(monkeypatch):
    blas = chunks._blas()
    if not blas.lib_controllers:
        pytest.skip("threadpoolctl does not know this BLAS")
    monkeypatch.setattr(chunks, "_cores", lambda: 4)
    with blas.limit(limits=4):
        yield


@pytest.mark.parametrize("limit", [1, 3])
def test_threadpoolctl_sets_the_number(limit, four_cores):
    with threadpool_limits(limit):
        assert len(workers()) == limit


def test_blas_has_one_thread_in_a_chunk_and_gets_its_own_back(four_cores):
    inside = chunks.map_chunks(lambda _: {c.num_threads for c in chunks._blas().lib_controllers}, "ab")
    assert list(inside) == [{1}, {1}]
    assert chunks.num_threads() == 4


def test_a_fit_factorises_on_one_thread_and_gives_blas_its_own_back(four_cores, monkeypatch):
    cholesky, threads = linalg.cholesky, set()

    def watched(*arguments, **options):
        threads.update(blas.num_threads for blas in chunks._blas().lib_controllers)
        return cholesky(*arguments, **options)

    monkeypatch.setattr(linalg, "cholesky", watched)
    y = np.arange(200) % 2
    bnb.fit(np.random.default_rng(0).normal(y[:, None], size=(200, 3)), y, method="stacked")
    assert threads == {1}
    assert chunks.num_threads() == 4


def test_work_inside_a_chunk_starts_no_second_pool(four_cores):
    assert [len(inner) for inner in chunks.map_chunks(lambda _: workers(3), range(4))] == [1] * 4


def test_an_error_frees_the_pool(four_cores):
    with pytest.raises(ZeroDivisionError):
        list(chunks.map_chunks(lambda k: 1 / k, range(4)))
    assert len(workers()) == 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_cpu_affinity_limits_the_number():
    code = (
        "import os, numpy; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from bayesnb.numerics.chunks import num_threads; print(num_threads())"
    )
    free = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert subprocess.check_output([sys.executable, "-c", code], env=free, text=True) == "1\n"
