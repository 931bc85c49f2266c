"""Columns with a few levels."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from pyro_icebreaker.model.likelihoods.base import FAR, Likelihood, Segments, censored
from pyro_icebreaker.tables.schema import Column

MAX_STEP_BENDS = 8
STEP_SPREAD = 0.3  # The prior spread of the logarithm of a step between two cuts.
# Selection can shrink the cuts' whole width severalfold, which only many cells can tell. At this
# many, the width is unsure by a factor of e.
FREE_UNIT, MOST_DOUBT = 500, 1.5


class Levels(Likelihood):
    """``shares[level]`` are the levels' overall shares. While only one level is known, a second
    share stands for any other."""

    shares: np.ndarray

    def learn(self, values: np.ndarray, censor: np.ndarray) -> None:
        is_closed = self.column.declared and self.column.kind != "binary"
        size = max(len(self.level_values), 1 if is_closed or not len(values) else 2)
        tally = np.bincount(self.codes(values), minlength=size) + 0.5
        self.shares = tally / tally.sum()

    @property
    def level_values(self) -> np.ndarray:
        levels = self.column.levels
        if self.column.is_numeric and levels:
            return np.array(levels, dtype=float)
        return np.arange(max(len(levels), 1), dtype=float)

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Positions of the levels; a number that is no level takes the nearest."""
        order = np.argsort(self.level_values)
        levels = self.level_values[order]
        return order[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]

    def supports(self, values: np.ndarray) -> np.ndarray:
        return self.level_values[self.codes(values)] == values

    def state(self) -> dict[str, Any]:
        return {"shares": self.shares.tolist()}

    def restored(self, column: Column, count: int, state: dict[str, Any]) -> Self:
        return self.assigned(column, count, shares=np.array(state["shares"]))


class Ordered(Levels):
    """Binary and ordinal columns: a level says that the latent value lies between two cuts."""

    family = "cells"
    sharers = 1  # How many columns' cells ``count`` counts.

    @property
    def cuts(self) -> np.ndarray:
        return ndtri(np.cumsum(self.shares)[:-1])

    def interval(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges, codes = np.concatenate([[-FAR], self.cuts, [FAR]]), self.codes(values)
        return censored(edges[codes], edges[codes + 1], censor)

    def to_latent(self, values: np.ndarray) -> np.ndarray:
        return ndtri(np.cumsum(self.shares) - self.shares / 2)[self.codes(values)]

    def to_value(self, latents: np.ndarray) -> np.ndarray:
        return self.level_values.take(np.searchsorted(self.cuts, latents), mode="clip")

    def segments(self) -> Segments:
        if not len(cuts := self.cuts):
            return super().segments()
        # The steps between the cuts vary as cosines of rising frequency, of which there are
        # enough to move each step of a short scale freely.
        steps = len(cuts) - 1
        waves = np.arange(1, min(steps, MAX_STEP_BENDS + 1))[:, None]
        along = (np.arange(-1, steps + 1).clip(0, steps - 1) + 0.5) / max(steps, 1)
        bends = np.cos(np.pi * waves * along) / np.sqrt(max(len(waves), 1) / 2)
        heights = ndtri(np.cumsum(self.shares) - self.shares / 2)
        bends = bends[:0] if self.straight else STEP_SPREAD * bends
        doubt = min((self.count / self.sharers / FREE_UNIT) ** 2, MOST_DOUBT)
        doubt *= steps > 0 and not self.straight
        return Segments(cuts, bends, heights, np.zeros(len(heights)), doubt)


class Unordered(Levels):
    """Categorical columns: one output per level, through a softmax."""

    family = "categories"

    @property
    def num_outputs(self) -> int:
        return len(self.shares)

    def segments(self) -> Segments:
        """Each level's output is seen as 0 or 1."""
        return Segments(np.zeros(1), np.zeros((0, 2)), np.array([0.0, 1.0]), np.zeros(2))
