"""What exports leave in a target that is no class: codes for no answer, and the name of a row of totals."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.data.labels import Training
from bayesnb.messages import listing, warn

MISSING_CODES = frozenset(
    spell(word)
    for word in ("na", "n/a", "n.a.", "nan", "-nan", "null", "none", "missing")
    for spell in (str.lower, str.upper, str.capitalize)
) | {"-", "--", "\u2013", "\u2014", ".", ".."}
SURVEY_MARK = '{"ImportId":'  # starts each cell of the third header row that Qualtrics writes
_NUMBER_OR_TRUTH = re.compile(r"[-+]?[0-9]+([.,][0-9]*)?|true|false|yes|no", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|mean):?", re.IGNORECASE)


def codes_among(labels: Collection[Any]) -> list[str]:
    """The labels that stand for none. Among words only a dot does: '-' and 'None' are fine names there."""
    codes = [label for label in labels if label in MISSING_CODES]
    others = [str(label) for label in labels if label not in MISSING_CODES] if codes else []
    if len(others) < 2:
        return []
    if all(map(_NUMBER_OR_TRUTH.fullmatch, others)):
        return codes
    are_words = all(any(map(str.isalnum, label)) for label in others)
    return [code for code in codes if are_words and not code.strip(".")]


def names_totals(cell: Any, num_rows: int) -> bool:
    """Whether a last row with this cell, which no other row has, sums the others up."""
    if not isinstance(cell, str):
        return False
    # 'Average' is also a rating, which only many rows would repeat.
    return bool((num_rows > 3 and _TOTAL.fullmatch(cell)) or (num_rows > 20 and _AVERAGE.fullmatch(cell)))


def placeholders_in(training: Training) -> list[Any]:
    """Of a whole table whose classes were not declared."""
    classes, y = training.classes, training.y
    if any(isinstance(label, str) and label.startswith(SURVEY_MARK) for label in classes):
        raise ValueError(
            "The first two rows hold a survey's questions and import codes, which have made text of every "
            "column. Read the file with pandas.read_csv(path, skiprows=[1, 2])."
        )
    is_total = len(y) and y[-1] >= 0 and names_totals(classes[y[-1]], len(y)) and (y == y[-1]).sum() == 1
    return codes_among(classes) + ([classes[y[-1]]] if is_total else [])


def without_placeholders(training: Training) -> Training:
    """With no label in the rows that had a placeholder for one."""
    if not (found := placeholders_in(training)):
        return training
    warn(f"Read {listing(found)} in the target as no label. To keep it as a class, name all in `classes`.")
    kept = np.array([label not in found for label in training.classes])
    place = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
    classes = tuple(label for label in training.classes if label not in found)
    return replace(training, y=place[training.y], classes=classes)
