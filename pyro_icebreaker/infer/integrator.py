"""One step of preconditioned SGHMC. It takes gradients, and knows no model."""

import math

import torch
from torch import Tensor

from pyro_icebreaker.infer.preconditioners import GROWTH, Preconditioner

WALL = 30.0  # A kick that no chain in equilibrium gets.


class Integrator:
    """Moves chains at ``position[chain, coordinate]`` towards exp(-U / temperature).

    One step, in which the updated momentum moves the position (Chen et al. 2016; Eq. 13)::

        momentum = (1 - friction) momentum - G ∇U + sqrt(2 friction temperature - B) normal
        position = position + G momentum

    G and B are the preconditioner's. A chain whose gradient is not finite returns to its last
    good position and halves its steps. One that runs into a wall turns round, and its halved steps
    grow back. With whole steps it could hit the wall for ever, since the preconditioner never
    sees the gradient there.
    """

    def __init__(
        self,
        position: Tensor,
        preconditioner: Preconditioner,
        generator: torch.Generator | None = None,
    ) -> None:
        self.preconditioner, self.generator = preconditioner, generator
        self.tuning = preconditioner.tuning
        self.num_steps = 0
        self.momentum = torch.zeros_like(position)
        self.divergences = position.new_zeros(len(position), dtype=torch.long)
        self._last_position, self._stride = position, torch.ones_like(position[:, :1])
        self._whole_gain = self._gain = torch.zeros_like(position)
        self._last_gradient = self._kick = self._normal = torch.zeros_like(position)

    @property
    def heat(self) -> Tensor:
        """``[chain, coordinate]``: on average 1 in equilibrium, and more while a chain is hot."""
        return self.momentum.square() / self.tuning.temperature

    @torch.no_grad()
    def step(self, position: Tensor, gradient: Tensor) -> Tensor:
        """The next position, given ∇U at this one."""
        position, gradient = self._recover(position, gradient)
        self._adapt(position, gradient)
        normal = torch.randn(position.shape, generator=self.generator, dtype=position.dtype)
        normal, last = normal.to(position.device), self._normal
        if self.preconditioner.averages_noise:
            self._normal, normal = normal, (normal + last) / 2
        self.momentum.mul_(1 - self.tuning.friction).addcmul_(self._gain, gradient, value=-1)
        self.momentum.addcmul_(self._kick, normal)
        if (limit := self.preconditioner.momentum_limit(self.num_steps)) < math.inf:
            self.momentum.clamp_(-limit, limit)
        self.preconditioner.watch(self.heat)
        self.num_steps += 1
        return torch.addcmul(position, self._gain, self.momentum)

    def keep(self, chains: Tensor) -> None:
        """Go on with these chains alone."""
        for state in (vars(self), vars(self.preconditioner)):
            for name, value in state.items():
                if isinstance(value, Tensor) and value.dim():
                    state[name] = value[chains]

    def _recover(self, position: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        diverged = ~gradient.square().sum(1, keepdim=True).isfinite()
        steep = (self._gain * gradient).abs().amax(1, keepdim=True) > WALL
        if (goes_back := diverged | steep).any():
            self.divergences += diverged[:, 0]
            self.momentum = torch.where(diverged, 0.0, torch.where(steep, -1, 1) * self.momentum)
            position = torch.where(goes_back, self._last_position, position)
            gradient = torch.where(goes_back, self._last_gradient, gradient)
        self._stride = torch.where(steep, self._stride / 2, (self._stride * GROWTH).clamp_max(1))
        self._last_position, self._last_gradient = position, gradient
        return position, gradient

    def _adapt(self, position: Tensor, gradient: Tensor) -> None:
        gain = self.preconditioner.adapt(self.num_steps, position, gradient)
        self._whole_gain = self._whole_gain if gain is None else gain
        share = self._stride * (0.5 ** self.divergences[:, None]).to(self._stride.dtype)
        self._gain = self._whole_gain * share
        lacking = self.tuning.heat - self.preconditioner.noise_heat(self._gain)
        self._kick = lacking.clamp_min(0).sqrt()
