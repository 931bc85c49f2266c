"""Stochastic gradient Hamiltonian Monte Carlo as a Pyro kernel."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import torch
from pyro.infer.autoguide.initialization import init_to_median
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor
from torch.distributions import Transform

from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.infer.integrator import Integrator
from pyro_icebreaker.infer.potential import ModelPotential
from pyro_icebreaker.infer.preconditioners import PRECONDITIONERS, Preconditioner, Tuning

Params = dict[str, Tensor]

# A coordinate's mean squared momentum is 1 in equilibrium, and 4 while it is still on its way.
MAX_HEAT = 3.0


class SGHMC(MCMCKernel):
    """Preconditioned SGHMC: the kernel that :func:`fit` runs, and one for any Pyro model.

    For minibatches, give the model's data plate a ``subsample_size``; every step draws a new
    one. Continuous latents must lie outside such plates. Discrete latents are summed out, as
    NUTS does. There is no accept step, so draws carry a bias that shrinks with the step size.
    To change the dynamics, override :meth:`step`.

    Args:
        model: The model; ``MCMC.run`` passes on its arguments.
        step_size: With the default preconditioner, in units of each coordinate's posterior
            standard deviation given the others. Use about 0.02 with ``"paper"``.
        friction: Share of the momentum lost per step.
        num_steps: Steps per draw, in the warm-up too.
        temperature: 1 samples the posterior; less sharpens it.
        preconditioner: ``"frozen"`` adapts during the warm-up only, so give it a few hundred
            steps. ``"tracking"`` goes on adapting, ever more slowly, for a posterior whose
            curvature varies. ``"paper"`` is Eq. 13 of the Icebreaker paper. Or a
            subclass of ``pyro_icebreaker.infer.preconditioners.Preconditioner``.
        init_strategy: A per-site function from ``pyro.infer.autoguide.initialization``.
        potential_fn: In place of a model, the negative log density of a dict of unconstrained
            tensors. ``MCMC`` then needs ``initial_params``.
        transforms: Per site, a map from its support to the real line, in place of the usual one.
        max_plate_nesting: The depth of plates, for summing out discrete latents. It is guessed
            by default.
        min_curvature: A lower bound on the potential's curvature, such as the prior's. It keeps
            the steps short in a coordinate whose gradient vanishes.
        noise_share: Steps are shortened until gradient noise brings at most this share of the heat.
        batched: Whether every tensor's first axis holds independent chains, whose potentials
            ``potential_fn`` adds up.
        generator: The source of the momentum's noise, in place of torch's global one.
    """

    def __init__(
        self,
        model: Callable[..., Any] | None = None,
        step_size: float = 0.2,
        friction: float = 0.1,
        num_steps: int = 1,
        temperature: float = 1.0,
        preconditioner: str | type[Preconditioner] = "frozen",
        init_strategy: Callable[..., Any] = init_to_median,
        *,
        potential_fn: Callable[[Params], Tensor] | None = None,
        transforms: Mapping[str, Transform] | None = None,
        max_plate_nesting: int | None = None,
        min_curvature: float = 1e-12,
        noise_share: float = 0.1,
        batched: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        if (model is None) == (potential_fn is None):
            raise IcebreakerError("SGHMC takes either a model or a potential_fn.")
        if batched and model is not None:
            raise IcebreakerError("SGHMC runs batched chains only on a potential_fn.")
        self.tuning = Tuning(0, step_size, friction, temperature, min_curvature, noise_share)
        _check(self.tuning, num_steps, preconditioner)
        self.model, self.potential_fn, self.init_strategy = model, potential_fn, init_strategy
        self.num_steps, self.max_plate_nesting = num_steps, max_plate_nesting
        self.batched, self.generator = batched, generator
        self.preconditioner = (
            PRECONDITIONERS[preconditioner] if isinstance(preconditioner, str) else preconditioner
        )
        self._given_transforms = dict(transforms or {})
        # With parallel chains, MCMC calls setup to learn the transforms only if they are None.
        self.transforms = None if model is not None else self._given_transforms
        self._initial_params: Params | None = None
        self._reset()

    def _reset(self) -> None:
        self._integrator: Integrator | None = None
        self._num_draws, self._total_heat = 0, torch.zeros(())
        self._divergent_draws: list[int] = []

    @property
    def initial_params(self) -> Params | None:
        """The unconstrained values at which the chain starts."""
        return self._initial_params

    @initial_params.setter
    def initial_params(self, params: Params) -> None:
        self._initial_params = params

    @property
    def divergences(self) -> Tensor:
        """``[chain]``: how often a gradient was not finite, each time halving the step."""
        if self._integrator is None:
            return torch.zeros(1, dtype=torch.long)
        return self._integrator.divergences

    @property
    def kinetic_temperature(self) -> Tensor:
        """``[chain]``: about 1 in equilibrium, and more while a chain runs hot."""
        return torch.zeros(1) if self._integrator is None else self._integrator.heat.mean(1)

    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        """Begin a run whose first ``warmup_steps`` draws adapt, on the model's arguments."""
        self._reset()
        self.tuning = replace(self.tuning, warmup_steps=warmup_steps * self.num_steps)
        if self.model is not None:
            potential = ModelPotential(
                self.model,
                args,
                kwargs,
                self.init_strategy,
                self._given_transforms,
                self.max_plate_nesting,
            )
            self.potential_fn, self.transforms = potential, potential.transforms
            if self._initial_params is None:
                self._initial_params = potential.start
        if self._initial_params is None:
            raise IcebreakerError("With a potential_fn, SGHMC needs initial_params.")

    def sample(self, params: Params, gradients: Params | None = None) -> Params:
        """The next draw.

        Args:
            params: The last draw's unconstrained values.
            gradients: The potential's gradient at ``params``, if a backward pass has already
                given it. That saves the first step its own pass.
        """
        position = self._pack(params, params)
        known = None if gradients is None else self._pack(gradients, params)
        divergences = int(self.divergences.sum())
        for _ in range(self.num_steps):
            gradient = self._gradient(position, params) if known is None else known
            position, known = self.step(position, gradient), None
        self._record(diverged=int(self.divergences.sum()) > divergences)
        return self._unpack(position, params)

    def step(self, position: Tensor, gradient: Tensor) -> Tensor:
        """One step from ``position[chain, coordinate]``, given the potential's gradient there."""
        if self._integrator is None:
            if not gradient.isfinite().all(1).any():
                raise IcebreakerError("The chains diverged at once: no gradient is finite.")
            self._integrator = Integrator(
                position, self.preconditioner(self.tuning), self.generator
            )
        return self._integrator.step(position, gradient)

    def keep_chains(self, chains: Tensor) -> None:
        """Go on with the batched chains at these positions alone."""
        if self._integrator is not None:
            self._integrator.keep(chains)
            self._num_draws, self._total_heat = 0, torch.zeros(())

    def _gradient(self, position: Tensor, like: Params) -> Tensor:
        if self.potential_fn is None:
            raise IcebreakerError("Call SGHMC.setup before SGHMC.sample.")
        leaf = position.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(self.potential_fn(self._unpack(leaf, like)), leaf)[0]

    def _pack(self, tensors: Params, like: Params) -> Tensor:
        parts = [tensors[name].detach() for name in like]
        return torch.cat([part.reshape(len(part) if self.batched else 1, -1) for part in parts], 1)

    def _unpack(self, position: Tensor, like: Params) -> Params:
        parts = position.split([value.numel() // len(position) for value in like.values()], 1)
        return {
            name: part.reshape(like[name].shape) for name, part in zip(like, parts, strict=True)
        }

    def _record(self, diverged: bool) -> None:
        if self._integrator is not None and self._integrator.num_steps > self.tuning.warmup_steps:
            if diverged:
                self._divergent_draws.append(self._num_draws)
            self._num_draws += 1
            self._total_heat = self._total_heat + self._integrator.heat

    def logging(self) -> OrderedDict[str, str]:
        """The kinetic temperature, for the progress bar."""
        if self._integrator is None:
            return OrderedDict()
        return OrderedDict(heat=f"{self.kinetic_temperature.max().item():.2f}")

    def diagnostics(self) -> dict[str, Any]:
        """The draws that followed a divergence, as NUTS lists them, and the whole run's count."""
        count = int(self.divergences.sum())
        if self._num_draws >= 100 and (heat := self._total_heat.max() / self._num_draws) > MAX_HEAT:
            notice(
                f"SGHMC ran {heat:.0f} times too hot, so it had not settled or its steps are too "
                "long. Give it more warmup_steps, or lower step_size."
            )
        if count:
            notice(f"SGHMC diverged {count} times and went on with smaller steps.")
        return {"divergences": list(self._divergent_draws), "recovered divergences": count}

    def cleanup(self) -> None:
        """Forget the run, so that the next chain starts afresh."""
        self._initial_params = None
        self._reset()


def _check(tuning: Tuning, num_steps: int, preconditioner: object) -> None:
    def require(name: str, value: object, holds: bool, expected: str) -> None:
        if not holds:
            raise IcebreakerError(f"SGHMC's {name} must be {expected}, not {value!r}.")

    for name in ("step_size", "temperature", "min_curvature", "noise_share"):
        value = getattr(tuning, name)
        require(name, value, isinstance(value, Real) and 0 < float(value) < math.inf, "above 0")
    is_share = isinstance(tuning.friction, Real) and 0 <= tuning.friction < 1
    require("friction", tuning.friction, is_share, "from 0 to below 1")
    is_count = isinstance(num_steps, Integral) and num_steps >= 1
    require("num_steps", num_steps, is_count, "a whole number from 1")
    is_class = isinstance(preconditioner, type) and issubclass(preconditioner, Preconditioner)
    known = is_class or preconditioner in list(PRECONDITIONERS)
    require("preconditioner", preconditioner, known, f"one of {', '.join(PRECONDITIONERS)}")
