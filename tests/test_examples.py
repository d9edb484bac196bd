"""Every example runs as a script, prints its answer, and asserts it."""

import ast
import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_an_example_asserts_its_answer(script, tmp_path, monkeypatch, capsys):
    assert isinstance(ast.parse(script.read_text()).body[-1], ast.Assert)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert "nan" not in capsys.readouterr().out.lower().split()
