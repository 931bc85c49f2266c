"""The arithmetic of preconditioned SGHMC. It takes gradients and knows no model."""

import torch
from torch import Tensor

CLIMB_STEP = 0.07
MAX_MOMENTUM = 6.0  # Standard deviations: out of a healthy chain's reach.


class Dynamics:
    """Moves chains at ``position[chain, coordinate]`` towards exp(-U / temperature).

    One step, with the updated momentum moving the position (Chen et al. 2016; Eq. 13)::

        V = τ V + (1 - τ) ∇U²
        momentum = (1 - friction) momentum - G ∇U + sqrt(2 friction temperature - B) normal
        position = position + G momentum

    With the ``"paper"`` preconditioner, G = ε / sqrt(λ + sqrt(V)), B = ε², and V never stops
    adapting. With ``"frozen"``, the first half of the warm-up climbs like that. Then
    G = ε / sqrt(V + floor): in equilibrium V is the curvature, so ε is in units of each
    coordinate's conditional standard deviation. V is fixed after the warm-up, and B is the heat
    that gradient noise brings, measured from the change between successive gradients. B is
    diagonal and the noise need not be, so G is capped to keep B within ``noise_share`` of all heat.

    A chain whose gradient is not finite returns to its last good position and halves its step.
    """

    def __init__(
        self,
        position: Tensor,
        warmup_steps: int,
        *,
        step_size: float,
        friction: float,
        temperature: float,
        preconditioner: str,
        floor: float,
        noise_share: float,
        generator: torch.Generator | None = None,
    ) -> None:
        self.warmup_steps, self.step_size, self.friction = warmup_steps, step_size, friction
        self.temperature, self.floor, self.generator = temperature, floor, generator
        self.noise_share = noise_share
        self.as_printed = preconditioner == "paper"
        self.num_steps = 0
        self.momentum = torch.zeros_like(position)
        self.divergences = position.new_zeros(len(position), dtype=torch.long)
        self._caution = position.new_ones(len(position), 1)
        self._last_good, self._reach = position, torch.ones_like(position)
        self._last_gradient = self._squares = self._jitter = torch.zeros_like(position)
        self._gain = self._kick = torch.zeros_like(position)

    @property
    def kinetic_temperature(self) -> Tensor:
        """``[chain]``: about 1 in equilibrium, and more while a chain runs hot."""
        return self.momentum.square().mean(1) / self.temperature

    @torch.no_grad()
    def update(self, position: Tensor, gradient: Tensor) -> Tensor:
        """The next position, given ∇U at this one."""
        diverged = ~gradient.square().sum(1, keepdim=True).isfinite()
        if diverged.any():
            self.divergences += diverged[:, 0]
            self._caution = torch.where(diverged, self._caution / 2, self._caution)
            self._gain = torch.where(diverged, self._gain / 2, self._gain)
            self.momentum = torch.where(diverged, 0.0, self.momentum)
            position = torch.where(diverged, self._last_good, position)
            gradient = torch.where(diverged, self._last_gradient, gradient)
        self._last_good = position
        if self.as_printed or self.num_steps < max(self.warmup_steps, 1):
            self._adapt(position, gradient)
        self._last_gradient = gradient
        self.num_steps += 1
        normal = torch.randn(position.shape, generator=self.generator, dtype=position.dtype)
        self.momentum.mul_(1 - self.friction).addcmul_(self._gain, gradient, value=-1)
        self.momentum.addcmul_(self._kick, normal.to(position.device))
        if not self.as_printed and self.num_steps >= self.warmup_steps // 2:
            limit = MAX_MOMENTUM * max(self.temperature, 1) ** 0.5
            self.momentum.clamp_(-limit, limit)
        return torch.addcmul(position, self._gain, self.momentum)

    def _adapt(self, position: Tensor, gradient: Tensor) -> None:
        climbing = self.num_steps < self.warmup_steps // 2
        if self.as_printed:
            rate = 0.01
        else:
            rate = 0.1 if climbing else min(0.1, 8 / max(self.warmup_steps, 1))
        if self.num_steps == 0:
            # A chain that starts on a mode has no gradient, which must not mean a huge step.
            self._squares = gradient.square() + 1
        self._squares = self._squares.lerp(gradient.square(), rate)
        heat = 2 * self.friction * self.temperature
        if self.as_printed:
            self._gain = self._caution * self.step_size * (1e-8 + self._squares.sqrt()).rsqrt()
            self._kick = position.new_tensor(max(heat - self.step_size**2, 0.0) ** 0.5)
            return
        self._jitter = self._jitter.lerp((gradient - self._last_gradient).square() / 2, rate)
        curvature = self._squares / self.temperature + self.floor
        if climbing:
            # Strides grow with the distance covered, so that a far mode is reached in time.
            self._reach = self._reach.maximum(position.abs())
            gain = CLIMB_STEP * (self._reach * curvature.rsqrt()).sqrt()
        else:
            gain = self.step_size * curvature.rsqrt()
            gain = gain.minimum((self.noise_share * heat / self._jitter).sqrt())
        self._gain = self._caution * gain
        self._kick = (heat - self._gain.square() * self._jitter).clamp_min(0).sqrt()
