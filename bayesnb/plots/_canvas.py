"""Axes, and users' text on them: `$x$` is not mathematics here, and `_hidden` is not hidden."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from rich.cells import cell_len, set_cell_size

from bayesnb.messages import listing, quote

LONGEST_LABEL = 40  # a Chinese, Japanese or Korean letter counts twice
GREY = "0.45"
# Matplotlib's own font has no Chinese, Japanese or Korean. Linux, macOS and Windows each have some of these.
_CJK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic")


def axes(ax: Axes | None, rows: float | None = None) -> Axes:
    """The axes given, or new ones, tall enough for `rows` labelled rows."""
    if ax is None:
        import matplotlib.pyplot as plt

        height = 4.0 if rows is None else 1.5 + 0.26 * rows
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def spell(value: Any) -> str:
    """A label on one line, and short enough to leave room for the plot."""
    text = "".join(letter if letter >= " " else " " for letter in str(value))
    return text if cell_len(text) <= LONGEST_LABEL else set_cell_size(text, LONGEST_LABEL - 1).rstrip() + "…"


def as_typed() -> dict[str, Any]:
    """The properties for any text that a user wrote."""
    installed = set(font_manager.get_font_names())
    fonts = [*mpl.rcParams["font.family"], *(name for name in _CJK_FONTS if name in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": fonts}


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows 0, 1, ..., from the top down."""
    ax.set_yticks(range(len(labels)), labels, **as_typed())
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(ax: Axes, entries: Iterable[tuple[Any, Any]], title: str | None = None, loc: Any = "best") -> None:
    """A legend of (label, artist). Matplotlib would drop some labels, so they are filled in afterwards."""
    labels, artists = zip(*entries, strict=True)
    box = ax.legend(
        artists, ["label"] * len(labels), loc=loc, title=title, fontsize="small", title_fontsize="small"
    )
    if len(labels) > 5 and max(cell_len(spell(label)) for label in labels) <= 25:
        box.set(loc="upper left", bbox_to_anchor=(1, 1))  # inside, it would cover the plot
    box.get_frame().set(linewidth=0)
    box.get_title().set(**as_typed())
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=spell(label), **as_typed())


def one_of(name: str, value: Any, choices: Iterable[Any]) -> int:
    """The position of an option's value among its choices."""
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"{name} is {quote(value)}, which is not one of {listing(choices, 10)}. Choose one.")
    return choices.index(value)
