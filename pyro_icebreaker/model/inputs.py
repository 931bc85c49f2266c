"""A row's cells as inputs of its later cells, with drawn values in their gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.batch import Sources
from pyro_icebreaker.model.bends import Lines
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.gaussians import Gaussians
from pyro_icebreaker.model.likelihoods import FAR
from pyro_icebreaker.model.links import Wiring
from pyro_icebreaker.model.sites import once
from pyro_icebreaker.model.strides import affine, flip, flipped, look_up, pick, rows_last


@dataclass(frozen=True)
class Drawn:
    """Flipped values for a batch's gaps: ``latents[chain, gap, particle, row]`` on the chain's own
    scale, and ``levels[chain, categorical column, particle, row]`` if any is wanted."""

    latents: Tensor
    levels: Tensor | None

    @classmethod
    def unpack(cls, value: Tensor, sources: Sources) -> "Drawn":
        """From the site's value."""

        def unpacked() -> Drawn:
            both, count = flip(value.flatten(0, -5).squeeze(-2)), sources.num_gaps
            return cls(
                both[:, :count], both[:, count:].detach().long() if both.shape[1] > count else None
            )

        return once(value, "drawn", unpacked)

    @cached_property
    def packed(self) -> Tensor:
        """The site's value."""
        both = self.latents if self.levels is None else torch.cat([self.latents, self.levels], 1)
        value = flip(both).unsqueeze(-2)
        once(value, "drawn", lambda: self)
        return value


class Inputs:
    """Codes the outputs that ``wiring`` lists. A number is seen as its latent value on the
    chain's own scale, and a level as a fixed score."""

    PER_TABLE = {
        "constant": (
            *("outputs", "gain", "slack", "anchor", "_precision", "_is_stepped", "_rims"),
            *("_level_inputs", "_level_owners", "_level_codes", "_level_scores"),
        ),
        "edge": ("_heights", "_slopes"),
        "most": ("_num_steps", "_has_rims"),
    }

    def __init__(self, codec: Codec, wiring: Wiring) -> None:
        self.codec, self.wiring, tensor = codec, wiring, codec.tensor
        self.outputs = tensor(wiring.inputs)
        self.columns = codec.output_columns[wiring.inputs]
        self.is_input = np.isin(np.arange(codec.num_outputs), wiring.inputs)  # [output]
        centre, spread = tensor(wiring.centre)[:, None], tensor(wiring.spread)[:, None]
        # [input, segment]
        self._heights = (codec.bends.heights[self.outputs] - centre) / spread
        self._slopes = codec.bends.slopes[self.outputs] / spread
        # An input that is not its own latent value all along.
        self._is_stepped = ((self._heights != 0) | (self._slopes != 1)).any(1)
        self.gain, self.slack = tensor(wiring.gain)[:, None], tensor(wiring.slack)[:, None]
        self._precision = tensor(np.linalg.inv(wiring.covariance))
        self.anchor = tensor(wiring.anchor)
        self.is_level = wiring.inputs >= len(codec.scalars)
        # Past this many knots, no scalar input changes the line that it follows.
        changes = (self._heights.diff() != 0) | (self._slopes.diff() != 0)
        changed = changes[tensor(~self.is_level)].any(0).nonzero()
        self._num_steps = int(changed[-1]) + 1 if len(changed) else 0
        rims = np.tile([-np.inf, np.inf], (codec.num_outputs, 1))
        for output, column in zip(wiring.inputs, self.columns, strict=True):
            rims[output] = codec.likelihoods[column].latent_rims
        self._has_rims = bool(np.isfinite(rims).any())
        self._rims = tensor(rims.T.clip(-FAR, FAR))  # [end, output]
        # Of the inputs that are one level of a categorical column, each as a single row:
        levels = np.flatnonzero(self.is_level)
        firsts = np.array([codec.outputs(column)[0] for column in self.columns[levels]], dtype=int)
        self._level_inputs = tensor(levels[None])
        self._level_owners = tensor(codec.categoricals.searchsorted(self.columns[levels])[None])
        self._level_codes = tensor((wiring.inputs[levels] - firsts)[None])
        self._level_scores = self._heights[levels][:, [0, -1]].T  # [not chosen or chosen, input]

    def __len__(self) -> int:
        return len(self.columns)

    def encode(self, cells: Cells, every_gap: bool) -> Sources:
        """A gap that no measured cell depends on is drawn only with ``every_gap``."""
        codec, wiring, shape = self.codec, self.wiring, (len(cells), len(self))
        measured = cells.measured & codec.has_data
        latent, side, known = np.zeros(shape), np.zeros(shape), measured[:, self.columns]
        for at in np.flatnonzero(known.any(0)):
            rows = known[:, at].copy()
            latent[rows, at], side[rows, at] = self._evidence(at, *cells.of(self.columns[at]))
        known &= side == 0
        is_wanted = ~known
        if not every_gap:
            ranks = np.zeros(measured.shape[1], dtype=int)
            ranks[codec.output_columns] = wiring.ranks
            is_wanted &= ranks[self.columns] < (measured * ranks).max(1, keepdims=True)
        level_gaps = is_wanted @ (self.columns[:, None] == codec.categoricals)
        is_wanted &= ~self.is_level
        positions = np.where(is_wanted, np.arange(len(self)), -1)
        gaps = -np.sort(-positions, 1)[:, : is_wanted.sum(1).max(initial=0)]
        segment = np.column_stack(
            [codec.bends.segments(output, latent[:, at]) for at, output in enumerate(wiring.inputs)]
        )
        limit, side, limit_segment = (
            np.take_along_axis(each, gaps, 1) * (gaps >= 0) for each in (latent, side, segment)
        )
        arrays = (latent, segment, known.astype(float), gaps, limit, side, limit_segment)
        return Sources(*(rows_last(codec.tensor(each)) for each in (*arrays, level_gaps)))

    def _evidence(
        self, at: np.integer, values: np.ndarray, censor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A latent value for each measurement, and the side that it is only a limit for."""
        column = self.columns[at]
        likelihood, segments = self.codec.likelihoods[column], self.codec.segments[column]
        if self.is_level[at]:
            code = self.wiring.inputs[at] - self.codec.outputs(column)[0]
            return np.where(self.codec.levels(column).codes(values) == code, 1.0, -1.0), 0 * values
        lower, upper = likelihood.evidence(values, censor)
        side = (upper >= FAR).astype(float) - (lower <= -FAR)
        inside = np.select([side > 0, side < 0], [lower + 1e-3, upper - 1e-3], (lower + upper) / 2)
        # An open end settles the input if it is all one level, or all on a bound.
        is_level = np.where(
            side > 0,
            (inside >= segments.knots[-1]) & (segments.slopes[-1] == 0),
            (inside < segments.knots[0]) & (segments.slopes[0] == 0),
        )
        is_level |= (upper <= likelihood.latent_rims[0]) | (lower >= likelihood.latent_rims[1])
        side = np.where(is_level, 0.0, side)
        return np.select([side > 0, side < 0], [lower, upper], inside), side

    def measured(self, sources: Sources, bend: Lines) -> Tensor:
        """``[chain, input, 1, row]``, with 0 in the gaps."""
        intercept, slope = bend.on(flipped(sources.segment))
        own, known = sources.segment.mT % self._heights.shape[-1], sources.known.mT
        heights, slopes = (each.gather(-1, own) * known for each in (self._heights, self._slopes))
        bent = torch.addcmul(intercept, slope, flipped(sources.latent))
        return torch.addcmul(heights.unsqueeze(-2), slopes.unsqueeze(-2), bent)

    def guessed(self, measured: Tensor, sources: Sources) -> tuple[Tensor, Tensor]:
        """The inputs with a first guess in their gaps, by the inputs' rough covariance, and that
        guess's variance, ``[chain or 1, input, 1, row]``."""
        gaps, is_gap = sources.gap_inputs, sources.is_gap
        pairs = gaps * measured.shape[1] + gaps.transpose(1, 2)
        among = look_up(self._precision.flatten(-2), pairs) * is_gap * is_gap.transpose(1, 2)
        among.diagonal(0, 1, 2).add_(1 - is_gap.squeeze(2).mT)
        pull = pick(affine(measured, -self._precision.expand(len(measured), -1, -1)), gaps) * is_gap
        # Chains that share a table share a factorisation, and take the place of its particles.
        swapped = (0, 2) if len(among) == 1 else (0, 0)
        gaussians = Gaussians(among.double(), pull.transpose(*swapped))
        guess = gaussians.mean.transpose(*swapped)
        variance = gaussians.root.square().sum(1).unsqueeze(2) * is_gap
        doubt = torch.zeros_like(measured[: len(gaps)]).scatter_add_(1, gaps, variance)
        return measured.scatter_add(1, gaps.expand_as(guess), guess), doubt

    def filled(self, measured: Tensor, sources: Sources, bend: Lines, drawn: Drawn) -> Tensor:
        """``[chain, input, particle, row]``."""
        values = self._seen(drawn.latents, sources.gap_inputs, bend) * sources.is_gap
        inputs = measured.expand(-1, -1, values.shape[2], -1)
        inputs = inputs.scatter_add(1, sources.gap_inputs.expand_as(values), values)
        if drawn.levels is not None:
            scores = self._scores(drawn.levels, flipped(sources.level_gaps))
            inputs = inputs.scatter_add_(1, flipped(self._level_inputs).expand_as(scores), scores)
        return inputs

    def _seen(self, latents: Tensor, gaps: Tensor, bend: Lines) -> Tensor:
        """What later cells see of the ``latents[chain, gap, particle, row]`` of some inputs."""
        outputs = look_up(self.outputs, gaps)
        if self._has_rims:
            ends = bend(self._rims.view(-1, *self._rims.shape[-2:])).mT.unsqueeze(-1)
            latents = latents.clamp(*pick(ends, outputs).chunk(2, 2))
        if not self._num_steps or not look_up(self._is_stepped, gaps).any():
            return latents
        with torch.no_grad():
            knots = pick(bend.knot_images[..., : self._num_steps, None], outputs)
            at = (gaps * self._heights.shape[-1]).expand_as(latents).clone()
            for knot in knots.split(1, 2):
                at += latents >= knot
        heights, slopes = (look_up(each.flatten(-2), at) for each in (self._heights, self._slopes))
        return torch.addcmul(heights, slopes, latents)

    def _scores(self, levels: Tensor, is_gap: Tensor) -> Tensor:
        """From the categorical columns' drawn ``levels`` to their inputs, all flipped."""
        owners = flipped(self._level_owners).expand(-1, -1, -1, levels.shape[3])
        low, high = flipped(self._level_scores).chunk(2, 3)
        is_chosen = pick(levels, owners) == flipped(self._level_codes)
        return torch.lerp(low, high, is_chosen.to(low)) * pick(is_gap, owners)
