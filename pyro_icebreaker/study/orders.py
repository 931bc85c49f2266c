"""Placing and closing orders. Only this module moves money."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.study import store
from pyro_icebreaker.study.snapshot import PAID, Snapshot, amount, counted, money
from pyro_icebreaker.tables.cells import shown
from pyro_icebreaker.tables.prices import Prices

BY_HAND = "by hand"
# Sums of decimal prices are inexact, and 0.1 + 0.2 must be affordable with 0.3.
ROUNDING = 1e-8


def quote(prices: Prices, held: np.ndarray, column: int) -> tuple[float, float, float]:
    """A cell's price in a row that holds `held`, and its parts that a row or a group pays once."""
    price = float(prices.next_cost(held)[column])
    starts_row = prices.cost[column] > 0 and not (held & (prices.cost > 0)).any()
    row_fee = prices.row_fee if starts_row else 0.0
    group_fee = price - row_fee - prices.discounted[column] if prices.group[column] >= 0 else 0.0
    return money([price]), row_fee, max(0.0, money([group_fee]))


def held_cells(snapshot: Snapshot) -> np.ndarray:
    """Boolean [row, column]: the cells that earn discounts and have started their rows."""
    return (snapshot.measured | snapshot.pending) & snapshot.modelled


def place(
    db: sqlite3.Connection,
    snapshot: Snapshot,
    cells: pd.DataFrame,
    strategy: str,
    warnings: list[str] | None = None,
) -> pd.DataFrame:
    """Order `cells` (row_id, column_id, gain, reason, audit, prediction) as a new round."""
    if cells.empty:
        return order_sheet(snapshot, snapshot.orders.iloc[:0])
    held = held_cells(snapshot)
    quotes = []
    for row, column in zip(cells["row_id"], cells["column_id"], strict=True):
        quotes.append(quote(snapshot.prices, held[row], column))
        held[row, column] = True
    total = money(price for price, _, _ in quotes)
    if total > snapshot.money_left + ROUNDING:
        raise IcebreakerError(
            f"These cells cost {amount(total)}, and {amount(snapshot.money_left)} of the budget "
            "is left. Nothing was ordered; order fewer cells or raise the budget."
        )
    measured = int((snapshot.measured & snapshot.in_play).sum())
    round_id = db.execute(
        "INSERT INTO rounds (time, strategy, measured, warnings) VALUES (?, ?, ?, ?)",
        (store.now(), strategy, measured, None if warnings is None else store.to_json(warnings)),
    ).lastrowid
    first = len(snapshot.orders) + 1
    orders = cells.reset_index(drop=True).assign(
        id=range(first, first + len(cells)), round=round_id
    )
    orders[["price", "row_fee", "group_fee"]] = quotes
    db.executemany(
        f"INSERT INTO orders ({', '.join(orders.columns)}) "
        f"VALUES ({', '.join('?' * orders.shape[1])})",
        orders.astype(object).where(orders.notna(), None).itertuples(index=False),
    )
    return order_sheet(snapshot, orders)


def order_by_hand(db: sqlite3.Connection, rows: Any, columns: Any, reason: str) -> pd.DataFrame:
    """Order every cell of `rows` by `columns` that can still be bought, or none."""
    snapshot = Snapshot(db)
    row_ids = snapshot.find_rows(rows)
    if columns is None:
        column_ids = np.flatnonzero(snapshot.modelled).tolist()
    else:
        column_ids = sorted(snapshot.find_columns(columns))
    for row in row_ids:
        if not snapshot.active[row]:
            raise IcebreakerError(f"Row {shown(snapshot.row_names[row])} was withdrawn.")
    for column in column_ids:
        if not snapshot.modelled[column]:
            raise IcebreakerError(
                f"Column {shown(snapshot.column_names[column])} is ignored, so it cannot be "
                "ordered; give it a type first."
            )
    wanted = [(row, column) for row in row_ids for column in column_ids]
    cells = pd.DataFrame(
        [cell for cell in wanted if snapshot.buyable[cell]], columns=["row_id", "column_id"]
    )
    if len(cells) < len(wanted):
        notice(
            f"Left out: {counted(len(wanted) - len(cells), 'cell')} already measured, on order, "
            "refused or not applicable."
        )
    cells = cells.assign(gain=np.nan, reason=str(reason), audit=False, prediction=None)
    return place(db, snapshot, cells, BY_HAND)


def matching(snapshot: Snapshot, rows: Any, columns: Any, numbers: Any) -> pd.DataFrame:
    """The open orders in these rows, in these columns and with these numbers; None means any."""
    orders = snapshot.open_orders
    if rows is not None:
        orders = orders[orders["row_id"].isin(snapshot.find_rows(rows))]
    if columns is not None:
        orders = orders[orders["column_id"].isin(snapshot.find_columns(columns))]
    if numbers is not None:
        known = set(snapshot.orders["id"])
        for number in numbers:
            if number not in known:
                raise IcebreakerError(f"There is no order number {shown(number)}.")
        orders = orders[orders["id"].isin(numbers)]
    return orders


def close(db: sqlite3.Connection, snapshot: Snapshot, outcomes: dict[int, str]) -> None:
    """Close open orders, given as {number: status}."""
    time = store.now()
    db.executemany(
        "UPDATE orders SET status = ?, closed = ? WHERE id = ?",
        [(status, time, int(number)) for number, status in outcomes.items()],
    )
    unpaid = [number for number, status in outcomes.items() if status not in PAID]
    for heir, released, fee, value in _inherited_fees(snapshot, unpaid):
        for number, change in ((heir, value), (released, -value)):
            db.execute(
                f"UPDATE orders SET price = round(price + ?1, 9), {fee} = round({fee} + ?1, 9) "
                "WHERE id = ?2",
                (change, number),
            )


def order_sheet(snapshot: Snapshot, orders: pd.DataFrame) -> pd.DataFrame:
    """Orders as the lab sees them, to be filled in and sent back."""
    named = snapshot.named(orders)
    sheet = named[["row", "column", "price", "gain", "reason"]].astype({"reason": "str"})
    blank = pd.Series(np.nan, sheet.index, dtype=object)  # Takes numbers and text alike.
    return sheet.assign(value=blank, status=blank, order=named["id"].astype(int))


def _inherited_fees(
    snapshot: Snapshot, unpaid: Iterable[int]
) -> Iterator[tuple[int, int, str, float]]:
    """Cancelling the first test of a row or a panel does not make the others cheaper.

    Its once-only fees pass to the next order that relied on them, so the total never grows.
    """
    orders, prices = snapshot.orders, snapshot.prices
    is_released = orders["id"].isin(unpaid)
    released = orders[is_released & ((orders["row_fee"] > 0) | (orders["group_fee"] > 0))]
    live = orders[
        ~is_released
        & orders["status"].isin(("open", *PAID))
        & orders["row_id"].isin(released["row_id"])
    ]
    by_row: dict[int, list[Any]] = {}
    for order in live.itertuples():
        by_row.setdefault(order.row_id, []).append(order)
    for order in released.itertuples():
        later = [other for other in by_row.get(order.row_id, []) if other.id > order.id]
        group = prices.group[order.column_id]
        heirs = {
            "row_fee": [o for o in later if prices.cost[o.column_id] > 0],
            "group_fee": [o for o in later if prices.group[o.column_id] == group >= 0],
        }
        for fee, candidates in heirs.items():
            if getattr(order, fee) > 0 and candidates and getattr(candidates[0], fee) == 0:
                yield candidates[0].id, order.id, fee, getattr(order, fee)
