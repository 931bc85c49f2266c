"""The order of the columns, and how far each may be an input of those after it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from pyro_icebreaker.config import Config
from pyro_icebreaker.infer.linear import LEAST_VARIANCE
from pyro_icebreaker.infer.survey import Survey
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.links import CODING, Wiring

GAP_COST = 0.25  # Nats of curvature that it is worth to have one gap fewer to integrate over.
# An input's prior spread grows from nothing to its whole between these shares of the later cells
# that have it in their row. So a fit never integrates over many more gaps than it has cells.
FADE = (0.4, 0.7)
# A row costs the square of its gaps, so inputs also fade as their gaps in an average row add up
# from the first of these to the second. For its weights, each input counts as a share of a gap.
GAPS_FADE, INPUT_COST = (16, 32), 1 / 16
MOST_FACTORS, MOST_OUTPUTS = 40, 200  # Of the products that are tried, and of what they predict.
COLLINEAR = 0.03  # A direction with less variance than this is lost among standardised inputs.
MAX_CONTRASTS = 32
CONTRAST_FADE = (0.9, 1.0)  # Shares of rows that know a contrast, whose gaps are hard to draw.
ROUNDING = 1e-9  # A variance that single precision cannot tell from none.


def wire(
    codec: Codec, cells: Cells, found: Survey, targets: Sequence[int], config: Config
) -> Wiring:
    """The links of a table, from its measured cells and the linear fit to them."""
    measured, is_target = cells.measured, np.isin(np.arange(len(codec.names)), targets)
    order = _order(codec, measured, found, is_target, config)
    ranks = np.argsort(order)[codec.output_columns]
    strength = _strength(measured, order) * [_can_be_input(codec, at) for at in range(len(order))]
    strength = (strength * _affordable(codec, measured, found, strength > 0))[codec.output_columns]
    inputs = np.flatnonzero(strength > 0)
    inputs = inputs[np.argsort(ranks[inputs], kind="stable")]
    if not len(inputs):
        return Wiring.none(codec.num_outputs)
    coding = np.array([_coding(codec, cells, output) for output in inputs])
    is_plain = [codec.segments[at].slopes.all() for at in codec.output_columns[inputs]]
    num_units = config.link_units or 0
    num_curves, first = num_units // 2, ranks[inputs[0]] + 1
    last = max(first, np.flatnonzero(is_target[order])[-1]) if is_target.any() else len(order) - 1
    unit_ranks = _unit_ranks(first, last, num_curves, num_units)
    contrasts = _contrasts(found.filled[:, inputs], found.mask[:, inputs], np.array(is_plain))
    covariance = _covariance(found, inputs, coding)
    named = dict(zip(CODING, coding.T, strict=True), strength=strength[inputs])
    return Wiring(ranks, inputs, covariance, contrasts, unit_ranks, num_curves, **named)


def _order(
    codec: Codec, measured: np.ndarray, found: Survey, is_target: np.ndarray, config: Config
) -> np.ndarray:
    """Any order gives the same linear relations. A curved one can be followed only from the
    earlier column to the later, so the columns that others explain by a curve come late. So do
    those with many gaps, and targets come after their features."""
    gaps = (1 - measured.mean(0)) * len(found.values)
    lateness = _curvature(codec, found) + GAP_COST * gaps
    order = np.lexsort((lateness, is_target))
    # A conditional bound hides the targets from their features, so they must be no inputs.
    if not is_target.any() or config.conditional_weight:
        return order
    # A feature too sparse to be a target's input has the target as its own instead. Through z
    # alone, the prior would take much off their relation.
    is_rarer = measured.sum(0) < measured[:, is_target].sum(0).min()
    is_sparse = is_rarer & (_strength(measured, order) < 0.5)
    return np.lexsort((lateness, is_target, is_sparse))


def _unit_ranks(first: int, last: int, num_curves: int, num_units: int) -> np.ndarray:
    """Most curves see nearly all inputs, and so serve the late columns. Steps serve only the
    columns from ``last`` on, which are a target and its sparse features or the last column alone.
    Between two inputs with many gaps, steps would be too hard to integrate over."""
    depths = np.pad(np.linspace(0, 1, num_curves, endpoint=False) ** 2, (0, num_units - num_curves))
    return last - (depths * (last - first + 1)).astype(int)


def _can_be_input(codec: Codec, at: int) -> bool:
    """A derived column as an input would hide how the others depend on its parts."""
    likelihood = codec.likelihoods[at]
    return likelihood.family is not None and likelihood.column.formula is None


def _strength(measured: np.ndarray, order: np.ndarray) -> np.ndarray:
    """``[column]``. A full table can afford an input with more gaps."""
    ordered = measured[:, order]
    later = ordered[:, ::-1].cumsum(1, dtype=np.int32)[:, ::-1] - ordered
    shares = (later * ordered).sum(0) / later.sum(0).clip(1)
    shares = np.maximum(shares, np.sqrt(shares * measured.mean()))
    return np.interp(shares, FADE, (0, 1))[np.argsort(order)]


def _affordable(
    codec: Codec, measured: np.ndarray, found: Survey, is_input: np.ndarray
) -> np.ndarray:
    """``[column]``, from 0 to 1. The inputs that promise most for their cost come first."""
    costs = (1 - measured.mean(0) + INPUT_COST) * is_input
    if costs.sum() <= GAPS_FADE[0]:
        return np.ones(len(costs))
    order = np.argsort(costs / (1 + _direct_relation(codec, found)), kind="stable")
    return np.interp(costs[order].cumsum(), GAPS_FADE, (1, 0))[np.argsort(order)]


def _misses(found: Survey) -> np.ndarray:
    """``[row, output]``: what the factors miss of each measured cell, in standard deviations."""
    misses = (found.values - found.factors.expected) / np.sqrt(found.factors.variance)
    return misses.clip(-4, 4) * found.mask


def _nats(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A regression on n rows gains -n/2 log(1 - correlation²), less what fitting it costs."""
    return -(counts - 3).clip(0) / 2 * np.log1p(-squares.clip(max=0.999))


def _direct_relation(codec: Codec, found: Survey) -> np.ndarray:
    """``[column]``: the nats, beyond chance, by which it best explains what the factors miss of
    another column."""
    misses, has, owners = _misses(found), found.mask.astype(float), codec.output_columns
    sizes = (misses**2).T @ has
    squares = (misses.T @ misses) ** 2 / (sizes * sizes.T + 1e-9) * (owners[:, None] != owners)
    gains = np.zeros(len(codec.names))
    np.maximum.at(gains, owners, _nats(squares, has.T @ has).max(1) - np.log(squares.size) - 2)
    return gains


def _curvature(codec: Codec, found: Survey) -> np.ndarray:
    """``[column]``: the nats, beyond chance, that the best product of two other columns adds to
    a linear prediction."""
    fullest = np.argsort(-found.mask.sum(0), kind="stable")
    parts, factors = fullest[:MOST_FACTORS], found.factors
    known = found.mask[:, parts].astype(float)
    x = ((found.values - factors.offsets)[:, parts] * known).clip(-3, 3)
    misses, gains = _misses(found), np.zeros(len(codec.names))
    for output in fullest[:MOST_OUTPUTS]:
        rows, column = found.mask[:, output], codec.output_columns[output]
        others = codec.output_columns[parts] != column
        own, has, miss = x[rows][:, others], known[rows][:, others], misses[rows, output, None]
        sizes = (own.T**2 @ own**2) * (has.T @ (has * miss**2))
        squares = (own.T @ (own * miss)) ** 2 / (sizes + 1e-9)
        nats = _nats(squares, has.T @ has)
        gains[column] = max(gains[column], nats.max(initial=0) - np.log(nats.size + 1) - 2)
    return gains


def _coding(
    codec: Codec, cells: Cells, output: np.integer
) -> tuple[float, float, float, float, float]:
    """An input's centre, spread, gain, anchor and slack, as :class:`Wiring` has them."""
    column = codec.output_columns[output]
    segments, likelihood = codec.segments[column], codec.likelihoods[column]
    if segments.slopes.any():
        return 0.0, 1.0, 1.0, 0.0, 0.0
    codes = codec.levels(column).codes(cells.of(column)[0])
    if likelihood.is_categorical:
        codes = (codes == output - codec.outputs(column)[0]).astype(int)
    shares = np.bincount(codes, minlength=len(segments.heights)) + 0.5
    shares /= shares.sum()
    centre = shares @ segments.heights
    variance = shares @ (segments.heights - centre) ** 2
    # A rare level is not blown up to a variance of 1, or a few rows would decide a large effect.
    spread = max(np.sqrt(variance), 0.3 * np.abs(np.diff(segments.heights)).max())
    if likelihood.is_categorical:
        return centre, spread, 0.0, 0.0, variance / spread**2
    # The normal latent value that gives this mean score, and the score's regression on it.
    anchors, rises = np.linspace(-4, 4, 81), np.diff(segments.heights)
    means = segments.heights[0] + ndtr(anchors[:, None] - segments.knots) @ rises
    anchor = np.interp(centre, means, anchors)
    gain = np.exp(-((anchor - segments.knots) ** 2) / 2) @ rises / np.sqrt(2 * np.pi) / spread
    return centre, spread, gain, anchor, max(variance / spread**2 - gain**2, 0.0)


def _covariance(found: Survey, inputs: np.ndarray, coding: np.ndarray) -> np.ndarray:
    """Of the standardised inputs, by the linear fit. Few cells leave more to doubt than it does."""
    *_, gain, _, slack = coding.T
    loadings, counts = found.factors.loadings[inputs], found.mask[:, inputs].sum(0)
    noise = found.factors.noise[inputs] ** 2 + (4 / (counts + 4)) ** 3 + LEAST_VARIANCE
    latent = loadings @ loadings.T + np.diag(noise)
    return latent * np.outer(gain, gain) + np.diag(slack)


def _contrasts(values: np.ndarray, mask: np.ndarray, is_plain: np.ndarray) -> np.ndarray:
    """``[input, contrast]``: what is new in an input, given those before it, where that is little.
    A contrast fades out as it grows large enough to be seen in the input itself."""
    num_rows, plain = len(values), np.flatnonzero(is_plain)[: len(values) // 2]
    if len(plain) < 2:
        return np.zeros((len(is_plain), 0))
    root = np.linalg.cholesky(np.cov(values[:, plain].T) + ROUNDING * np.eye(len(plain)))
    freedom = 1 - np.arange(len(plain)) / num_rows
    fading = (1 - np.diag(root) ** 2 / freedom / COLLINEAR).clip(0) * np.sqrt(freedom)
    # An exact relation leaves nothing to learn from, and a constant is collinear with nothing.
    fading *= (1 - 10 * ROUNDING / np.diag(root) ** 2).clip(0) * (values[:, plain].std(0) > 0.5)
    kept = np.flatnonzero(fading)[:MAX_CONTRASTS]
    contrasts = np.zeros((len(is_plain), len(kept)))
    contrasts[plain] = np.triu(np.linalg.inv(root).T)[:, kept] * fading[kept]
    main_parts = np.abs(contrasts) > 0.1 * np.abs(contrasts).max(0)
    strength = np.interp(1 - (~mask @ main_parts).mean(0), CONTRAST_FADE, (0, 1))
    return (contrasts * strength)[:, strength > 0]
