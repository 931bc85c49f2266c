"""From a DataFrame to the model's tensors, and from latent values back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.columns import FAR, Scale
from pyro_icebreaker.tables.inference import MIN_RATING_COLUMNS
from pyro_icebreaker.tables.schema import Column, Schema
from pyro_icebreaker.tables.validate import check_table, parse_column

# Slots beat dense rows once a table is this wide and this sparse.
MIN_SLOT_COLUMNS, MAX_SLOT_DENSITY = 100, 0.15


@dataclass(frozen=True)
class Cells:
    """Parsed modelled columns: ``values[row, column]``, NaN if missing, and ``censor`` alike."""

    values: np.ndarray
    censor: np.ndarray

    @classmethod
    def parse(cls, table: pd.DataFrame, schema: Schema) -> "Cells":
        """A column that the table lacks counts as not measured."""
        check_table(table)
        for name in table.columns:
            if name not in schema:
                raise IcebreakerError(f"Column {name!r} is not one of the model's columns.")
        names = schema.modelled
        values = np.full((len(table), len(names)), np.nan, order="F")
        censor = np.zeros(values.shape, dtype=np.int8, order="F")
        for position, name in enumerate(names):
            if name in table.columns and schema[name].kind != "unknown":
                values[:, position], censor[:, position] = parse_column(table[name], schema[name])
        return cls(values, censor)

    @property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def started(self) -> np.ndarray:
        """``[row]``: whether any cell is measured."""
        return self.measured.sum(1) > 0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.values[rows], self.censor[rows])


def are_ratings(columns: Sequence[Column]) -> bool:
    """Many columns with the same ordered levels, which then share one learned scale."""
    types = {(column.kind, column.levels) for column in columns}
    return len(columns) >= MIN_RATING_COLUMNS and types == {("ordinal", columns[0].levels)}


class Codec:
    """The learned scales of all modelled columns, and where each sits among the outputs.

    The decoder's outputs are the scalar columns, then the levels of the categorical ones.
    """

    def __init__(self, scales: Sequence[Scale], device: str = "cpu") -> None:
        self.scales = list(scales)
        self.device = device
        self.names = [scale.column.name for scale in scales]
        is_categorical = np.array([scale.is_categorical for scale in scales])
        self.scalars = np.flatnonzero(~is_categorical)
        self.categoricals = np.flatnonzero(is_categorical)
        sizes = [len(self.scales[column].column.levels) for column in self.categoricals]
        self.output_columns = np.append(self.scalars, np.repeat(self.categoricals, sizes))
        self.num_outputs = len(self.output_columns)
        self.num_level_outputs = sum(sizes)
        self.has_data = np.array([scale.count > 0 for scale in scales])

    @classmethod
    def learn(cls, cells: Cells, schema: Schema, warp: bool, device: str = "cpu") -> "Codec":
        columns = [schema[name] for name in schema.modelled]
        measured = cells.measured
        scales = [
            Scale.learn(column, cells.values[known, at], cells.censor[known, at], warp)
            for at, (column, known) in enumerate(zip(columns, measured.T, strict=True))
        ]
        if are_ratings(columns):
            pooled = Scale.learn(columns[0], cells.values[measured], cells.censor[measured], warp)
            scales = [replace(pooled, column=column) for column in columns]
        return cls(scales, device)

    def position(self, name: Hashable) -> int:
        if name not in self.names:
            raise IcebreakerError(f"Column {name!r} is not among the modelled columns.")
        return self.names.index(name)

    def outputs(self, column: int | np.integer) -> np.ndarray:
        """The decoder outputs of one column."""
        return np.flatnonzero(self.output_columns == column)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """An array on the model's device, floats in single precision."""
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self.device)

    def encode(self, cells: Cells) -> Batch:
        """Cells of a column that had no data in the fit tell the model nothing, and are masked."""
        measured = cells.measured & self.has_data
        counts = measured[:, self.scalars].sum(1)
        num_scalars = len(self.scalars)
        slotted = num_scalars >= MIN_SLOT_COLUMNS and counts.mean() < MAX_SLOT_DENSITY * num_scalars
        num_slots = max(int(counts.max()), 1) if slotted else num_scalars
        shape = (len(cells), num_slots + self.num_level_outputs)
        mask, index = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=np.int64)
        lower, upper = np.zeros(shape), np.zeros(shape)
        used = np.zeros(len(cells), dtype=np.int64)
        for output, column in enumerate(self.scalars):
            rows = np.flatnonzero(measured[:, column])
            if len(rows):
                at = (rows, used[rows] if slotted else output)
                mask[at], index[at] = True, output
                lower[at], upper[at] = self.scales[column].evidence(
                    cells.values[rows, column], cells.censor[rows, column]
                )
                used[rows] += 1

        level = np.full((len(cells), len(self.categoricals)), -1)
        for position, column in enumerate(self.categoricals):
            scale, rows = self.scales[column], np.flatnonzero(measured[:, column])
            assert scale.shares is not None
            outputs = self.outputs(column)
            slots = outputs - num_scalars + num_slots
            level[rows, position] = scale.codes(cells.values[rows, column])
            # For the encoder, each level is a yes-or-no column of its own.
            chosen = level[rows, position, None] == np.arange(len(outputs))
            cuts = -ndtri(scale.shares)
            index[:, slots] = outputs
            mask[rows[:, None], slots] = True
            lower[rows[:, None], slots] = np.where(chosen, cuts, -FAR)
            upper[rows[:, None], slots] = np.where(chosen, FAR, cuts)

        value, slack = lower.copy(), np.zeros(shape)
        wide = upper > lower
        value[wide], slack[wide] = _gaussian_stand_in(lower[wide], upper[wide])
        slack *= 2  # Intervals that agree say less than their stand-ins, so propose wider.
        arrays = {"mask": mask, "lower": lower, "width": upper - lower}
        arrays |= {"value": value, "slack": slack, "level": level}
        return Batch(
            **{name: self.tensor(array) for name, array in arrays.items()},
            index=self.tensor(index) if slotted else None,
            num_rows=len(cells),
            rows=torch.arange(len(cells), device=self.device),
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
