"""How many threads work on the chunks, and calls from the caller's own threads."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import linalg
from threadpoolctl import threadpool_limits

import bayesnb as bnb
from bayesnb import messages
from bayesnb.numerics import chunks
from bayesnb.numerics.locking import numpyro_alone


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


class Dawdling(bnb.Family):
    """It lets other threads run in the middle of its sites and of its likelihood."""

    def sample_parameters(self, num_classes, num_columns):
        time.sleep(0.003)
        return {"loc": numpyro.sample("loc", dist.Normal(0, 9).expand((num_classes, num_columns)).to_event())}

    def likelihood(self, parameters):
        time.sleep(0.003)
        return dist.Normal(parameters["loc"], 1)


def test_fits_and_loaded_models_in_threads_are_each_as_alone(tmp_path):
    y = np.arange(40) % 2
    x = np.random.default_rng(0).normal(y[:, None], size=(40, 1))
    bnb.fit(x, y, families=bnb.StudentT()).save(tmp_path / "model.bnb")
    calls = [
        lambda: bnb.fit(x, y, families=Dawdling()).predict_proba(x),
        lambda: bnb.fit(x, y, families=bnb.StudentT()).predict_proba(x),
        lambda: bnb.load(tmp_path / "model.bnb").predict_proba(x),
        lambda: bnb.load(tmp_path / "model.bnb").sample(5),
    ]
    alone = [call() for call in calls]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda call: call(), calls * 3))
    for found, expected in zip(together, alone * 3, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    with pytest.raises(ValueError, match="invalid scale"):  # NumPyro's validation is still on
        dist.Normal(0, -1)


def test_a_caller_that_holds_numpyro_starts_no_workers_that_would_wait_for_it(four_cores):
    with numpyro_alone():
        assert workers() == {threading.get_ident()}


def test_held_warnings_are_those_of_the_caller_and_its_chunks_alone(four_cores):
    with pytest.warns(bnb.BayesNBWarning, match="another's"), messages.held_warnings() as held:
        chunks.each_chunk(messages.warn, "ab")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(messages.warn, "another's")
    assert sorted(held) == ["a", "b"]
