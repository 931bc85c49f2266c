"""Equal classes, as the Icebreaker paper makes them for its mortality task."""

from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, shown
from pyro_icebreaker.tables.validate import check_table, distinct_cells


def balance_classes(table: pd.DataFrame, target: Any, seed: int = 0) -> pd.DataFrame:
    """As many random rows of each class as the rarest has, in the table's order.

    Rows whose target is missing are left out.
    """
    check_table(table)
    codes, classes = distinct_cells(table[Names(table.columns, "column").find(target, "target: ")])
    counts = np.bincount(codes[codes >= 0])
    if len(classes) < 2 or len(classes) > max(2, counts.sum() / 2):
        raise IcebreakerError(
            f"column {shown(target)}: balancing needs classes, but there are "
            f"{len(classes):,} distinct values among {counts.sum():,}"
        )
    rng = np.random.default_rng(seed)
    chosen = [
        rng.choice(np.flatnonzero(codes == code), counts.min(), replace=False)
        for code in range(len(classes))
    ]
    return table.iloc[np.sort(np.concatenate(chosen))]
