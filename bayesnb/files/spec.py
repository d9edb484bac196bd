"""Model specs: what to fit, as a TOML file. It is data, and names only what is already defined."""

import inspect
import os
import tomllib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from bayesnb.data.counting import check_missing
from bayesnb.data.identifiers import find_identifiers
from bayesnb.data.labels import placeholders_in, read_training
from bayesnb.data.schema import family_by_dtype
from bayesnb.data.table import Table
from bayesnb.families import Categorical, Family
from bayesnb.families.base import NAMED
from bayesnb.files.formats import open_source
from bayesnb.files.options import ReadOptions
from bayesnb.files.profile import Kind
from bayesnb.files.source import RawTable
from bayesnb.files.table import TableReader
from bayesnb.files.wording import find_name, nearest
from bayesnb.messages import quote, warn
from bayesnb.methods import METHODS, Method, Posterior
from bayesnb.model import Model, fit

_UNNAMEABLE = ("Custom", "Gaps")  # the one takes code, and the key `missing` adds the other


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A model that is yet to be fitted. `load_spec` makes one; its fields are the file's keys."""

    target: str | None = None
    method: Method | None = None
    families: Mapping[tuple[str, ...], Family] = field(default_factory=dict)
    default_family: Family | None = None
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    class_prior: Any = None
    classes: tuple[str, ...] = ()
    sample_weight: str | None = None
    groups: str | None = None
    strata: str | None = None
    missing: str = "ignore"
    unlabelled: str = "drop"
    file: ReadOptions = field(default_factory=ReadOptions)

    def fit(self, data: pd.DataFrame | str | os.PathLike[str], target: str | None = None) -> Model:
        """Fit a DataFrame, or a file as `bayesnb fit --spec` reads it, with its notes as warnings."""
        if isinstance(data, pd.DataFrame):
            # pandas numbers a headerless file's columns from 0, and a spec from 1.
            first = int(self.file.header is False and data.columns.equals(pd.RangeIndex(data.shape[1])))
            frame = data.rename(columns=lambda name: str(name + 1 if first else name))
            return Roles(self, frame.columns.tolist(), target).fit(frame)
        if not isinstance(data, str | os.PathLike):
            raise TypeError(f"A spec fits a pandas DataFrame or a file's path, not {type(data).__name__}.")
        with open_source(Path(data), self.file, [target or self.target or ""]) as source:
            roles = Roles.in_file(self, source, target)
            table = roles.table(source)
            frame = table.read()
        for note in table.notes:
            warn(note)
        return with_notation(roles.fit(frame), table)


def with_notation(model: Model, table: TableReader) -> Model:
    """The model that was fitted to this table, with how the table was written."""
    schema = model._schema
    notation = replace(table.notation, naive=schema.notation.naive)
    return Model(replace(model._fit, schema=replace(schema, notation=notation)))


class Roles:
    """A spec applied to a table: which of its columns plays which part."""

    def __init__(
        self, spec: Spec, names: Sequence[str], target: str | None = None, from_file: bool = False
    ) -> None:
        self.spec = replace(spec, method=Posterior()) if spec.strata and not spec.method else spec
        self._from_file = from_file
        self._names = dict.fromkeys(names)
        self._taken: dict[str, str] = {}
        if not (target := target or spec.target):
            raise ValueError(f"Name the column to predict with --target. {nearest('', names)}")
        (self.target,) = self._claim([find_name(target, names)], "the target")
        self.weight = self._claim_one(spec.sample_weight, "the weight")
        self.strata = find_name(spec.strata, self._names) if spec.strata else None
        is_strata = spec.groups and find_name(spec.groups, self._names) == self.strata
        self.group = self.strata if is_strata else self._claim_one(spec.groups, "the group")
        self.ignored = self._claim(spec.ignore, "ignored")
        self._numeric = self._claim(spec.numeric, "numeric")
        self.families: dict[tuple[str, ...], Family] = {}
        for columns, family in spec.families.items():
            self._assign(columns, family)
        if self.strata and (self.strata,) not in self.families:
            self.families[self._claim([self.strata], "the strata")] = Categorical()
        if spec.default_family and (rest := [name for name in names if name not in self._taken]):
            self._assign(rest, spec.default_family)

    @classmethod
    def in_file(cls, spec: Spec, source: RawTable, target: str | None = None) -> "Roles":
        """With the rows' weights, if the format has a place for them."""
        spec = replace(spec, sample_weight=source.weight_column(spec.sample_weight))
        return cls(spec, source.names, target, from_file=True)

    def _assign(self, typed: Iterable[str], family: Family) -> None:
        """A joint family's columns share one block; any other family takes each column by itself."""
        names = self._claim(typed, type(family).__name__)
        blocks = [names] if family._spans_columns(len(names), False) else [(name,) for name in names]
        self.families |= dict.fromkeys(blocks, family)

    def _claim_one(self, typed: str | None, role: str) -> str | None:
        return self._claim([find_name(typed, self._names)], role)[0] if typed else None

    def _claim(self, typed: Iterable[str], role: str) -> tuple[str, ...]:
        names = tuple(
            find_name(part, self._names) for name in typed for part in split_names(name, self._names)
        )
        for name in names:
            if self._taken.setdefault(name, role) != role:
                raise ValueError(f"Column {quote(name)} cannot be both {self._taken[name]} and {role}.")
        return names

    def table(
        self, source: RawTable, on_progress: Callable[[float], object] = lambda share: None
    ) -> TableReader:
        """The source's columns, read as their parts require."""
        pairs = (zip(columns, cycle(family._readers)) for columns, family in self.families.items())
        given = {name: reader for own in pairs for name, reader in own if reader is not None}
        kinds: dict[str, Kind | None] = {name: None for name in self._names if name not in self.ignored}
        # Ordered levels that are numbers must be read as such, since as text 10 comes before 2.
        kinds |= {
            name: None if f._is_ordered and f._is_undeclared else kind_of(f) for name, f in given.items()
        }
        kinds |= dict.fromkeys(filter(None, (*self._numeric, self.weight)), Kind.NUMBER)
        kinds |= {self.group: Kind.TEXT} if self.group and self.group != self.strata else {}
        kinds[self.target] = Kind.LABEL
        return TableReader(source, self.spec.file, kinds, levels_of(given), on_progress)

    def arguments(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The keyword arguments that `fit` and `compare` share."""
        families: dict[Hashable, Family | None] = {name: None for name in self.ignored if name in frame}
        families |= families_for_identifiers(frame, self._numeric)
        families |= {names if len(names) > 1 else names[0]: family for names, family in self.families.items()}
        prior, classes = self.spec.class_prior, self._labels(self.spec.classes, frame)
        if isinstance(prior, Mapping):
            prior = dict(zip(self._labels(prior, frame), prior.values(), strict=True))
            classes = classes or list(prior)
        if self._from_file and placeholders_in(rows := read_training(frame[[self.target]], self.target)):
            classes = classes or list(rows.classes)  # the reader has ruled on them, by the user's flags
        return {
            "families": families or None,
            "class_prior": prior,
            "classes": classes or None,
            "sample_weight": self.weight,
            "missing": self.spec.missing,
            "strata": self.strata,
        } | ({"groups": self.group} if self.group else {})

    def fit(self, frame: pd.DataFrame) -> Model:
        method, unlabelled = self.spec.method or "point", self.spec.unlabelled
        return fit(frame, self.target, method=method, unlabelled=unlabelled, **self.arguments(frame))

    def _labels(self, spelled: Iterable[str], frame: pd.DataFrame) -> list[Hashable]:
        """TOML keys are always strings, while the labels in the data need not be."""
        if not spelled:
            return []
        column = frame[self.target]
        labels = {
            str(label).lower() if isinstance(label, bool) else str(label): label
            for label in column.unique().tolist()
        }
        whole = pd.api.types.is_integer_dtype(column)
        return [
            labels.get(text, int(text) if whole and text.lstrip("-").isdigit() else text) for text in spelled
        ]


def families_for_identifiers(frame: pd.DataFrame, names: Iterable[str]) -> dict[Hashable, Family]:
    """A family for each of these columns that `fit` would otherwise leave out as identifiers."""
    table = Table.of(frame[list(names)])
    return {name: family_by_dtype(table, table.names.get_loc(name)) for name in find_identifiers(table, None)}


def split_names(typed: str, names: Collection[str]) -> list[str]:
    """'a,b' is two columns, unless one is called that."""
    return [typed] if typed in names else [part.strip() for part in typed.split(",")]


def kind_of(family: Family) -> Kind:
    """How a family's cells are read from a file."""
    levels = family._level_labels
    if family.reads == "levels" and not (levels and all(isinstance(level, float) for level in levels)):
        return Kind.LEVEL
    return {"text": Kind.TEXT, "dates": Kind.DATE}.get(family.reads, Kind.NUMBER)


def levels_of(families: Mapping[str, Family]) -> dict[str, Sequence[Hashable]]:
    """The levels of each column whose family lists them."""
    return {name: f._level_labels for name, f in families.items() if f.reads == "levels" and f._level_labels}


def load_spec(path: str | os.PathLike[str]) -> Spec:
    """Read a model spec. `.fit(data)` on the result fits what `bayesnb fit --spec` fits.

    >>> path = folder / "iris.toml"
    >>> _ = path.write_text('target = "species"\\nmethod = "posterior"\\nignore = ["sepal_width"]')
    >>> list(bnb.load_spec(path).fit(iris).schema)
    ['sepal_length', 'petal_length', 'petal_width']
    """
    try:
        entries = tomllib.loads(Path(path).read_text("utf-8-sig"))
        _check_keys(entries, _READERS, "the spec")
        return Spec(**{key: _READERS[key](key, value) for key, value in entries.items()})
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _check_keys(entries: Iterable[str], known: Collection[str], where: str) -> None:
    for key in entries:
        if key not in known:
            raise ValueError(f"Unknown key {quote(key)} in {where}. {nearest(key, known)}")


def _expect(key: str, value: Any, kind: Any, description: str) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(f"{key} takes {description}, not {value!r}.")
    return value


def _name(key: str, value: Any) -> str:
    return str(_expect(key, value, str | int, "a name"))


def _names(key: str, value: Any) -> tuple[str, ...]:
    return tuple(_name(key, name) for name in _expect(key, value, list, "a list of names"))


def _build(key: str, value: Any, what: str) -> Any:
    """A method or family from its name, or from a table of its name and options."""
    families = {name.lower(): kind for name, kind in NAMED.items() if name not in _UNNAMEABLE}
    name_key, choices = ("name", METHODS) if what == "method" else ("family", families)
    options = (
        {name_key: value} if isinstance(value, str) else dict(_expect(key, value, dict, "a name or a table"))
    )
    if name_key not in options:
        raise ValueError(f"{key} needs the key {name_key!r}: one of {', '.join(choices)}.")
    name = find_name(_name(name_key, options.pop(name_key)).replace("_", ""), choices, what)
    parameters = inspect.signature(choices[name]).parameters
    keys = {"of" if own == "family" else own: parameter for own, parameter in parameters.items()}
    _check_keys(options, keys, key)
    for own in (own for own, it in keys.items() if it.default is it.empty and own not in options):
        raise ValueError(f"{key} needs the key {own!r}, as in {{ {name_key} = {name!r}, {own} = ... }}.")
    if "of" in options:  # a family within a family
        options["family"] = _build(f"{key}.of", options.pop("of"), "family")
    if "parts" in options:  # a family for each column, or one for all
        parts = options["parts"] if isinstance(options["parts"], list) else [options["parts"]]
        options["parts"] = [_build(f"{key}.parts", part, "family") for part in parts]
    if "nuts" in options:
        options["nuts"] = _build(
            "nuts", {"name": "nuts"} | _expect("nuts", options["nuts"], dict, "a table"), "method"
        )
    return choices[name](**options)


def _families(key: str, value: Any) -> dict[tuple[str, ...], Family]:
    families = {}
    for name, entry in _expect(key, value, dict, "a table with a family for each column").items():
        block = isinstance(entry, dict) and "columns" in entry
        columns = _names("columns", entry.pop("columns")) if block else (name,)
        families[columns] = _build(f"{key}.{name}", entry, "family")
    return families


def _class_prior(key: str, value: Any) -> Any:
    _expect(key, value, str | dict, '"uniform", a table of probabilities or { dirichlet = [...] }')
    if isinstance(value, dict) and isinstance(value.get("dirichlet"), list):
        _check_keys(value, ["dirichlet"], key)
        return dist.Dirichlet(np.array(value["dirichlet"], float))
    return value


def _missing(value: Any) -> str:
    if isinstance(value, list):
        raise TypeError('missing takes "ignore" or "evidence". Marks for missing cells go under [file].')
    return check_missing(value)


def _file(key: str, value: Any) -> ReadOptions:
    defaults = {option.name: option.default for option in fields(ReadOptions) if option.name != "usual"}
    _check_keys(_expect(key, value, dict, "a table"), defaults, key)
    options = {}
    for name, entry in value.items():
        if name in ("header", "merge_spellings"):
            options[name] = _expect(name, entry, bool, "true or false")
        elif name == "skip":
            options[name] = _expect(name, entry, int, "a number of rows")
        else:
            options[name] = _names(name, entry) if defaults[name] == () else _name(name, entry)
    return ReadOptions(**options)


_READERS: dict[str, Callable[[str, Any], Any]] = {
    "target": _name,
    "method": lambda key, value: _build(key, value, "method"),
    "families": _families,
    "default_family": lambda key, value: _build(key, value, "family"),
    "ignore": _names,
    "numeric": _names,
    "class_prior": _class_prior,
    "classes": _names,
    "sample_weight": _name,
    "missing": lambda key, value: _missing(value),
    "groups": _name,
    "strata": _name,
    "unlabelled": lambda key, value: find_name(_name(key, value), ("drop", "learn"), "choice"),
    "file": _file,
}
