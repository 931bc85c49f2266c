"""One round of orders: a few audit cells at random, the rest as the strategy sees fit."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.strategies.registry import choose_cells, get_strategy, strategy_name
from pyro_icebreaker.acquire.strategies.strategy import Situation, Strategy
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.study import figures, orders
from pyro_icebreaker.study.audit import AUDIT_REASON, add_audit_cells
from pyro_icebreaker.study.fits import Fit
from pyro_icebreaker.study.ledger import file
from pyro_icebreaker.study.ledger.records import Ledger
from pyro_icebreaker.study.predictions import predict, predictable
from pyro_icebreaker.study.situations import situation_of
from pyro_icebreaker.study.snapshot import Snapshot
from pyro_icebreaker.tables.cells import listed, shown
from pyro_icebreaker.tables.prices import ROUNDING, money
from pyro_icebreaker.tables.wording import amount, counted

_TRIES_WITHOUT_THE_LOCK = 3


@dataclass(frozen=True)
class Request:
    """What the user asked for. None is the study's own setting, or no restriction."""

    spend: float
    strategy: str | Strategy | None
    seed: int | None
    rows: Any
    columns: Any


@dataclass
class _Round:
    """Orders that are chosen but not yet placed."""

    cells: pd.DataFrame
    strategy: str
    wave: pd.DataFrame | None
    warnings: list[str] | None = None
    figures: dict[str, Any] | None = None
    chain_ends: bytes | None = None
    notices: list[str] = field(default_factory=list)


def ask(path: Path, request: Request) -> pd.DataFrame:
    """Choose with no lock held, and place the orders only if the study is still as it was.

    If it has changed, the choice is made again with the same fit. In a study that never comes to
    rest, the last choice is made under the lock.
    """
    fit: Fit | None = None

    def fit_for(snapshot: Snapshot) -> Fit:
        return fit if fit and fit.serves(snapshot) else Fit(path, snapshot, for_round=True)

    for _ in range(_TRIES_WITHOUT_THE_LOCK):
        with file.reading(path) as ledger:
            snapshot = Snapshot(ledger)
        fit = fit_for(snapshot)
        chosen = _choose(snapshot, request, fit)
        with file.writing(path) as ledger:
            if ledger.settings()["edition"] == snapshot.settings["edition"]:
                return _place(ledger, snapshot, chosen)
    with file.writing(path) as ledger:
        snapshot = Snapshot(ledger)
        return _place(ledger, snapshot, _choose(snapshot, request, fit_for(snapshot)))


def _place(ledger: Ledger, snapshot: Snapshot, chosen: _Round) -> pd.DataFrame:
    sheet = orders.place(
        ledger, snapshot, chosen.cells, chosen.strategy, chosen.warnings, chosen.wave
    )
    if chosen.figures is not None:
        ledger.write_figures(chosen.figures | {"edition": snapshot.settings["edition"] + 1})
    if chosen.chain_ends is not None:
        ledger.write_chain_ends(chosen.chain_ends)
    for message in chosen.notices:
        notice(message)
    return sheet.sort_values("order", ignore_index=True)


def _choose(snapshot: Snapshot, request: Request, fit: Fit) -> _Round:
    strategy = _strategy(snapshot, request)
    whole = situation_of(snapshot, fit, request.seed)
    offered = _narrowed(whole, snapshot, request)
    picks = choose_cells(strategy, offered, partial(add_audit_cells, snapshot))
    wave = picks.attrs.pop("wave", None)
    cells = pd.DataFrame(
        {
            "row_id": snapshot.row_index.get_indexer(picks["row"]),
            "column_id": pd.Index(snapshot.column_names).get_indexer(picks["column"]),
            "gain": picks["gain"].where(np.isfinite(picks["gain"])),
            "reason": picks["reason"],
            "audit": picks["reason"] == AUDIT_REASON,
            "prediction": None,
        }
    )
    chosen = _Round(cells, strategy_name(strategy), wave)
    chosen.notices = _notices(snapshot, request, offered, is_empty=cells.empty)

    # Predictions and figures are no reason to fit, if the strategy and the audit need no model.
    has_model = fit.posterior is not None or cells["audit"].any()
    if has_model and len(cells) and predictable(snapshot).any():
        cells["prediction"] = pd.Series(predict(snapshot, fit(), cells), cells.index, object)
        chosen.warnings = list(fit().warnings)
    is_worth_it = (has_model or wave is not None) and figures.are_cheap(snapshot)
    if is_worth_it and len(cells) and fit.is_of(snapshot) and not fit.is_warm:
        after = _once_placed(whole, snapshot, chosen)
        committed = money([snapshot.committed, *picks["price"]])
        chosen.figures = figures.computed(snapshot, after, committed)
    chosen.chain_ends = fit.chain_ends(snapshot)
    return chosen


def _once_placed(situation: Situation, snapshot: Snapshot, chosen: _Round) -> Situation:
    ordered, waves = snapshot.mask(chosen.cells)[snapshot.visible], situation.waves
    if chosen.wave is not None:
        latest = chosen.wave.assign(round=len(snapshot.rounds) + 1)
        waves = pd.concat([waves, latest], ignore_index=True)
    buyable, pending = situation.buyable & ~ordered, situation.pending | ordered
    return replace(situation, buyable=buyable, pending=pending, waves=waves)


def _strategy(snapshot: Snapshot, request: Request) -> Strategy:
    strategy = request.strategy or snapshot.settings["strategy"]
    if strategy is None:
        raise IcebreakerError(
            "This study was made with a strategy of your own, and a file holds no code. Pass "
            "strategy= to Study.open or to ask, or name a built-in one with --strategy."
        )
    return get_strategy(strategy)


def _narrowed(situation: Situation, snapshot: Snapshot, request: Request) -> Situation:
    """The situation with this round's money, and only its rows and columns on offer."""
    allowed = np.zeros(snapshot.shape, dtype=bool)
    allowed[np.ix_(*orders.chosen_by_hand(snapshot, request.rows, request.columns))] = True
    spend, rounds_left = money([min(request.spend, snapshot.money_left)]), None
    if math.isfinite(snapshot.money_left) and spend > 0:
        rounds_left = max(1, round(snapshot.money_left / spend))
    buyable = situation.buyable & allowed[snapshot.visible]
    invited = None if request.rows is None else allowed[snapshot.active].any(axis=1)
    return replace(
        situation, buyable=buyable, money=spend, rounds_left=rounds_left, invited=invited
    )


def _notices(snapshot: Snapshot, request: Request, offered: Situation, is_empty: bool) -> list[str]:
    notices = []
    if request.spend > snapshot.money_left + ROUNDING:
        notices.append(
            f"Only {amount(snapshot.money_left)} of the budget is left, so that is the most "
            f"this order costs, not {amount(request.spend)}."
        )
    if snapshot.capacity is not None and offered.prices.uses.any():
        unknown = snapshot.row_index[np.isnan(snapshot.capacity) & snapshot.active]
        if len(unknown):
            notices.append(
                f"{shown(snapshot.settings['capacity'])} holds no number for "
                f"{counted(len(unknown), 'row')}, so no sample is taken from {listed(unknown)}."
            )
    if is_empty:
        notices.append(f"Nothing was ordered: {_why_nothing(snapshot, request, offered)}.")
    return notices


def _why_nothing(snapshot: Snapshot, request: Request, offered: Situation) -> str:
    buyable, spend = offered.buyable, amount(offered.money)
    if not buyable.any():
        named = "" if request.rows is None and request.columns is None else " that you named"
        short = "" if snapshot.capacity is None else ", or needs more sample than is left"
        ruled = ", or follows from others or waits for its condition" if snapshot.rules else ""
        return f"every cell{named} is measured, on order or unavailable{ruled}{short}"
    sizes = offered.prices.batch_size
    is_enough = buyable.sum(axis=0) >= sizes
    if not is_enough.any():
        return "too few rows are left to fill a plate"
    by_price = np.sort(np.where(buyable, offered.prices.next_cost(offered.held), np.inf), axis=0)
    cheapest, column = min((by_price[: sizes[c], c].sum(), c) for c in np.flatnonzero(is_enough))
    if cheapest > offered.money:
        unit = "plate" if sizes[column] > 1 else "cell"
        return f"the cheapest {unit} costs {amount(cheapest)}, and there is {spend} to spend"
    return f"the strategy found nothing worth buying for {spend}; try a larger amount"
