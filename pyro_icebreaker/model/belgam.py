"""BELGAM, a Bayesian deep latent Gaussian model, and its guide, as Pyro programs."""

from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import ndtri
from torch import Tensor

from pyro_icebreaker.config import Config
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.codec import Codec, are_ratings
from pyro_icebreaker.model.decoders import Custom, Decoder, Mlp, Residual
from pyro_icebreaker.model.encoder import Proposal, SetNetwork, balanced_noise, pool_factors
from pyro_icebreaker.model.likelihoods import (
    LOGISTIC_SD,
    Categories,
    Measurement,
    Noise,
    StandardNormal,
)
from pyro_icebreaker.model.priors import MEASUREMENTS, RATINGS, Spreads


class Belgam:
    """p(weights) p(noise) Π_row p(z) Π_(measured cell) p(cell | z, weights, noise).

    The plates are chains (dim -4), rows (-3), particles (-2) and columns (-1). ``config`` has
    all its sizes filled in.
    """

    def __init__(
        self,
        codec: Codec,
        config: Config,
        target: int | None = None,
        spreads: Spreads | None = None,
    ) -> None:
        assert config.latent_dim is not None and config.hidden_sizes is not None
        self.codec, self.config, self.target = codec, config, target
        assert config.num_particles is not None
        self.latent_dim = latent_dim = config.latent_dim
        self.num_particles = config.num_particles
        self.noise = Noise(config.noise)
        ratings = are_ratings([scale.column for scale in codec.scales])
        self.spreads = spreads or (RATINGS if ratings else MEASUREMENTS)
        outputs, device = codec.num_outputs, config.device
        self.decoder: Decoder
        if config.decoder is not None:
            self.decoder = Custom(config.decoder, latent_dim, outputs, device)
        elif config.network == "mlp":
            self.decoder = Mlp(latent_dim, config.hidden_sizes, outputs)
        else:
            targets = [] if target is None else codec.outputs(target).tolist()
            self.decoder = Residual(
                latent_dim, config.hidden_sizes, outputs, targets, self.spreads, device
            )
        alone = config.encoder == "pointnet"
        self.set_network = SetNetwork(outputs, latent_dim, config.embedding_dim, alone)
        self.num_weights = self.decoder.layout.size
        self.num_noise = 0 if config.noise_scale is not None else len(codec.scales) + 1

        seeded = torch.Generator().manual_seed(0)
        self._probes = balanced_noise(2 * latent_dim + 32, latent_dim, seeded).to(device)
        counts = np.array([scale.count for scale in codec.scales])
        self._noise_floor = codec.tensor(self.spreads.floor(counts))
        self._output_columns = codec.tensor(codec.output_columns)
        owners = codec.output_columns[len(codec.scalars) :, None]
        self._membership = codec.tensor((owners == codec.categoricals).astype(float))
        # With these offsets, a location of 0 gives about the levels' overall shares.
        shares = [np.asarray(codec.scales[column].shares) for column in codec.categoricals]
        self._level_offsets = codec.tensor(ndtri(np.concatenate([np.zeros(0), *shares])))

    def model(
        self, batch: Batch, num_chains: int, num_particles: int, predict: bool = False
    ) -> None:
        """With ``predict``, the site ``"location"`` records all outputs, measured or not."""
        chains, rows, particles = self._plates(batch, num_chains, num_particles)
        normal, per_chain = (
            partial(StandardNormal, device=self.config.device),
            (num_chains, 1, 1, 1),
        )
        with chains:
            prior = self.config.prior
            if prior is None:
                prior = normal(per_chain, self.num_weights)
            else:
                prior = prior.expand([self.num_weights]).to_event(1)
            weights = pyro.sample("weights", prior).flatten(1)
            noise = (
                pyro.sample("noise", normal(per_chain, self.num_noise)) if self.num_noise else None
            )
            scale = self.noise_scale(noise, num_chains)  # [chain, output]
            with rows, particles:
                per_particle = (num_chains, len(batch), num_particles, 1)
                z = pyro.sample("z", normal(per_particle, self.latent_dim)).squeeze(-2)
                if predict:
                    located = self.decoder(weights, z)  # [chain, row, particle, output]
                    pyro.deterministic("location", located.unsqueeze(-2), event_dim=1)
                    located = batch.pick(located)
                else:
                    located = self.decoder(weights, z, batch)  # [chain, row, particle, cell]
                self._observe(batch, located, batch.per_cell(scale).unsqueeze(2))

    def _observe(self, batch: Batch, located: Tensor, scale: Tensor) -> None:
        num_level_cells = self.codec.num_level_outputs
        num_scalars = located.shape[-1] - num_level_cells
        if num_level_cells:
            located, level_located = located.split([num_scalars, num_level_cells], -1)
            scale, level_scale = scale.split([num_scalars, num_level_cells], -1)
            levels = Categories(self.level_logits(level_located, level_scale), self._membership)
            level = batch.level.unsqueeze(1)
            with self._plate("categorical_columns", level.shape[-1], -1):
                pyro.sample("categories", levels.mask(level >= 0), obs=level.clamp_min(0))
        if num_scalars:
            mask, lower, width = (
                tensor[:, None, :num_scalars] for tensor in (batch.mask, batch.lower, batch.width)
            )
            with self._plate("columns", num_scalars, -1):
                cells = Measurement(located, scale, width, self.noise)
                pyro.sample("cells", cells.mask(mask), obs=lower)

    def guide(
        self,
        batch: Batch,
        position: Tensor,
        encoder: Tensor,
        num_particles: int,
        noise: Tensor | None = None,
    ) -> None:
        """Point masses at the chains' ``position[chain, weight + noise]``, and q(z | row)."""
        chains, rows, particles = self._plates(batch, len(position), num_particles)
        with chains:
            parts = position[:, None, None, None].split([self.num_weights, self.num_noise], -1)
            for name, part in zip(("weights", "noise"), parts, strict=True):
                if part.shape[-1]:
                    pyro.sample(name, dist.Delta(part, event_dim=1, validate_args=False))
            with rows, particles:
                pyro.sample("z", self.propose(batch, position, encoder, num_particles, noise))

    def propose(
        self,
        batch: Batch,
        position: Tensor,
        encoder: Tensor,
        num_particles: int = 1,
        noise: Tensor | None = None,
    ) -> Proposal:
        """q(z | row) of every chain."""
        if self.set_network.alone:
            return Proposal(*self.set_network(encoder, batch, None), None, num_particles, noise)
        # The joint's gradient needs no path through the guide; that of p(y | x) is noisy without.
        pathwise = self.target is not None and bool(self.config.conditional_weight)
        with torch.set_grad_enabled(pathwise and torch.is_grad_enabled()):
            decode = partial(self.decoder, position[:, : self.num_weights])
            loc, root = pool_factors(batch, decode, self.scale_at(position), self._probes)
            mean = (loc @ root).squeeze(2)
        shift, log_scale = self.set_network(encoder, batch, mean)
        return Proposal(loc + shift, log_scale, root, num_particles, noise)

    def scale_at(self, position: Tensor) -> Tensor:
        """The noise's standard deviation, ``[chain, output]``, at the chains' positions."""
        return self.noise_scale(position[:, self.num_weights :], len(position))

    def noise_scale(self, noise: Tensor | None, num_chains: int) -> Tensor:
        if noise is None or not self.num_noise:
            assert self.config.noise_scale is not None
            shape = (num_chains, self.codec.num_outputs)
            return torch.full(shape, self.config.noise_scale, device=self.config.device)
        shared, own = noise.flatten(1).split([1, self.num_noise - 1], -1)
        prior = self.spreads
        log_scale = prior.noise_own * own + (prior.noise_shared * shared + prior.noise_log_median)
        return (self._noise_floor + log_scale.exp()).index_select(1, self._output_columns)

    def level_logits(
        self, located: Tensor, scale: Tensor, levels: np.ndarray | slice = slice(None)
    ) -> Tensor:
        """The logits of some of the categorical columns' ``[..., level output]``."""
        return (located + self._level_offsets[levels]) * (LOGISTIC_SD / scale)

    def _plates(self, batch: Batch, num_chains: int, num_particles: int) -> list[pyro.plate]:
        return [
            self._plate("chains", num_chains, -4),
            pyro.plate("rows", batch.num_rows, subsample=batch.rows, dim=-3),
            self._plate("particles", num_particles, -2),
        ]

    def _plate(self, name: str, size: int, dim: int) -> pyro.plate:
        return pyro.plate(name, size, dim=dim, device=self.config.device)
