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
from pyro_icebreaker.model.strides import affine, flip, pick, rows_last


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
            both, count = flip(value.flatten(0, -5).squeeze(-2)), sources.gaps.shape[1]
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

    def __init__(self, codec: Codec, wiring: Wiring) -> None:
        self.codec, self.wiring, tensor = codec, wiring, codec.tensor
        self.outputs = tensor(wiring.inputs)
        self.columns = codec.output_columns[wiring.inputs]
        self.is_input = np.isin(np.arange(codec.num_outputs), wiring.inputs)  # [output]
        centre, spread = tensor(wiring.centre)[:, None], tensor(wiring.spread)[:, None]
        # [input, segment]
        self._heights = (codec.bends.heights[self.outputs] - centre) / spread
        self._slopes = codec.bends.slopes[self.outputs] / spread
        # An input that is its own latent value, all along.
        self.is_plain = ((self._heights == 0) & (self._slopes == 1)).all(1)
        self.gain, self.slack = tensor(wiring.gain)[:, None], tensor(wiring.slack)[:, None]
        self._precision = tensor(np.linalg.inv(wiring.covariance))
        self.anchor = tensor(wiring.anchor)
        self.is_level = wiring.inputs >= len(codec.scalars)
        # Past this many knots, no scalar input changes the line that it follows.
        changes = (self._heights.diff() != 0) | (self._slopes.diff() != 0)
        changed = changes[tensor(~self.is_level)].any(0).nonzero()
        self._num_steps = int(changed[-1]) + 1 if len(changed) else 0
        rims = np.array([codec.likelihoods[at].latent_rims for at in self.columns]).T
        self._rims = tensor(rims.clip(-FAR, FAR)) if np.isfinite(rims).any() else None
        self._level_inputs = tensor(np.flatnonzero(self.is_level))
        owners = self.columns[self.is_level]
        self._level_owners = tensor(codec.categoricals.searchsorted(owners))
        firsts = [codec.outputs(column)[0] for column in owners]
        self._level_codes = tensor(wiring.inputs[self.is_level] - np.array(firsts, dtype=int))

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
        intercept, slope = bend.on(sources.segment.T)
        own, known = sources.segment.T % self.codec.bends.num_segments, sources.known.T
        heights, slopes = (each.gather(1, own) * known for each in (self._heights, self._slopes))
        bent = torch.addcmul(intercept, slope, sources.latent.T)
        return torch.addcmul(heights, slopes, bent).unsqueeze(2)

    def guessed(self, measured: Tensor, sources: Sources) -> tuple[Tensor, Tensor]:
        """The inputs with a first guess in their gaps, by the inputs' rough covariance, and that
        guess's variance, ``[1, input, 1, row]``."""
        gaps, is_used = sources.gaps.T.clamp_min(0), (sources.gaps.T >= 0).float()
        among = self._precision[gaps.unsqueeze(1), gaps] * is_used * is_used.unsqueeze(1)
        among.diagonal().add_(1 - is_used.T)
        pull = pick(affine(measured, -self._precision.expand(len(measured), -1, -1)), gaps)
        # One factorisation serves all chains, which take the place of its particles.
        gaussians = Gaussians(among[None].double(), (pull * is_used.unsqueeze(1)).transpose(0, 2))
        index, variance = (
            gaps[None, :, None],
            (gaussians.root.square().sum(1) * is_used).unsqueeze(2),
        )
        guess = gaussians.mean.transpose(0, 2)
        doubt = torch.zeros_like(measured[:1]).scatter_add_(1, index, variance)
        return measured.scatter_add(1, index.expand_as(guess), guess), doubt

    def filled(self, measured: Tensor, sources: Sources, bend: Lines, drawn: Drawn) -> Tensor:
        """``[chain, input, particle, row]``."""
        gaps, values = sources.gaps.T.clamp_min(0), drawn.latents
        if self._rims is not None:
            ends = bend.only(self.outputs)(self._rims[None])  # [chain, end, input]
            values = values.clamp(*ends[:, :, gaps].unsqueeze(3).unbind(1))
        if self._num_steps and not self.is_plain[gaps].all():
            with torch.no_grad():
                knots = bend.knot_images[:, self.outputs, : self._num_steps]
                at = (gaps * self._heights.shape[1]).unsqueeze(1).expand_as(values).clone()
                for knot in knots.unbind(-1):
                    at += values >= knot[:, gaps].unsqueeze(2)
            values = torch.addcmul(self._heights.take(at), self._slopes.take(at), values)
        values = values * (sources.gaps.T >= 0).unsqueeze(1)  # [chain, gap, particle, row]
        inputs = measured.expand(-1, -1, values.shape[2], -1)
        inputs = inputs.scatter_add(1, gaps.unsqueeze(1).expand_as(values), values)
        if drawn.levels is not None:
            at, owners = self._level_inputs, self._level_owners
            low, high = self._heights[at, :1, None], self._heights[at, -1:, None]
            is_chosen = drawn.levels[:, owners] == self._level_codes[:, None, None]
            scores = torch.lerp(low, high, is_chosen.to(low)) * sources.level_gaps.T[owners, None]
            inputs = inputs.index_add_(1, at, scores)
        return inputs
