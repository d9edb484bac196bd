"""Users' text is drawn as typed, on a figure of the plot's own."""

import io
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest
from matplotlib import font_manager

import bayesnb as bnb
from bayesnb import plots

MATH, HIDDEN, BROKEN, LEVEL = "$x$", "_hidden", r"$\nonsense{$", "<b> $1 to $2"
METHODS = {MATH: "posterior", HIDDEN: "zero_r"}
PLOTS = {
    "numbers": lambda s: plots.density(s.model, s.table, "kind", BROKEN),
    "levels": lambda s: plots.density(s.model, s.table, "kind", "colour"),
    "parameters": lambda s: plots.parameters(s.model, BROKEN),
    "predictions": lambda s: plots.predictions(s.model, s.table[::4].rename(index={100: LEVEL})),
    "evidence": lambda s: plots.evidence(s.model, s.table[s.table.colour == LEVEL][:1]),
    "comparison": lambda s: plots.comparison(bnb.compare(s.table, "kind", methods=METHODS, folds=1)),
    "curve": lambda s: plots.learning_curve(bnb.learning_curve(s.table, "kind", sizes=[30], methods=METHODS)),
    "reliability": lambda s: plots.reliability(s.proba, s.table.kind),
    "referral": lambda s: plots.referral(s.proba, s.table.kind),
}
FURTHER = {
    "numbers": [BROKEN],
    "levels": [LEVEL],
    "parameters": [BROKEN],
    "predictions": [LEVEL],
    "evidence": [BROKEN, LEVEL],
}


@pytest.fixture(scope="module")
def odd(birds):
    table = birds.replace({"kite": MATH, "owl": HIDDEN, "grey": LEVEL}).rename(columns={"wing": BROKEN})
    model = bnb.fit(table, "kind", method="posterior", families={"eggs": bnb.Poisson()})
    return SimpleNamespace(table=table, model=model, proba=dict.fromkeys(METHODS, model.predict_proba(table)))


@pytest.mark.parametrize("name", PLOTS)
def test_text_is_drawn_as_typed(odd, name):
    figure, out = PLOTS[name](odd).figure, io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(out, format="svg")
    plt.close(figure)
    drawn = "\n".join(
        node.text or "" for node in ElementTree.fromstring(out.getvalue()).iterfind(".//{*}text")
    )
    assert [text for text in [MATH, HIDDEN, *FURTHER.get(name, [])] if text not in drawn] == []


def test_a_long_label_is_cut_and_japanese_finds_a_font(birds, ax):
    if "Noto Sans CJK JP" not in font_manager.get_font_names():
        pytest.skip("the font Noto Sans CJK is absent")
    table = birds.replace({"kite": "とび\n" * 50})
    plots.density(bnb.fit(table, "kind"), table, "kind", "wing", ax=ax)
    ax.figure.savefig(io.BytesIO())  # a missing glyph would warn
    assert ax.get_legend().get_texts()[1].get_text() == "とび " * 7 + "とび…"
