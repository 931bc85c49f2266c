import numpy as np
import pandas as pd
import pytest

from pyro_icebreaker import IcebreakerError
from pyro_icebreaker.simulate.protocol import split_table

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 10)), columns=list("abcdefghiy"))


def test_the_papers_shares():
    split = split_table(TABLE, 0)
    assert (len(split.pool), len(split.test)) == (800, 200)
    assert sorted([*split.pool.index, *split.test.index]) == list(range(1000))
    assert split.pool.isna().to_numpy().mean() == pytest.approx(0.2, abs=0.02)
    assert split.test.isna().to_numpy().mean() == pytest.approx(0.4, abs=0.03)
    assert split.start.notna().any(axis=1).sum() == 16
    pd.testing.assert_frame_equal(split.start.iloc[:16], split.pool.iloc[:16])
    assert (split.test.isna() == split.truth.notna()).all(axis=None)
    pd.testing.assert_frame_equal(split.test.fillna(split.truth), TABLE.loc[split.test.index])


def test_a_target_is_always_for_sale_and_the_only_hidden_cell():
    table = TABLE.assign(y=TABLE["y"].where(TABLE.index >= 500))
    split = split_table(table, 1, "y", start=0, free=["a"], max_pool_rows=300, max_test_rows=50)
    assert (len(split.pool), len(split.test)) == (300, 50)
    assert split.pool["y"].notna().all()
    assert split.start.count().to_dict() == dict.fromkeys(TABLE, 0) | {"a": 300}
    assert split.truth.count().to_dict() == dict.fromkeys(TABLE, 0) | {"y": 50}
    assert split.test.count().to_dict() == dict.fromkeys(TABLE, 50) | {"y": 0}


def test_a_sparse_table_splits_like_its_dense_twin():
    sparse = TABLE.astype(pd.SparseDtype(float))
    pd.testing.assert_frame_equal(split_table(sparse, 2).pool, split_table(TABLE, 2).pool)


@pytest.mark.parametrize(
    "table, options, message",
    [
        (TABLE, {"start": 5}, "start must be a share"),
        (TABLE, {"max_pool_rows": 0}, "max_pool_rows"),
        (TABLE, {"target": "z"}, "no column 'z'"),
        (TABLE.assign(y=np.nan), {"target": "y"}, "2 rows with a value of 'y'"),
    ],
)
def test_bad_settings(table, options, message):
    with pytest.raises(IcebreakerError, match=message):
        split_table(table, 0, **options)
