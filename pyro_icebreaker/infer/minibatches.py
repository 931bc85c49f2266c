"""The rows that each step sees."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam

# Entries of the guide's slopes, [chain, row, unknown, cell], in one pass through the model. That
# is work enough to outweigh the pass's own cost, in memory that the allocator can use again.
PIECE = 2**22


def minibatches(belgam: Belgam, data: Batch, generator: torch.Generator) -> Iterator[list[Batch]]:
    """Epoch after epoch of equal shares of the shuffled rows, randomly masked if so set. Each
    comes in pieces, one for each pass through the model."""
    config = belgam.config
    assert config.batch_size is not None
    strata = _strata(data, config.batch_size, by_rarity=config.num_epochs is None)
    streams = [_shares(data, rows, count, generator) for rows, count in strata]
    pieces = _pieces(belgam, data) if len(data) <= config.batch_size else []
    while True:
        if len(data) > config.batch_size:
            parts = [next(stream) for stream in streams]
            weights = [
                torch.full(part.shape, len(rows) / len(part), dtype=torch.float32)
                for part, (rows, _) in zip(parts, strata, strict=True)
            ]
            batch = data.take(torch.cat(parts).to(config.device), belgam.codec.num_level_outputs)
            pieces = _pieces(belgam, replace(batch, weights=torch.cat(weights).to(config.device)))
        yield [
            _masked(belgam, each, generator) if config.input_dropout else each for each in pieces
        ]


def _pieces(belgam: Belgam, batch: Batch) -> list[Batch]:
    """Each row of a pass costs as much as the one with most gaps, so like rows share a pass."""
    if batch.sources is None or not batch.has_gaps:
        return [batch]
    gaps, order = (batch.sources.gaps >= 0).sum(1).sort(descending=True, stable=True)
    entries = belgam.config.num_chains * (belgam.latent_dim + gaps) * (batch.mask.shape[1] + gaps)
    if len(batch) * entries[0] <= PIECE:
        return [batch]
    weights = torch.ones_like(order).float() if batch.weights is None else batch.weights
    pieces, start = [], 0
    while start < len(batch):
        rows = order[start : start + max(1, PIECE // int(entries[start]))]
        piece = batch.take(rows, belgam.codec.num_level_outputs)
        pieces.append(replace(piece, weights=weights[rows]))
        start += len(rows)
    return pieces


def _strata(data: Batch, size: int, by_rarity: bool) -> list[tuple[Tensor, int]]:
    """Sets of rows, each with the number of steps that one pass over it takes.

    The few rows of a cohort that have a costly cell come round more often, and count for less
    each time. Otherwise most batches would know next to nothing of that column.
    """
    if not by_rarity or data.index is not None:
        return [(torch.arange(len(data)), math.ceil(len(data) / size))]
    mask = data.mask.cpu().numpy()
    rarity = (mask / mask.sum(0, dtype=np.float32).clip(1)).max(1).clip(1 / len(data))
    levels = (np.log(rarity / rarity.min()) / np.log(3)).astype(int)
    strata, room, wanted = [], float(size), rarity.sum()
    for level in np.unique(levels)[::-1]:
        rows = np.flatnonzero(levels == level)
        taken = min(len(rows), max(room * rarity[rows].sum() / wanted, 1.0))
        strata.append((torch.as_tensor(rows), math.ceil(len(rows) / taken - 1e-3)))
        room, wanted = room - taken, wanted - rarity[rows].sum()
    return strata


def _shares(data: Batch, rows: Tensor, count: int, generator: torch.Generator) -> Iterator[Tensor]:
    lengths = data.mask.sum(1).cpu()
    while True:
        order = rows[torch.randperm(len(rows), generator=generator)]
        if data.index is not None:
            # Rows of like length share a batch, so that little of it is padding.
            windows = order.tensor_split(math.ceil(count / 4))
            order = torch.cat([each[lengths[each].argsort(stable=True)] for each in windows])
        yield from order.tensor_split(count)


def _masked(belgam: Belgam, batch: Batch, generator: torch.Generator) -> Batch:
    """Drop each cell with a probability that is drawn once per batch."""
    codec = belgam.codec
    share = belgam.config.input_dropout * torch.rand((), generator=generator, dtype=torch.float32)
    shape = (len(batch), batch.mask.shape[1] - codec.num_level_outputs + len(codec.categoricals))
    kept = (torch.rand(shape, generator=generator, dtype=torch.float32) >= share).to(
        batch.mask.device
    )
    scalars, columns = kept.tensor_split([shape[1] - len(codec.categoricals)], 1)
    owners = codec.categoricals.searchsorted(codec.output_columns[len(codec.scalars) :])
    mask = batch.mask & torch.cat([scalars, columns[:, owners]], 1)
    return replace(batch, mask=mask, level=torch.where(columns, batch.level, -1))
