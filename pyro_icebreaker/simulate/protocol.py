"""The paper's split of a known table into a pool to buy from and a test set (appendix D.2)."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError


@dataclass(frozen=True, eq=False)
class Split:
    """Four tables with the same columns.

    Attributes:
        pool: Every value that can be had; NaN where a cell cannot be bought.
        start: The pool's rows, with only what is known before the first round.
        test: The test rows, with the hidden cells removed.
        truth: The test rows, with only the hidden cells.
    """

    pool: pd.DataFrame
    start: pd.DataFrame
    test: pd.DataFrame
    truth: pd.DataFrame


def split_table(
    table: pd.DataFrame,
    seed: int,
    target: Hashable | None = None,
    *,
    start: float = 0.02,
    test_share: float = 0.2,
    unbuyable: float = 0.2,
    hidden: float = 0.4,
    max_pool_rows: int | None = None,
    max_test_rows: int | None = None,
    free: Iterable[Hashable] = (),
) -> Split:
    """Shuffle the rows and split them. Which cells go where never depends on a value.

    Args:
        target: If given, rows without it are dropped, it can always be bought, and it is
            the only hidden cell of a test row.
        start: Share of the pool's rows that start bought.
        test_share: Share of the rows that form the test set.
        unbuyable: Chance that a cell of the pool cannot be bought.
        hidden: Chance that a test cell is hidden, when there is no target.
        max_pool_rows: Drop the pool's rows beyond this number.
        max_test_rows: Drop the test rows beyond this number.
        free: Columns that are known for all rows from the start.
    """
    free = list(free)
    _check_shares(start=start, test_share=test_share, unbuyable=unbuyable, hidden=hidden)
    for name, limit in {"max_pool_rows": max_pool_rows, "max_test_rows": max_test_rows}.items():
        if limit is not None and (not isinstance(limit, int | np.integer) or limit < 1):
            raise IcebreakerError(f"{name} must be a whole number from 1 up, not {limit!r}.")
    for column in free if target is None else [target, *free]:
        if column not in table.columns:
            raise IcebreakerError(f"The table has no column {column!r}.")

    table = dense(table)
    if target is not None:
        table = table[table[target].notna()]
    if len(table) < 2:
        having = "" if target is None else f" with a value of {target!r}"
        raise IcebreakerError(f"A replay needs at least 2 rows{having}; there are {len(table)}.")

    rng = np.random.default_rng(seed)
    order = rng.permutation(len(table))
    num_test = min(max(round(test_share * len(table)), 1), len(table) - 1)
    test = table.iloc[order[:num_test][:max_test_rows]]
    pool = table.iloc[order[num_test:][:max_pool_rows]]

    is_free = table.columns.isin(free)
    is_target = table.columns.isin([] if target is None else [target])
    pool = pool.where((rng.random(pool.shape) >= unbuyable) | is_free | is_target)
    starts_bought = np.arange(len(pool)) < round(start * len(pool))
    if target is None:
        is_hidden = (rng.random(test.shape) < hidden) & ~is_free
    else:
        is_hidden = np.tile(is_target, (len(test), 1))
    return Split(
        pool=pool,
        start=pool.where(starts_bought[:, None] | is_free),
        test=test.where(~is_hidden),
        truth=test.where(is_hidden),
    )


def _check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not isinstance(share, int | float | np.number) or not 0 <= share <= 1:
            raise IcebreakerError(f"{name} must be a share from 0 to 1, not {share!r}.")


def dense(table: pd.DataFrame) -> pd.DataFrame:
    """The table without sparse columns, which pandas masks one by one and slowly."""
    if not any(isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes):
        return table
    columns = {
        name: series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series
        for name, series in table.items()
    }
    return pd.DataFrame(columns, columns=table.columns)
