import itertools

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib


@pytest.fixture
def empty():
    return pd.DataFrame(np.nan, pd.Index([f"p{i}" for i in range(12)], name="id"), list("abc"))


@pytest.fixture
def make(tmp_path, empty):
    """Make a study that never needs a model, unless the options say otherwise."""
    numbers = itertools.count()

    def make(table=empty, **options):
        options = {"strategy": "scatter", "audit_share": 0} | options
        return ib.Study.create(tmp_path / f"{next(numbers)}.study", table, **options)

    return make


@pytest.fixture
def lines():
    """Results from (row, column, value) or (row, column, value, status) tuples."""

    def lines(*cells):
        padded = [(*cell, None)[:4] for cell in cells]
        return pd.DataFrame(padded, columns=["row", "column", "value", "status"], dtype=object)

    return lines


@pytest.fixture
def truth():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=80)
    a, b, c = factor + 0.3 * rng.normal(size=(3, 80))
    columns = {"a": 5.4 + 0.3 * a, "b": b, "c": np.where(c > 0, "up", "down")}
    return pd.DataFrame(columns, index=[f"p{i}" for i in range(80)])


@pytest.fixture
def answer(truth):
    def answer(orders):
        cells = zip(orders["row"], orders["column"], strict=True)
        return orders.assign(value=[truth.at[cell] for cell in cells])

    return answer


@pytest.fixture
def tiny():
    return ib.Config(num_steps=40, num_chains=2, num_draws=8)
