"""How each column type sees its latent value.

Every column but a categorical one has one latent value per cell. A measurement either pins it
(real, positive) or confines it to an interval (a level, a count, an exact zero, a censored
result). Values here are floats: a column's numbers, or the positions of its text levels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pyro_icebreaker.model.warp import Warp, learn_warp, standardise, with_mass_below
from pyro_icebreaker.tables.schema import Column

FAR = 30.0  # Stands for an open end; an infinity would make gradients NaN.
WILD = 5.0  # Beyond this, a value only tells the model that it is extreme...
EXTREME = 3.0  # ...that is, beyond this.


@dataclass(frozen=True)
class Scale:
    """What was learned of one column from its ``count`` bought cells.

    A column with levels has their ``shares``; any other has a ``warp``.
    """

    column: Column
    count: int
    warp: Warp | None = None
    shares: np.ndarray | None = None
    robust: bool = True

    @classmethod
    def learn(cls, column: Column, values: np.ndarray, censor: np.ndarray, warp: bool) -> "Scale":
        """``values[cell]`` and ``censor[cell]`` are the column's bought cells."""
        count = len(values)
        if column.has_levels:
            codes = _nearest(_level_values(column), values)
            tally = np.bincount(codes, minlength=max(len(column.levels), 1)) + 0.5
            return cls(column, count, shares=tally / tally.sum())
        edge = _ZERO_EDGES.get(column.kind)
        if edge is not None:
            above = values > edge
            learned = learn_warp(values[above] - edge, censor[above], positive=True)
            zeros = (count - above.sum() + 0.5) / (count + 1 + (count < 2))
            return cls(column, count, with_mass_below(learned, zeros, edge))
        positive = column.kind == "positive"
        if not warp and not positive:
            return cls(column, count, standardise(values), robust=False)
        valid = values > 0 if positive else slice(None)
        return cls(column, count, learn_warp(values[valid], censor[valid], positive))

    @property
    def is_categorical(self) -> bool:
        """Whether the column needs one output per level."""
        return self.column.kind == "categorical" and len(self.column.levels) > 2

    @property
    def cuts(self) -> np.ndarray:
        """The latent values that part neighbouring levels."""
        assert self.shares is not None
        return ndtri(np.cumsum(self.shares)[:-1])

    @property
    def zero_cut(self) -> float:
        """The latent value below which a column that has exact zeros measures 0."""
        if self.warp is None or self.column.kind not in _ZERO_EDGES:
            return -FAR
        return float(self.warp.latents[0])

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Positions of the levels; a number that is no level takes the nearest."""
        return _nearest(_level_values(self.column), values)

    def interval(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latent ``(lower, upper)`` of measured values; the two are equal if it is exact."""
        if self.warp is None:
            edges = np.concatenate([[-FAR], self.cuts, [FAR]])
            codes = self.codes(values)
            lower, upper = edges[codes], edges[codes + 1]
            discrete = True
        else:
            discrete = self.column.kind == "count"
            half = 0.5 if discrete else 0.0
            centre = np.round(values) if discrete else values
            lower, upper = self.warp.to_latent(centre - half), self.warp.to_latent(centre + half)
            upper = np.maximum(upper, lower + 1e-9 * half)
            if self.column.kind in _ZERO_EDGES:
                lower = np.where(centre <= 0, -FAR, lower)
        # "<3" ends where the level or count 3 begins.
        below, above = (lower, upper) if discrete else (upper, upper)
        limit_below, limit_above = np.maximum(below, 1 - FAR), np.minimum(above, FAR - 1)
        lower = np.where(censor < 0, -FAR, np.where(censor > 0, limit_above, lower))
        upper = np.where(censor > 0, FAR, np.where(censor < 0, limit_below, upper))
        return lower, upper

    def evidence(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """:meth:`interval`, weakened where taking it at its word would derail the model."""
        lower, upper = self.interval(values, censor)
        if not self.robust:
            return lower, upper
        if self.warp is not None and self.warp.plausible[0] == self.warp.plausible[1]:
            # All bought values were equal: as exact points they would collapse the noise.
            return np.maximum(lower - 1.5, -FAR), np.minimum(upper + 1.5, FAR)
        high, low = lower > WILD, upper < -WILD
        return (
            np.where(high, EXTREME, np.where(low, -FAR, lower)),
            np.where(low, -EXTREME, np.where(high, FAR, upper)),
        )

    def supports(self, values: np.ndarray) -> np.ndarray:
        """Whether the type can produce each value. An inferred type also meets others."""
        if self.warp is None:
            return _level_values(self.column)[self.codes(values)] == values
        inside = (values >= self.warp.values[0]) & (values <= self.warp.values[-1])
        if self.column.kind == "count":
            inside &= values == np.round(values)
        return inside | ((values == 0) & (self.column.kind in _ZERO_EDGES))

    def to_value(self, latents: np.ndarray) -> np.ndarray:
        """The valid value that each latent value is measured as."""
        if self.warp is None:
            return _level_values(self.column)[np.searchsorted(self.cuts, latents)]
        values = self.warp.to_value(latents)
        if self.column.kind == "count":
            values = np.where(latents <= self.zero_cut, 0.0, np.floor(values + 0.5))
        low, high = self.column.minimum, self.column.maximum
        return values.clip(-np.inf if low is None else low, np.inf if high is None else high)

    def staircase(self, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``(cuts[step - 1], heights[step])``: the value as a step function, for taking means."""
        if self.warp is None:
            return self.cuts, _level_values(self.column)
        width = grid[1] - grid[0]
        points = np.append(grid - width, grid[-1])[:, None] + width * (np.arange(8) + 0.5) / 8
        return grid, self.to_value(points).clip(*self.warp.plausible).mean(1)


# Values up to the edge are measured as zero.
_ZERO_EDGES = {"nonnegative": 0.0, "count": 0.5}


def _level_values(column: Column) -> np.ndarray:
    if column.is_numeric and column.levels:
        return np.array(column.levels, dtype=float)
    return np.arange(max(len(column.levels), 1), dtype=float)


def _nearest(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.argsort(levels)
    return order[np.searchsorted((levels[order][1:] + levels[order][:-1]) / 2, values)]
