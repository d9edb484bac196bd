"""The README's and the manual's Python blocks run, page by page, as a reader would type them."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesnb as bnb
from bayesnb.cli import main
from bayesnb.families.base import NAMED

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if is_on_credit := page.stem == "handover":
        shutil.copy(request.getfixturevalue("shared") / "tables" / "credit-g.csv", tmp_path)
    for name in [name for name, family in NAMED.items() if family.__module__.startswith("tests.")]:
        monkeypatch.delitem(NAMED, name)  # a reader has not defined the tests' families
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's line
        exec(compile(padding + block[1], str(page), "exec"), names)
    plt.close("all")
    for command in re.findall(r"^bayesnb (.*)", text, re.MULTILINE) if is_on_credit else ():
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        assert stop.value.code == 0, command


def test_the_spec_in_the_manual_loads(tmp_path):
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    (tmp_path / "s.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert bnb.load_spec(tmp_path / "s.toml").families["refund",] == bnb.Hurdle(bnb.Exponential())
