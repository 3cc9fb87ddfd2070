import re

import pytest

from service.errors import InvalidError
from service.tables.files import delimited

HEADER = "name,age,fee\n"
BODY = "Ann,31,9.5\nBob,45,12.25\nCy,28,7.0\nDee,52,30.5\n"
CLEAN = HEADER + BODY
ROWS = [
    {"name": "Ann", "age": 31, "fee": 9.5},
    {"name": "Bob", "age": 45, "fee": 12.25},
    {"name": "Cy", "age": 28, "fee": 7.0},
    {"name": "Dee", "age": 52, "fee": 30.5},
]
NUMBERED = "".join(f"{at},{line}\n" for at, line in enumerate(BODY.split(), 1))

PROSE = """Fees are provisional, and may be revised, without notice
The register is kept by the club's secretary
Ages are as of January, 2024
If you have questions, write to us, or call, or come by, on any weekday
"""

FORMS = {
    "semicolons": (CLEAN.replace(",", ";").replace(".", ","), "semicolons"),
    "tabs": (CLEAN.replace(",", "\t"), "tabs"),
    "bars": (CLEAN.replace(",", "|"), "bars"),
    "excel hint": ("sep=;\n" + CLEAN.replace(",", ";"), "semicolons"),
    "crlf": (CLEAN.replace("\n", "\r\n"), ""),
    "cr": (CLEAN.replace("\n", "\r"), ""),
    "doubled cr": (CLEAN.replace("\n", "\r\r\n"), ""),
    "no last newline": (CLEAN.strip(), ""),
    "spaces": (CLEAN.replace(",", " , "), ""),
    "title": ("Members, spring 2024\n\n" + CLEAN, "title: line 1"),
    "padded titles": ("Members,,\nExported,2024-01-05,\n,,\n" + CLEAN, "title: lines 1 to 2"),
    "comments": ("# a, b, c, d\n# more\n" + CLEAN, "title: lines 1 to 2"),
    "repeated header": (CLEAN.replace("Cy", HEADER + "Cy"), "header: line 4"),
    "empty rows": (CLEAN.replace("Cy", "\n,,\nCy"), "empty: lines 4 to 5"),
    "units": (HEADER + ",years,EUR\n" + BODY, "units: line 2"),
    "no units": (HEADER + ",-,-\n" + BODY, "line 2"),
    "totals": (CLEAN + "Total,156,59.25\n", "totals: line 6"),
    "unlabelled totals": (CLEAN + ",156,59.25\n", "totals: line 6"),
    "footer": (CLEAN + "\nSource: the register\n", "line 7"),
    "padded footer": (CLEAN + "Total,,59.25\n,,\nSource: the register,,\n", "footer: line 8"),
    "trailing separators": (CLEAN.replace("\n", ",,\n"), "Left out"),
    "separators after rows only": (HEADER + BODY.replace("\n", ",\n"), "Left out"),
    "pandas index": ("," + HEADER + NUMBERED, "row index"),
    "pandas index saved twice": ("Unnamed: 0," + HEADER + NUMBERED, "row index"),
    "R row numbers": (HEADER + re.sub(r"(?m)^(\d)", r'"\1"', NUMBERED), "row index"),
    "title with commas": ("Members, North, 2024\n" + CLEAN, "title: line 1"),
    "title of words with commas": ("Members, North, spring\n" + CLEAN, "title: line 1"),
    "title with a year": ("Members,North,2024\n" + CLEAN, "title: line 1"),
    "prose": (CLEAN + "\n" + PROSE, "footer: line"),
    "prose without a gap": (CLEAN + PROSE, "footer: line"),
    "labelled footer": (CLEAN + "\nRows:,4,\nExported by:,Ann,\n", "footer: lines 7 to 8"),
    "subtotals": (
        CLEAN.replace("Cy", "Total North,76,21.75\nCy") + "South Total,80,37.5\nTotal,156,59.25\n",
        "totals: lines 4, 7 to 8",
    ),
    "questions under the names": (
        HEADER + "Your name,How old are you?,What do you pay?\n" + BODY,
        "header: line 2",
    ),
    "single spaces": (CLEAN.replace(",", " "), "spaces"),
    "aligned": (
        "".join("{:<6}{:>4}{:>8}\n".format(*x.split(",")) for x in CLEAN.split()),
        "spaces",
    ),
    "double colons": (CLEAN.replace(",", "::"), "::"),
}


@pytest.mark.parametrize(("content", "note"), FORMS.values(), ids=FORMS)
def test_an_untidy_file_gives_the_clean_table_and_says_how(upload, content, note):
    table = upload(content)
    assert table.rows == ROWS
    assert note in table.notes


def test_a_clean_file_needs_no_notes(upload):
    assert upload(CLEAN).info.notes == []


def test_a_byte_order_mark_is_no_part_of_a_quoted_name(upload):
    assert upload('\ufeff"a","b"\n1,2\n').rows == [{"a": 1, "b": 2}]


def test_a_file_without_a_header_keeps_its_first_row(upload):
    table = upload(BODY)
    assert table["column_1"] == ["Ann", "Bob", "Cy", "Dee"]
    assert "header_row=1" in table.notes


@pytest.mark.parametrize("header", ["country,2019,2020", "0,1,2"])
def test_numbers_that_count_across_the_first_line_are_names(upload, header):
    assert list(upload(f"{header}\n7,5.5,3\n9,1.5,8\n4,2.5,1\n").types) == header.split(",")


def test_header_row_overrides_the_guess(upload):
    assert upload(CLEAN, header_row=0).info.rows == 5
    assert list(upload(CLEAN, header_row=2).types) == ["Ann", "31", "9.5"]
    with pytest.raises(InvalidError, match="header_row is 9"):
        upload(CLEAN, header_row=9)


def test_awkward_names_become_distinct_and_usable(upload):
    table = upload('a,a,,a_2,*,^x$,"two\nlines"\n1,2,3,4,5,6,7\n')
    names = ["a", "a_2_", "column_3", "a_2", "*", "x$", "two lines"]
    assert table.rows == [dict(zip(names, range(1, 8), strict=True))]
    assert table.encoder().encode(table.cells()).tolist() == [[1, 2, 3, 4, 5, 6, 7]]


def test_one_column_of_decimal_commas_is_not_two_columns(upload):
    assert upload("price\n1,5\n2,25\n3,75\n").rows == [{"price": x} for x in (1.5, 2.25, 3.75)]


def test_a_last_row_that_only_resembles_a_footer_is_kept(upload):
    assert upload("quality,n\nGood,1\nPoor,2\nAverage,3\n").info.rows == 3
    assert upload("firm,n\nTotal,1\nShell,2\nTotal,3\n").info.rows == 3
    assert upload("n,word\n1,Add\n2,Sum\n").info.rows == 2
    assert upload(CLEAN + "Eve,,\n").info.rows == 5


@pytest.mark.usefixtures("small_blocks")
def test_totals_that_fall_alone_in_the_last_block_are_set_aside(upload):
    for count in range(1020, 1030):
        assert upload("a,b\n" + "x,1\n" * count + f"Total,{count}\n").info.rows == count


def test_a_word_in_the_first_row_is_not_a_unit(upload):
    assert upload(HEADER + "Eve,unknown,1.5\n" + BODY)["age"] == [None, 31, 45, 28, 52]


@pytest.mark.parametrize("bad", ["7,8", "7,8,9,10"])
@pytest.mark.usefixtures("small_blocks")
def test_one_ragged_line_is_named_and_the_thousand_are_kept(upload, bad):
    lines = [f'{at},"two\nlines",{at % 7}' if at == 5 else f"{at},a,1" for at in range(1000)]
    table = upload("\n".join(["n,t,m", *lines[:900], bad, *lines[900:]]))
    assert table["n"] == list(range(1000))
    assert "cells: line 903." in table.notes


def test_lines_that_habitually_lack_empty_last_cells_are_kept(upload):
    table = upload("a,b,note\n" + "1,2\n" * 9 + "3,4,seen\n")
    assert table["note"] == [None] * 9 + ["seen"]


@pytest.mark.usefixtures("small_blocks")
def test_quotes_and_line_breaks_in_cells_survive_block_boundaries(upload):
    texts = [f'say "{at}",\nthen\nstop' for at in range(600)]
    lines = [f'{at},"{text.replace(chr(34), 2 * chr(34))}"' for at, text in enumerate(texts)]
    lines[300], texts[300] = '300,a 5" nail', 'a 5" nail'
    assert upload("n,text\n" + "\n".join(lines))["text"] == texts


def test_a_quote_that_would_swallow_rows_is_refused(upload):
    with pytest.raises(InvalidError, match="Line 6 opens a quote"):
        upload(CLEAN + '"Eve,1,2\n' + BODY)


def test_unquoted_separators_in_many_lines_are_refused(upload):
    with pytest.raises(InvalidError, match="Line 6 and many more"):
        upload(CLEAN + "Doe, J,1,2\n" * 3 + BODY)
    with pytest.raises(InvalidError, match="Line 2 and many more"):
        upload(CLEAN.replace(".", ","))


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), ("\n \n", "empty"), (HEADER, "no rows")]
)
def test_a_file_without_rows_is_refused(upload, content, cause):
    with pytest.raises(InvalidError, match=cause):
        upload(content)


def test_when_every_line_is_set_aside_the_refusal_says_why(upload):
    with pytest.raises(InvalidError, match=r"no rows .*: line 2"):
        upload("p,q,r\n$1,000,5%,a\n")


def test_only_a_true_counter_is_left_out_as_an_index(upload):
    years = ";month;births\n1960;Jan;1003\n1960;Apr;998\n1961;Jan;1010\n"
    assert upload(years)["column_1"] == [1960, 1960, 1961]
    assert upload("," + HEADER + NUMBERED, types="column_1:number")["column_1"] == [1, 2, 3, 4]


@pytest.mark.usefixtures("small_blocks")
def test_an_index_with_a_late_gap_is_kept_but_is_no_input(upload):
    numbers = [*range(2000), 2005]
    table = upload(",a,b\n" + "".join(f"{at},x,1\n" for at in numbers))
    assert table["column_1"] == numbers
    assert table.info.column("column_1").identifier


def test_a_header_that_is_one_name_short_is_never_shifted_by_a_guess(upload):
    content = "trade,price\n1,1.13,7\n2,1.15,8\n3,1.12,9\n"
    with pytest.raises(InvalidError, match=r"one cell more than the header.*row_labels"):
        upload(content)
    assert upload(content, row_labels=False).rows[0] == {"trade": 1, "price": 1.13, "column_3": 7}
    assert upload(content, row_labels=True).rows[0] == {"trade": 1.13, "price": 7}


HEADERS = {
    "years over quarters": (
        ",2023,,2024,\nregion,Q1,Q2,Q1,Q2",
        ["region", "2023 Q1", "2023 Q2", "2024 Q1", "2024 Q2"],
    ),
    "corner named above": (
        "region,2023,,2024,\n,Q1,Q2,Q1,Q2",
        ["region", "2023 Q1", "2023 Q2", "2024 Q1", "2024 Q2"],
    ),
    "groups over years": (
        "Births\n\n,boys,,girls,\nregion,2023,2024,2023,2024",
        ["region", "boys 2023", "boys 2024", "girls 2023", "girls 2024"],
    ),
    "three lines": (
        ",sales,,,\n,2023,,2024,\nregion,Q1,Q2,Q1,Q2",
        ["region", "2023 Q1", "2023 Q2", "2024 Q1", "2024 Q2"],
    ),
    "pandas": (
        ",fee,fee,age,age\n,min,max,min,max\nregion,,,,",
        ["region", "fee min", "fee max", "age min", "age max"],
    ),
    "survey": (
        "who,How old?,Rate these,,How often?\n,Response,Price,Speed,Open-Ended Response",
        ["who", "How old?", "Rate these Price", "Rate these Speed", "How often?"],
    ),
}


@pytest.mark.parametrize(("header", "names"), HEADERS.values(), ids=HEADERS)
def test_a_header_of_several_lines_gives_joined_names_and_only_data_rows(upload, header, names):
    rows = [
        ["North", 1, 7, 3, 9],
        ["South", 5, 2, 8, 4],
        ["East", 6, 6, 2, 1],
        ["West", 3, 1, 4, 8],
    ]
    table = upload("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    assert table.rows == [dict(zip(names, row, strict=True)) for row in rows]


def test_response_under_a_question_is_not_an_answer(upload):
    table = upload("Happy?,Again?\nResponse,Response\n" + "Yes,No\nNo,Yes\n" * 3)
    assert set(table["Happy?"]) == {"Yes", "No"}


def test_a_survey_names_a_column_for_each_choice(upload):
    table = upload(
        "id,Smoke?,Fruit?,\n,Response,Apple,Pear\n7,Yes,Apple,\n9,No,,Pear\n4,No,Apple,\n"
    )
    assert table.rows[0] == {"id": 7, "Smoke?": "Yes", "Fruit? Apple": "Apple", "Fruit? Pear": None}


def test_a_table_of_words_is_found_between_sentences(upload):
    rows = "".join(f"{name},{town}\n" for name in "abcdefgh" for town in ("Oslo", "Rome"))
    table = upload(f"Our staff, by town\nname,town\n{rows}\nThis list is of last spring, or so\n")
    assert (list(table.types), table.info.rows) == (["name", "town"], 16)


def test_a_subtotal_is_known_by_the_group_that_it_names(upload):
    content = "region,share\nNorth,1.5\nNorth,2.5\nTotal North,2\nSouth,3.5\nSouth total,3.5\n"
    assert upload(content)["region"] == ["North", "North", "South"]


def test_rows_that_only_resemble_subtotals_are_kept(upload):
    content = "brand,product,n\nAcme,Acme Fresh,4\nAcme,Acme Total,9\nTotal Wine,Red,5\nB,White,1\n"
    assert upload(content).info.rows == 4


def test_total_as_a_category_is_kept_even_where_it_happens_to_be_a_sum(upload):
    groups = (f"Total,{2 * at + 3}\nMen,{at + 1}\nWomen,{at + 2}\n" for at in range(100))
    assert upload("sex,n\nMen,1\nWomen,2\n" + "".join(groups)).info.rows == 302


def test_aligned_columns_keep_spaces_in_cells_and_the_place_of_an_empty_one(upload):
    content = (
        "city       age   fee\nNew York    31   9.5\nOslo             7.5\nRio         28   1.5\n"
    )
    assert upload(content).rows[:2] == [
        {"city": "New York", "age": 31, "fee": 9.5},
        {"city": "Oslo", "age": None, "fee": 7.5},
    ]


@pytest.mark.parametrize(
    "content",
    [
        "address\n12 Main Street\n14 Oak Road\n9 Elm Way\n",
        "full name\nAnn Lee\nBob Ray\nCy Orr\n",
        "seen at\n2024-01-05 10:00\n2024-01-06 11:00\n2024-01-07 12:00\n",
        "net weight\n5 kg\n6 kg\n7 kg\n",
    ],
)
def test_spaces_inside_a_single_column_do_not_split_it(upload, content):
    assert list(upload(content).types) == [content.partition("\n")[0]]


@pytest.mark.parametrize("empty", ["\n", "\r\n", " \n"])
def test_a_flood_of_empty_lines_is_counted_without_parsing_each(upload, monkeypatch, empty):
    monkeypatch.delattr(delimited._Reader, "_read_ragged")
    table = upload(empty * 300_000 + HEADER + empty * 300_000 + BODY + empty * 300_000)
    assert table.rows == ROWS
    assert "and 290,000 more" in table.notes


def test_a_last_row_named_total_is_kept_unless_its_numbers_bear_that_out(upload):
    firms = "company,n\nShell,5\nBP,7\nEni,3\n"
    table = upload(firms + "Total,9\n")
    assert table["n"] == [5, 7, 3, 9]
    assert "named like totals: line 5" in table.notes
    for last in ("Total,15", "Total,5", "Total,3", "Grand total,9", "\nTotal,9"):
        assert upload(firms + last)["n"] == [5, 7, 3]
    assert upload('k,n\na,"$1,500.00"\nb,($600.00)\nTotal,$900.00\n')["n"] == [1500, -600]
