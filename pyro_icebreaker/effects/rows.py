"""A regression's data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

FROM_THE_START = -1.0  # an entry time before any follow-up time
_PARTS = ("x", "y", "offset", "time", "entry", "stratum")


@dataclass(frozen=True)
class Rows:
    """`x` is [..., row, coefficient], and the others are [..., row]."""

    names: list[str]
    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    time: np.ndarray
    entry: np.ndarray
    stratum: np.ndarray

    @classmethod
    def of(
        cls,
        names: list[str],
        x: np.ndarray,
        y: Any,
        offset: Any = 0.0,
        time: Any = 0.0,
        entry: Any = FROM_THE_START,
        stratum: Any = 0.0,
    ) -> Rows:
        parts = (y, offset, time, entry, stratum)
        return cls(names, x, *(np.broadcast_to(part, x.shape[:-1]) for part in parts))

    @staticmethod
    def stack(tables: list[Rows]) -> Rows:
        """Along a new first axis."""
        return tables[0]._each(lambda part: np.stack([getattr(table, part) for table in tables]))

    def __getitem__(self, at: Any) -> Rows:
        return self._each(lambda part: getattr(self, part)[at])

    def stacked(self) -> Rows:
        """All leading axes as one axis of rows."""
        shapes = {"x": (self.y.size, len(self.names))}
        return self._each(lambda part: getattr(self, part).reshape(shapes.get(part, -1)))

    def only(self, coefficients: np.ndarray) -> Rows:
        """The regression on those coefficients that a Boolean mask keeps."""
        names = [name for name, kept in zip(self.names, coefficients, strict=True) if kept]
        return replace(self, names=names, x=self.x[..., coefficients])

    def beside(self, features: np.ndarray) -> Rows:
        """With `features` [row, feature] as further terms."""
        more = np.broadcast_to(features, (*self.y.shape, features.shape[-1]))
        names = self.names + ["another column"] * features.shape[-1]
        return replace(self, names=names, x=np.concatenate([self.x, more], axis=-1))

    def with_rows(self, at: np.ndarray, other: Rows) -> Rows:
        """A copy that holds `other` where the Boolean `at` [..., row] is true."""
        copy = self._each(lambda part: np.array(getattr(self, part)))
        for part in _PARTS:
            getattr(copy, part)[at] = getattr(other, part)
        return copy

    @property
    def finite(self) -> np.ndarray:
        """Boolean [..., row]."""
        others = sum(getattr(self, part) for part in _PARTS[1:])
        return np.isfinite(self.x.sum(-1) + others)

    def _each(self, changed: Callable[[str], np.ndarray]) -> Rows:
        return Rows(self.names, *map(changed, _PARTS))
