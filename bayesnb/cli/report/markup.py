"""HTML in which every string is text, unless it was made here."""

import html
import io
import re
import threading
import warnings
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the browser's fonts
    "svg.hashsalt": "bayesnb",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_WIDTH = 4.8  # inches, unless the labels would take more than half
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    """A string that is HTML already."""


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    """An element. A child is text, markup, or a list of either; `class_` is the attribute `class`."""
    spelled = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Markup(f"<{name}{spelled}>{_inner(list(children))}</{name}>")


def _inner(child: Any) -> str:
    if isinstance(child, list):
        return "".join(map(_inner, child))
    return child if isinstance(child, Markup) else html.escape(str(child))


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]], **attributes: Any) -> Markup:
    """A table whose first column names its rows. A cell that is markup must be a whole `td`."""
    head = tag("tr", [tag("th", title, scope="col") for title in header])
    body = [
        tag("tr", tag("th", name, scope="row"), [c if isinstance(c, Markup) else tag("td", c) for c in cells])
        for name, *cells in rows
    ]
    return tag("div", tag("table", tag("thead", head), tag("tbody", body), **attributes), class_="scroll")


_STYLING = threading.Lock()  # the style and the warnings' filters are the whole process's


def plot(draw: Callable[..., Any], description: str, height: float = 3.0) -> Markup:
    """What `draw(ax=...)` draws, as inline SVG."""
    out = io.StringIO()
    with _STYLING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((_WIDTH, height), layout="constrained")
        draw(ax=(ax := figure.subplots()))
        # How wide a label is depends on the fonts at hand, so it is measured.
        labels = (ax.get_tightbbox(for_layout_only=True) or ax.bbox).width - ax.bbox.width
        figure.set_figwidth(max(_WIDTH, labels / figure.dpi + _WIDTH / 2))
        figure.savefig(out, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    # The prologue belongs to a file, and the groups' ids would repeat from plot to plot.
    svg = re.sub(r'<g id="[^"]*"', "<g", out.getvalue().partition("<svg")[2])
    return Markup(f'<svg role="img" aria-label="{html.escape(description)}"{svg}')


def page(title: str, *body: Any) -> str:
    style = Markup(resources.files(__package__).joinpath("style.css").read_text("utf-8"))
    meta = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    )
    head = tag("head", meta, tag("title", title), tag("style", style))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', tag('main', *body)), lang='en')}\n"
