"""The rows that each step sees."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.config import Config
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.stack import Stack

# Entries of the guide's slopes, [chain, row, unknown, cell], in one pass through the model. That
# is work enough to outweigh the pass's own cost, in memory that the allocator can use again.
PIECE = 2**22


def minibatches(
    stack: Stack, tables: Sequence[tuple[Config, Batch]], generator: torch.Generator
) -> Iterator[list[Batch]]:
    """Epoch after epoch of equal shares of each table's shuffled rows, randomly masked if so set.
    Each comes in pieces, one for each pass through the model."""
    belgam, device = stack.belgam, stack.belgam.config.device
    streams = [_weighted_rows(config, data, generator) for config, data in tables]
    is_whole = all(len(data) <= (config.batch_size or 0) for config, data in tables)

    def next_pieces() -> list[Batch]:
        rows, weights = zip(*map(next, streams), strict=True)
        at, weight = (stack.per_chain(each).to(device) for each in (rows, weights))
        batch = replace(stack.data.take(at, belgam.codec.num_level_outputs), weights=weight)
        return _pieces(belgam, batch)

    for pieces in repeat(next_pieces()) if is_whole else iter(next_pieces, None):
        yield [_masked(belgam, p, generator) if belgam.config.input_dropout else p for p in pieces]


def _weighted_rows(
    config: Config, data: Batch, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each step, some rows and how many of the table's each stands for."""
    assert config.batch_size is not None
    if len(data) <= config.batch_size:
        yield from repeat((torch.arange(len(data)), torch.ones(len(data), dtype=torch.float32)))
    strata = _strata(data, config.batch_size, by_rarity=config.num_epochs is None)
    for parts in zip(*(_shares(data, *stratum, generator) for stratum in strata), strict=True):
        weights = [
            torch.full(part.shape, len(rows) / len(part), dtype=torch.float32)
            for part, (rows, _) in zip(parts, strata, strict=True)
        ]
        yield torch.cat(parts), torch.cat(weights)


def _pieces(belgam: Belgam, batch: Batch) -> list[Batch]:
    """Each row of a pass costs as much as the one with most gaps, so like rows share a pass."""
    if batch.sources is None or batch.weights is None or not batch.has_gaps:
        return [batch]
    gaps, order = (batch.sources.gaps >= 0).sum(-1).sort(descending=True, stable=True)
    gaps = torch.atleast_2d(gaps).amax(0)
    entries = belgam.config.num_chains * (belgam.latent_dim + gaps) * (batch.mask.shape[-1] + gaps)
    if len(batch) * entries[0] <= PIECE:
        return [batch]
    pieces, start = [], 0
    while start < len(batch):
        rows = order[..., start : start + max(1, PIECE // int(entries[start]))]
        piece = batch.take(rows, belgam.codec.num_level_outputs)
        pieces.append(replace(piece, weights=batch.weights.gather(-1, rows)))
        start += len(piece)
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
    uniform = partial(torch.rand, generator=generator, dtype=torch.float32)
    *chains, num_rows, num_cells = batch.mask.shape
    num_scalars = num_cells - codec.num_level_outputs
    share = belgam.config.input_dropout * uniform(*chains, 1, 1)
    kept = uniform(*chains, num_rows, num_scalars + len(codec.categoricals)) >= share
    scalars, columns = kept.to(batch.mask.device).tensor_split([num_scalars], -1)
    owners = codec.categoricals.searchsorted(codec.output_columns[len(codec.scalars) :])
    mask = batch.mask & torch.cat([scalars, columns[..., owners]], -1)
    return replace(batch, mask=mask, level=torch.where(columns, batch.level, -1))
