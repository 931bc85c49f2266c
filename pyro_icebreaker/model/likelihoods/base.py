"""What the model needs to know of a column type.

The decoder gives each cell a location on a latent scale, where a column is about N(0, 1).
Values here are floats: a column's numbers, or the positions of its text levels.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pyro.distributions import TorchDistribution
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.schema import Column

FAR = 300.0  # Stands for an open end; an infinity would make gradients NaN.
REACH = 200.0  # How far beyond the bought values a map goes.


@dataclass(frozen=True)
class Segments:
    """How the model may bend a column's latent scale, and what other columns see of it.

    ``knots`` cut the scale into one more segments. The model gives each segment the slope
    exp(Σ sampled coefficient * ``bends[bend, segment]``). Other columns see a bent latent value
    y as ``heights[segment] + slopes[segment] * y``: as it is, or as its level. ``unit_doubt``
    is the prior spread of the logarithm of the scale's unit.
    """

    knots: np.ndarray
    bends: np.ndarray
    heights: np.ndarray
    slopes: np.ndarray
    unit_doubt: float = 0.0

    @classmethod
    def smooth(cls, knots: np.ndarray, bends: np.ndarray) -> "Segments":
        return cls(knots, bends, np.zeros(len(knots) + 1), np.ones(len(knots) + 1))

    def with_level(self, segment: int, height: float) -> "Segments":
        """A copy in which all of one segment looks alike."""
        is_level = np.arange(len(self.heights)) == segment
        heights = np.where(is_level, height, self.heights)
        return replace(self, heights=heights, slopes=np.where(is_level, 0.0, self.slopes))


class Likelihood:
    """One column type: how its values arise from a location and a scale on the latent scale.

    For a type of your own, override :meth:`distribution`, :meth:`to_latent` and :meth:`to_value`,
    and pass an instance as ``schema={column: instance}``. Means, quantiles, draws and scores
    follow from those three.

    Attributes:
        column: The column's entry in the schema, once :meth:`learn` has run.
        count: How many of its cells were measured.
    """

    column: Column
    count: int
    # The wide site that observes the column. With None it gets a site of its own.
    family: str | None = None
    mean_range = (-np.inf, np.inf)  # Means are taken of the values clipped to this.
    straight = False  # Whether the map only standardises, and is never bent.

    def distribution(self, location: Tensor, scale: Tensor) -> TorchDistribution:
        """A value's distribution. Mapped by :meth:`to_latent`, it should lie near
        ``location ± scale``."""
        raise NotImplementedError

    def to_latent(self, values: np.ndarray) -> np.ndarray:
        """An increasing map that takes the column to about N(0, 1)."""
        raise NotImplementedError

    def to_value(self, latents: np.ndarray) -> np.ndarray:
        """Its inverse, which gives valid values only."""
        raise NotImplementedError

    def declaration(self) -> Any:
        """As which built-in type the values are read and checked, as in a ``schema``."""
        return "real"

    def learn(self, values: np.ndarray, censor: np.ndarray) -> None:
        """Adapt to the measured ``values[cell]``; ``censor`` is -1 for "<x" and +1 for ">x"."""

    def fitted(
        self, column: Column, values: np.ndarray, censor: np.ndarray, **changes: Any
    ) -> Self:
        """A copy for this column that has learned from its cells."""
        fitted = self.assigned(column, len(values), **changes)
        fitted.learn(values, censor)
        return fitted

    def assigned(self, column: Column, count: int, **changes: Any) -> Self:
        """A copy for this column, with some attributes changed."""
        assigned = copy.copy(self)
        vars(assigned).update(changes, column=column, count=count)
        return assigned

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def is_categorical(self) -> bool:
        """Whether the column needs one output per level."""
        return self.family == "categories"

    @property
    def cuts(self) -> np.ndarray | None:
        """The latent values that part a measurement's outcomes, if those are few and ordered."""
        return None

    @property
    def latent_rims(self) -> tuple[float, float]:
        """The latent values beyond which other columns see a value as on its declared bound."""
        return -np.inf, np.inf

    @property
    def zero_cut(self) -> float:
        """The latent value below which all measurements look alike."""
        return -FAR

    def interval(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latent ``(lower, upper)`` of measured values; the two are equal if it is exact."""
        if censor.any():
            raise IcebreakerError(
                f"Column {self.column.name!r} has a likelihood of your own, which takes no "
                "censored result."
            )
        latents = np.asarray(self.to_latent(values), dtype=float)
        if not np.isfinite(latents).all():
            raise IcebreakerError(
                f"Column {self.column.name!r}: {type(self).__name__}.to_latent has no finite "
                f"image of {values[~np.isfinite(latents)][0]:g}."
            )
        return latents, latents

    def evidence(self, values: np.ndarray, censor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """:meth:`interval`, weakened where taking it at its word would derail the model."""
        return self.interval(values, censor)

    def nearest_credible(self, values: np.ndarray) -> np.ndarray:
        """The values, or a limit in place of those so far out that their row must bear them out."""
        return values

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """What brings the model's log density of exact values to original units."""
        return np.zeros(len(values))

    def supports(self, values: np.ndarray) -> np.ndarray:
        """Whether the type can produce each value. An inferred type also meets others."""
        return np.ones(len(values), dtype=bool)

    def segments(self) -> Segments:
        """By default the scale stays as it is, and other columns see the latent value."""
        return Segments.smooth(np.zeros(1), np.zeros((0, 2)))

    def state(self) -> dict[str, Any]:
        """What :meth:`learn` found, as plain data for a model file."""
        return {}

    def restored(self, column: Column, count: int, state: dict[str, Any]) -> Self:
        """The inverse of :meth:`state`."""
        return self.assigned(column, count)


def censored(
    lower: np.ndarray, upper: np.ndarray, censor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What lies below or above each interval, where ``censor`` says so: "<3" ends where the level
    or count 3 begins."""
    below, above = np.maximum(lower, 1 - FAR), np.minimum(upper, FAR - 1)
    return (
        np.where(censor < 0, -FAR, np.where(censor > 0, above, lower)),
        np.where(censor > 0, FAR, np.where(censor < 0, below, upper)),
    )
