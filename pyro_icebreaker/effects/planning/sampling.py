"""From each row's worth to its probability, and a random draw with exactly those probabilities."""

from collections.abc import Callable

import numpy as np

_EVEN_SHARE = 0.15  # of the worth is spread evenly, so that no row's weight can be extreme
_LEAST = 1e-6  # in any round; a row that is offered can always be drawn


def priorities(worth: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """[row]: what the pooled probabilities should be proportional to. All are above 0."""
    worth = (1 - _EVEN_SHARE) * worth / (worth.mean() or 1.0) + _EVEN_SHARE
    return worth / np.sqrt(np.maximum(prices, 1e-6 * prices.max() or 1.0))


def topped_up(
    earlier: np.ndarray, priority: np.ndarray, prices: np.ndarray, money: float
) -> np.ndarray:
    """[row]: pooled probabilities in proportion to `priority`, but at least the `earlier` ones,
    such that the rise is expected to cost `money`."""

    def pooled(level: float) -> np.ndarray:
        return np.clip(level * priority, earlier, 1.0)

    return pooled(_level(lambda level: (pooled(level) - earlier) @ prices <= money, priority))


def round_probabilities(
    earlier: np.ndarray, priority: np.ndarray, costs: np.ndarray, total: float
) -> np.ndarray:
    """[row]: this round's probabilities q, which top the pooled ones up to the priorities.

    pooled = earlier + (1 - earlier) q, and sum(q costs) = total. A closed row costs 0.
    """

    def chances(level: float) -> np.ndarray:
        rise = (level * priority - earlier) / np.maximum(1 - earlier, 1e-12)
        return np.clip(rise, _LEAST, 1.0)

    if costs.sum() <= total:
        return np.ones(len(costs))
    return chances(_level(lambda level: chances(level) @ costs <= total, priority))


def _level(is_affordable: Callable[[float], bool], priority: np.ndarray) -> float:
    low, high = 0.0, 1 / priority.min()
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if is_affordable(middle) else (low, middle)
    return low


def draw(chances: np.ndarray, costs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Boolean [row], true with exactly `chances`, by the pivotal method.

    Two undecided rows at a time trade probability, at the rate of their costs, until one is at 0
    or 1. So the draw costs what it is expected to, give or take the last row: with equal costs
    and a whole expected number, that many rows are drawn.
    """
    drawn = (costs == 0) & (rng.random(len(costs)) < chances)
    order = rng.permutation(np.flatnonzero((costs > 0) & (chances > 0)))
    holder, held, room = -1, 0.0, 0.0  # the undecided row, the money on it, and its cost
    lines = zip(*(a.tolist() for a in (order, chances[order], costs[order])), strict=True)
    for (row, chance, cost), luck in zip(lines, rng.random(len(order)), strict=True):
        stake = chance * cost
        up, down = min(room - held, stake), min(held, cost - stake)
        moved = up if luck * (up + down) < down else -down
        held, stake = held + moved, stake - moved
        if min(held, room - held) <= min(stake, cost - stake):  # the holder is decided
            if holder >= 0:
                drawn[holder] = held > room / 2
            holder, held, room = row, stake, cost
        else:
            drawn[row] = stake > cost / 2
    if holder >= 0:
        drawn[holder] = rng.random() < round(held / room, 7)
    return drawn
