import re
from pathlib import Path

import bayesnb as bnb


def test_the_reference_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(bnb.__all__) <= set(re.findall(r"^::: bayesnb\.(\w+)$", page, re.MULTILINE))
