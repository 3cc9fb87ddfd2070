import csv
import io

import numpy as np
import pandas as pd

from service.tables.export import correlation, csv_chunks, read_rows


def download(table):
    return b"".join(csv_chunks(table.table))


def test_no_cell_or_name_of_a_download_can_run_as_a_formula(upload):
    table = upload(
        "=name,n\n=1+1,-2\n@SUM(A1),3\n+cmd,4\n-2+3,5\n-7,6\nplain,7\n", types="=name:text"
    )
    lines = list(csv.reader(io.StringIO(download(table).decode())))
    assert [line[0] for line in lines] == [
        "'=name",
        "'=1+1",
        "'@SUM(A1)",
        "'+cmd",
        "'-2+3",
        "-7",
        "plain",
    ]
    assert lines[1][1] == "-2"


def test_a_download_reads_back_as_the_same_table(upload):
    table = upload('id;x;at;t\n007;0,1;13.01.2024 08:00:00.25;"a,""b""\nc"\n7;;;\n')
    assert upload(download(table)).rows == table.rows


def test_rows_come_by_the_page(upload):
    table = upload("a,b\n1,x\n2,y\n3,z\n")
    assert read_rows(table.table, 2, 5) == [{"a": 3, "b": "z"}]
    assert read_rows(table.table, 3, 5) == []


def test_covariances_agree_with_pandas_when_values_are_missing(upload):
    random = np.random.default_rng(0)
    values = random.normal(size=(60, 3)) @ random.normal(size=(3, 3)) + [0, 1e6, 0]
    values[random.random(values.shape) < 0.2] = np.nan
    frame = pd.DataFrame(values, columns=list("abc")).assign(constant=0.1, word="w")
    table = upload(frame.to_csv(index=False))
    found = correlation(table.table)
    assert found["columns"] == ["a", "b", "c", "constant"]
    for name, expected in (("covariance", frame.cov), ("correlation", frame.corr)):
        np.testing.assert_allclose(
            np.array(found[name], float), expected(numeric_only=True), atol=1e-8
        )


def test_a_local_time_is_downloaded_with_the_offset_that_it_came_with(upload):
    table = upload("at,x\n2024-01-05T10:00-03:30,1\n2024-01-05T11:00,2\n,3\n")
    lines = b"".join(csv_chunks(table.table)).decode().splitlines()
    assert lines == ["at,x", "2024-01-05T10:00:00-03:30,1", "2024-01-05T11:00:00,2", ",3"]
