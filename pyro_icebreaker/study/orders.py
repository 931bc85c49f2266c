"""Placing and closing orders. Only this module moves money."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.study.ledger.records import Ledger
from pyro_icebreaker.study.outline import Outline
from pyro_icebreaker.study.snapshot import PAID, Snapshot
from pyro_icebreaker.tables.cells import shown
from pyro_icebreaker.tables.prices import ROUNDING, money
from pyro_icebreaker.tables.wording import amount, counted

BY_HAND = "by hand"


def place(
    ledger: Ledger,
    snapshot: Snapshot,
    cells: pd.DataFrame,
    strategy: str,
    warnings: list[str] | None = None,
    wave: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Order `cells` (row_id, column_id, gain, reason, audit, prediction) as a new round."""
    if cells.empty:
        return order_sheet(snapshot, snapshot.orders.iloc[:0])
    held, quotes = snapshot.held.copy(), []
    for row, column in zip(cells["row_id"], cells["column_id"], strict=True):
        quotes.append(snapshot.prices.quote(held[row], column))
        held[row, column] = True
    orders = cells.reset_index(drop=True).join(pd.DataFrame(quotes))
    orders["uses"] = snapshot.prices.uses[orders["column_id"]]
    _check_budget(snapshot, orders)
    _check_samples(snapshot, orders)
    _check_plates(snapshot, orders)

    round_id = ledger.add_round(strategy, int(snapshot.measured[snapshot.in_play].sum()), warnings)
    orders = orders.assign(id=_numbers(snapshot, orders["row_id"], wave), round=round_id)
    ledger.add_orders(orders.sort_values("id"))
    if wave is not None:
        row_ids = snapshot.row_index.get_indexer(wave["row"])
        ledger.write_wave(round_id, wave.drop(columns="row").assign(row_id=row_ids))
    return order_sheet(snapshot, orders)


def _numbers(snapshot: Snapshot, rows: pd.Series, wave: pd.DataFrame | None) -> np.ndarray:
    """The new orders' numbers, with the rows in random order: the order of choice may tell who is
    a case. A row's own cells keep theirs, by which they were priced, and a matched set stays
    together, to share a plate."""
    rng = np.random.default_rng([snapshot.settings["seed"], len(snapshot.rounds), 1])
    places = rng.random(snapshot.shape[0])
    if wave is not None and "set" in wave:
        sets = rng.permutation(wave["set"].max() + 1)[wave["set"]]
        places[snapshot.row_index.get_indexer(wave["row"])] += sets
    places = places[rows.to_numpy(dtype=int)]
    return len(snapshot.orders) + 1 + np.argsort(np.argsort(places, kind="stable"))


def _check_budget(snapshot: Snapshot, orders: pd.DataFrame) -> None:
    total = money(orders["price"])
    # Each price is rounded, and the budget that is left is too.
    if total > snapshot.money_left + 10 * ROUNDING:
        raise IcebreakerError(
            f"These cells cost {amount(total)}, and {amount(snapshot.money_left)} of the budget "
            "is left. Nothing was ordered; order fewer cells or raise the budget."
        )


def _check_samples(snapshot: Snapshot, orders: pd.DataFrame) -> None:
    if snapshot.sample_left is None:
        return
    for row, needed in orders.groupby("row_id")["uses"].sum().items():
        if needed > snapshot.sample_left[row] + 10 * ROUNDING:
            raise IcebreakerError(
                f"Row {shown(snapshot.row_names[row])} has {snapshot.sample_left[row]:g} of its "
                f"sample left, and these cells use {needed:g}. Nothing was ordered."
            )


def _check_plates(snapshot: Snapshot, orders: pd.DataFrame) -> None:
    for column, count in orders["column_id"].value_counts().items():
        size = snapshot.prices.batch_size[column]
        if count % size:
            raise IcebreakerError(
                f"Column {shown(snapshot.column_names[column])} comes in plates of {size}, and "
                f"this order has {counted(count, 'cell')} of it. Nothing was ordered; add "
                f"{counted(-count % size, 'row')}, or change its batch_size in the price list."
            )


def chosen_by_hand(outline: Outline, rows: Any, columns: Any) -> tuple[list[int], list[int]]:
    """The positions of the rows and columns that the user named. None stands for all."""
    all_rows, all_columns = np.flatnonzero(outline.active), np.flatnonzero(outline.modelled)
    row_ids = all_rows.tolist() if rows is None else outline.find_rows(rows)
    column_ids = all_columns.tolist() if columns is None else sorted(outline.find_columns(columns))
    for column in column_ids:
        if not outline.modelled[column]:
            raise IcebreakerError(
                f"Column {shown(outline.column_names[column])} is ignored or names groups, so it "
                "cannot be ordered; give it another type first."
            )
    return row_ids, column_ids


def order_by_hand(ledger: Ledger, rows: Any, columns: Any, reason: str) -> pd.DataFrame:
    """Order every cell of `rows` by `columns` that can still be bought, or none."""
    snapshot = Snapshot(ledger)
    if rows is None:
        raise IcebreakerError("Name the rows to order.")
    row_ids, column_ids = chosen_by_hand(snapshot, rows, columns)
    for row in row_ids:
        if not snapshot.active[row]:
            raise IcebreakerError(f"Row {shown(snapshot.row_names[row])} was withdrawn.")
    wanted = [(row, column) for row in row_ids for column in column_ids]
    cells = pd.DataFrame(
        [cell for cell in wanted if snapshot.wanting[cell]], columns=["row_id", "column_id"]
    )
    if snapshot.rules and len(cells):
        cells = _without_needless(snapshot, cells)
    if len(cells) < len(wanted):
        by_rule = ", or following from other cells, or not known to be asked" * bool(snapshot.rules)
        notice(
            f"Left out: {counted(len(wanted) - len(cells), 'cell')} already measured, on order, "
            f"refused, not for sale or not applicable{by_rule}."
        )
    cells = cells.assign(gain=np.nan, reason=str(reason), audit=False, prediction=None)
    return place(ledger, snapshot, cells, BY_HAND)


def _without_needless(snapshot: Snapshot, cells: pd.DataFrame) -> pd.DataFrame:
    """Of cells that settle each other, a formula's inputs are ordered, and not its result."""
    is_derived = np.array([column.formula is not None for column in snapshot.columns])
    cells = cells.iloc[np.argsort(is_derived[cells["column_id"]], kind="stable")]
    rows = (snapshot.active.cumsum() - 1)[cells["row_id"]]
    columns = (snapshot.modelled.cumsum() - 1)[cells["column_id"]]
    kept = snapshot.rules.keep(snapshot.known, rows, columns, snapshot.pending[snapshot.visible])
    return cells[kept].sort_index()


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


def close(ledger: Ledger, snapshot: Snapshot, outcomes: dict[int, str]) -> None:
    """Close open orders, given as {number: status}. The snapshot must have their rows' orders."""
    ledger.close_orders(outcomes)
    unpaid = [number for number, status in outcomes.items() if status not in PAID]
    for heir, released, fee, value in _inherited_fees(snapshot, unpaid):
        ledger.move_fee(fee, value, released, heir)


def order_sheet(outline: Outline, orders: pd.DataFrame) -> pd.DataFrame:
    """Orders with their reasons, and room for their results."""
    named = outline.named(orders)
    sheet = named[["row", "column", "price", "gain", "reason"]].astype({"reason": "str"})
    blank = pd.Series(np.nan, sheet.index, dtype=object)  # Takes numbers and text alike.
    if outline.goal.is_blind:
        sheet = sheet.assign(gain=np.nan, reason="")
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
