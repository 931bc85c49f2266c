"""The strategy of an Effect: rows drawn at random, with probabilities that are recorded."""

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.effect import Effect
from pyro_icebreaker.acquire.strategies.basket import Basket
from pyro_icebreaker.acquire.strategies.completion import Completion
from pyro_icebreaker.acquire.strategies.plates import FILLER_REASON
from pyro_icebreaker.acquire.strategies.strategy import Situation, Strategy
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.planning import sampling
from pyro_icebreaker.effects.planning.worth import learned_worth, pilot_worth
from pyro_icebreaker.effects.waves import Waves
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.tables.prices import ROUNDING

OWED_REASON = "completes a row that was drawn earlier"


class RandomDraw(Strategy):
    """Draw rows in proportion to the spread of their influence, over the root of their price.

    Rows that were drawn earlier and still lack a cell come first, since each stands for many.
    """

    name = "random_draw"

    def choose(self, situation: Situation) -> pd.DataFrame:
        goal = situation.goal
        if not isinstance(goal, Effect):
            raise IcebreakerError("A random draw needs ib.Effect(...) as its goal.")
        cohort = goal.cohort(situation)
        completion = Completion(situation, cohort)
        if cohort.settled.all() and not completion.cells.any():
            notice("Every row already has the formula's columns, so the estimate needs no more.")
        to_order = _in_any(completion.cells.sum(1), completion.units) & completion.possible
        waves = _standing(
            Waves.of(situation.waves, cohort.table.index), situation, cohort, to_order
        )
        was_drawn = waves.drawn.any(0)
        basket = Basket(situation)
        for row in situation.rng.permutation(np.flatnonzero(to_order & was_drawn)).tolist():
            basket.add(row, np.flatnonzero(completion.cells[row]), reason=OWED_REASON)

        is_open = to_order & ~was_drawn & cohort.applicable
        lottery = _Lottery(basket, completion, is_open)
        if not lottery.is_worth_holding:
            return basket.to_frame()
        num_assays = cohort.measured.sum() + lottery.expected_rows * (situation.rounds_left or 1)
        worth, why = self.worth(cohort, list(goal.terms), num_assays)
        chances, drawn = lottery.hold(worth, waves.pooled)
        for row in np.flatnonzero(drawn).tolist():
            reason = f"drawn at random with probability {chances[row]:.2g}, {why}"
            basket.add(row, np.flatnonzero(completion.cells[row]), worth[row], reason)
        _fill_plates(basket)

        offered = cohort.applicable & (True if situation.invited is None else situation.invited)
        wave = {"probability": chances * offered, "drawn": drawn, "open": is_open}
        wave |= {"set": cohort.strata} if cohort.is_matched else {}
        orders = basket.to_frame()
        orders.attrs["wave"] = pd.DataFrame({"row": cohort.table.index, **wave})
        return orders

    def worth(self, cohort: Cohort, terms: list[str], num_assays: float) -> tuple[np.ndarray, str]:
        """What each row is worth [row], from its cheap columns alone, and why in a few words."""
        worth, applicable = np.zeros(len(cohort)), cohort.applicable
        cohort = cohort.subset(applicable)
        learned = learned_worth(cohort, terms, num_assays)
        worth[applicable] = pilot_worth(cohort, terms) if learned is None else learned
        return (
            worth,
            "for the pilot" if learned is None else "by how much it could move the estimate",
        )


class _Lottery:
    """One round's draw among the open rows, within the basket's money and whole plates.

    It draws units, which are rows unless they are matched or share a costly value.
    """

    def __init__(self, basket: Basket, completion: Completion, is_open: np.ndarray) -> None:
        self._basket, self._completion, self._is_open = basket, completion, is_open
        prices = np.bincount(completion.units, completion.prices * is_open).astype(float)
        is_paid = prices > 0
        dearest, money = prices.max(), basket.money_left + ROUNDING
        plated = completion.cells[is_open].any(0) & (basket.situation.prices.batch_size > 1)
        if plated.any():
            self._costs = 1.0 * (np.bincount(completion.units, is_open) > 0)
            self._total = self._rows_in_whole_plates(plated, dearest)
        elif prices.sum() <= money:
            self._costs, self._total = prices, money
        elif np.ptp(prices[is_paid]) < ROUNDING or money < 4 * dearest:
            self._costs, self._total = 1.0 * is_paid, money // dearest
        else:  # The last row of the draw may take it over its expected cost.
            self._costs, self._total = prices, money - dearest
        self.is_worth_holding = bool(is_open.any() and self._total > 0)
        self.expected_rows = is_open.sum() * min(self._total / (self._costs.sum() or ROUNDING), 1)

    def hold(self, worth: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's probability, which a closed row has too, and whether it is drawn: [row]."""
        units = self._completion.units
        sizes = np.bincount(units)
        priority = sampling.priorities(
            np.bincount(units, worth), np.bincount(units, self._completion.usual_prices)
        )
        chances = sampling.round_probabilities(
            np.bincount(units, earlier) / sizes, priority, self._costs, self._total
        )
        drawn = sampling.draw(chances, self._costs, self._basket.situation.rng)
        return chances[units], drawn[units] & self._is_open

    def _rows_in_whole_plates(self, plated: np.ndarray, dearest: float) -> float:
        """The most units that fill whole plates of the largest size, and leave enough money to
        fill up the other plates."""
        prices, ordered = self._basket.situation.prices, self._basket.added.sum(0)[plated]
        sizes, fillers = prices.batch_size[plated], prices.cost[plated] + prices.row_fee
        first = -ordered[sizes.argmax()] % sizes.max()
        counts = np.arange(first, self._costs.sum() + 1, sizes.max())
        cost = counts * dearest + (-(counts[:, None] + ordered) % sizes) @ fillers
        return float(counts[cost <= self._basket.money_left + ROUNDING].max(initial=0))


def _standing(waves: Waves, situation: Situation, cohort: Cohort, to_order: np.ndarray) -> Waves:
    """Without the rounds that were cancelled whole. Their rows are open again."""
    gaps = np.isnan([cohort.values[name] for name in cohort.costly or cohort.values]).all(0)
    untouched = gaps & to_order & ~situation.pending.any(1)
    return waves[(waves.drawn & ~untouched).any(1)]


def _in_any(marked: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Boolean [row]: some row of its unit is marked."""
    return np.bincount(units, marked)[units] > 0


def _fill_plates(basket: Basket) -> None:
    """Top up the plates that the drawn rows leave partly empty, with cells of random rows."""
    lacking = -basket.added.sum(0) % basket.situation.prices.batch_size
    for column in np.flatnonzero(lacking).tolist():
        rows = basket.situation.rng.permutation(np.flatnonzero(basket.buyable[:, column]))
        for row in rows[: lacking[column]]:
            basket.add(row, [column], reason=FILLER_REASON)
