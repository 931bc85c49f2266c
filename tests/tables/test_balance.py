import numpy as np
import pandas as pd
import pytest

from pyro_icebreaker import IcebreakerError
from pyro_icebreaker.tables.balance import balance_classes

TABLE = pd.DataFrame({"x": np.arange(45.0), "y": [0] * 30 + [np.nan] * 5 + [1] * 10})


def test_each_class_keeps_as_many_rows_as_the_rarest():
    balanced = balance_classes(TABLE, "y", seed=0)
    assert balanced["y"].value_counts(dropna=False).to_dict() == {0: 10, 1: 10}
    assert balanced.index.is_unique and balanced.index.is_monotonic_increasing
    assert balanced.equals(balance_classes(TABLE, "y", seed=0))
    assert not balanced.equals(balance_classes(TABLE, "y", seed=1))


def test_a_measurement_cannot_be_balanced():
    with pytest.raises(IcebreakerError, match="balancing needs classes"):
        balance_classes(TABLE, "x")
