"""Rows of a table as tensors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.strides import affine, flip, flipped

_PER_CELL = ("mask", "lower", "width", "value", "slack", "index", "segment", "top_segment")
_SOURCES = ("latent", "segment", "known", "gaps", "limit", "side", "limit_segment", "level_gaps")
_PER_ROW = ("own", "level", "groups")


@dataclass(frozen=True)
class Sources:
    """The cells that later cells depend on, and which of them the model has to integrate over.

    Attributes:
        latent: ``[row, input]``, a latent value that a measurement allows.
        segment: ``[row, input]``, its segment of the bend.
        known: ``[row, input]``, 1 where the measurement settles the input, and 0 elsewhere.
        gaps: ``[row, gap]``, the scalar inputs to be drawn, the last first. Then -1.
        limit: ``[row, gap]``, the latent value that a censored one lies beyond...
        side: ``[row, gap]``, ...below it at -1, above it at +1; 0 if it is not censored.
        limit_segment: ``[row, gap]``.
        level_gaps: ``[row, categorical column]``, true where a level is to be drawn.
    """

    latent: Tensor
    segment: Tensor
    known: Tensor
    gaps: Tensor
    limit: Tensor
    side: Tensor
    limit_segment: Tensor
    level_gaps: Tensor

    def take(self, rows: Tensor | slice) -> "Sources":
        taken = {name: _rows(getattr(self, name), rows) for name in _SOURCES}
        most = int((taken["gaps"] >= 0).sum(-1).max())
        for name in ("gaps", "limit", "side", "limit_segment"):
            taken[name] = taken[name][..., :most]
        return Sources(**taken)

    @property
    def num_gaps(self) -> int:
        return self.gaps.shape[-1]

    @cached_property
    def gap_inputs(self) -> Tensor:
        """``gaps``, flipped and with the first input as padding."""
        return flipped(self.gaps).clamp_min(0)

    @cached_property
    def is_gap(self) -> Tensor:
        """Flipped: 1 for a gap, and 0 for padding."""
        return (flipped(self.gaps) >= 0).float()

    @cached_property
    def has_gaps(self) -> bool:
        return self.num_gaps > 0 or bool(self.level_gaps.any())


@dataclass(frozen=True)
class Batch:
    """Encoded rows. What lies under a false ``mask`` is a placeholder that changes no result.

    A row's cells are the scalar columns followed by one cell per level of each categorical
    column. In a wide, sparse table the scalar cells are padded slots that ``index`` assigns to
    the decoder's outputs; without an index, cell ``i`` is output ``i``. Where chains fit different
    tables, the tensors have a chain axis before the rows.

    Attributes:
        mask: ``[row, cell]``, true where measured.
        lower: ``[row, cell]``, the latent value, or the lower end of its interval.
        width: ``[row, cell]``, the width of that interval; 0 for an exact value.
        value: ``[row, cell]``, the encoder's Gaussian stand-in for the measurement.
        slack: ``[row, cell]``, the variance of that stand-in.
        segment, top_segment: ``[row, cell]``, the segments of the bend at the interval's ends.
        level: ``[row, categorical column]``, the measured level, or -1.
        own: ``[row, column with a site of its own]``, in original units.
        index: ``[row, cell]`` or ``None``.
        num_rows: Rows in the whole table, of which these may be a minibatch.
        rows: ``[row]``, their positions in it.
        groups: ``[row, group column]``, each row's group, or -1 for one that the fit has not seen.
        sources: The cells that others depend on, or ``None`` if there are no such columns.
        inputs: ``[chain, row, 1 or particle, input]``, those cells standardised, with draws in
            their gaps. The model sets it before it calls ``shift``.
        table: The whole table in original units, where a program needs those.
        weights: ``[row]``, how many of the table's rows each stands for, if they differ in that.
    """

    mask: Tensor
    lower: Tensor
    width: Tensor
    value: Tensor
    slack: Tensor
    segment: Tensor
    top_segment: Tensor
    level: Tensor
    own: Tensor
    index: Tensor | None
    num_rows: int
    rows: Tensor
    groups: Tensor | None = None
    sources: Sources | None = None
    inputs: Tensor | None = None
    table: Cells | None = None
    weights: Tensor | None = None

    def __len__(self) -> int:
        return self.mask.shape[-2]

    @cached_property
    def has_intervals(self) -> bool:
        return bool(self.width.any())

    @property
    def has_gaps(self) -> bool:
        """Whether some row has a gap to be drawn."""
        return self.sources is not None and self.sources.has_gaps

    def take(self, rows: Tensor | slice, num_level_cells: int = 0) -> "Batch":
        """A minibatch, less the padding that none of its rows needs. Chains with tables of their
        own take ``rows[chain, row]``."""
        cells: dict[str, Any] = {
            name: _rows(tensor, rows)
            for name in _PER_CELL
            if (tensor := getattr(self, name)) is not None
        }
        if self.index is not None:
            num_slots = self.mask.shape[1] - num_level_cells
            needed = cells["mask"].any(0)
            needed[num_slots:] = needed[0] = True
            cells = {name: tensor[:, needed] for name, tensor in cells.items()}
        per_row: dict[str, Any] = {
            name: _rows(tensor, rows)
            for name in _PER_ROW
            if (tensor := getattr(self, name)) is not None
        }
        # The rows' plate takes one list, and only its length matters to stacked tables.
        positions = torch.atleast_2d(self.rows[rows])[0]
        sources = self.sources and self.sources.take(rows)
        return replace(self, **cells, **per_row, rows=positions, sources=sources)

    def keeping(self, outputs: Tensor, categoricals: Tensor) -> "Batch":
        """Only the cells of ``outputs[output]`` and ``categoricals[column]`` stay measured."""
        kept = outputs if self.index is None else outputs[self.index]
        return replace(self, mask=self.mask & kept, level=torch.where(categoricals, self.level, -1))

    def per_cell(self, per_output: Tensor) -> Tensor:
        """``[chain, output, ...]`` as ``[chain, row or 1, cell, ...]``."""
        if self.index is None:
            return per_output.unsqueeze(1)
        return per_output.index_select(1, self.index.flatten()).unflatten(1, self.index.shape)

    def pool(self, coefficients: Tensor, per_output: Tensor) -> Tensor:
        """Σ_cell coefficients[row, cell] * per_output[chain, output of the cell, :], flipped."""
        if self.index is None:
            return affine(flipped(coefficients), per_output)
        return flip(coefficients.unsqueeze(1) @ self.per_cell(per_output))

    def pick(self, located: Tensor) -> Tensor:
        """``[chain, row or 1, particle, output]`` as ``[chain, row or 1, particle, cell]``."""
        if self.index is None:
            return located
        if located.shape[1] == 1:
            return self.per_cell(located[:, 0].mT).mT
        return located.gather(-1, self.index[:, None].expand(*located.shape[:-1], -1))


def _rows(table: Tensor, rows: Tensor | slice) -> Tensor:
    """Some rows of ``table[row, n]`` or ``table[chain, row, n]``, in its own layout."""
    if table.dim() == 3:
        assert isinstance(rows, Tensor)
        return table.mT.gather(2, rows.unsqueeze(1).expand(-1, table.shape[2], -1)).mT
    return table[rows] if table.stride(0) > 1 else table.T[:, rows].T
