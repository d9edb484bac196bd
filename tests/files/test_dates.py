import pandas as pd
import pytest

import bayesnb as bnb
from bayesnb.files.profile import Kind


def table(cells):
    return "when,kind\n" + "".join(f'"{cell}",{"ab"[i % 2]}\n' for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31", "2024-02-01T10:30:00.5"], ["2024-01-31", "2024-02-01 10:30:00.5"]),
        (["01/02/2024", "31/01/2024"], ["2024-02-01", "2024-01-31"]),
        (["1/2/24 9:05 PM", "1/31/24 9:05 AM"], ["2024-01-02 21:05", "2024-01-31 09:05"]),
        (["01.02.2024", "03.04.2024"], ["2024-02-01", "2024-04-03"]),
        (["1 May 2024", "3 Jun 2024"], ["2024-05-01", "2024-06-03"]),
        (["2024-01-31T23:00Z", "2024-06-01T00:00+00:00"], ["2024-01-31 23:00Z", "2024-06-01 00:00Z"]),
        (["2024-01-31 08:00-05", "2024-06-01 08:00-04"], ["2024-01-31 13:00Z", "2024-06-01 12:00Z"]),
    ],
)
@pytest.mark.parametrize("rows", [1, 100])
def test_dates_are_read_by_the_one_layout_that_fits(read, small_chunks, cells, expected, rows):
    small_chunks(rows)
    frame, notes = read(table([*cells, "NA"]))
    assert frame.when[:2].tolist() == list(map(pd.Timestamp, expected))
    assert pd.isna(frame.when[2])
    assert "as dates" in notes
    assert isinstance(bnb.fit(frame, "kind").schema["when"], bnb.Timestamp)


def test_a_column_that_must_hold_dates(read):
    dates = {"kinds": {"when": Kind.DATE}}
    assert read(table(["20240131", "20240201"]), **dates)[0].when.dt.day.tolist() == [31, 1]
    assert read(table(["", ""]), **dates)[0].when.isna().all()
    with pytest.raises(ValueError, match="'01/02/2024' could be day first or month first"):
        read(table(["01/02/2024", "03/04/2024"]), **dates)
    with pytest.raises(ValueError, match=r"'when' holds dates, but 'soon'.*--missing"):
        read(table(["2024-01-31", "soon"]), **dates)


def test_offsets_keep_the_local_hour_and_parquet_its_zone(read, tmp_path):
    times = pd.to_datetime(["2024-01-08 08:00", "2024-01-08 14:00", "2024-07-08 08:00", "2024-07-08 14:00"])
    frame = pd.DataFrame({"when": times.tz_localize("America/New_York"), "kind": list("abab")})
    expected = bnb.fit(frame, "kind").predict_proba(frame)
    frame.to_parquet(tmp_path / "t.parquet")
    from_parquet = bnb.fit(read(tmp_path / "t.parquet")[0], "kind")
    assert from_parquet.schema["when"] == bnb.Timestamp(zone="America/New_York")
    for model in (from_parquet, bnb.fit(read(frame.to_csv(index=False))[0], "kind")):
        pd.testing.assert_frame_equal(model.predict_proba(frame), expected)
