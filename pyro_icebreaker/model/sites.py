"""A model's global sample sites, laid out as one unconstrained vector per chain."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.plates import plate

Sites = dict[str, Tensor]  # Each site's value as [chain, entry].
T = TypeVar("T")


_derived: ContextVar[dict[Hashable, Any] | None] = ContextVar("derived", default=None)


@contextmanager
def one_pass() -> Iterator[None]:
    """Within this, the guide and the model share what both derive from the same values."""
    outer = _derived.get()
    token = _derived.set({} if outer is None else outer)
    try:
        yield
    finally:
        _derived.reset(token)


def once(value: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
    """What follows from this very tensor, worked out once in :func:`one_pass`."""
    if (kept := _derived.get()) is None:
        return compute()
    if (value, key) not in kept:
        if value.requires_grad and not torch.is_grad_enabled():
            return compute()  # Others will need its gradient.
        kept[value, key] = compute()
    return kept[value, key]


def unheard() -> Messenger:
    """For calling a model's method once more, without repeating its Pyro statements."""
    return poutine.block(hide_fn=lambda message: message["type"] == "sample")


def has_density(node: Any) -> bool:
    """Whether a trace's node is a sample site, and no plate or ``pyro.deterministic``."""
    is_sample = node["type"] == "sample" and not site_is_subsample(node)
    return is_sample and not node["infer"].get("_deterministic")


@dataclass(frozen=True)
class _Site:
    shape: torch.Size  # of one chain's value, from the rows' plate dim on
    event_dim: int
    plates: list[tuple[str, int, int]]  # name, size, dim
    transform: Any  # from the unconstrained vector, or None if there is no constraint
    free_shape: torch.Size


class GlobalSites:
    """Whatever ``sample`` draws, found by running it once."""

    def __init__(self, sample: Callable[[], Sites], device: str) -> None:
        self.sample, self.device = sample, device
        found = self._trace(1, seed=0)
        self._sites = {n: _describe(site) for n, site in found.items() if not site["is_observed"]}
        self.has_evidence = len(found) > len(self._sites)  # A factor, or an observed site.
        self.sizes = {name: site.free_shape.numel() for name, site in self._sites.items()}
        self.size = sum(self.sizes.values())

    def _trace(self, num_chains: int, seed: int) -> dict[str, Any]:
        def chains() -> None:
            with pyro.plate("chains", num_chains, dim=-4):
                self.sample()

        with poutine.block(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            nodes = poutine.trace(chains).get_trace().nodes
        return {name: site for name, site in nodes.items() if has_density(site)}

    def from_prior(self, num_chains: int, seed: int) -> Tensor:
        """``[chain, coordinate]``."""
        parts = []
        for name, site in self._trace(num_chains, seed).items():
            transform = self._sites[name].transform
            free = site["value"] if transform is None else transform.inv(site["value"])
            parts.append(free.flatten(1).to(self.device, torch.float32))
        return torch.cat(parts, 1)

    def split(self, position: Tensor) -> Sites:
        """Views of each site's unconstrained coordinates."""
        return dict(zip(self.sizes, position.split(list(self.sizes.values()), -1), strict=True))

    def values(self, position: Tensor) -> Sites:
        values = self.split(position)
        for name, site in self._sites.items():
            if site.transform is not None:
                values[name] = site.transform(values[name].view(-1, *site.free_shape)).flatten(1)
        return values

    def flat(self, sampled: Sites) -> Sites:
        """Values as the model samples them, with any outer plate folded into the chains."""
        return {name: _flat(sampled[name], site) for name, site in self._sites.items()}

    def sample_at(self, position: Tensor) -> Sites:
        """Point masses, for a guide that is inside its chains' plate."""
        sites = {}
        for (name, site), free in zip(
            self._sites.items(), self.split(position).values(), strict=True
        ):
            value = free = free.reshape(-1, *site.free_shape)
            log_density: Any = 0.0
            if site.transform is not None:
                value = site.transform(free)
                log_density = -site.transform.log_abs_det_jacobian(free, value)
                extra = log_density.dim() - (value.dim() - site.event_dim)
                log_density = log_density.flatten(-extra).sum(-1) if extra else log_density
            with ExitStack() as plates:
                for each, size, dim in site.plates:
                    plates.enter_context(plate(each, size, dim, self.device))
                point = dist.Delta(value, log_density, site.event_dim, validate_args=False)
                sampled = pyro.sample(name, point)
            # An outer plate may have repeated the values, but a guide works on each chain once.
            sites[name] = _flat(sampled if sampled.shape == value.shape else value, site)
        return sites


def _flat(value: Tensor, site: _Site) -> Tensor:
    return once(value, "flat", lambda: value.reshape(-1, site.shape.numel()))


def _describe(site: Any) -> _Site:
    support, shape = site["fn"].support, site["value"].shape[1:]
    if support.is_discrete:
        raise IcebreakerError(f"The model's site {site['name']!r} is discrete; sum it out.")
    transform = biject_to(support)
    free_shape = torch.Size(transform.inverse_shape(shape))
    while isinstance(support, dist.constraints.independent):
        support = support.base_constraint
    plates = [(f.name, f.size, f.dim) for f in site["cond_indep_stack"] if f.name != "chains"]
    is_free = support is dist.constraints.real
    return _Site(shape, site["fn"].event_dim, plates, None if is_free else transform, free_shape)
