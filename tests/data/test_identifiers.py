"""Row numbers and identifiers are told from features, whatever the order of the rows and their parts."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.data.identifiers import Tally, find_identifiers, suspects, warn_of_identifiers
from bayesnb.data.table import Table

RANDOM = np.random.default_rng(0)
EMAILS = [f"user{i}@example.org" for i in range(300)]


def found(frame, families=None):
    return find_identifiers(Table.of(frame), families)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("n", range(300), True),
        ("n", range(1, 11), True),
        ("n", range(9), False),
        ("n", [*np.arange(300.0), np.nan], True),
        ("n", pd.array([*range(300), None], "Int64"), True),
        ("n", pd.Series(range(300), dtype=object), True),
        ("n", RANDOM.permutation(400)[:300], True),  # after a split
        ("n", RANDOM.permutation(100_000)[:20_000], True),
        ("price", RANDOM.permutation(10**6)[:300], False),
        ("age", RANDOM.permutation(60)[:12], False),  # no repeat, by chance
        ("day", [*range(300)] * 2, False),
        ("x", np.arange(300) / 2, False),
        ("Unnamed: 0", RANDOM.permutation(10**6)[:300], True),
        ("index", RANDOM.permutation(10**6)[:300], True),
        ("index", RANDOM.integers(0, 12, 300), False),
        ("id", [*range(100)] * 3, True),  # rows that were copied
        ("customerId", RANDOM.integers(0, 2000, 300), True),
        ("shop_id", RANDOM.integers(0, 40, 300), False),
        ("paid", RANDOM.permutation(10**6)[:300], False),
        ("email", EMAILS, True),
        ("email", pd.Categorical(EMAILS), True),
        ("email", EMAILS + ["none"] * 250, True),
        ("email", EMAILS[:30] + [None] * 5000, True),
        ("town", EMAILS[:100] * 3, False),
        ("day", pd.date_range("2020-01-01", periods=300).astype(str), False),
        ("day", pd.date_range("2020-01-01", periods=300).date, False),
        ("day", pd.date_range("2020-01-01", periods=300), False),
    ],
)
def test_a_column_in_any_order_and_in_parts(name, values, expected):
    frame = pd.DataFrame({name: values})
    shuffled = frame.sample(frac=1, random_state=0)
    assert found(frame) == found(shuffled) == [name] * expected
    parts = [Table.of(shuffled[start::7]) for start in range(7)]
    suspected = bool(suspects(parts[0], None))
    assert (
        suspected and reduce(add, (Tally.of_column(own, 0) for own in parts)).identifies(name)
    ) == expected


def test_a_column_that_is_unique_only_within_each_part_is_no_identifier():
    shop = Table.of(pd.DataFrame({"day": range(10_000)}))
    tally = Tally.of_column(shop, 0)
    assert tally.identifies("day")
    assert not (tally + tally).identifies("day")
    assert (tally + tally).distinct == pytest.approx(10_000, rel=0.05)


def test_a_family_keeps_a_column_and_an_array_has_no_identifiers():
    frame = pd.DataFrame({"id": range(300), "email": EMAILS, "n": range(300)})
    assert found(frame, {"id": bnb.Gaussian(), "email": None}) == ["n"]
    assert found(frame, {("id", "n"): bnb.MultivariateGaussian()}) == ["email"]
    assert found(frame, bnb.Categorical()) == found(frame.to_numpy()) == found(frame[:0]) == []


def test_the_warning_names_them_and_the_way_to_keep_them():
    with pytest.warns(bnb.BayesNBWarning, match=r"Left out 'id', 'email'.*families=\{'id'"):
        warn_of_identifiers(["id", "email"])


def test_no_feature_of_a_public_table_is_one(shared):
    for path in sorted((shared / "tables").glob("*.csv")):
        frame = pd.read_csv(path)
        assert found(frame) == found(frame[:50]) == [], path.name
        assert found(frame.reset_index(names="n").sample(frac=0.7, random_state=0)) == ["n"], path.name
