"""A price list, from a file, a DataFrame or a dict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.long_form import required_cells
from pyro_icebreaker.files.options import Options
from pyro_icebreaker.files.sheet import Sheet, find_fields, read_sheet
from pyro_icebreaker.files.text import is_dash
from pyro_icebreaker.files.values import Cells, ValueReader
from pyro_icebreaker.tables.cells import Names, fold, is_number, listed, shown
from pyro_icebreaker.tables.prices import NOT_FOR_SALE, Price, Prices, PricesLike
from pyro_icebreaker.tables.schema import Column

_FIELDS = {
    "column": ("column name", "variable", "feature", "test", "name"),
    "cost": ("price",),
    "group": ("panel",),
    "discounted_cost": ("discounted price", "discounted"),
    "batch_size": ("plate size",),
    "uses": ("sample used",),
}
_KINDS = dict.fromkeys(("cost", "discounted_cost", "batch_size", "uses"), "real") | {
    "group": "ignore"
}
_LARGEST_BATCH = 1_000_000


def build_prices(
    prices: PricesLike, columns: Iterable[Any], row_fee: float = 0.0, **options: Any
) -> Prices:
    """Prices for `columns`; one that is not listed costs 1. `options` are `read_table`'s."""
    columns = tuple(columns)
    if not is_number(row_fee) or not 0 <= row_fee < math.inf:
        raise IcebreakerError(f"row_fee must be a number from 0 up, not {shown(row_fee)}")
    if isinstance(prices, Prices):
        row_fee = row_fee or prices.row_fee
        if prices.columns == columns:
            return replace(prices, row_fee=float(row_fee))
        given = prices.by_column()
    else:
        given = {} if prices is None else read_prices(prices, columns, **options)
    unlisted = [name for name in columns if name not in given]
    if unlisted and prices is not None:
        notice(f"No price is listed for {listed(unlisted, 20)}; each such cell costs 1.")
    return Prices.from_list(given, columns, row_fee)


def read_prices(
    source: Any, columns: Sequence[Any], earlier: Mapping[Any, Price] | None = None, **options: Any
) -> dict[Any, Price]:
    """The listed prices, by the spelling of `columns`.

    A list without the field `batch_size` or `uses` leaves those as they were `earlier`.
    """
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["column", "cost"], dtype=object)
    known = Names(columns, "column")
    sheet = read_sheet(
        source,
        Options(**options),
        "the prices",
        is_header=lambda row: {"column", "cost"} <= set(find_fields(row, _FIELDS)),
        is_name=lambda label: known.get(label) is not None,
        fields=("column", "cost"),
    )
    fields = sheet.require(_FIELDS, ["column", "cost"])
    _check_other_fields(sheet, fields)
    lines = sheet.filled_lines()
    spellings = required_cells(sheet, lines, fields["column"], "column name")
    names = [known.find(name, sheet.where(i)) for i, name in zip(lines, spellings, strict=True)]
    is_withheld = [_means_not_for_sale(cell) for cell in sheet.cells[lines, fields["cost"]]]
    sheet = replace(sheet, cells=sheet.cells.copy())
    sheet.cells[lines[is_withheld], fields["cost"]] = None
    cells = {
        field: Cells(sheet, lines, position, field, Column(field, kind))
        for field, kind in _KINDS.items()
        if (position := fields.get(field)) is not None
    }
    reader = ValueReader(cells.values(), Options(**options))
    read = {field: reader.read(column).tolist() for field, column in cells.items()}
    amounts = [cells[field] for field in ("cost", "discounted_cost") if field in cells]
    if len(units := {column.unit for column in amounts if column.unit}) > 1:
        raise IcebreakerError(f"{sheet.label}: the prices mix {' and '.join(sorted(units))}")
    empty = [np.nan] * len(lines)

    prices: dict[Any, Price] = {}
    groups: dict[str, str] = {}
    by_field = (read.get(field, empty) for field in _KINDS)
    for line, name, withheld, cost, discounted, batch_size, uses, group in zip(
        lines, names, is_withheld, *by_field, strict=True
    ):
        is_alone = pd.isna(group) or is_dash(group) or fold(group) == "none"
        price = Price(
            cost,
            None if is_alone else groups.setdefault(fold(group).removesuffix("."), str(group)),
            cost if pd.isna(discounted) else discounted,
            _batch_size(batch_size, f"{sheet.where(line)}the batch_size of {shown(name)}"),
            _uses(uses, f"{sheet.where(line)}the sample that {shown(name)} uses"),
        )
        if withheld:
            price = price._replace(cost=0.0, group=None, discounted=0.0, for_sale=False)
        if earlier is not None:
            unsaid = [field for field in ("batch_size", "uses") if field not in fields]
            price = price._replace(**{field: getattr(earlier[name], field) for field in unsaid})
        _check(price, f"{sheet.where(line)}the price of {shown(name)}")
        if prices.setdefault(name, price) != price:
            raise IcebreakerError(f"{sheet.where(line)}{shown(name)} already has another price")
    if not prices and sheet.frame is None:
        raise IcebreakerError(f"{sheet.label}: the file lists no price")
    return prices


def _means_not_for_sale(cell: Any) -> bool:
    return fold(cell).replace("_", " ").replace("-", " ").rstrip(".") == NOT_FOR_SALE


def _check_other_fields(sheet: Sheet, fields: Mapping[str, int]) -> None:
    """A misspelt field would otherwise be a limit or a discount that is silently not applied."""
    others = {i: name for i, name in enumerate(sheet.names) if i not in fields.values()}
    for name in others.values():
        if "discounted_cost" not in fields and "disc" in fold(name):
            raise IcebreakerError(
                f"{sheet.label}: name the column {shown(name)} 'discounted_cost' if it holds "
                "the price after the discount; otherwise remove it"
            )
    if unknown := [name for name in others.values() if name is not None]:
        notice(
            f"{sheet.label}: {listed(unknown)} is not used; the fields of a price list are "
            f"{listed(_FIELDS)}."
        )


def _batch_size(size: Any, what: str) -> int:
    if pd.isna(size):
        return 1
    if isinstance(size, str) or size % 1 or not 1 <= size <= _LARGEST_BATCH:
        raise IcebreakerError(
            f"{what} must be a whole number from 1 to {_LARGEST_BATCH:,}, not {shown(size)}"
        )
    return int(size)


def _uses(volume: Any, what: str) -> float:
    if pd.isna(volume):
        return 0.0
    if isinstance(volume, str) or volume < 0:
        raise IcebreakerError(f"{what} must be a number from 0 up, not {shown(volume)}")
    return float(volume)


def _check(price: Price, what: str) -> None:
    if pd.isna(price.cost):
        raise IcebreakerError(f"{what} is empty; write 0 if it is free, or '{NOT_FOR_SALE}'")
    for amount in (price.cost, price.discounted):
        if isinstance(amount, str) or amount < 0:
            raise IcebreakerError(f"{what} must be a number from 0 up, not {shown(amount)}")
    if price.discounted > price.cost:
        raise IcebreakerError(
            f"{what} is {price.cost:g}, but its discounted_cost is higher: {price.discounted:g}"
        )
