"""A numeric column's reference map: an increasing map to a latent scale that is about N(0, 1).

A map is a table of knots, joined by straight lines, so that it, its inverse and its slope are
exact. It follows the bought values, but only as a unit and a starting shape: the model samples
how to shift, scale and bend it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, expit, inv_boxcox, logit, ndtr, ndtri

from pyro_icebreaker.model.likelihoods.base import REACH

Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)
# Share of the map that follows smoothed normal scores; the rest keeps linear relations linear.
NORMAL_SCORE_SHARE = 0.35
BANDWIDTH = 0.5
NUM_KNOTS = 13
# Box-Cox powers for positive columns, each with the log odds against it before any data.
POWERS = {1.0: 0.0, 0.5: 2.0, 0.0: 4.0}
STRAIGHT_SHARE = 0.8  # Of the way from the bought values to a bound, before a tail curves.
CURVE = np.geomspace(0.25, 24.0, 16)  # A curved tail's knots, in logs of the way that is left.


@dataclass(frozen=True)
class Warp:
    """``values[knot]`` maps to ``latents[knot]``. ``body`` is the range of the bought values."""

    values: np.ndarray
    latents: np.ndarray
    body: Bounds

    def to_latent(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.values, self.latents)

    def to_value(self, latents: np.ndarray) -> np.ndarray:
        return np.interp(latents, self.latents, self.values)

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """log(d latent / d value), the Jacobian that brings a density to original units."""
        segment = np.searchsorted(self.values, values).clip(1, len(self.values) - 1) - 1
        return np.log(np.diff(self.latents)[segment]) - np.log(np.diff(self.values)[segment])

    @property
    def inner(self) -> np.ndarray:
        """The values of the body's knots."""
        return self.values[(self.values >= self.body[0]) & (self.values <= self.body[1])]


def straight_line(location: float, scale: float, bounds: Bounds) -> Warp:
    """(value - location) / scale, which ends just inside the bounds."""
    low, high = ((end - location) / scale for end in bounds)
    latents = np.array([max(-REACH, low + 1e-6), min(REACH, high - 1e-6)])
    return Warp(location + scale * latents, latents, (location, location))


def learn_warp(
    values: np.ndarray, censor: np.ndarray, bounds: Bounds, straight: bool = False
) -> Warp:
    """Fit the map to ``values[cell]``, which lie strictly within ``bounds``. ``censor`` is -1
    below a limit and +1 above one. A ``straight`` map only standardises the bought range."""
    if len(values) == 0:
        values, censor = np.array([_inside(bounds)]), np.zeros(1)
    # Squares of 1e200 overflow and differences of 1e15 ± 30 cancel, so the work is done near 1.
    size, span = np.abs(values).max(), np.ptp(values)
    origin = float(np.median(values)) if 4 * np.spacing(size) < span < 1e-6 * size else 0.0
    unit = 2.0 ** np.round(np.log2(np.abs(values - origin).max() or 1.0))
    low, high = ((end - origin) / unit for end in bounds)
    warp = _learn((values - origin) / unit, censor, (low, high), straight)
    knots = origin + unit * warp.values
    kept = np.append(np.diff(knots) > 0, True) & (knots > bounds[0]) & (knots < bounds[1])
    start, stop = (origin + unit * end for end in warp.body)
    return Warp(knots[kept], warp.latents[kept], (start, stop))


def _inside(bounds: Bounds) -> float:
    low, high = bounds
    if np.isfinite(bounds).all():
        return (low + high) / 2
    return float(np.clip(0.0, low + 1, high - 1))


def _learn(values: np.ndarray, censor: np.ndarray, bounds: Bounds, straight: bool) -> Warp:
    values = without_wild(_spread_censored(values, censor, _Shape(bounds, 0.0)))
    low, high = values.min(), values.max()
    if high - low <= 1e-12 * max(abs(low), abs(high)):
        # Equal values hold no scale; their size is the only hint, and repeats narrow it.
        knots, latents = np.array([low]), np.zeros(1)
        runs = np.full(2, (abs(low) or 1.0) * 0.4 / np.sqrt(max((censor == 0).sum(), 1)))
        shape = _Shape(bounds, 1.0)
    else:
        shape = _Shape(bounds, 1.0 if straight else _best_power(values, bounds))
        knots, latents = _body(values, shape, 0.0 if straight else NORMAL_SCORE_SHARE)
        runs = (np.diff(knots) / np.diff(latents))[[0, -1]]
    (lower, below), (upper, above) = (
        _tail(knots[end], runs[end], side, shape) for end, side in ((0, -1), (-1, 1))
    )
    return Warp(
        np.concatenate([lower[::-1], knots, upper]),
        np.concatenate([latents[0] - below[::-1], latents, latents[-1] + above]),
        (knots[0], knots[-1]),
    )


@dataclass(frozen=True)
class _Shape:
    """A smooth increasing transform: the identity at a ``power`` of 1, and otherwise the logit
    between two bounds, or Box and Cox's power of the distance from a lower one."""

    bounds: Bounds
    power: float

    @property
    def is_identity(self) -> bool:
        return self.power == 1 or self.bounds[0] == -np.inf

    @property
    def is_logit(self) -> bool:
        return not self.is_identity and self.bounds[1] < np.inf

    def __call__(self, values: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        if self.is_logit:
            return logit((values - low) / (high - low))
        return values if self.is_identity else boxcox(values - low, self.power)

    def inverse(self, shaped: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        if self.is_logit:
            return low + (high - low) * expit(shaped)
        return shaped if self.is_identity else low + inv_boxcox(shaped, self.power)


def _tail(start: float, run: float, side: int, shape: _Shape) -> tuple[np.ndarray, np.ndarray]:
    """Knots beyond the bought value ``start``, and their latent distances from it.

    A tail goes straight on, at ``run`` values a latent unit. Towards a bound it then curves like
    a logarithm, so that it never gets there and no mass piles up.
    """
    room = abs(shape.bounds[side > 0] - start)
    if shape.is_logit:
        low, high = shape.bounds
        per_logit = (start - low) * (high - start) / (high - low) / run
        steps = np.union1d(np.arange(0.5, 6, 0.5), CURVE[CURVE > 6])
        return shape.inverse(shape(np.array(start)) + side * steps), per_logit * steps
    if STRAIGHT_SHARE * room >= REACH * run:
        return np.array([start + side * REACH * run]), np.array([REACH])
    logs, left = np.append(0, CURVE), (1 - STRAIGHT_SHARE) * room
    knots = shape.bounds[side > 0] - side * left * np.exp(-logs)
    return knots, (room - left) / run + max(left / run, 0.5) * logs


def with_mass_below(warp: Warp, share: float, edge: float) -> Warp:
    """Let a map whose lower bound is ``edge`` start there, with ``share`` of the mass below it."""
    low, high = warp.body
    if low == high:  # Or half of the values above the edge would be spread all the way down to it.
        latents = np.union1d(warp.latents, -1.5)
        warp = Warp(warp.to_value(latents), latents, (float(warp.to_value(np.array(-1.5))), high))
    # latent' = Φ⁻¹(share + (1 - share) Φ(latent)), written for the upper tail's precision.
    near = np.minimum(warp.latents, 6.0)
    latents = -ndtri((1 - share) * ndtr(-near)) + (warp.latents - near)
    start = ndtri(share)
    kept = (latents > start + 0.01) & (warp.values >= warp.body[0])
    values, latents = np.append(edge, warp.values[kept]), np.append(start, latents[kept])
    return Warp(values, latents, (edge, warp.body[1]))


def _spread_censored(values: np.ndarray, censor: np.ndarray, shape: _Shape) -> np.ndarray:
    """Move censored values from their limit to evenly spaced quantiles of the tail beyond it."""
    if not censor.any():
        return values
    limits = shape(values)
    filled = limits.copy()
    for _ in range(20):
        centre, spread = filled.mean(), filled.std()
        if spread <= 1e-12 * abs(centre):
            return values
        for side in (-1, 1):
            cells = np.flatnonzero(censor == side)
            tail = ndtr(side * (centre - limits[cells]) / spread).clip(1e-6)
            share = (np.arange(len(cells)) + 0.5) / max(len(cells), 1)
            filled[cells] = centre - side * spread * ndtri(share * tail)
    spread_out = shape.inverse(filled)
    is_inside = (shape.bounds[0] < spread_out) & (spread_out < shape.bounds[1])
    return np.where((censor != 0) & is_inside, spread_out, values)


def without_wild(values: np.ndarray) -> np.ndarray:
    """Drop the few values that lie five times as far from the median as any other."""
    distance = np.abs(values - np.median(values))
    ordered = np.sort(distance)[-(2 + len(values) // 30) :]
    gaps = np.flatnonzero((ordered[1:] > 5 * ordered[:-1]) & (ordered[:-1] > 0))
    if len(values) < 8 or len(gaps) == 0:
        return values
    return values[distance <= ordered[gaps[0]]]


def _best_power(values: np.ndarray, bounds: Bounds) -> float:
    if np.isfinite(bounds).all():
        return 0.0
    if bounds[0] != 0:
        return 1.0
    ratios = values / np.median(values)

    def log_posterior(power: float) -> float:
        # Box and Cox's profile likelihood: -n log sd(y) + (power - 1) Σ log x.
        fit = -len(ratios) * np.log(boxcox(ratios, power).std())
        return fit + (power - 1) * np.log(ratios).sum() - POWERS[power]

    return max(POWERS, key=log_posterior)


def _body(values: np.ndarray, shape: _Shape, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Knots from the smallest value to the largest, about evenly spaced on the latent scale."""
    if len(values) > 500:
        values = np.sort(values)[np.linspace(0, len(values) - 1, 500).round().astype(int)]
    shaped = shape(values)
    centre, spread = shaped.mean(), shaped.std()
    points = (shaped - centre) / spread

    def mapped(standard: np.ndarray) -> np.ndarray:
        # A kernel estimate of the distribution function, with two pseudo-values from a wide normal.
        below = ndtr((standard[:, None] - points) / BANDWIDTH).sum(1) + 2 * ndtr(standard / 1.5)
        scores = ndtri(below / (len(points) + 2)) * np.hypot(1, BANDWIDTH)
        return share * scores + (1 - share) * standard

    fine = np.union1d(points, np.linspace(points.min(), points.max(), 33))
    at_fine = mapped(fine)
    latents = np.linspace(at_fine[0], at_fine[-1], NUM_KNOTS)
    knots = shape.inverse(centre + spread * np.interp(latents, at_fine, fine))
    knots[[0, -1]] = values.min(), values.max()
    distinct = np.append(True, np.diff(np.maximum.accumulate(knots)) > 0)
    knots, latents = knots[distinct], latents[distinct]
    bought = np.interp(values, knots, latents)
    return knots, (latents - bought.mean()) / bought.std(ddof=1)
