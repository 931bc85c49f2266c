"""q(z | row): from whichever cells a row has to a Gaussian over its ``z``."""

from typing import Any

import pyro
import torch
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.decoders import Layout
from pyro_icebreaker.model.gap_proposal import ProposedGaps, propose_gaps
from pyro_icebreaker.model.pooling import Pooled, pool
from pyro_icebreaker.model.proposal import Proposal
from pyro_icebreaker.model.sites import Sites, one_pass, unheard
from pyro_icebreaker.model.strides import flip, times

Gaussian = tuple[Tensor, Tensor, Tensor | None]  # The loc, log_scale and root of a Proposal.


class Guide(torch.nn.Module):
    """The amortised guide for ``z``. Every chain trains a copy of its parameters.

    For your own, write an ``__init__(num_outputs, latent_dim)`` that makes the layers and a
    :meth:`forward`, and pass the class as ``fit(guide=...)``. Its draws are importance weighted,
    so a poor guide costs precision more than truth.
    """

    follows_pool = False  # Whether the proposal is the pooled factors', but for a correction.

    def forward(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log standard deviation of ``z``, each ``[row, latent]``.

        ``values[row, output]`` are on the latent scale, and 0 where ``mask[row, output]`` is 0.
        """
        raise NotImplementedError

    @property
    def layout(self) -> Layout:
        """The parameters as one flat vector per chain."""
        return Layout([tuple(each.shape) for each in self.parameters()])

    def initial_weights(self, num_chains: int, generator: torch.Generator) -> Tensor:
        """``[chain, weight]``."""
        flat = [each.detach().flatten().float().cpu() for each in self.parameters()]
        return torch.cat([torch.zeros(0, dtype=torch.float32), *flat]).repeat(num_chains, 1)

    def propose(self, belgam: Belgam, sites: Sites, weights: Tensor, batch: Batch) -> Gaussian:
        """Every chain's Gaussian, given its global ``sites`` and its ``weights``."""
        mask = batch.mask.float()
        values = torch.where(batch.mask, batch.value, 0.0)
        if batch.index is not None:
            dense = values.new_zeros(len(batch), belgam.codec.num_outputs)
            values, mask = (dense.scatter_add(1, batch.index, each) for each in (values, mask))
        names = [name for name, _ in self.named_parameters()]
        parameters = dict(zip(names, self.layout.unpack(weights), strict=True))
        loc, log_scale = torch.vmap(
            lambda own: torch.func.functional_call(self, own, (values, mask))
        )(parameters)
        return loc.unsqueeze(2), log_scale.unsqueeze(2).clamp(-7.0, 2.0), None

    def program(
        self,
        batch: Batch,
        belgam: Belgam,
        position: Tensor,
        weights: Tensor,
        noise: Tensor,
        num_rounds: int = 1,
    ) -> None:
        """The Pyro guide: point masses at ``position[chain, coordinate]``, q(z | row) and
        q(gaps | z, row), all from the normal ``noise[chain, row or 1, particle, :]``."""
        chains, rows, particles = belgam.plates(batch, len(position), noise.shape[2])
        with chains, one_pass():
            sites = belgam.globals.sample_at(position)
            with rows, particles:
                with unheard():
                    z, gaps = self._distributions(belgam, sites, weights, batch, noise, num_rounds)
                pyro.sample("z", z)
                if gaps is not None:
                    pyro.sample("gaps", gaps)

    def _distributions(
        self,
        belgam: Belgam,
        sites: Sites,
        weights: Tensor,
        batch: Batch,
        noise: Tensor,
        num_rounds: int,
    ) -> tuple[Proposal, Any]:
        for_z, for_gaps = noise.tensor_split([belgam.latent_dim], -1)
        make = (
            Proposal.by_weights
            if self.follows_pool and belgam.config.importance_weighted
            else Proposal
        )
        proposal = make(*self.propose(belgam, sites, weights, batch), for_z)
        z = flip(proposal.rsample().detach().squeeze(-2))
        gaps = None
        if batch.has_gaps:
            gaps = propose_gaps(belgam, sites, batch, z, flip(for_gaps), num_rounds)
        if self.follows_pool:
            _follow_pool(proposal, pool(belgam, sites, batch), z, gaps)
        return proposal, gaps


def _follow_pool(proposal: Proposal, pooled: Pooled, z: Tensor, gaps: ProposedGaps | None) -> None:
    """Move ``z`` to where the drawn gaps put it, which the links' tangent only guessed. And give
    it the gradient of the pooled factors, which has far less noise than that of a fixed draw."""
    is_fitting = torch.is_grad_enabled() and pooled.sites["weights"].requires_grad
    is_moved = gaps is not None and pooled.is_linear_in_z
    if not (is_fitting or is_moved):
        return
    given = pooled.gaussians if gaps is None else pooled.of_z_given(gaps.drawn)
    log_volume = z.new_zeros(())
    if gaps is not None and is_moved:
        with torch.no_grad():
            noise, before = pooled.gaussians.noise_of_last(
                torch.cat([gaps.on_tangent, z], 1), z.shape[1]
            )
            z, log_volume = times(given.loc + noise, given.root), given.log_volume - before
    if is_fitting:
        moves, stretches = given.followed(z)
        z, log_volume = z + moves, log_volume + stretches
    proposal.move(z, log_volume)
