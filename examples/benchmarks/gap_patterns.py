"""Ways in which a table comes by its gaps. Each takes a whole table, and returns it with gaps.

All but the first choose by cells that stay measured, so a right model is not misled by them.
"""

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import pyro_icebreaker as ib
from pyro_icebreaker.simulate.protocol import Split


def at_random(whole, target, rng):
    return whole.mask(rng.random(whole.shape) < 0.3)


def by_block(whole, target, rng):
    """Three sites, of which each lacks a third of the columns. No row is complete."""
    sites, thirds = rng.integers(3, size=(len(whole), 1)), rng.permutation(whole.shape[1]) % 3
    return whole.mask(sites == thirds)


def by_outcome(whole, target, rng):
    """Rows with a high outcome have nine tenths of their other cells, and the rest three."""
    chances = np.where(_is_high(whole[target]), 0.9, 0.3)[:, None]
    return whole.where((rng.random(whole.shape) < chances) | (whole.columns == target))


def adaptive(whole, target, rng):
    """Tests follow each other, and a high result makes the next one likelier."""
    measured, was_high = np.zeros(whole.shape, dtype=bool), np.ones(len(whole), dtype=bool)
    for at in rng.permutation(whole.shape[1]):
        measured[:, at] = rng.random(len(whole)) < np.where(was_high, 0.9, 0.35)
        is_known = measured[:, at] & whole.iloc[:, at].notna()
        was_high = np.where(is_known, _is_high(whole.iloc[:, at]), was_high)
    return whole.where(measured)


def as_fill_buys(whole, target, rng):
    return _as_bought(whole, ib.Fill(), rng)


def as_predict_buys(whole, target, rng):
    return _as_bought(whole, ib.Predict(target), rng)


def _as_bought(whole, goal, rng):
    """What the default strategy buys for 30% of the table's price, in four rounds."""
    nothing, each = whole.mask(whole.notna()), round(0.3 * whole.size / 4)
    split = Split(pool=whole, start=nothing, test=nothing, truth=nothing)
    return common.buy_cells(
        split, "auto", 4 * each, int(rng.integers(2**31)), goal.target, each, goal
    )


def _is_high(column):
    codes = column if pd.api.types.is_numeric_dtype(column) else column.rank(method="dense")
    return (codes > codes.mean()).to_numpy()


PATTERNS = {
    "at random": at_random,
    "by block": by_block,
    "by the outcome": by_outcome,
    "adaptive": adaptive,
    "as Fill buys": as_fill_buys,
    "as Predict buys": as_predict_buys,
}


def adaptive_test(rng, pupils=290, items=55, asked=15):
    """All answers of a Rasch model, and those that pupils give if each next item suits the
    ability that their answers so far suggest. Every item then looks about half right."""
    ability, difficulty = rng.normal(0, 1.5, (pupils, 1)), rng.normal(0, 1.5, items)
    answers = 1.0 * (rng.random((pupils, items)) < expit(ability - difficulty))
    is_asked, guess, rows = np.zeros(answers.shape, dtype=bool), np.zeros(pupils), np.arange(pupils)
    for step in range(asked):
        distance = np.abs(guess[:, None] - difficulty) + 0.5 * rng.random(answers.shape)
        item = np.where(is_asked, np.inf, distance).argmin(1)
        is_asked[rows, item] = True
        guess += (answers[rows, item] - expit(guess - difficulty[item])) * 4 / (step + 2)
    whole = pd.DataFrame(answers).add_prefix("item")
    return whole, whole.where(is_asked)
