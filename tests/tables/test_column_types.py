from datetime import date

import pytest

from service.errors import InvalidError
from service.tables.statistics import is_code
from tests.tables.uploads import column

READINGS = [
    (["007", "7"], "category", ["007", "7"]),
    (["12.0", "13", "1e3"], "integer", [12, 13, 1000]),
    (["-.5", "2.5E-1", "+1"], "number", [-0.5, 0.25, 1]),
    (["1,234.5", "12"], "number", [1234.5, 12]),
    (["1,234", "12.5"], "number", [1234, 12.5]),
    (["1.234,5", "0,5"], "number", [1234.5, 0.5]),
    (["1\u00a0234,5", "7"], "number", [1234.5, 7]),
    (["1'234", "12,34,567"], "integer", [1234, 1234567]),
    (["$1,200.50", "-$3", "($4)"], "number", [1200.5, -3, -4]),
    (["5 kg", "6.5kg"], "number", [5, 6.5]),
    (["12%", "7 %"], "integer", [12, 7]),
    (["$5", "€6", "$7"], "category", ["$5", "€6", "$7"]),
    (["4", "NA", "?", "n/a", "-", "***", " ", "6"], "integer", [4, *[None] * 6, 6]),
    (["9007199254740993", "-5"], "integer", [9007199254740993, -5]),
    (["18446744073709551615", "1"], "category", ["18446744073709551615", "1"]),
    (["+4915112345678", "+3312345678"], "category", ["+4915112345678", "+3312345678"]),
    (["TRUE", "false", "NA"], "boolean", [True, False, None]),
    (["Yes", "No", "None"], "category", ["Yes", "No", "None"]),
    (["1.2.10", "2.0.11"], "category", ["1.2.10", "2.0.11"]),
    (["Zoe\u0308", "Zoë"], "category", ["Zoë", "Zoë"]),
    (["01/02/2024", "13/02/2024"], "datetime", ["2024-02-01", "2024-02-13"]),
    (["1/2/24", "2/13/24"], "datetime", ["2024-01-02", "2024-02-13"]),
    (["01.02.2024", "03.04.2024"], "datetime", ["2024-02-01", "2024-04-03"]),
    (["5 Jan 2024", "March 3rd, 2024"], "datetime", ["2024-01-05", "2024-03-03"]),
    (["2024-01-05T01:30:00+02:00"], "datetime", ["2024-01-05T01:30:00+02:00"]),
    (["2024-01-05T01:30:00Z"], "datetime", ["2024-01-05T01:30:00Z"]),
    (
        ["2024-01-05T10:00-07:00", "2024-01-05T11:00+09:00", "2024-01-05T12:00Z"],
        "datetime",
        ["2024-01-05T10:00:00-07:00", "2024-01-05T11:00:00+09:00", "2024-01-05T12:00:00+00:00"],
    ),
    (["2023-12", "2024/1", "02/2024"], "datetime", ["2023-12-01", "2024-01-01", "2024-02-01"]),
    (["Mar-19", "March 2019", "2019M04"], "datetime", ["2019-03-01", "2019-03-01", "2019-04-01"]),
    (["2019-Q2", "Q3 2019", "2019-W02"], "datetime", ["2019-04-01", "2019-07-01", "2019-01-07"]),
    (["Jan 02", "Jan 31"], "category", ["Jan 02", "Jan 31"]),
    (["2011-12", "2012-13", "2013-14"], "category", ["2011-12", "2012-13", "2013-14"]),
    (["16/07/68", "13/01/75"], "datetime", ["1968-07-16", "1975-01-13"]),
    (["08:15", "6:05 pm", "23:59:59"], "time", ["08:15:00", "18:05:00", "23:59:59"]),
    (["42:05", "8:30", "-0:30"], "number", [151_500, 30_600, -1800]),
    (["42:05", "1:02:05"], "number", [2525, 3725]),
    (["1h 30m", "45m", "PT2H", "1 days 02:00:00"], "number", [5400, 2700, 7200, 93_600]),
    (["08:15:00Z", "09:30:00+02"], "time", ["08:15:00", "09:30:00"]),
    (["PT12H", "P1M", "P3M"], "category", ["PT12H", "P1M", "P3M"]),
    (["PT1M", "P1DT1M"], "number", [60, 86_460]),
    (["2D", "3D"], "category", ["2D", "3D"]),
    (["50.00-", "7.50", "1,200.00-"], "number", [-50, 7.5, -1200]),
    (["$(30.00)", "$4.50", "$2.00-"], "number", [-30, 4.5, -2]),
    (["50.00 CR", "20.50 DR"], "number", [50, -20.5]),
    (["$50.00 CR", "$20.50"], "number", [-50, 20.5]),
    (["12,- €", "1,50- €"], "number", [12, -1.5]),
    (
        ["2024-01-05 12:05 AM", "2024-01-06"],
        "datetime",
        ["2024-01-05T00:05:00", "2024-01-06T00:00:00"],
    ),
]


@pytest.mark.parametrize(("cells", "kind", "values"), READINGS, ids=lambda case: str(case)[:20])
def test_a_column_is_read_as_a_person_would(upload, cells, kind, values):
    table = upload(column(*cells))
    assert (table.types["x"], table["x"]) == (kind, values)


def test_namibia_is_a_country_and_a_missing_size_is_missing(upload):
    table = upload("country,size,sex\nNA,4,male\nDE,NA,NA\nFR,6,female\n")
    assert table["country"] == ["NA", "DE", "FR"]
    assert table["size"] == [4, None, 6]
    assert table["sex"] == ["male", None, "female"]


def test_a_fraction_after_a_hundred_thousand_whole_numbers_makes_a_number_column(upload):
    table = upload("x\n" + "".join(f"{at}\n" for at in range(100_000)) + "1.5\n")
    assert table.types == {"x": "number"}
    assert table["x"][-2:] == [99_999, 1.5]


@pytest.mark.parametrize(
    ("early", "late", "ends"),
    [
        ("7", "007", ["7", "007"]),
        ("7", "9" * 20, ["7", "9" * 20]),
        ("7", "1,5", [7, 1.5]),
        ("7.5", "broken", [7.5, None]),
        ("7.5", "inf", [7.5, None]),
        ("1,234", "1,5", [1.234, 1.5]),
        ("", "2.5", [None, 2.5]),
        ("NA", "2.5", [None, 2.5]),
        ("01/02/2024", "13/02/2024", ["2024-02-01", "2024-02-13"]),
        ("01/02/2024", "02/13/2024", ["2024-01-02", "2024-02-13"]),
        ("2024-01-02", "2024-01-02 08:00", ["2024-01-02T00:00:00", "2024-01-02T08:00:00"]),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_the_last_cell_of_a_long_file_still_decides_the_type(upload, early, late, ends):
    cells = upload(column(*[early] * 1500, late))["x"]
    assert (len(cells), [cells[0], cells[-1]]) == (1501, ends)


@pytest.mark.usefixtures("small_blocks")
def test_words_at_the_start_of_a_long_column_of_numbers_do_not_hide_it(upload):
    table = upload(column(*["offline"] * 400, *(at / 4 for at in range(3000))))
    assert table.types["x"] == "number"
    assert table.info.column("x").missing == 400


def test_a_few_stray_words_become_missing_and_are_named(upload):
    table = upload(column(*range(100, 160), "see note", "12O"))
    assert table["x"][-3:] == [159, None, None]
    assert "'see note'" in table.notes


def test_a_word_that_is_one_of_a_few_values_stays_and_is_named(upload):
    table = upload(column(*["0", "1", "2", "3+"] * 20))
    assert set(table["x"]) == {"0", "1", "2", "3+"}
    assert "'3+'" in table.notes


@pytest.mark.parametrize(
    ("content", "option", "values"),
    [
        (column("01/02/2024", "03/04/2024"), {"day_first": False}, ["2024-01-02", "2024-03-04"]),
        ("n;x\na;1,234\nb;5,678\n", {"decimal": ","}, [1.234, 5.678]),
        ("n;x\na;1.234\nb;5.678\n", {"decimal": ","}, [1234, 5678]),
    ],
)
def test_an_ambiguous_column_is_refused_with_the_option_that_settles_it(
    upload, content, option, values
):
    with pytest.raises(InvalidError, match=f"column 'x'.*set {next(iter(option))}="):
        upload(content)
    assert upload(content, **option)["x"] == values


def test_one_column_settles_another(upload):
    table = upload("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert table.rows == [{"a": 1234, "b": 0.5, "c": "2024-02-01", "d": "2024-02-13"}]


def test_dates_in_both_orders_are_refused(upload):
    with pytest.raises(InvalidError, match="'02/13/2024' has the month first"):
        upload(column("13/02/2024", "14/02/2024", "02/13/2024"))
    with pytest.raises(InvalidError, match="day_first says"):
        upload(column("02/13/2024"), day_first=True)


def test_types_override_the_guess(upload):
    table = upload(
        "zip,age,id,day\n123,4,007,20240105\n",
        types="ZIP:category, age:number,id:integer,day:datetime",
    )
    assert table.rows == [{"zip": "123", "age": 4.0, "id": 7, "day": "2024-01-05"}]
    assert table.types["age"] == "number"


@pytest.mark.parametrize(
    ("types", "cause"),
    [
        ("lable:text", "did you mean 'label'"),
        ("x:numbr", "did you mean 'number'"),
        ("x", "needs a type"),
        ("label:number", "holds 'r'"),
        ("x:integer", "holds '1.5'"),
    ],
)
def test_a_wrong_override_is_refused(upload, types, cause):
    with pytest.raises(InvalidError, match=cause):
        upload(column("1.5"), types=types)


def test_a_sentinel_is_pointed_out_and_missing_settles_it(upload):
    content = column(3.5, -999, 4, 8, 6.5, "-999.0", 7)
    assert upload(content).info.column("x").sentinel == -999
    settled = upload(content, missing="-999")
    assert settled["x"] == [3.5, None, 4, 8, 6.5, None, 7]
    assert settled.info.column("x").sentinel is None


def test_missing_can_hold_for_one_column(upload):
    assert upload("a,b\n0,0\n1,1\n", missing="b:0").rows[0] == {"a": 0, "b": None}


def test_counters_and_codes_are_identifiers_but_unique_measurements_and_texts_are_not(upload):
    lines = (
        f"{at + 1},C-{at * 7919},{at // 3},{1000 + at * at},{1970 + at},seen on day {at},{at % 4}"
        for at in range(90)
    )
    table = upload("n,code,customer_id,size,year,remark,shop_id\n" + "\n".join(lines))
    assert [c.name for c in table.info.columns if c.identifier] == ["n", "code", "customer_id"]
    assert table.types["remark"] == "text"


def test_statistics_are_those_of_the_values(upload):
    found = upload(column(2, 4, 4, "", 10)).info.column("x")
    assert (found.missing, found.distinct, found.min, found.max, found.mean) == (1, 3, 2, 10, 5)
    assert found.std == pytest.approx(12**0.5)
    assert found.commonest_values == [4, 2, 10]


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("order_date", ["20190327", "00000000", "20191201"], ["2019-03-27", None, "2019-12-01"]),
        ("YearMonth", ["201903", "201912"], ["2019-03-01", "2019-12-01"]),
        ("amount", ["20190327", "20191201"], [20190327, 20191201]),
        ("date", ["12345678", "20191201"], [12345678, 20191201]),
        ("month", ["01", "02", "12"], [1, 2, 12]),
        ("month", ["03/19", "11/20"], ["2019-03-01", "2020-11-01"]),
        ("score", ["03/19", "11/20"], ["03/19", "11/20"]),
        ("dep_time", ["0830", "1745"], [830, 1745]),
        ("zipcode", ["94110", "10001"], ["94110", "10001"]),
        ("zip_size", ["94110", "10001"], [94110, 10001]),
        ("duration", ["3:45", "12:00"], [13_500, 43_200]),
    ],
)
def test_a_name_settles_what_the_cells_leave_open(upload, name, cells, values):
    assert upload(column(*cells, name=name))[name] == values


def test_no_date_of_birth_lies_in_the_future(upload):
    soon = date.today().year + 2
    table = upload(column("16/07/68", f"16/07/{soon % 100:02}", name="date_of_birth"))
    assert table["date_of_birth"] == ["1968-07-16", f"{soon - 100}-07-16"]
    assert "two-digit years" in table.notes
    assert upload(column(f"16/07/{soon % 100:02}", name="expiry"))["expiry"] == [f"{soon}-07-16"]


def test_codes_are_told_from_quantities(upload):
    accounts = [4000 + 135 * (at % 25) for at in range(500)]
    lines = (f"{code},{code},{200 + at % 3},{at % 18}" for at, code in enumerate(accounts))
    table = upload("booked_to,price,status_code,visits\n" + "\n".join(lines))
    assert [is_code(one, 500) for one in table.info.columns] == [True, False, True, False]


@pytest.mark.parametrize("rows", [20, 600])
@pytest.mark.usefixtures("small_blocks")
def test_each_column_of_a_wide_table_is_typed_by_its_own_cells(upload, rows):
    grid = [[str((3 * row + at) % 50) for at in range(60)] for row in range(rows)]
    grid[-1][7], grid[-2][8], grid[-3][9] = "1.5", "007", "NA"
    table = upload("\n".join(map(",".join, [[f"v{at}" for at in range(60)], *grid])))
    odd = {name: kind for name, kind in table.types.items() if kind != "integer"}
    assert odd == {"v7": "number", "v8": "category"}
    assert table["v9"][-3] is None
    assert table["v59"] == [int(cells[59]) for cells in grid]


def test_measurements_with_a_few_flagged_cells_stay_numbers(upload):
    values = [at + 0.5 for at in range(40)]
    table = upload(column(*values, "12.5 p", "13.1 e", "<0.1"))
    assert table["x"] == [*values, None, None, None]
    assert "among the numbers" in table.notes
    table = upload(column(*values, *(f"<{at}" for at in range(30))))
    assert "types=x:number" in table.notes
    assert not table.info.columns[1].identifier


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["900.50", "50.00 OD"], [900.5, -50]),
        (["£900.50 CR", "£50.00OD", "£1.00"], [900.5, -50, 1]),
        (["$5.00", "($6.00)", " $ -   "], [5, -6, 0]),
        (["- €", "5,50 €", "-"], [0, 5.5, None]),
    ],
)
def test_an_overdraft_is_negative_and_an_accounting_dash_is_zero(upload, cells, values):
    assert upload(column(*cells))["x"] == values


def test_the_notes_name_only_the_ledger_marks_that_a_column_has(upload):
    table = upload(column("50.00 CR", "2.00 OD"))
    assert table["x"] == [50, -2]
    assert "marked OD as negative" in table.notes
    assert "DR" not in table.notes
