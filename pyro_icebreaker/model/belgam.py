"""BELGAM, a Bayesian deep latent Gaussian model, as a Pyro program."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.bends import Bent, Lines
from pyro_icebreaker.model.blueprint import Blueprint
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.decoders import Custom, Decoder, Layout, Mlp, Residual
from pyro_icebreaker.model.distributions import Noise, StandardNormal
from pyro_icebreaker.model.gaps import Gaps, Slots
from pyro_icebreaker.model.groups import GroupFactors
from pyro_icebreaker.model.inputs import Drawn, Inputs
from pyro_icebreaker.model.links import Links, LinkWeights
from pyro_icebreaker.model.noises import Noises
from pyro_icebreaker.model.observe import Observer
from pyro_icebreaker.model.plates import plate
from pyro_icebreaker.model.sites import GlobalSites, Sites, once, unheard
from pyro_icebreaker.model.strides import flip


class Belgam:
    """p(globals) Π_row p(z) Π_cell p(cell | z, the cells before it, the row's groups, globals).

    The plates are chains (dim -4), rows (-3), particles (-2) and columns (-1). To change the
    model, subclass it and pass the class as ``fit(model=...)``. A site that you add in
    :meth:`sample_globals` is moved by the kernel with all the others, and reaches
    :meth:`decode`, :meth:`shift` and :meth:`noise_scale` as ``sites[name]``, of shape
    ``[chain, entry]``.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.codec, self.config = codec, config = blueprint.codec, blueprint.config
        assert config.latent_dim is not None
        spreads, outputs = blueprint.spreads, codec.num_outputs
        is_target = np.isin(codec.output_columns, blueprint.targets)
        self.decoder = _decoder(blueprint, is_target)
        self.inputs = Inputs(codec, blueprint.wiring)
        self.links = Links(blueprint.wiring, is_target, spreads, config.device)
        self.groupings = [
            GroupFactors(count, blueprint.group_size, outputs, spreads, config.device)
            for count in blueprint.num_groups
        ]
        # A group that the fit has not seen has an unknown effect, which is inferred as part of z.
        self._latent_sizes = [config.latent_dim, *(each.size for each in self.groupings)]
        self.latent_dim = sum(self._latent_sizes)
        self.noise = Noise(config.noise)
        self.observe = Observer(codec, self.noise)
        self.noises = Noises(codec, blueprint.targets, spreads)

    def model(
        self, batch: Batch, num_chains: int, num_particles: int, predict: bool = False
    ) -> None:
        """With ``predict``, the site ``"location"`` records all outputs, measured or not."""
        chains, rows, particles = self.plates(batch, num_chains, num_particles)
        with chains:
            sites = self.globals.flat(self.sample_globals())
            scale = self.noise_scale(sites)
            with rows, particles:
                z = pyro.sample("z", self._normal(self.latent_dim))
                plates = z.shape[:-2]  # [..., chain, row, particle]
                z = z.flatten(0, -5).squeeze(-2)
                if batch.has_gaps:
                    gaps = Gaps(self.slots(sites, batch), self.locator(sites, z, batch), plates)
                    located = flip(gaps.given(pyro.sample("gaps", gaps))[1])
                else:
                    located = flip(self.locator(sites, z, batch, all_outputs=predict)(None))
                if predict:
                    location = located.unflatten(0, plates[:-2]).unsqueeze(-2)
                    pyro.deterministic("location", location, event_dim=1)
                if predict or batch.has_gaps:
                    located = batch.pick(located)
                scale, bent = batch.per_cell(scale).unsqueeze(2), self.bent(sites, batch)
                self.observe(batch, bent, flip(located), flip(scale), plates[:-2])

    def sample_globals(self) -> Sites:
        """Sample all that the rows share, and return the values by their sites' names."""
        bends = self.codec.bends
        sites = {"weights": pyro.sample("weights", self._prior(self.decoder.layout.size))}
        if self.config.noise_scale is None:
            sites["noise"] = pyro.sample("noise", self._normal(self.noises.size))
        if not bends.is_fixed:
            size = self.codec.num_outputs * (bends.size + 1)
            sites["bends"] = pyro.sample("bends", self._normal(size))
        if len(self.inputs):
            sites["slopes"] = pyro.sample("slopes", self._prior(self.links.layout.size))
        for at, grouping in enumerate(self.groupings):
            loadings, effects = f"group_loadings_{at}", f"group_effects_{at}"
            sites[loadings] = pyro.sample(loadings, self._normal(grouping.layout.size))
            with plate(f"groups_{at}", grouping.num_groups, -1, self.config.device):
                sites[effects] = pyro.sample(effects, self._normal(grouping.size))
        return sites

    def decode(self, sites: Sites, z: Tensor, slots: Batch | None = None) -> Tensor:
        """``z[chain, row, particle, latent]`` as locations, ``[chain, row, particle, output]``.
        Given ``slots``, only those of its cells."""
        own, *effects = z.split(self._latent_sizes, -1) if self.groupings else [z]
        located = self.decoder(sites["weights"], own, slots)
        for at, (grouping, effect) in enumerate(zip(self.groupings, effects, strict=True)):
            part = effect @ grouping.loadings(sites[f"group_loadings_{at}"]).unsqueeze(1)
            located = located + (part if slots is None else slots.pick(part))
        return located

    def shift(self, sites: Sites, batch: Batch) -> Tensor | None:
        """What a row's earlier cells and known groups add,
        ``[chain, row, 1 or particle, output]``."""
        shift = None if batch.inputs is None else flip(self.link_weights(sites)(flip(batch.inputs)))
        for at, grouping in enumerate(self.groupings if batch.groups is not None else ()):
            assert batch.groups is not None
            loadings, effects = sites[f"group_loadings_{at}"], sites[f"group_effects_{at}"]
            part = grouping(loadings, effects, batch.groups[:, at])
            shift = part if shift is None else flip(flip(shift) + flip(part))
        return shift

    def noise_scale(self, sites: Sites) -> Tensor:
        """The noise's standard deviation, ``[chain, output]``."""
        if self.config.noise_scale is not None:
            weights = sites["weights"]
            return weights.new_full((len(weights), self.codec.num_outputs), self.config.noise_scale)

        return once(sites["noise"], "scale", lambda: self.noises(sites["noise"]))

    def link_weights(self, sites: Sites) -> LinkWeights:
        return once(sites["slopes"], "weights", lambda: self.links(sites["slopes"]))

    def bend(self, sites: Sites) -> Lines:
        """From the likelihoods' latent scale to each chain's own."""
        bends = self.codec.bends
        if bends.is_fixed:
            return bends.straight(len(sites["weights"]))

        def lines() -> Lines:
            own = sites["bends"].unflatten(1, (self.codec.num_outputs, -1))
            unit, shape = own.tensor_split([1], -1)
            return bends(shape, unit * bends.unit_doubt)

        return once(sites["bends"], "lines", lines)

    def bent(self, sites: Sites, batch: Batch) -> Bent:
        """The batch's measurements on each chain's own scale."""
        if self.codec.bends.is_fixed:
            return Bent.of(batch, None)
        return once(sites["bends"], batch.lower, lambda: Bent.of(batch, self.bend(sites)))

    def with_inputs(self, sites: Sites, batch: Batch, drawn: Drawn | None = None) -> Batch:
        """The batch as :meth:`shift` takes it. Without ``drawn`` values, gaps add nothing."""
        if (sources := batch.sources) is None:
            return batch
        bend = self.bend(sites)
        inputs = once(sites["slopes"], sources.latent, lambda: self.inputs.measured(sources, bend))
        if drawn is not None:
            inputs = self.inputs.filled(inputs, sources, bend, drawn)
        return replace(batch, inputs=flip(inputs))

    def shift_given(self, sites: Sites, batch: Batch, drawn: Drawn | None) -> Tensor | None:
        """:meth:`shift` with ``drawn`` in the gaps, which the guide and the model share."""

        def shift() -> Tensor | None:
            return self.shift(sites, self.with_inputs(sites, batch, drawn))

        if type(self).shift is not Belgam.shift:  # It may hold Pyro statements, which must run.
            return shift()
        return once(sites["weights"], batch.rows if drawn is None else drawn.latents, shift)

    def locator(
        self, sites: Sites, z: Tensor, batch: Batch, all_outputs: bool = True
    ) -> Callable[[Drawn | None], Tensor]:
        """From the gaps' values to decode(z) + shift(row), flipped."""
        if (is_open := self.open_latents(batch)) is not None:
            z = z * is_open.unsqueeze(1)
        decoded = flip(self.decode(sites, z, None if all_outputs else batch))

        def locate(drawn: Drawn | None) -> Tensor:
            shift = self.shift_given(sites, batch, drawn)
            if shift is None:
                return decoded
            return decoded + flip(shift if all_outputs else batch.pick(shift))

        return locate

    def slots(self, sites: Sites, batch: Batch) -> Slots:
        assert (sources := batch.sources) is not None
        with unheard():
            scale, bend = self.noise_scale(sites), self.bend(sites)
        return once(
            scale, sources.gaps, lambda: Slots(self.inputs, sources, self.noise, scale, bend)
        )

    def encode(self, cells: Cells, every_gap: bool = True, dense: bool = False) -> Batch:
        """Rows as tensors. A fit needs only those gaps that a measured cell depends on."""
        batch = self.codec.encode(cells, dense)
        if not len(self.inputs):
            return batch
        return replace(batch, sources=self.inputs.encode(cells, every_gap))

    def noise_size(self, batch: Batch) -> int:
        """The normal numbers that a particle takes: for ``z``, the levels and the other gaps."""
        if batch.sources is None or not batch.sources.has_gaps:
            return self.latent_dim
        return self.latent_dim + len(self.codec.categoricals) + batch.sources.num_gaps

    def open_latents(self, batch: Batch) -> Tensor | None:
        """``[row, latent]``: false where ``z`` stands for a group's effect that is known."""
        if batch.groups is None:
            return None
        is_open = torch.cat([torch.ones_like(batch.groups[:, :1]).bool(), batch.groups < 0], 1)
        return is_open.repeat_interleave(batch.groups.new_tensor(self._latent_sizes), 1)

    @property
    def stages(self) -> list[np.ndarray]:
        """The columns in sets, each of which depends directly on the inputs in those before."""
        wiring = self.blueprint.wiring
        counts = np.unique(wiring.ranks[wiring.inputs]).searchsorted(wiring.ranks)
        return [np.unique(self.codec.output_columns[counts == at]) for at in np.unique(counts)]

    @cached_property
    def globals(self) -> GlobalSites:
        """The sites of :meth:`sample_globals`, as the one vector that the kernel moves."""
        return GlobalSites(self.sample_globals, self.config.device)

    def layout(self, site: str) -> Layout:
        """The tensors that one of those sites holds."""
        if site == "bends":
            return Layout([(self.codec.num_outputs, 1 + self.codec.bends.size)])
        packed = {"weights": self.decoder.layout, "slopes": self.links.layout}
        return packed.get(site) or Layout([(self.globals.sizes[site],)])

    def plates(self, batch: Batch, num_chains: int, num_particles: int) -> list[pyro.plate]:
        device = self.config.device
        return [
            plate("chains", num_chains, -4, device),
            pyro.plate("rows", batch.num_rows, subsample=batch.rows, dim=-3),
            plate("particles", num_particles, -2, device),
        ]

    def _prior(self, size: int) -> TorchDistribution:
        prior = self.config.prior
        return self._normal(size) if prior is None else prior.expand([size]).to_event(1)

    def _normal(self, size: int) -> StandardNormal:
        return StandardNormal((), size, self.config.device)


def _decoder(blueprint: Blueprint, is_target: np.ndarray) -> Decoder:
    codec, config = blueprint.codec, blueprint.config
    assert config.latent_dim is not None and config.hidden_sizes is not None
    if config.decoder is not None:
        return Custom(config.decoder, config.latent_dim, codec.num_outputs, config.device)
    if config.network != "residual":
        is_scaled = config.network == "scaled_mlp"
        return Mlp(config.latent_dim, config.hidden_sizes, codec.num_outputs, is_scaled)
    return Residual(
        config.latent_dim, config.hidden_sizes, codec.tensor(is_target), blueprint.spreads
    )
