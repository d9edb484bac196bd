"""The same models from two worker processes on loopback."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import bayesnb as bnb
from tests.model.mixed import FAMILIES, assert_same, mixed_table

TABLE = mixed_table()
OPTIONS = {"method": "posterior", "families": FAMILIES, "sample_weight": "w"}
PARTS = [slice(0), slice(0, 1), slice(1, 9), slice(0), *(slice(n, n + 3) for n in range(9, 36, 3)), slice(0)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health routes, on a free port
        local_directory=tmp_path_factory.mktemp("workers"),
    )
    with cluster, Client(cluster) as client:
        yield client


def partitioned(table, parts, before_reading=lambda number: None):
    """Read on the workers alone. Functions are nested so that they travel by value, not by import."""
    home = os.getpid()

    def read(number):
        assert os.getpid() != home
        before_reading(number)
        return table.iloc[parts[number]]

    return dd.from_map(read, range(len(parts)), meta=table[:0])


def test_two_workers_and_empty_partitions_give_the_one_fit(client):
    frame = partitioned(TABLE, PARTS)
    assert_same(bnb.dask.fit(frame, "y", **OPTIONS), bnb.fit(TABLE, "y", **OPTIONS), TABLE)


def test_a_calibrated_fit_and_its_predictions(client):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 300)
    table = pd.DataFrame({"x": rng.normal(y) ** 3, "c": np.where(rng.random(300) < y / 2, "p", "q"), "y": y})
    frame = partitioned(table, [slice(100), slice(0), slice(100, 300)])
    method = bnb.Calibrated(max_rows=100)
    proba = bnb.dask.predict_proba(bnb.dask.fit(frame, "y", method=method), frame).compute()
    pd.testing.assert_frame_equal(proba, bnb.fit(table, "y", method=method).predict_proba(table), atol=1e-7)


def test_an_error_on_a_worker_reaches_the_caller(client):
    frame = partitioned(TABLE[["real", "y"]].fillna(0).assign(x=[0] * 35 + [np.inf]), PARTS)
    with pytest.raises(ValueError, match=r"(?s)'x' holds inf in row 35.*partition 12"):
        bnb.dask.fit(frame, "y")


def test_a_worker_killed_during_the_fit_loses_and_repeats_no_rows(client, tmp_path):
    def die_once(number):
        """At its third partition, when it has results to lose, one worker kills itself."""
        (tmp_path / f"{os.getpid()}-{number}").touch()
        if len(list(tmp_path.glob(f"{os.getpid()}-*"))) == 3:
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), 9)

    workers = set(client.run(os.getpid).values())
    model = bnb.dask.fit(partitioned(TABLE, PARTS, die_once), "y", **OPTIONS)
    client.wait_for_workers(2, timeout=120)
    assert len(workers - set(client.run(os.getpid).values())) == 1
    assert len(list(tmp_path.glob("*-*"))) > len(PARTS)
    assert_same(model, bnb.fit(TABLE, "y", **OPTIONS), TABLE)
