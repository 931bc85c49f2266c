"""What each cell costs, given what its row already holds."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

PricesLike: TypeAlias = (
    "Prices | pd.DataFrame | Mapping[Any, float | str] | str | os.PathLike[str] | None"
)

# Sums of decimal prices are inexact, and 0.1 + 0.2 must be affordable with 0.3.
ROUNDING = 1e-9
NOT_FOR_SALE = "not for sale"  # in place of a cost


class Price(NamedTuple):
    """One line of a price list."""

    cost: float
    group: str | None
    discounted: float
    batch_size: int = 1
    uses: float = 0.0
    for_sale: bool = True


class Quote(NamedTuple):
    """A cell's price, and the parts of it that a row or a group pays only once."""

    price: float
    row_fee: float
    group_fee: float


def money(amounts: Iterable[float]) -> float:
    """A sum of prices without binary dust: 0.1 + 0.2 is 0.3."""
    return round(math.fsum(amounts), 9) + 0.0


def price_frame(prices: Mapping[Any, Price]) -> pd.DataFrame:
    """The layout of a price list. `batch_size` and `uses` are left out where no line has them."""
    lines = [(name, *price) for name, price in prices.items()]
    fields = ["column", "cost", "group", "discounted_cost", "batch_size", "uses", "for_sale"]
    frame = pd.DataFrame(lines, columns=fields)
    unused = [name for name, usual in Price._field_defaults.items() if (frame[name] == usual).all()]
    if "for_sale" not in unused:
        frame["cost"] = frame["cost"].astype(object).where(frame["for_sale"], NOT_FOR_SALE)
    return frame.drop(columns=list({*unused, "for_sale"}))


@dataclass(frozen=True, eq=False)
class Prices:
    """The first test of a group in a row costs `cost`, later ones `discounted`.

    `row_fee` is paid once a row, with its first cell that is not free. An assay is ordered in
    whole plates of `batch_size` cells, and each of its cells `uses` that much of its row's sample.
    """

    columns: tuple[Any, ...]
    cost: np.ndarray  # [column]
    discounted: np.ndarray  # [column]
    group: np.ndarray  # [column], a position in group_names, or -1
    batch_size: np.ndarray  # [column], 1 where there are no plates
    uses: np.ndarray  # [column]
    for_sale: np.ndarray  # [column]; the others cost 0, as their records do
    group_names: tuple[str, ...] = ()
    row_fee: float = 0.0

    @classmethod
    def from_list(
        cls, given: Mapping[Any, Price], columns: Iterable[Any], row_fee: float = 0.0
    ) -> "Prices":
        """Prices for `columns`; one that is not `given` costs 1."""
        columns = tuple(columns)
        chosen = [given.get(name, Price(1.0, None, 1.0)) for name in columns]
        group_names = tuple(dict.fromkeys(p.group for p in chosen if p.group is not None))
        position = {name: i for i, name in enumerate(group_names)}
        return cls(
            columns,
            cost=np.array([p.cost for p in chosen], dtype=float),
            discounted=np.array([p.discounted for p in chosen], dtype=float),
            group=np.array([position[p.group] if p.group else -1 for p in chosen], dtype=int),
            batch_size=np.array([p.batch_size for p in chosen], dtype=int),
            uses=np.array([p.uses for p in chosen], dtype=float),
            for_sale=np.array([p.for_sale for p in chosen], dtype=bool),
            group_names=group_names,
            row_fee=float(row_fee),
        )

    def by_column(self) -> dict[Any, Price]:
        groups = [self.group_names[group] if group >= 0 else None for group in self.group]
        limits = self.batch_size.tolist(), self.uses.tolist(), self.for_sale.tolist()
        entries = map(Price, self.cost.tolist(), groups, self.discounted.tolist(), *limits)
        return dict(zip(self.columns, entries, strict=True))

    def to_frame(self) -> pd.DataFrame:
        """One row per column, in the layout of a price list."""
        return price_frame(self.by_column())

    def quote(self, held: np.ndarray, column: int) -> Quote:
        """One cell of `next_cost`, in a row that holds `held[column]`."""
        cost, group = float(self.cost[column]), self.group[column]
        row_fee = self.row_fee if self.row_fee and cost > 0 and not self._started(held) else 0.0
        if group < 0:
            return Quote(money([cost, row_fee]), row_fee, 0.0)
        discounted = float(self.discounted[column])
        group_fee = 0.0 if held[self.group == group].any() else money([cost, -discounted])
        return Quote(money([discounted, group_fee, row_fee]), row_fee, group_fee)

    def next_cost(self, held: np.ndarray) -> np.ndarray:
        """[..., column]: each cell's price if it is bought next, in rows that hold `held`."""
        held = np.asarray(held, dtype=bool)
        price = np.broadcast_to(self.cost, held.shape).copy()
        for members in self._groups():
            opened = held[..., members].any(axis=-1, keepdims=True)
            price[..., members] = np.where(opened, self.discounted[members], self.cost[members])
        if self.row_fee:
            price += self.row_fee * (~self._started(held)[..., None] & (self.cost > 0))
        return price

    def bundle_cost(self, held: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[...]: the price of `wanted`, bought in column order. Held cells are not paid again."""
        held, wanted = np.broadcast_arrays(np.asarray(held, bool), np.asarray(wanted, bool))
        wanted = wanted & ~held
        total = wanted @ np.where(self.group < 0, self.cost, 0.0)
        for members in self._groups():
            bought = wanted[..., members]
            opens = (bought.cumsum(axis=-1) == 1) & ~held[..., members].any(axis=-1, keepdims=True)
            price = np.where(opens, self.cost[members], self.discounted[members])
            total = total + (price * bought).sum(axis=-1)
        return total + self.row_fee * (self._started(wanted) & ~self._started(held))

    @property
    def not_for_sale(self) -> list[Any]:
        return [name for name, sold in zip(self.columns, self.for_sale, strict=True) if not sold]

    @property
    def whole_row(self) -> float:
        """The price of every cell of a new row."""
        nothing = np.zeros(len(self.columns), dtype=bool)
        return float(self.bundle_cost(nothing, ~nothing))

    def _groups(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.group == group) for group in range(len(self.group_names))]

    def _started(self, held: np.ndarray) -> np.ndarray:
        return np.asarray((held & (self.cost > 0)).any(axis=-1))
