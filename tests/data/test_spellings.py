import pytest

from bayesnb.data.spellings import as_known, match_levels


@pytest.mark.parametrize(
    ("levels", "values", "places"),
    [
        (["FALSE", "TRUE"], [True, False, "True", " true"], [1, 0, 1, 1]),
        ([False, True], ["TRUE", "0", "yes"], [1, 0, -1]),
        (["1.010", "2"], [1.01, "1.01", 2.0, "2.0", "20", 1.1], [0, 0, 1, 1, -1, -1]),
        ([1, 2.5], ["1", "01", "2.50", "1_0"], [0, 0, 1, -1]),
        (["01", "x"], [1, "1"], [0, -1]),
        (["é", "red"], ["e\u0301", "Red", None], [0, -1, -1]),
        (["9007199254740993"], [9007199254740993, 9007199254740992], [0, -1]),
    ],
)
def test_a_value_is_the_level_that_another_reader_made_of_it(levels, values, places):
    assert match_levels(values, levels).tolist() == places


def test_an_exact_match_wins_and_a_doubtful_one_is_none():
    assert match_levels(["1.1", "1.10", 1.1, "1.100"], ["1.10", "1.1"]).tolist() == [1, 0, -1, -1]
    assert match_levels([1, "1", "1.0"], ["1", 1]).tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("values", "levels", "spelled"),
    [
        ([False, True], ["TRUE"], (False, "TRUE")),
        (["2", "3"], [1, 2], (2, "3")),
        (["1.0"], ["1"], ("1.0",)),
        (["1", "01"], [1], ("1", "01")),
    ],
)
def test_new_rows_take_known_spellings_and_stay_distinct(values, levels, spelled):
    assert as_known(values, levels) == spelled
