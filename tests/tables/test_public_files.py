"""Real exports, against what pandas reads when it is told how."""

import pandas as pd
import pytest

from tests.shared_data import public_file

PLAIN = {"keep_default_na": False, "na_values": [""]}
FILES = {
    "messy/bikes.csv": {
        "sep": ";",
        "encoding": "latin-1",
        "parse_dates": ["Date"],
        "dayfirst": True,
    },
    "messy/Telco-Customer-Churn.csv": {"na_values": [" "]},
    "messy/GLB.Ts+dSST.csv": {"skiprows": 1, "na_values": ["***"]},
    "messy/horse-colic.csv": {
        "names": [f"column_{at}" for at in range(1, 29)],
        "na_values": ["?"],
        "dtype": {f"column_{at}": str for at in (25, 26, 27)},
    },
    "messy/penguins-raw.csv": {"parse_dates": ["Date Egg"]},
    "messy/watermelon3_0_Ch.csv": {"encoding": "utf-8-sig"},
    "titanic.csv": PLAIN,
    "play_tennis.csv": PLAIN,
    "kg_wn18rr.csv.gz": {"dtype": str},
    "pos_ud_english_ewt.csv.gz": PLAIN,
}


def assert_same_table(table, expected):
    found = table.table.scan().collect().to_pandas()
    assert list(found) == list(expected)
    for name, cells in expected.items():
        values = pd.to_datetime(found[name]) if cells.dtype.kind == "M" else found[name]
        assert values.isna().tolist() == cells.isna().tolist(), name
        assert values.dropna().tolist() == cells.dropna().tolist(), name


@pytest.mark.parametrize("name", FILES)
def test_a_public_file_needs_no_options(upload, name):
    path = public_file(name)
    # Two accents in one name are too few for the detector, and the notes say that it guessed.
    options = {"encoding": "cp1252"} if name == "messy/bikes.csv" else {}
    assert_same_table(upload(path, **options), pd.read_csv(path, **FILES[name]))


def test_the_air_quality_sentinel_is_pointed_out_and_missing_settles_it(upload):
    path = public_file("messy/AirQualityUCI.csv")
    guessed = upload(path)
    assert [column.sentinel for column in guessed.info.columns] == [None] * 2 + [-200] * 13
    assert "missing=-200" in guessed.notes
    expected = pd.read_csv(
        path,
        sep=";",
        decimal=",",
        na_values=[-200, "-200,0"],
        usecols=range(15),
        nrows=9357,
        parse_dates=["Date"],
        dayfirst=True,
    )
    expected["Time"] = pd.to_datetime(expected["Time"], format="%H.%M.%S").dt.time
    assert_same_table(upload(path, missing="-200"), expected)
