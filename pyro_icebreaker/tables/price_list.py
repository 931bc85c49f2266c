"""A price list, from a file, a DataFrame or a dict."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from pyro_icebreaker.tables.cells import Names, is_missing


class Price(NamedTuple):
    cost: float
    group: str | None
    discounted: float


def read_prices(source: Any, columns: Sequence[Any], **options: Any) -> dict[Any, Price]:
    if isinstance(source, Mapping):
        source = pd.DataFrame({"column": list(source), "cost": list(source.values())})
    elif not isinstance(source, pd.DataFrame):
        source = pd.read_csv(source, **options)
    names = Names(columns, "column")
    prices = {}
    for line in source.to_dict("records"):
        group, discounted = line.get("group"), line.get("discounted_cost")
        prices[names.find(line["column"], "prices: ")] = Price(
            line["cost"],
            None if is_missing(group) else str(group),
            line["cost"] if is_missing(discounted) else discounted,
        )
    return prices
