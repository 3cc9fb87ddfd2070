"""A table whose names and cells would be markup or commands, if they did not stay text."""

import polars as pl

from tests import frames

PLAN, TARGET = "<img src=x onerror=alert(1)>", 'left"></select><marquee>'
BASIC, YES = "it's $(echo b) `echo a` \\ <marquee>", "</script><marquee>yes"
ID = "the `customer` id"


def marked_up():
    table = frames.churn(300).with_columns(
        pl.col("plan").replace("basic", BASIC), pl.col("churned").replace("yes", YES)
    )
    return table.rename({"plan": PLAN, "churned": TARGET, "fee": "__proto__", "customer_id": ID})
