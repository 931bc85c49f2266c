"""From a table's cells to the model's tensors."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.bends import Bends
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.distributions import LOGISTIC_SD, Categories
from pyro_icebreaker.model.likelihoods import FAR, Likelihood, Segments, built_in
from pyro_icebreaker.model.likelihoods.levels import Levels
from pyro_icebreaker.model.strides import flip, rows_last
from pyro_icebreaker.tables.inference import MIN_RATING_COLUMNS
from pyro_icebreaker.tables.schema import Column

# Slots beat dense rows once a table is this wide and this sparse.
MIN_SLOT_COLUMNS, MAX_SLOT_DENSITY = 100, 0.15


def are_ratings(columns: Sequence[Column]) -> bool:
    """Many columns with the same ordered levels, which say something even of an empty one."""
    types = {(column.kind, column.levels) for column in columns}
    return len(columns) >= MIN_RATING_COLUMNS and types == {("ordinal", columns[0].levels)}


def level_families(columns: Sequence[Column]) -> list[list[int]]:
    """Positions of columns that have the same ordered levels, such as a test's items."""
    families = defaultdict(list)
    for at, column in enumerate(columns):
        if column.kind in ("binary", "ordinal") and column.likelihood is None:
            families[column.kind, column.levels].append(at)
    return [family for family in families.values() if len(family) > 1]


def learn_likelihoods(
    cells: Cells, columns: Sequence[Column], warp: bool, has_fixed_noise: bool = False
) -> list[Likelihood]:
    """Each column's likelihood, with a reference map from its measured cells. Columns with the
    same levels share theirs, so that the model can tell how much they differ."""
    counts, found = cells.measured.sum(0), {}
    for family in level_families(columns) if warp else ():
        own, first = cells.only(np.array(family)), columns[family[0]]
        pooled = built_in(first).fitted(first, own.values[own.measured], own.censor[own.measured])
        is_rating = are_ratings(columns)
        for at in family:
            count, sharers = (pooled.count, len(family)) if is_rating else (int(counts[at]), 1)
            found[at] = pooled.assigned(columns[at], count, sharers=sharers)
    return [
        found.get(at)
        or (
            column.likelihood.fitted(column, *cells.of(at))
            if column.likelihood
            else built_in(column).fitted(
                column, *cells.of(at), straight=not warp, has_fixed_noise=has_fixed_noise
            )
        )
        for at, column in enumerate(columns)
    ]


class Codec:
    """The likelihoods of some columns, and where each column sits among the outputs.

    The decoder's outputs are the scalar columns, then the levels of the categorical ones.
    """

    PER_TABLE = {"constant": ("level_offsets",)}

    def __init__(
        self,
        likelihoods: Sequence[Likelihood],
        device: str = "cpu",
        segments: Sequence[Segments] | None = None,
    ) -> None:
        self.likelihoods = list(likelihoods)
        self.device = device
        self.names = [each.column.name for each in likelihoods]
        is_categorical = np.array([each.is_categorical for each in likelihoods])
        self.scalars = np.flatnonzero(~is_categorical)
        self.categoricals = np.flatnonzero(is_categorical)
        sizes = [self.likelihoods[column].num_outputs for column in self.categoricals]
        self.output_columns = np.append(self.scalars, np.repeat(self.categoricals, sizes))
        self.num_outputs = len(self.output_columns)
        self.num_level_outputs = sum(sizes)
        self.has_data = np.array([each.count > 0 for each in likelihoods])
        # The outputs of columns that have a site of their own.
        self.own_outputs = np.flatnonzero(
            [self.likelihoods[at].family is None for at in self.scalars]
        )
        shares = [self.levels(column).shares for column in self.categoricals]
        # With these offsets, a location of 0 gives about the levels' overall shares.
        self.level_offsets = self.tensor(ndtri(np.concatenate([np.zeros(0), *shares])))
        owners = self.output_columns[len(self.scalars) :, None]
        # [level output, categorical column]
        self.membership = self.tensor((owners == self.categoricals).astype(float))
        self.segments = list(segments or [each.segments() for each in likelihoods])  # [column]
        self.bends = Bends([self.segments[at] for at in self.output_columns], device)

    def position(self, name: Hashable) -> int:
        if name not in self.names:
            raise IcebreakerError(f"Column {name!r} is not among the modelled columns.")
        return self.names.index(name)

    def outputs(self, column: int | np.integer) -> np.ndarray:
        """The decoder outputs of one column."""
        return np.flatnonzero(self.output_columns == column)

    def levels(self, column: int | np.integer) -> Levels:
        """The likelihood of a column that has levels."""
        likelihood = self.likelihoods[column]
        assert isinstance(likelihood, Levels)
        return likelihood

    def level_logits(
        self, located: Tensor, scale: Tensor, levels: np.ndarray | slice = slice(None)
    ) -> Tensor:
        """The logits of some of the categorical columns' ``[..., level output]``."""
        return (located + self.level_offsets[levels]) * (LOGISTIC_SD / scale)

    def categories(self, located: Tensor, scale: Tensor) -> Categories:
        """All categorical columns, from their flipped outputs."""
        logits = (located + self.level_offsets[..., None, None]) * (LOGISTIC_SD / scale)
        return Categories(flip(logits), self.membership)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the model's device, floats in single precision."""
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self.device)

    def suits_slots(self, measured: np.ndarray) -> bool:
        """Whether rows with ``measured[row, column]`` are best kept as lists of their cells."""
        num_scalars = len(self.scalars)
        if num_scalars < MIN_SLOT_COLUMNS or len(self.own_outputs) or not len(measured):
            return False
        return bool(measured[:, self.scalars].mean() < MAX_SLOT_DENSITY)

    def encode(self, cells: Cells, dense: bool = False) -> Batch:
        """Cells of a column that had no data in the fit tell the model nothing, and are masked."""
        measured = cells.measured & self.has_data
        slotted = not dense and self.suits_slots(measured)
        num_slots = len(self.scalars)
        if slotted:
            num_slots = max(int(measured[:, self.scalars].sum(1).max()), 1)
        shape = (len(cells), num_slots + self.num_level_outputs)
        mask, index = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=np.int64)
        lower, upper = np.zeros(shape), np.zeros(shape)
        segment, top_segment = np.zeros((2, *shape), dtype=np.int64)

        used = np.zeros(len(cells), dtype=np.int64)
        for output, column in enumerate(self.scalars):
            rows = np.flatnonzero(measured[:, column])
            if len(rows):
                at = (rows, used[rows] if slotted else output)
                mask[at], index[at] = True, output
                lower[at], upper[at] = self.likelihoods[column].evidence(*cells.of(column))
                segment[at] = self.bends.segments(output, lower[at])
                top_segment[at] = self.bends.segments(output, upper[at])
                used[rows] += 1

        level = np.full((len(cells), len(self.categoricals)), -1)
        for position, column in enumerate(self.categoricals):
            likelihood, rows = self.levels(column), np.flatnonzero(measured[:, column])
            outputs = self.outputs(column)
            slots = outputs - len(self.scalars) + num_slots
            level[rows, position] = likelihood.codes(cells.values[rows, column])
            # For the guide, each level is a yes-or-no column of its own.
            chosen = level[rows, position, None] == np.arange(len(outputs))
            cuts = -ndtri(likelihood.shares)
            index[:, slots] = outputs
            segment[:, slots] = top_segment[:, slots] = outputs * self.bends.num_segments
            mask[rows[:, None], slots] = True
            lower[rows[:, None], slots] = np.where(chosen, cuts, -FAR)
            upper[rows[:, None], slots] = np.where(chosen, FAR, cuts)

        value, slack, width = lower.copy(), np.zeros(shape), upper - lower
        wide = width > 0
        value[wide], slack[wide] = _gaussian_stand_in(lower[wide], upper[wide])
        arrays = {"mask": mask, "lower": lower, "width": width, "level": level}
        arrays |= {"value": value, "slack": slack, "segment": segment, "top_segment": top_segment}
        tensors: dict[str, Any] = {
            name: self.tensor(a) if slotted else rows_last(self.tensor(a))
            for name, a in arrays.items()
        }
        return Batch(
            **tensors,
            own=self.tensor(np.nan_to_num(cells.values[:, self.scalars[self.own_outputs]])),
            index=self.tensor(index) if slotted else None,
            num_rows=len(cells),
            rows=torch.arange(len(cells), device=self.device),
            groups=None if cells.groups is None else self.tensor(cells.groups),
        )


def _gaussian_stand_in(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The noisy point measurement that moves N(0, 1) to the moments it has within an interval."""
    # A narrow interval is widened, since the differences below would cancel.
    middle, half = ((lower + upper) / 2), np.maximum((upper - lower) / 2, 0.01)
    sign = np.where(middle > 0, -1.0, 1.0)
    upper = np.maximum(sign * middle + half, -7.0)
    lower = upper - 2 * half
    at_lower, at_upper = (np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) for end in (lower, upper))
    mass = ndtr(upper) - ndtr(lower)
    mean = (at_lower - at_upper) / mass
    variance = (1 + (lower * at_lower - upper * at_upper) / mass - mean**2).clip(0, 0.99)
    # 1 / variance = 1 + 1 / slack, and mean = value / (1 + slack).
    return sign * mean / (1 - variance), variance / (1 - variance)
