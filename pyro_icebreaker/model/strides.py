"""Arithmetic along the rows.

The model's sites are ``[chain, row, particle, n]``. But particles and columns are few, and a
processor is several times faster along a long axis. So the sites' values are views of tensors
that are *flipped*, ``[chain, n, particle, row]``, and the work is done on those.

Chains that fit different tables have data and constants of their own. Those then have a leading
chain axis, which a single table's lack, so their axes are counted from the right.
"""

import torch
from torch import Tensor


def flip(tensor: Tensor) -> Tensor:
    """``[..., row, particle, n]`` as ``[..., n, particle, row]``, or back."""
    return tensor.transpose(-1, -3)


def flipped(table: Tensor) -> Tensor:
    """``[row, n]`` or ``[chain, row, n]`` as ``[chain or 1, n, 1, row]``."""
    return flip(table[None, :, None] if table.dim() == 2 else table.unsqueeze(2))


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A flipped x through ``weight[chain, n, m]`` and ``bias[chain, 1, m]``."""
    columns = x.flatten(2)
    if len(x) == 1:
        columns = columns.expand(len(weight), -1, -1)
    product = (
        torch.bmm(weight.mT, columns)
        if bias is None
        else torch.baddbmm(bias.mT, weight.mT, columns)
    )
    return product.view(len(product), -1, *x.shape[2:])


def pick(x: Tensor, index: Tensor) -> Tensor:
    """Each row's entries ``index[chain or 1, m, 1, row]`` of a flipped x."""
    rows = x.expand(-1, -1, -1, index.shape[3])
    return rows.gather(1, index.expand(len(x), -1, x.shape[2], -1))


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """The entries ``index[chain or 1, ...]`` of ``table[n]`` or ``table[chain, n]``."""
    if table.dim() == 1:
        return table.take(index)
    entries = table.gather(1, index.flatten(1).expand(len(table), -1))
    return entries.view(len(table), *index.shape[1:])


def times(x: Tensor, matrices: Tensor) -> Tensor:
    """A flipped x through each row's own ``matrices[chain, n, m, row]``."""
    if not x.shape[1] or x.shape[1] * x.shape[2] > 200:  # Now a product for each row pays.
        return flip(flip(x) @ matrices.permute(0, 3, 1, 2)).contiguous()
    parts = zip(x.unsqueeze(2).unbind(1), matrices.unsqueeze(3).unbind(1), strict=True)
    total = torch.mul(*next(parts))
    for entry, line in parts:
        total.addcmul_(entry, line)
    return total


def rows_last(table: Tensor) -> Tensor:
    """``[..., row, n]`` as a view of a contiguous ``[..., n, row]``."""
    return table.mT.contiguous().mT
