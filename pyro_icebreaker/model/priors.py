"""The default model's priors, on the latent scale where a column is about N(0, 1)."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Spreads:
    """Standard deviations, unless a comment says otherwise. Those named ``log_`` are of the
    logarithm of a multiplier, which is sampled. They are the same for every table."""

    linear: float = 0.7  # of an output's linear part
    network: float = 0.6  # of its network part
    slope: float = 2.8  # of a first-layer unit's input
    common: float = 0.3  # of a loading that the columns share: a generous rater, an able pupil
    log_strength: float = 0.4  # of all loadings
    log_relevance: float = 0.4  # of one factor's
    log_gain: float = 0.3  # of one output's
    decay: float = 0.5  # Factor k is expected to matter as k ** -decay.
    # Multipliers of a target's weights. It leans on the first factor, so that features are
    # expected to share something with it.
    target_first: float = 3.0
    target_rest: float = 0.6
    bias: float = 1.0
    # The noise scales lie between a floor and a ceiling, and the others are on the logit scale.
    noise_floor: float = 0.002  # Single precision cannot follow a smaller noise.
    noise_ceiling: float = 1.3  # With more, a column of levels could shrug off all structure.
    noise_median: float = -0.5
    class_noise_median: float = -1.5  # for a target with levels, which its features often settle
    noise_shared: float = 0.7
    noise_own: float = 0.7
    target_noise: float = 1.2  # In place of noise_own: a target need not be like its features.
    log_own: float = 0.3  # of how much the columns differ in noise and in gain
    # Of the links: the linear part, the network, and a unit's input.
    link_linear: float = 0.1
    link_network: float = 0.3
    target_linear: float = 0.5
    target_network: float = 0.7
    # A hyperbola's input is small, so that it stays a square over a column's usual range.
    curve_slope: float = 0.4
    curve_offset: float = 0.5
    curve_tail: float = 2.0  # A product takes a few large weights, which normal tails would shrink.
    step_slope: float = 1.2
    step_log_relevance: float = 1.0
    link_tail: float = 0.5  # How much heavier than normal the tails of a linear link are.
    link_log_relevance: float = 0.4
    link_log_own: float = 0.5
    link_log_shared: float = 0.5
    contrast: float = 0.5  # A multiplier of a contrast's weights.
    group: float = 0.5  # of the part that an output has from its row's group
    group_log_relevance: float = 0.7

    def importance(self, size: int) -> torch.Tensor:
        """``[factor]``, with squares that sum to 1."""
        importance = torch.arange(1, size + 1, dtype=torch.float32) ** -self.decay
        return importance / importance.norm()


SPREADS = Spreads()
