import pytest

from service.errors import InvalidError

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
    "totals": (CLEAN + "Total,156,59.25\n", "totals: line 6"),
    "unlabelled totals": (CLEAN + ",156,59.25\n", "totals: line 6"),
    "footer": (CLEAN + "\nSource: the register\n", "line 7"),
    "padded footer": (CLEAN + "Total,,59.25\n,,\nSource: the register,,\n", "footer: line 8"),
    "trailing separators": (CLEAN.replace("\n", ",,\n"), "Left out"),
    "separators after rows only": (HEADER + BODY.replace("\n", ",\n"), "Left out"),
    "pandas index": ("," + HEADER + NUMBERED, "row index"),
    "pandas index saved twice": ("Unnamed: 0," + HEADER + NUMBERED, "row index"),
    "R row numbers": (HEADER + NUMBERED, "row index"),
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
