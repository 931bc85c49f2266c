"""Logistic regression within strata, such as matched sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from pyro_icebreaker.effects.regressions.base import Regression, centred_within, sums_by
from pyro_icebreaker.effects.rows import Rows

# The count of cases is inverted from this many frequencies, over a period of this many standard
# deviations. What either leaves out is below 1e-10, for strata of any size.
_FREQUENCIES, _PERIOD = 16, 9.0


class Conditional(Regression):
    """The exact likelihood, given each stratum's number of cases, with one weight to a stratum.

    Rows that were sampled singly have weights of their own, and no such likelihood. Each stratum
    then gets an intercept instead, which is right for large strata only.
    """

    title, ratio = "conditional logistic regression", "odds ratio"

    @cached_property
    def is_exact(self) -> bool:
        codes = np.unique(self.rows.stratum, return_inverse=True)[1]
        means = np.bincount(codes, self.weights) / np.bincount(codes)
        return bool(np.allclose(self.weights, means[codes]))

    def residuals(self, rows: Rows) -> np.ndarray:
        return rows.y - self._strata(rows).chances.reshape(rows.y.shape)

    def curvatures(self, rows: Rows) -> np.ndarray:
        chances = self._strata(rows).chances.reshape(rows.y.shape)
        return chances * (1 - chances)

    def scores(self, rows: Rows) -> np.ndarray:
        strata, flat = self._strata(rows), rows.stacked()
        scores = strata.centred(flat.x) * (flat.y - strata.chances)[:, None]
        return scores.reshape(rows.x.shape)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """A stratum's, spread over its rows."""
        strata = self._strata(rows)
        with np.errstate(invalid="ignore"):
            own = -np.logaddexp(0, (1 - 2 * rows.y.ravel()) * strata.log_odds)
        of_count = np.log(strata.chance_of_count) / np.bincount(strata.codes)
        return (own - of_count[strata.codes]).reshape(rows.y.shape)

    def log_likelihood_in_place(
        self, rows: Rows, at: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Given the rest of its stratum, a row's odds of being a case go with exp(predictor)."""
        chances = np.clip(self._own.chances[at], 1e-12, 1 - 1e-12)
        log_odds = logit(chances) + self.predictor(rows) - self.predictor(self.rows)[at]
        return -np.logaddexp(0, (1 - 2 * rows.y) * log_odds)

    @cached_property
    def information(self) -> np.ndarray:
        """The covariance of the cases' sum of x, given their count, summed over the strata."""
        strata, x = self._own, self._centred_x
        weights = np.bincount(strata.codes, self.weights) / np.bincount(strata.codes)
        mean = sums_by(strata.codes, x * strata.chances[:, None])
        total = -(mean.T * weights) @ mean
        for share, tilted in zip(strata.shares, strata.tilted, strict=True):
            spread = self.weights * (share[strata.codes] * tilted * (1 - tilted)).real
            mean = _complex_sums(strata.codes, x * tilted[:, None])
            total += (x.T * spread) @ x + ((mean.T * (weights * share)) @ mean).real
        return total

    @cached_property
    def _centred_x(self) -> np.ndarray:
        return self._own.centred(self.rows.x)

    @cached_property
    def _own(self) -> "_Strata":
        weights = np.ones(len(self.weights)) if self.is_exact else self.weights
        return _Strata.of(self.rows, self.predictor(self.rows), weights, self.is_exact)

    def _strata(self, rows: Rows) -> "_Strata":
        if rows is self.rows:
            return self._own
        is_sample = rows.y.shape == self.weights.shape and not self.is_exact
        weights = self.weights if is_sample else np.ones(rows.y.size)
        return _Strata.of(rows, self.predictor(rows), weights, self.is_exact)


@dataclass(frozen=True)
class _Strata:
    """Each row's chance of being a case, given its stratum's count d of them.

    With intercepts that make the chances p add up to d, the count's characteristic function is
    f(t) = prod(1 - p + p e^it). Then P(d) is the mean of f(t) e^-itd over the frequencies t, and a
    row's chance is the mean of p e^it / (1 - p + p e^it) with those terms as weights.

    Attributes:
        codes, log_odds, weights: [row], over all leading axes.
        tilted: [frequency, row].
        shares: [frequency, stratum]: the weights, which add up to 1.
        chance_of_count: [stratum].
    """

    codes: np.ndarray
    log_odds: np.ndarray
    weights: np.ndarray
    tilted: np.ndarray
    shares: np.ndarray
    chance_of_count: np.ndarray

    @classmethod
    def of(cls, rows: Rows, predictor: np.ndarray, weights: np.ndarray, exact: bool) -> "_Strata":
        table = np.arange(rows.y.size) // rows.y.shape[-1]
        codes = np.unique(table + 1j * rows.stratum.ravel(), return_inverse=True)[1]
        y = rows.y.ravel()
        log_odds = _with_intercepts(predictor.ravel(), y, weights, codes)
        p = expit(log_odds)
        if not exact:
            ones = np.ones(codes.max() + 1)
            return cls(codes, log_odds, weights, p[None], ones[None], ones)
        spread = np.sqrt(np.bincount(codes, p * (1 - p)))
        count = min(_FREQUENCIES, (np.bincount(codes).max() + 1) // 2)  # Small sets need fewer.
        wide = 2 * np.ceil(_PERIOD * spread / 2) * (count == _FREQUENCIES)
        period = np.maximum(wide, 2 * count) + 1
        angles = 2j * np.pi * np.arange(count + 1)[:, None] / period  # i t
        turned = p * np.exp(angles)[:, codes]
        log_f = _complex_sums(codes, np.log(1 - p + turned).T).T
        terms = np.exp(log_f - angles * np.bincount(codes, y))
        terms[1:] *= 2  # for -t, whose term is the conjugate
        total = terms.real.sum(0)
        tilted = turned / (1 - p + turned)
        return cls(codes, log_odds, weights, tilted, terms / total, total / period)

    @cached_property
    def chances(self) -> np.ndarray:
        return (self.shares[:, self.codes] * self.tilted).real.sum(0)

    def centred(self, x: np.ndarray) -> np.ndarray:
        return centred_within(self.codes, x, self.weights * self.chances * (1 - self.chances))


def _with_intercepts(
    predictor: np.ndarray, y: np.ndarray, weights: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """The log odds [row] whose weighted chances add up to each stratum's cases. They are infinite
    in a stratum of cases alone, or of controls."""
    cases, sizes = np.bincount(codes, weights * y), np.bincount(codes, weights)
    centred = predictor - (np.bincount(codes, weights * predictor) / sizes)[codes]
    is_mixed = (cases > 0) & (cases < sizes)
    intercepts = logit(np.where(is_mixed, cases / sizes, 0.5))
    for _ in range(100):
        p = expit(centred + intercepts[codes])
        slope = np.maximum(np.bincount(codes, weights * p * (1 - p)), 1e-12)
        step = is_mixed * (cases - np.bincount(codes, weights * p)) / slope
        intercepts += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-9:
            break
    return np.where(is_mixed[codes], centred + intercepts[codes], np.where(y > 0, np.inf, -np.inf))


def _complex_sums(codes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    return sums_by(codes, amounts.real) + 1j * sums_by(codes, amounts.imag)
