"""Algorithm 4: SVI steps for the guide, alternating with SGHMC steps for the weights."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.infer.isolation import isolated, seeded
from pyro_icebreaker.infer.minibatches import minibatches
from pyro_icebreaker.infer.objectives import objective_of
from pyro_icebreaker.infer.sghmc import SGHMC, Params
from pyro_icebreaker.infer.start import Problem
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.model.stack import Stack
from pyro_icebreaker.model.strides import flip

MAX_THINNING_EPOCHS = 10
MAX_DIVERGENCES = 12

_PER_DRAW = ("position", "encoder", "kinetic_temperature")
_ENCODER, _POSITION = "icebreaker.encoder", "icebreaker.position"
PARAM_RATE = 0.1

KernelFactory = Callable[..., SGHMC]


@dataclass(frozen=True)
class Draws:
    """What the chains left, each tensor ``[chain, draw, ...]`` but ``divergences[chain]``."""

    position: Tensor
    encoder: Tensor
    kinetic_temperature: Tensor
    divergences: Tensor
    params: dict[str, Tensor] = field(default_factory=dict)  # A model's own, by name.

    def only(self, draws: np.ndarray) -> "Draws":
        return replace(self, **{name: getattr(self, name)[:, draws] for name in _PER_DRAW})

    def joined(self, later: "Draws") -> "Draws":
        pairs = {name: [getattr(each, name) for each in (self, later)] for name in _PER_DRAW}
        joined: dict[str, Any] = {name: torch.cat(pair, 1) for name, pair in pairs.items()}
        return replace(later, **joined)


class _Adam(torch.optim.Optimizer):
    """Adam that skips a gradient that is not finite, chain by chain if there are chains. Its
    rate falls to 0 over ``lifetime`` steps."""

    def __init__(
        self, params: list[Tensor], lr: float, by_chain: bool, lifetime: float = math.inf
    ) -> None:
        (self.weights,) = params
        self.lr, self.by_chain, self.lifetime, self.num_steps = lr, by_chain, lifetime, 0
        self.mean, self.squares = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        if (gradient := self.weights.grad) is None or self.num_steps >= self.lifetime:
            return
        size = gradient.square().sum(1, keepdim=True) if self.by_chain else gradient.square().sum()
        if not size.isfinite().all():
            gradient = torch.where(size.isfinite(), gradient, 0.0)
        self.num_steps += 1
        self.mean.lerp_(gradient, 0.1)
        self.squares.lerp_(gradient.square(), 0.001)
        rate = self.lr * math.sqrt(1 - 0.999**self.num_steps) / (1 - 0.9**self.num_steps)
        rate *= 1 - self.num_steps / self.lifetime
        self.weights.addcdiv_(self.mean, self.squares.sqrt().add_(1e-8), value=-rate)


def build_kernel(
    factory: KernelFactory | None,
    config: Config,
    potential_fn: Callable[[Params], Tensor],
    generator: torch.Generator,
) -> SGHMC:
    """Call ``factory`` as ``SGHMC`` is called. A ``partial``'s own keywords overrule ``config``."""
    factory = SGHMC if factory is None else factory
    made = factory.func if isinstance(factory, partial) else factory
    is_other_class = isinstance(made, type) and not issubclass(made, SGHMC)
    if not callable(made) or is_other_class or isinstance(made, MCMCKernel):
        raise IcebreakerError(
            "kernel must be a subclass of ib.SGHMC, or a function that makes one, such as "
            f"functools.partial(ib.SGHMC, step_size=0.2), not {factory!r}."
        )
    settings: dict[str, Any] = {
        "step_size": config.step_size,
        "friction": config.friction,
        "temperature": config.temperature,
        "preconditioner": config.preconditioner,
        "min_curvature": 0.5,  # A weight's curvature is at least its prior's, which is 1.
        "noise_share": 0.8,
    } | getattr(factory, "keywords", {})
    return factory(potential_fn=potential_fn, batched=True, generator=generator, **settings)


class Chains:
    """The chains of one or more problems, in one batch. They can always go on.

    Attributes:
        running: The positions of the problems that have not been stopped.
    """

    def __init__(self, problems: Sequence[Problem], kernel: KernelFactory | None = None) -> None:
        self.problems, first = problems, problems[0]
        self.config, self.guide, self._generator = first.config, first.guide, first.generator
        assert self.config.num_steps is not None
        self.num_steps, self.burn_in = 0, int(self.config.burn_in * self.config.num_steps)
        self._objective = objective_of(first.belgam)
        self._take_on(list(range(len(problems))), torch.cat([each.encoder for each in problems]))
        self.position = self._stack.position([each.position for each in problems])
        self._kernel = build_kernel(kernel, self.config, self._potential, self._generator)
        self._kernel.initial_params = {"position": self.position}
        self._kernel.setup(self.burn_in)

    def _take_on(self, running: list[int], encoder: Tensor) -> None:
        belgams, data = zip(*((each.belgam, each.data) for each in self.problems), strict=True)
        self.running, self._stack, self._encoder = running, Stack(belgams, data, running), encoder
        self.belgam = self._stack.belgam
        with isolated():
            self.belgam.globals  # noqa: B018 (found once, while no other program is being traced)
        tables = [(self.problems[at].config, data[at]) for at in running]
        self._batches = minibatches(self._stack, tables, self._generator)
        self._model = partial(
            self.belgam.model, num_chains=len(encoder), num_particles=self.config.num_particles or 1
        )
        self._svi = SVI(self._model, self._program, PyroOptim(_Adam, self._rates), self._objective)
        self._store: Any = None

    def stop(self, problems: Collection[int]) -> None:
        """Go on without these."""
        goes_on = ~np.isin(self.running, list(problems))
        if goes_on.all():
            return
        chains = torch.as_tensor(np.flatnonzero(goes_on.repeat(self.config.num_chains)))
        self.position = self.position[chains]
        self._kernel.keep_chains(chains)
        self._take_on(np.compress(goes_on, self.running).tolist(), self._encoder.detach()[chains])

    def _rates(self, name: str) -> dict[str, Any]:
        if name in (_ENCODER, _POSITION):
            return {"lr": self.config.learning_rate, "by_chain": True}
        # A model's own parameter is settled in the burn-in, so that all draws share its value.
        return {"lr": PARAM_RATE, "by_chain": False, "lifetime": self.burn_in}

    def _encoder_weights(self) -> Tensor:
        return pyro.param(_ENCODER, self._encoder) if self._encoder.numel() else self._encoder

    def _program(self, batch: Batch, at: Tensor | None = None) -> None:
        if at is None:
            is_trained = self.config.point_estimate
            at = pyro.param(_POSITION, self.position) if is_trained else self.position
        noise = _mirrored_noise(self.belgam, batch, self._generator)
        self.guide.program(batch, self.belgam, at, self._encoder_weights(), noise)

    def _potential(self, params: Params) -> Tensor:
        """The negative bound on this step's minibatch, under the guide as it now is."""
        program = partial(self._program, at=params["position"])
        return self._objective.differentiable_loss(self._model, program, *self._pieces)

    def _step(self) -> None:
        self._pieces, config = next(self._batches), self.config
        if config.point_estimate:
            self._svi.step(*self._pieces)
            self.position = pyro.param(_POSITION).detach()
        else:
            # In a shared pass, the guide's backward pass leaves the kernel's gradient too.
            self.position = position = self.position.detach().requires_grad_(config.shared_pass)
            self._svi.step(*self._pieces)
            shared = None if position.grad is None else {"position": position.grad}
            self.position = self._kernel.sample({"position": position}, shared)["position"]
        _check_divergences(self._kernel)
        self.num_steps += 1

    def run(self, kept_steps: range, on_step: Callable[[], object] = lambda: None) -> list[Draws]:
        """Go on to the last of ``kept_steps``, which count from 0, and return their draws for each
        running problem."""
        pool = []
        with (
            isolated(self._store) as self._store,
            seeded(self.problems[0].seed),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            for step in range(self.num_steps, kept_steps[-1] + 1):
                self._step()
                if step in kept_steps:
                    heat = self._kernel.kinetic_temperature.to(self.position)
                    encoder = self._encoder_weights().detach().clone()
                    pool.append([self.position, encoder, heat.expand(len(encoder))])
                on_step()
            params, self._encoder = _own_params(), self._encoder_weights()
        position, encoders, heat = (torch.stack(kept, 1) for kept in zip(*pool, strict=True))
        divergences = self._kernel.divergences.expand(len(position)).clone()
        parts = (each.chunk(len(self.running)) for each in (position, encoders, heat, divergences))
        return [
            Draws(wide[..., places], encoder.clone(), own_heat, count, params)
            for places, wide, encoder, own_heat, count in zip(
                self._stack.places, *parts, strict=True
            )
        ]


def _own_params() -> dict[str, Tensor]:
    found = pyro.get_param_store().items()
    return {name: v.detach().clone() for name, v in found if name not in (_ENCODER, _POSITION)}


def schedule(config: Config, num_rows: int) -> range:
    """The steps after the burn-in whose draws are kept."""
    assert config.num_steps is not None and config.num_draws is not None
    assert config.batch_size is not None
    burn_in = int(config.burn_in * config.num_steps)
    pool_size = math.ceil(config.num_draws / config.num_chains)
    thinning = max(1, (config.num_steps - burn_in) // pool_size)
    if config.num_epochs is not None:
        thinning = min(thinning, MAX_THINNING_EPOCHS * math.ceil(num_rows / config.batch_size))
    return range(config.num_steps - 1, burn_in - 1, -thinning)[:pool_size][::-1]


def _check_divergences(sampler: SGHMC) -> None:
    if sampler.divergences.max() > MAX_DIVERGENCES:
        raise IcebreakerError(
            f"A chain diverged {MAX_DIVERGENCES} times although its step was halved each "
            "time. Lower Config.step_size, or check a custom decoder or prior."
        )


def draw_from_prior(belgam: Belgam, guide: Guide, seed: int) -> Draws:
    """With no cell measured, the posterior is the prior, and needs no chain."""
    config = belgam.config
    assert config.num_draws is not None
    shape = (config.num_chains, math.ceil(config.num_draws / config.num_chains))
    with isolated():
        position = belgam.globals.from_prior(math.prod(shape), seed).unflatten(0, shape)
    encoder = guide.initial_weights(math.prod(shape), torch.Generator().manual_seed(seed))
    calm = position.new_zeros(config.num_chains, dtype=torch.long)
    return Draws(position, encoder.unflatten(0, shape).to(position), position.new_ones(shape), calm)


def _mirrored_noise(belgam: Belgam, batch: Batch, generator: torch.Generator) -> Tensor:
    """``[chain, row, particle, n]`` in mirrored pairs, which cancel much gradient noise."""
    config = belgam.config
    assert config.num_particles is not None
    shape = (
        config.num_chains,
        belgam.noise_size(batch),
        (config.num_particles + 1) // 2,
        len(batch),
    )
    half = torch.randn(shape, generator=generator, dtype=torch.float32).to(config.device)
    return flip(torch.cat([half, -half], 2)[:, :, : config.num_particles])
