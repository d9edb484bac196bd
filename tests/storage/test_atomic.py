"""Whatever happens during a save, the file is the old one or the new one."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

import bayesnb as bnb

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX limits, signals and permissions")

OLD, NEW = (bnb.fit(pd.DataFrame({"x": list("pq")}), list(labels)) for labels in ("ab", "cd"))
# The system refuses to write past a size, as on a full disk. Python ignores the signal that goes with
# the refusal; the second save gets it, and so is killed in the middle of a write.
CUT_SHORT = """
import os, resource, signal, sys
import bayesnb as bnb
sys.dont_write_bytecode = True
model = bnb.load("new.bnb")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
try:
    model.save("old.bnb")
except OSError as error:
    print(error.filename, *sorted(os.listdir()), flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
model.save("old.bnb")
"""


def test_a_full_disk_and_a_kill_leave_the_old_file_whole(tmp_path):
    OLD.save(tmp_path / "old.bnb")
    NEW.save(tmp_path / "new.bnb")
    before = (tmp_path / "old.bnb").read_bytes()
    done = subprocess.run([sys.executable, "-c", CUT_SHORT], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["old.bnb", "new.bnb", "old.bnb"], done.stderr
    assert done.returncode == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in tmp_path.glob(".old.bnb.*.part")] == [500]
    assert (tmp_path / "old.bnb").read_bytes() == before


def test_a_save_replaces_the_file_behind_a_link_and_keeps_its_permissions(tmp_path):
    real, link = tmp_path / "real.bnb", tmp_path / "latest.bnb"
    OLD.save(real)
    real.chmod(0o600)
    link.symlink_to(real)
    NEW.save(str(link))
    assert link.is_symlink()
    assert bnb.load(real).classes.tolist() == ["c", "d"]
    assert real.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        NEW.save(pipe)
        (tmp_path / "copy.bnb").write_bytes(reader.read())
    assert pipe.is_fifo()
    assert bnb.load(tmp_path / "copy.bnb").classes.tolist() == ["c", "d"]


def test_an_error_names_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/model\.bnb'"):
        OLD.save(tmp_path / "absent" / "model.bnb")
    with pytest.raises(IsADirectoryError):
        OLD.save(tmp_path)
