"""Stochastic gradient Hamiltonian Monte Carlo as a Pyro kernel."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger, init_to_median
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Transform, biject_to

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.infer.dynamics import Dynamics

# A coordinate's mean squared momentum is 1 in equilibrium, and 4 while it is still on its way.
MAX_HEAT = 3.0


class SGHMC(MCMCKernel):
    """Preconditioned SGHMC for any Pyro model with continuous latent variables.

    For minibatches, give the model's data plate a ``subsample_size``; every step draws a new
    one. Latent variables must lie outside such plates. There is no accept step, so draws carry
    a bias that shrinks with the step size.

    Args:
        model: The model; ``MCMC.run`` passes on its arguments.
        step_size: With the default preconditioner, in units of each coordinate's posterior
            standard deviation given the others. Use about 0.02 with ``"paper"``.
        friction: Share of the momentum lost per step.
        num_steps: Steps per draw, in the warm-up too.
        temperature: 1 samples the posterior; less sharpens it.
        preconditioner: ``"frozen"`` adapts during the warm-up only, so give it a few hundred
            steps. ``"paper"`` is Eq. 13 of the Icebreaker paper and never stops adapting.
        init_strategy: A per-site function from ``pyro.infer.autoguide.initialization``.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        step_size: float = 0.2,
        friction: float = 0.1,
        num_steps: int = 1,
        temperature: float = 1.0,
        preconditioner: str = "frozen",
        init_strategy: Callable[..., Any] = init_to_median,
    ) -> None:
        self.model, self.num_steps, self.init_strategy = model, num_steps, init_strategy
        self._settings: dict[str, Any] = {
            "step_size": step_size,
            "friction": friction,
            "temperature": temperature,
            "preconditioner": preconditioner,
        }
        try:
            Config(num_steps=num_steps, **self._settings)
        except IcebreakerError as error:
            raise IcebreakerError(str(error).replace("Config.", "SGHMC's ")) from None
        self.transforms: dict[str, Transform] = {}
        self._initial_params: dict[str, Tensor] | None = None
        self._dynamics: Dynamics | None = None
        self._warmup_steps = self._num_draws = 0
        self._heat = torch.zeros(())

    @property
    def initial_params(self) -> dict[str, Tensor] | None:
        return self._initial_params

    @initial_params.setter
    def initial_params(self, params: dict[str, Tensor]) -> None:
        self._initial_params = params

    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        self._args, self._kwargs = args, kwargs
        self._warmup_steps, self._dynamics = warmup_steps * self.num_steps, None
        self._num_draws, self._heat = 0, torch.zeros(())
        model = InitMessenger(self.init_strategy)(self.model)
        start = {}
        sites: Any = poutine.trace(model).get_trace(*args, **kwargs).iter_stochastic_nodes()
        for name, site in sites:
            if site_is_subsample(site):
                continue
            if site["fn"].support.is_discrete:
                raise IcebreakerError(f"SGHMC needs continuous latents, but {name!r} is discrete.")
            if any(f.full_size not in (None, f.size) for f in site["cond_indep_stack"]):
                raise IcebreakerError(
                    f"The latent {name!r} lies in a subsampled plate, which SGHMC cannot follow."
                )
            self.transforms[name] = biject_to(site["fn"].support).inv
            start[name] = self.transforms[name](site["value"]).detach()
        if not start:
            raise IcebreakerError("The model has no latent variable to sample.")
        if self._initial_params is None:
            self._initial_params = start

    def _potential(self, params: dict[str, Tensor]) -> Tensor:
        """U = -log p(latents, data) - log |d latents / d params|, scaled by the model's plates."""
        latents = {name: self.transforms[name].inv(value) for name, value in params.items()}
        trace = poutine.trace(poutine.condition(self.model, latents))
        log_joint = torch.as_tensor(trace.get_trace(*self._args, **self._kwargs).log_prob_sum())
        for name, value in params.items():
            jacobian = self.transforms[name].log_abs_det_jacobian(latents[name], value)
            log_joint = log_joint - jacobian.sum()
        return -log_joint

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        def unpack(flat: Tensor) -> dict[str, Tensor]:
            parts = flat[0].split([value.numel() for value in params.values()])
            return {n: p.view_as(params[n]) for n, p in zip(params, parts, strict=True)}

        position = torch.cat([value.detach().flatten() for value in params.values()])[None]
        if self._dynamics is None:
            self._dynamics = Dynamics(
                position, self._warmup_steps, floor=1e-12, noise_share=0.1, **self._settings
            )
        for _ in range(self.num_steps):
            leaf = position.detach().requires_grad_()
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad(self._potential(unpack(leaf)), leaf)
            if self._dynamics.num_steps == 0 and not gradient.isfinite().all():
                raise IcebreakerError("The model's gradient is not finite at the initial values.")
            position = self._dynamics.update(position, gradient)
        if self._dynamics.num_steps > self._warmup_steps:
            self._num_draws += 1
            self._heat = self._heat + self._dynamics.momentum.square() / self._dynamics.temperature
        return unpack(position)

    def logging(self) -> OrderedDict[str, str]:
        if self._dynamics is None:
            return OrderedDict()
        return OrderedDict(heat=f"{self._dynamics.kinetic_temperature.item():.2f}")

    def diagnostics(self) -> dict[str, int]:
        count = 0 if self._dynamics is None else int(self._dynamics.divergences)
        if self._num_draws >= 100 and (heat := self._heat.max() / self._num_draws) > MAX_HEAT:
            notice(
                f"SGHMC ran {heat:.0f} times too hot, so it had not settled or its steps are too "
                "long. Give it more warmup_steps, or lower step_size."
            )
        if count:
            notice(f"SGHMC diverged {count} times and went on with smaller steps.")
        return {"recovered divergences": count}

    def cleanup(self) -> None:
        self._initial_params = self._dynamics = None
