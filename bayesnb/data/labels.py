"""The target and the weights, read and checked."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesnb.data.spellings import match_levels
from bayesnb.data.table import Table
from bayesnb.families.levels.categorical import as_labels
from bayesnb.messages import listing, quote, warn
from bayesnb.numerics.functions import is_traced
from bayesnb.terms.rows import Rows

MISSING_CODES = frozenset(
    spell(word)
    for word in ("na", "n/a", "n.a.", "nan", "-nan", "null", "none", "missing")
    for spell in (str.lower, str.upper, str.capitalize)
) | {"-", "--", "\u2013", "\u2014", ".", ".."}
SURVEY_MARK = '{"ImportId":'  # starts each cell of the third header row that Qualtrics writes
_NUMBER_OR_TRUTH = re.compile(r"[-+]?[0-9]+([.,][0-9]*)?|true|false|yes|no", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_AVERAGE = re.compile(r"(average|mean):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Training:
    """A table less its target and weights, and less any rows that count for nothing."""

    table: Table
    y: np.ndarray  # positions in `classes`; -1 for no label
    weight: np.ndarray | None
    classes: tuple[Any, ...]
    target: Any  # its name, or None
    set_aside: tuple[Any, ...]  # the names of the target and weight columns

    def keep(self, rows: np.ndarray) -> Self:
        if rows.all():
            return self
        weight = None if self.weight is None else self.weight[rows]
        return replace(self, table=self.table.keep(np.flatnonzero(rows)), y=self.y[rows], weight=weight)

    def labelled(self) -> Self:
        """Without the rows that have no label, and with a warning that counts them."""
        warn_of_unlabelled(len(self.y) - self.num_labelled, len(self.y))
        return self.keep(self.y >= 0)

    @property
    def num_labelled(self) -> int:
        return int(np.count_nonzero(self.y >= 0))

    def rows(self, cells: Any) -> Rows:
        return Rows(cells, self.y, self.weight, len(self.classes))

    def seen(self) -> list[Any]:
        """The classes that some row has."""
        head = np.bincount(self.y[:4096] + 1, minlength=len(self.classes) + 1)[1:]  # mostly, it has them all
        return [self.classes[c] for c in np.flatnonzero(head if head.all() else np.bincount(self.y + 1)[1:])]

    def among(self, classes: Sequence[Any], remedy: str) -> Self:
        """With `y` as positions in these classes, which must include all labels that occur."""
        place = match_levels(self.classes, classes)
        unknown = set(compress(self.classes, place < 0))
        if unknown and (others := [label for label in self.seen() if label in unknown]):
            raise ValueError(
                f"The labels {listing(others)} are not among the classes {listing(classes)}. {remedy}"
            )
        y = self.y if np.array_equal(place, np.arange(len(place))) else np.append(place, -1)[self.y]
        return replace(self, y=y.astype(np.intp, copy=False), classes=tuple(classes))


def is_ordered(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def in_order(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Sorted; by type name and `repr` where they do not compare."""
    labels = list(labels)
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(sorted(labels, key=lambda label: (type(label).__name__, repr(label))))


def union(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """All labels of both: sorted if both are, and otherwise in the order that was declared."""
    extra = tuple(compress(second, positions_of(second, first) < 0))
    if not extra or len(first) + len(extra) == len(second):
        return second if extra else first
    are_sorted = in_order(first) == first and in_order(second) == second
    return in_order(first + extra) if are_sorted else first + extra


def positions_of(labels: Iterable[Any], among: Collection[Any]) -> np.ndarray:
    """Where each label is, or -1. Labels match as in a dict, so 1 is 1.0 but not "1"."""
    place = dict(zip(among, range(len(among)), strict=True))
    return np.array([place.get(label, -1) for label in labels], np.intp)


def as_index(labels: Iterable[Any], name: Any = None) -> pd.Index:
    labels = list(labels)
    mixed = len(set(map(type, labels))) > 1
    return pd.Index(labels, object if mixed else None, name=name, tupleize_cols=False)


def factorize(values: pd.Series, name: Any) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Codes, with -1 for missing, and the values that they stand for: a categorical's own, or those seen."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy(), tuple(values.cat.categories.tolist())
    if values.dtype == np.int64 and len(values) > 2**15:  # which may be their own codes: 0, 1, 2, ...
        array, count = values.to_numpy(), values.iloc[:4096].nunique()
        if array.view(np.uint64).max() == count - 1:  # unsigned, a negative one is huge
            return array, tuple(range(count))
    try:
        codes, uniques = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {quote(name)} holds values such as lists ({error}). Turn them into text."
        ) from None
    plain = (value.item() if isinstance(value, np.generic) else value for value in uniques.tolist())
    return codes, tuple(plain)


def refuse_tracers(*arguments: Any) -> None:
    if is_traced(arguments):
        raise TypeError(
            "A Model speaks pandas, so it cannot take traced values. Inside jit, vmap, grad or scan, use "
            "model.state or fit_state, or for predictions alone model.predictor."
        )


def read_training(data: Any, target: Any, sample_weight: Any = None, classes: Any = None) -> Training:
    """Rows of weight 0 go; rows with no label stay, as -1."""
    refuse_tracers(data, target, sample_weight)
    table = Table.of(data)
    labels, label_column = _column_or_values(table, target, "the target")
    weight, weight_column = None, list[int]()
    if sample_weight is not None:
        given, weight_column = _column_or_values(table, sample_weight, "sample_weight")
        weight = _as_weights(given)
    aside = label_column + weight_column
    set_aside = tuple(table.names[aside].tolist())
    table = table.choose([j for j in range(len(table.names)) if j not in aside]) if aside else table
    if weight is not None and not weight.all():
        used = np.flatnonzero(weight)
        table, labels, weight = table.keep(used), labels.iloc[used], weight[used]
    y, seen = factorize(labels, labels.name)
    training = Training(table, y, weight, seen, set_aside[0] if label_column else labels.name, set_aside)
    given_classes = seen if classes is None else as_labels("classes", classes) or ()
    dtypes: Any = (getattr(given, "dtype", None) for given in (classes, labels))
    declared = next((dtype.categories.tolist() for dtype in dtypes if is_ordered(dtype)), ())
    ordered = tuple(label for label in declared if label in given_classes)
    all_classes = ordered + in_order(set(given_classes) - set(ordered))
    return training.among(all_classes, "Add them to `classes`, or leave their rows out.")


def check_is_classification(training: Training, declared: bool) -> None:
    seen = training.seen()
    check_classes(seen, training.num_labelled, declared)
    if not declared:
        warn_of_unused_classes(training.classes, seen)


def check_classes(seen: Sequence[Any], num_rows: int, declared: bool, many: int = 100) -> None:
    """Refuse a target that has no labels, or fractions, or `many` labels that hardly repeat."""
    if not num_rows:
        raise ValueError(
            "There are no rows to learn from: the data is empty, or no row has a label and a weight."
        )
    fractions = any(isinstance(label, float) and not label.is_integer() for label in seen)
    if not declared and ((fractions and len(seen) > 20) or len(seen) > max(many, num_rows / 2)):
        raise ValueError(
            f"The target has {len(seen):,} distinct values in {num_rows:,} rows, such as "
            f"{listing(seen[:3])}: that is a measurement or an identifier, not a classification. "
            "Cut it into classes, or declare them with `classes`."
        )


def warn_of_unlabelled(num_unlabelled: int, num_rows: int) -> None:
    if num_unlabelled:
        warn(
            f"{num_unlabelled:,} of {num_rows:,} rows have no label and are left out. "
            'A fit with unlabelled="learn" would learn from them too.'
        )


def warn_of_unused_classes(classes: Sequence[Any], seen: Collection[Any]) -> None:
    """For a first fit without `classes`, where only a categorical can name a class that is not `seen`."""
    present = set(seen)
    if unused := [label for label in classes if label not in present]:
        warn(
            f"The target's categories include {listing(unused)}, which no row has, and each is a class with "
            "no rows. Drop them with .cat.remove_unused_categories(), or name all in `classes` to keep them."
        )


def _column_or_values(table: Table, given: Any, role: str) -> tuple[pd.Series, list[int]]:
    """A value for each row, and the position of the column that held them, if one did."""
    if pd.api.types.is_scalar(given) or (isinstance(given, tuple) and given in set(table.names)):
        found = table.find([given], role)
        return table.column(found[0]), found
    if isinstance(given, pd.Series):
        if len(given) == len(table) and table.named and not given.index.equals(table.index):
            raise ValueError(
                f"The index of {role} differs from the data's. Align them, or pass .to_numpy() to go by "
                "position."
            )
        values = given
    elif isinstance(given, list | tuple | range | pd.Categorical | pd.Index):
        values = pd.Series(given, dtype=object if isinstance(given, list | tuple) else None)
    elif hasattr(given, "to_pandas"):
        values = given.to_pandas()
    elif np.ndim(given) == 1:
        values = pd.Series(
            given if isinstance(given, pd.api.extensions.ExtensionArray) else np.asarray(given), copy=False
        )
    else:
        values = None
    if not isinstance(values, pd.Series):
        raise ValueError(
            f"Give {role} as a column's name or a value for each row, not with shape {np.shape(given)}."
        )
    if len(values) != len(table):
        raise ValueError(f"The data has {len(table):,} rows, but {role} has {len(values):,} values.")
    return values, []


def _as_weights(values: pd.Series) -> np.ndarray:
    weight = pd.to_numeric(values, errors="coerce").to_numpy(float, copy=True, na_value=np.nan)
    if (bad := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise ValueError(
            "sample_weight must be finite numbers that are not negative, but row "
            f"{quote(values.index[bad.argmax()])} has {quote(values.iloc[bad.argmax()])}. "
            "Use 0 to leave a row out."
        )
    return weight


# What exports leave in a target that is no class: codes for no answer, and the name of a row of totals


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
