"""A model reads a cell of another dataset as it reads the same cell in a request."""

import numpy as np
import pytest

from service.errors import InvalidError
from service.tables.cells import RowCells
from tests.tables.uploads import column

HOURS = [f"2024-01-05T{hour:02}:00-07:00" for hour in (3, 10, 17)]
# The cells of training, the cells asked about, and the last feature that each of those gives.
CASES = {
    "thousands": (["1.234,5", "7,5"], ["1.200", "3"], [1200, 3]),
    "numbers as labels": (["1.1", "1.1", "1.10", "A"] * 4, ["1.10", "1.1"], [1, 0]),
    "times as labels": (["08:15", "08:15", "9:00", "shut", "open"] * 4, ["9:00", "08:15"], [1, 0]),
    "truths as labels": (["TRUE", "TRUE", "FALSE", "maybe"] * 4, ["FALSE", "TRUE"], [1, 0]),
    "a mark as a label": (["NA", "NA", "1", "EU", "US"] * 4, ["1", "NA"], [1, 0]),
    "padded codes": (["01", "01", "02"], ["2", "1"], [1, 0]),
    "day order": (["01/13/2024"], ["01.02.2024"], [19_724]),
    "local hour": (HOURS, ["2024-01-05T10:00", "2024-01-05T10:00+09:00"], [10, 10]),
    "utc at one place": (HOURS, ["2024-01-05T17:00Z"], [10]),
    "utc": (["2024-01-05T01:00Z", "2024-01-05T02:00Z"], ["2024-01-05T10:00+02:00"], [8]),
    "time of day": (["08:15", "17:00"], ["18:00:00", "6 am"], [64_800, 21_600]),
    "a duration that looks like a time": (["42:05", "1:02:05"], ["10:30"], [630]),
    "credits": (["5.00 CR", "7.50"], ["2.00 CR"], [-2]),
    "percentages": (["12%", "7.5%"], ["20%"], [20]),
}


@pytest.mark.parametrize(("trained", "asked", "features"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("repeats", [1, 700])
@pytest.mark.usefixtures("small_blocks")
def test_a_batch_and_a_request_read_cells_by_the_models_rule(
    upload, trained, asked, features, repeats
):
    encoder, _ = upload(column(*trained)).encoder().narrowed(["x"])
    request = RowCells([{"x": cell} for cell in asked * repeats])
    for cells in (request, upload(column(*asked * repeats)).cells()):
        assert encoder.encode(cells)[:, -1].tolist() == features * repeats


def test_what_a_batch_file_proves_or_declares_stands(upload):
    encoder, _ = upload(column("1.234,5")).encoder().narrowed(["x"])
    for batch in (upload(column("1.200", "0.5")), upload(column("1.200"), decimal=".")):
        assert encoder.encode(batch.cells())[0, 0] == 1.2
    assert np.isnan(encoder.encode(upload(column("7", "-9"), missing="-9").cells())[1, 0])


def test_percentages_are_not_given_to_a_model_of_fractions(upload):
    encoder = upload(column("0.12", "0.5")).encoder()
    with pytest.raises(InvalidError, match="is in %, but the model learned it in plain numbers"):
        encoder.encode(upload(column("12%")).cells())


def test_integers_under_a_codes_name_are_categories_that_keep_their_type(upload):
    table = upload(column(404, 200, 200, name="status_code"))
    encoder, _ = table.encoder().narrowed(["status_code"])
    matrix = encoder.encode(RowCells([{"status_code": 404}, {"status_code": "200"}]))
    assert matrix.tolist() == encoder.encode(table.cells())[:2].tolist() == [[1], [0]]
    assert encoder.decode(matrix) == [{"status_code": 404}, {"status_code": 200}]
