"""Rows of a table as tensors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

_PER_CELL = ("mask", "lower", "width", "value", "slack", "index")


@dataclass(frozen=True)
class Batch:
    """Encoded rows. What lies under a false ``mask`` is a placeholder that changes no result.

    A row's cells are the scalar columns followed by one cell per level of each categorical
    column. In a wide, sparse table the scalar cells are padded slots that ``index`` assigns to
    the decoder's outputs; without an index, cell ``i`` is output ``i``.

    Attributes:
        mask: ``[row, cell]``, true where measured.
        lower: ``[row, cell]``, the latent value, or the lower end of its interval.
        width: ``[row, cell]``, the width of that interval; 0 for an exact value.
        value: ``[row, cell]``, the encoder's Gaussian stand-in for the measurement.
        slack: ``[row, cell]``, the variance of that stand-in.
        level: ``[row, categorical column]``, the measured level, or -1.
        index: ``[row, cell]`` or ``None``.
        num_rows: Rows in the whole table, of which these may be a minibatch.
        rows: ``[row]``, their positions in it.
    """

    mask: Tensor
    lower: Tensor
    width: Tensor
    value: Tensor
    slack: Tensor
    level: Tensor
    index: Tensor | None
    num_rows: int
    rows: Tensor

    def __len__(self) -> int:
        return len(self.mask)

    def take(self, rows: Tensor | slice, num_level_cells: int = 0) -> "Batch":
        """A minibatch, less the padding that none of its rows needs."""
        cells = {
            name: tensor[rows] for name in _PER_CELL if (tensor := getattr(self, name)) is not None
        }
        if self.index is not None:
            num_slots = self.mask.shape[1] - num_level_cells
            needed = cells["mask"].any(0)
            needed[num_slots:] = needed[0] = True
            cells = {name: tensor[:, needed] for name, tensor in cells.items()}
        return replace(self, **cells, level=self.level[rows], rows=self.rows[rows])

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
        """Σ_cell coefficients[chain, row, cell] * per_output[chain, output of the cell, :]."""
        if self.index is None:
            return coefficients @ per_output
        return (coefficients.unsqueeze(-2) @ self.per_cell(per_output)).squeeze(-2)

    def pick(self, located: Tensor) -> Tensor:
        """``[chain, row, particle, output]`` as ``[chain, row, particle, cell]``."""
        if self.index is None:
            return located
        return located.gather(-1, self.index[:, None].expand(*located.shape[:-1], -1))
