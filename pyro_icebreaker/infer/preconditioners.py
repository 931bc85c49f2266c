"""How long each coordinate's step is. Preconditioners see gradients, and know no model."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

CLIMB_SHARE, CLIMB_STEP = 0.4, 0.07
MAX_KICK, FORGETTING = 1.5, 0.02  # Of the steepest recent gradient.
GROWTH = 1.1
MAX_MOMENTUM = 6.0  # Standard deviations: out of a healthy chain's reach.


@dataclass(frozen=True)
class Tuning:
    """A run's constants, as ``ib.SGHMC`` documents them."""

    warmup_steps: int
    step_size: float
    friction: float
    temperature: float
    min_curvature: float
    noise_share: float

    @property
    def heat(self) -> float:
        """The variance that each step must add to the momentum, to make up for friction."""
        return 2 * self.friction * self.temperature


class Preconditioner(ABC):
    """The diagonal gain G of a step, and the heat B that noisy gradients bring.

    Tensors are ``[chain, coordinate]``.
    """

    # Whether a step's noise is the mean of this step's normal draw and the last one's. That makes
    # the spread of a Gaussian exact at any stable step size (BAOAB, Leimkuhler and Matthews 2013).
    averages_noise = False

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning

    @abstractmethod
    def adapt(self, step: int, position: Tensor, gradient: Tensor) -> Tensor | None:
        """The new G, or ``None`` to keep the last one. Step 0 must give one."""

    def noise_heat(self, gain: Tensor) -> Tensor:
        """B, the variance of G ∇U."""
        return torch.zeros_like(gain)

    def watch(self, heat: Tensor) -> None:  # noqa: B027
        """Sees the squared momenta after each step, over the temperature."""

    def momentum_limit(self, step: int) -> float:
        return math.inf


class Paper(Preconditioner):
    """Eq. 13 of the Icebreaker paper, which never stops adapting.

    V = 0.99 V + 0.01 ∇U², G = ε / sqrt(λ + sqrt(V)) and B = ε².
    """

    def adapt(self, step: int, position: Tensor, gradient: Tensor) -> Tensor:
        if step == 0:
            self._squares = _first_squares(gradient)
        self._squares = self._squares.lerp(gradient.square(), 0.01)
        return self.tuning.step_size * (1e-8 + self._squares.sqrt()).rsqrt()

    def noise_heat(self, gain: Tensor) -> Tensor:
        return gain.new_tensor(self.tuning.step_size**2)


class Frozen(Preconditioner):
    """Adapts in the warm-up only, so that the draws carry no bias from adapting.

    The warm-up's first half climbs to a mode. Then G = ε / sqrt(V / temperature + min_curvature),
    with V the mean of ∇U². In equilibrium the root's argument is the curvature, so ε is in units
    of each coordinate's conditional standard deviation. The gradient's noise is measured from the
    change between successive gradients. B is diagonal and the noise need not be, so G is capped
    to keep B within ``noise_share`` of all heat.
    """

    def adapt(self, step: int, position: Tensor, gradient: Tensor) -> Tensor | None:
        tuning, warmup_steps = self.tuning, max(self.tuning.warmup_steps, 1)
        if step >= warmup_steps:
            return None
        if step == 0:
            self._squares, self._reach = _first_squares(gradient), torch.ones_like(position)
            self._last_gradient = self._jitter = torch.zeros_like(position)
        climbing = step < warmup_steps // 2
        self._track(gradient, rate=0.1 if climbing else min(0.1, 8 / warmup_steps))
        width = (self._squares / tuning.temperature + tuning.min_curvature).rsqrt()
        if climbing:
            # Strides grow with the distance covered, so that a far mode is reached in time.
            self._reach = self._reach.maximum(position.abs())
            return CLIMB_STEP * (self._reach * width).sqrt()
        quiet = (tuning.noise_share * tuning.heat / self._jitter).sqrt()
        return (tuning.step_size * width).minimum(quiet)

    def _track(self, gradient: Tensor, rate: float) -> None:
        self._squares = self._squares.lerp(gradient.square(), rate)
        self._jitter = self._jitter.lerp((gradient - self._last_gradient).square() / 2, rate)
        self._last_gradient = gradient

    def noise_heat(self, gain: Tensor) -> Tensor:
        return gain.square() * self._jitter

    def momentum_limit(self, step: int) -> float:
        if step + 1 < self.tuning.warmup_steps // 2:
            return math.inf
        return MAX_MOMENTUM * math.sqrt(max(self.tuning.temperature, 1))


class Tracking(Preconditioner):
    """Follows the curvature, over a window that grows with the run, so that its bias fades.

    The warm-up begins with a climb to a nearby mode, without noise. Then G is the least of:

    - ε / sqrt(V / temperature + min_curvature), with V the mean of ∇U². In equilibrium the root's
      argument is the curvature, so ε is in units of a coordinate's conditional standard deviation;
    - the G at which the change between successive gradients is ``noise_share`` of all heat. That
      change is large if gradients are noisy, and if many coordinates move the same thing;
    - the G at which the steepest recent gradient kicks by ``MAX_KICK``. This acts at once when a
      chain enters a narrow place.

    B is a multiple of the gradient's second differences, which a thermostat sets so that the
    momenta have the right temperature.
    """

    averages_noise = True

    def adapt(self, step: int, position: Tensor, gradient: Tensor) -> Tensor | None:
        tuning = self.tuning
        if step == 0:
            self._squares = _first_squares(gradient)
            self._gain = torch.full_like(position, CLIMB_STEP)
            self._last_gradient, self._multiple = gradient, torch.full_like(position[:, :1], 0.5)
            self._last_change = self._jitter = self._noise = self._peak = torch.zeros_like(position)
        self._track(gradient, rate=min(0.1, 4 / (step + 1)))
        self._climbing = step < CLIMB_SHARE * tuning.warmup_steps
        width = (self._squares / tuning.temperature + tuning.min_curvature).rsqrt()
        quiet = (tuning.noise_share * tuning.heat / self._jitter).sqrt()
        if self._climbing:
            self._gain = (CLIMB_STEP * width.sqrt()).minimum(quiet)
            return self._gain
        # A chain at rest on a mode knows nothing of the curvature, so G grows only step by step.
        most = (MAX_KICK * tuning.temperature**0.5 / self._peak).minimum(GROWTH * self._gain)
        self._gain = (tuning.step_size * width).minimum(quiet).minimum(most)
        return self._gain

    def _track(self, gradient: Tensor, rate: float) -> None:
        change = gradient - self._last_gradient
        self._squares = self._squares.lerp(gradient.square(), rate)
        self._jitter = self._jitter.lerp(change.square() / 2, rate)
        self._noise = self._noise.lerp((change - self._last_change).square() / 6, rate)
        self._peak = (self._peak * (1 - FORGETTING)).maximum(gradient.abs())
        self._last_gradient, self._last_change = gradient, change

    def noise_heat(self, gain: Tensor) -> Tensor:
        self._noise_heat = gain.square() * self._noise
        if self._climbing:
            return torch.full_like(gain, self.tuning.heat)
        return self._multiple * self._noise_heat

    def watch(self, heat: Tensor) -> None:
        if not self._climbing:
            # The change of the multiple that best explains the excess heat, by least squares.
            noise = self._noise_heat
            excess = (noise * (heat - 1)).sum(1, keepdim=True) * self.tuning.heat
            excess /= noise.square().sum(1, keepdim=True) + 1e-9
            self._multiple = (self._multiple + 0.03 * excess.clamp(-1, 1)).clamp(0, 1.5)

    def momentum_limit(self, step: int) -> float:
        return MAX_MOMENTUM * math.sqrt(max(self.tuning.temperature, 1))


def _first_squares(gradient: Tensor) -> Tensor:
    # A chain that starts on a mode has no gradient, which must not mean a huge step.
    return gradient.square() + 1


PRECONDITIONERS: dict[str, type[Preconditioner]] = {
    "frozen": Frozen,
    "tracking": Tracking,
    "paper": Paper,
}
