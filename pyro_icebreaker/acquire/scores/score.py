"""The interface of a score."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.posterior.posterior import Posterior, fitted_of
from pyro_icebreaker.posterior.traces import Traces


class Score:
    """What measuring a cell is worth: predictive traces in, a number per cell out.

    Subclass it and write :meth:`__call__`. Pass an instance as ``score=`` to
    :func:`cell_scores`, :func:`feature_scores`, :class:`Icebreaker` or :class:`Interview`.
    They leave out the cells that cannot be bought, and divide by prices.

    Attributes:
        num_draws: The most draws of the weights that the traces need; ``None`` for all.
        cost: How many times the traces' memory the score needs. It sets the size of a chunk.
    """

    num_draws: int | None = None
    cost: float = 1.0

    def __call__(self, traces: Traces) -> Tensor:
        """``[row, column]`` over ``traces.columns``: more is better, and 0 is worthless.

        The traces hold a few rows at a time. ``traces.targets`` names the columns to be predicted.
        """
        raise NotImplementedError(f"{type(self).__name__} reads no traces; call its evaluate.")

    def evaluate(
        self, posterior: Posterior, table: pd.DataFrame, targets: Sequence[Hashable]
    ) -> np.ndarray:
        """``[row, column]`` over ``posterior.schema.modelled``.

        Override this for a score that needs more than the traces, as EDDI needs the guide.
        """
        return self.over_rows(self, posterior, table, targets)

    def together(
        self,
        posterior: Posterior,
        table: pd.DataFrame,
        targets: Sequence[Hashable],
        columns: Sequence[Hashable],
    ) -> np.ndarray:
        """``[row]``: the worth of several cells that are bought as a panel.

        By default it is their sum, which counts twice what two of them both say.
        """
        at = [list(posterior.schema.modelled).index(name) for name in columns]
        return self.evaluate(posterior, table, targets)[:, at].sum(1)

    def over_rows(
        self,
        read: Callable[[Traces], Tensor],
        posterior: Posterior,
        table: pd.DataFrame,
        targets: Sequence[Hashable],
    ) -> np.ndarray:
        """``read(traces)`` for all of a table's rows, traced a chunk at a time."""

        def checked(traces: Traces) -> Tensor:
            scores = torch.as_tensor(read(replace(traces, targets=tuple(targets)))).detach()
            shape = (traces.weights.shape[1], len(traces.columns))
            if scores.shape != shape:
                raise IcebreakerError(
                    f"{type(self).__name__} must give a number per row and column of its traces, "
                    f"so the shape {shape}, not {tuple(scores.shape)}."
                )
            return scores

        fitted = fitted_of(posterior)
        return fitted.map_rows(fitted.read(table).cells, checked, self.cost, self.num_draws).astype(
            float
        )
