"""Columns of numbers. A measurement pins the latent value, or confines it to an interval."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from pyro_icebreaker.model.likelihoods.base import FAR, REACH, Likelihood, Segments, censored
from pyro_icebreaker.model.likelihoods.warp import (
    UNBOUNDED,
    Bounds,
    Warp,
    learn_warp,
    straight_line,
    with_mass_below,
    without_wild,
)
from pyro_icebreaker.tables.schema import Column

_RANGES = ("tame", "trusted", "rims", "mean_range")
RIM = 0.002  # Of a bounded range: a value on a bound says that it lies at most this far inside.
MARGIN = 1.0  # How far beyond the bought values, on the latent scale, all others are credible.
FLAT_SLACK, FEW_TIES = 1.5, 10
# Prior spreads of a map's bends: back to a straight line, of the skew, of the weight of the
# shoulders, and of the slope beyond the bought values.
BENDS = np.array([0.5, 0.1, 0.1, 0.15])


class Real(Likelihood):
    """The latent value is the image of the value under an increasing ``warp``.

    Attributes:
        tame: These end just before the wild values that the fit met, if it met any.
        trusted: A value that is not tame tells the model only that it lies beyond these.
        rims: A value on a declared bound lies between the bound and its rim.
        mean_range: Means are taken of the values clipped to this. Only a flat column and the
            maps in model files of formats 1 and 2 need it.
        is_flat: Whether all bought values were the same exact point. As such they would take a
            sampled noise to 0, and the first other value would throw its row's fills far out. So
            each counts as an interval.
    """

    family = "cells"
    warp: Warp
    floor = -np.inf
    keeps_linear = True  # Whether a straight map is one line.
    has_points = True  # Whether a measurement can pin the latent value.
    tame: Bounds = UNBOUNDED
    trusted: Bounds = UNBOUNDED
    rims: Bounds = UNBOUNDED
    is_flat = False
    has_fixed_noise = False

    @property
    def bounds(self) -> Bounds:
        low, high = self.column.minimum, self.column.maximum
        if low is not None and low == high:
            return self.floor, np.inf
        return max(self.floor, -np.inf if low is None else low), np.inf if high is None else high

    def learn(self, values: np.ndarray, censor: np.ndarray) -> None:
        location, scale = self.column.location, self.column.scale
        if location is not None and scale is not None and not np.isfinite(self.bounds).all():
            self.warp, self.straight = straight_line(location, scale, self.bounds), True
        else:
            self._learn_warp(values, censor)
        if self.straight and len(values) and not self.has_fixed_noise:
            is_exact = self.has_points and values[0] > self.floor and not censor.any()
            self.is_flat = bool(is_exact and not np.ptp(values))

    def _learn_warp(self, values: np.ndarray, censor: np.ndarray) -> None:
        valid = values > self.floor
        values, censor = values[valid], censor[valid]
        self.rims = _rims(values, self.bounds)
        # A value on a bound shapes the map as its rim, so that the map's body ends there.
        values, sides = self._off_bounds(values, censor)
        self.warp = learn_warp(values, censor, self.bounds, self.straight and self.keeps_linear)
        if len(values) and not self.straight:
            (low, high), kept = self.warp.body, without_wild(values)
            if low == high and self.has_points and valid.all() and not sides.any():
                self.is_flat, self.mean_range = True, (low, high)
            below, above = values < min(low, kept.min()), values > max(high, kept.max())
            self.trusted = low, high
            self.tame = (
                np.nextafter(values[below].max(), np.inf) if below.any() else -np.inf,
                np.nextafter(values[above].min(), -np.inf) if above.any() else np.inf,
            )

    @property
    def latent_rims(self) -> Bounds:
        rims = np.array(self.rims)
        is_rim = np.isfinite(rims) & (np.array(self.bounds) != self.floor)
        low, high = np.where(is_rim, self.to_latent(rims), UNBOUNDED)
        return low, high

    def _off_bounds(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for side, bound, rim in zip((-1, 1), self.bounds, self.rims, strict=True):
            on_bound = (values == bound) & np.isfinite(rim) & (bound != self.floor)
            values = np.where(on_bound, rim, values)
            censor = np.where(on_bound, np.where(censor == -side, -side, side), censor)
        return values, censor

    def to_latent(self, values: np.ndarray) -> np.ndarray:
        return self.warp.to_latent(values)

    def to_value(self, latents: np.ndarray) -> np.ndarray:
        """Values pile up on a bound only if bought ones did, and so the body reaches its rim."""
        values, (low, high), (start, stop) = self.warp.to_value(latents), self.rims, self.warp.body
        if start <= low and self.bounds[0] != self.floor:
            values = np.where(values <= low, self.bounds[0], values)
        if stop >= high:
            values = np.where(values >= high, self.bounds[1], values)
        return self._within_bounds(values)

    def _within_bounds(self, values: np.ndarray) -> np.ndarray:
        low, high = self.column.minimum, self.column.maximum
        return values.clip(-np.inf if low is None else low, np.inf if high is None else high)

    def interval(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, censor = self._off_bounds(values, censor)
        latents = self.to_latent(values)
        return censored(latents, latents, censor)

    def evidence(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.tame
        side = (values > high).astype(int) - (values < low)
        # A limit that points back at the body loses nothing by being taken at its word.
        side[side == -censor] = 0
        values, censor = (
            np.where(side, values.clip(*self.trusted), values),
            np.where(side, side, censor),
        )
        lower, upper = self.interval(values, censor)
        if self.is_flat:
            # On a scale that is given, a few equal values are still measurements.
            share = (
                1 if np.isfinite(self.mean_range).all() else self.count / (self.count + FEW_TIES)
            )
            slack = FLAT_SLACK * share * (lower == upper)
            return np.maximum(lower - slack, -FAR), np.minimum(upper + slack, FAR)
        return lower, upper

    def nearest_credible(self, values: np.ndarray) -> np.ndarray:
        if self.straight or not self.count:
            return values
        limits = self.to_value(self.to_latent(np.array(self.warp.body)) + [-MARGIN, MARGIN])
        is_tame = (self.tame[0] <= values) & (values <= self.tame[1])
        return np.where(is_tame, values.clip(*limits), values)

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        return self.warp.log_slope(values)

    def supports(self, values: np.ndarray) -> np.ndarray:
        on_bound = np.isin(values, self.bounds) & (values != self.floor)
        return on_bound | (values >= self.warp.values[0]) & (values <= self.warp.values[-1])

    def segments(self) -> Segments:
        if self.straight:
            return Segments.smooth(np.array([max(self.zero_cut, -REACH)]), np.zeros((0, 2)))
        knots, bends = self.warp.to_latent(inner := self.warp.inner), np.zeros((0, 2))
        if len(steps := np.diff(knots)):
            # No bought value lies in a tail, whose slope its density could drive up for free.
            knots[[0, -1]] = max(knots[0] - 0.05, self.zero_cut), knots[-1] + 0.05
            middles = np.r_[knots[0], (knots[1:] + knots[:-1]) / 2, knots[-1]]
            # At a slope of d value / d latent, the bend undoes the warp.
            log_run = np.pad(np.log(np.diff(inner / np.ptp(inner)) / steps), 1, "edge")
            tails = np.isin(np.arange(len(middles)), [0, len(knots)])
            bends = np.array([log_run, middles, np.abs(middles), tails]) * BENDS[:, None]
        return replace(Segments.smooth(knots, bends), unit_doubt=max(self.count, 1) ** -0.5)

    def state(self) -> dict[str, Any]:
        knots = {"values": self.warp.values.tolist(), "latents": self.warp.latents.tolist()}
        ranges = {name: list(map(float, getattr(self, name))) for name in _RANGES}
        return knots | ranges | {"body": list(map(float, self.warp.body)), "is_flat": self.is_flat}

    def restored(self, column: Column, count: int, state: dict[str, Any]) -> Self:
        warp = Warp(np.array(state["values"]), np.array(state["latents"]), tuple(state["body"]))
        ranges = {name: tuple(state[name]) for name in _RANGES}
        return self.assigned(column, count, warp=warp, is_flat=state["is_flat"], **ranges)


def _rims(values: np.ndarray, bounds: Bounds) -> Bounds:
    """Each bound's rim lies nearer to it than any value that is not on it."""
    low, high = bounds
    inside = values[(values > low) & (values < high)]
    span = high - low if np.isfinite(bounds).all() else np.ptp(values) if len(inside) else 1.0
    most = RIM * (span or 1.0)
    return (
        low + min(most, (inside - low).min(initial=np.inf) / 2) if low > -np.inf else low,
        high - min(most, (high - inside).min(initial=np.inf) / 2) if high < np.inf else high,
    )


class Positive(Real):
    floor = 0.0

    def evidence(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A column that only looked positive can meet other numbers. The map goes on for them."""
        lower, upper = super().evidence(values, censor)
        start = np.array([self.warp.body[0]])
        beyond = self.to_latent(start) + np.exp(self.log_slope(start)) * (values - start)
        is_foreign = (values <= 0) & (censor == 0) & (lower == upper)
        return tuple(np.where(is_foreign, beyond.clip(-REACH), end) for end in (lower, upper))  # type: ignore[return-value]


class Amount(Real):
    """Non-negative numbers: a latent value below a cut is measured as 0."""

    floor = 0.0  # Values up to this count as zero.
    keeps_linear = False

    def learn(self, values: np.ndarray, censor: np.ndarray) -> None:
        above, count = values > self.floor, len(values)
        self._learn_warp(values, censor)
        if self.bounds[0] == self.floor:
            zeros = (count - above.sum() + 0.5) / (count + 1 + (count < 2))
            self.warp = with_mass_below(self.warp, zeros, self.floor)

    @property
    def zero_cut(self) -> float:
        return float(self.warp.latents[0])

    def interval(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = super().interval(values, censor)
        return np.where((values <= 0) & (censor == 0), -FAR, lower), upper

    def supports(self, values: np.ndarray) -> np.ndarray:
        return super().supports(values) | (values == 0)

    def segments(self) -> Segments:
        segments = super().segments()
        if self.bounds[0] != self.floor:
            return segments
        return segments.with_level(0, self.zero_cut)


class Count(Amount):
    """Whole numbers: k says that the latent value lies between the images of k - ½ and k + ½."""

    floor = 0.5
    has_points = False

    @property
    def bounds(self) -> Bounds:
        low, high = super().bounds
        return max(np.ceil(low - 0.5) - 0.5, self.floor), max(np.floor(high), 1.0) + 0.5

    def to_value(self, latents: np.ndarray) -> np.ndarray:
        whole = np.floor(self.warp.to_value(latents) + 0.5)
        return self._within_bounds(np.where(latents <= self.zero_cut, 0.0, whole))

    def interval(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole, (low, high) = np.round(values), self.bounds
        lower, upper = self.to_latent(whole - 0.5), self.to_latent(whole + 0.5)
        upper = np.where(whole + 0.5 >= high, FAR, np.maximum(upper, lower + 5e-10))
        return censored(np.where(whole - 0.5 < low + (low > 0.5), -FAR, lower), upper, censor)

    def supports(self, values: np.ndarray) -> np.ndarray:
        return super().supports(values) & (values == np.round(values))
