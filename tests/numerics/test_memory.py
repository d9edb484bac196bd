import psutil
import pytest

from bayesnb.numerics import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="cgroups are Linux's")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 5000, "other/memory.max": 10}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5000}),
    ],
    ids=["a container", "a batch job", "version 1"],
)
def test_a_cgroup_limits_the_memory(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.memory_limit() == 5000


def test_an_rlimit_limits_the_memory(monkeypatch):
    limits = {psutil.RLIMIT_AS: (7000, -1), psutil.RLIMIT_DATA: (-1, -1)}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: limits[kind])
    assert memory.memory_limit() == 7000
