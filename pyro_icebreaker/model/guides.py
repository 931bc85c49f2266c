"""The built-in guides."""

import torch
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.decoders import Layout
from pyro_icebreaker.model.guide import Gaussian, Guide
from pyro_icebreaker.model.pooling import pool
from pyro_icebreaker.model.sites import Sites
from pyro_icebreaker.model.strides import affine, flip

CORRECTION = 0.3  # Damps the network's change to the pooled factors.
# A mean over a row's cells counts this many empty ones too, so that it still tells few from many.
EMPTY_CELLS = 5


def built_in_guide(belgam: Belgam) -> Guide:
    config = belgam.config
    sizes = (belgam.codec.num_outputs, belgam.latent_dim, config.embedding_dim)
    if config.encoder == "pointnet":
        return SetNetwork(*sizes, config.encoder_sizes, averages=config.pooling == "mean")
    return PooledFactors(*sizes)


class _Network(Guide):
    """Layers for each cell, a sum over the row's cells, and a head with one hidden layer."""

    def __init__(
        self, cell: dict[str, tuple[tuple[int, int], float]], head: tuple[int, int, int], sd: float
    ) -> None:
        super().__init__()
        inputs, hidden, latent_dim = head
        shapes, sds = zip(*cell.values(), strict=True)
        head_shapes = [(inputs, hidden), (1, hidden), (hidden, 2 * latent_dim), (1, 2 * latent_dim)]
        self._layout = Layout([*shapes, *head_shapes])
        # The last layer starts at zero: at the prior, or at the pooled factors.
        self._initial_sd = self._layout.spread([*sds, sd, 0.1, 0.0, 0.0])

    @property
    def layout(self) -> Layout:
        return self._layout

    def initial_weights(self, num_chains: int, generator: torch.Generator) -> Tensor:
        shape = (num_chains, self.layout.size)
        return torch.randn(shape, generator=generator, dtype=torch.float32) * self._initial_sd


class SetNetwork(_Network):
    """The paper's encoder, g(Σ_cell h(value, the column's embedding)).

    A sum leaves the range that g was trained on once a row has more cells than the fitted ones.
    If it ``averages``, it does not.
    """

    def __init__(
        self,
        num_outputs: int,
        latent_dim: int,
        embedding_dim: int,
        sizes: tuple[int, int],
        averages: bool,
    ) -> None:
        (pooled, hidden), num_terms = sizes, 1 if averages else min(num_outputs, 100)
        cell = {
            "embedding": ((num_outputs, embedding_dim), 1.0),
            "layer": ((embedding_dim, 2 * pooled), embedding_dim**-0.5 / 2),
            "bias": ((1, 2 * pooled), 0.1),
        }
        super().__init__(cell, (pooled, hidden, latent_dim), (pooled * num_terms) ** -0.5)
        self.averages = averages

    def propose(self, belgam: Belgam, sites: Sites, weights: Tensor, batch: Batch) -> Gaussian:
        embedding, layer, bias, inner, inner_bias, outer, outer_bias = self.layout.unpack(weights)
        value = torch.where(batch.mask, batch.value, 0.0)
        slope, offset = batch.per_cell(torch.baddbmm(bias, embedding, layer)).chunk(2, -1)
        features = torch.addcmul(offset, value.unsqueeze(-1), slope).relu()
        shares = batch.mask.float()
        if self.averages:
            shares = shares / (shares.sum(-1, keepdim=True) + EMPTY_CELLS)
        pooled = (shares.unsqueeze(-2) @ features).squeeze(-2)
        hidden = torch.baddbmm(inner_bias, pooled, inner).relu()
        loc, log_scale = torch.baddbmm(outer_bias, hidden, outer).unsqueeze(2).chunk(2, -1)
        return loc, log_scale.clamp(-7.0, 2.0), None


class PooledFactors(_Network):
    """The posterior of ``z`` if the model were linear, corrected by a small set network."""

    follows_pool = True

    def __init__(self, num_outputs: int, latent_dim: int, embedding_dim: int = 16) -> None:
        embedding = ((num_outputs, embedding_dim), min(num_outputs, 100) ** -0.5)
        inputs = embedding_dim + latent_dim
        cell = {"of the value": embedding, "of being measured": embedding}
        super().__init__(cell, (inputs, 32, latent_dim), inputs**-0.5)

    def propose(self, belgam: Belgam, sites: Sites, weights: Tensor, batch: Batch) -> Gaussian:
        pooled = pool(belgam, sites, batch)
        gaussians, own = pooled.gaussians, slice(pooled.num_gaps, None)
        loc, root = gaussians.loc[:, own], gaussians.root[:, own, own].permute(0, 3, 1, 2)
        slope, offset, inner, inner_bias, outer, outer_bias = self.layout.unpack(weights)
        mask = batch.mask.float()
        cells = batch.pool(batch.value.clamp(-5, 5) * mask, slope) + batch.pool(mask, offset)
        hidden = affine(torch.cat([cells, gaussians.mean[:, own]], 1), inner, inner_bias)
        shift, log_scale = affine(hidden.tanh(), CORRECTION * outer, outer_bias).chunk(2, 1)
        return flip(loc + shift), flip(log_scale.clamp(-7.0, 2.0)), root
