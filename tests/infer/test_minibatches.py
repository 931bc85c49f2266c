"""A step's rows come in pieces of like cost."""

import numpy as np
import pandas as pd
import pytest
import torch

import pyro_icebreaker as ib
from pyro_icebreaker.infer import minibatches
from pyro_icebreaker.model.stack import Stack
from pyro_icebreaker.posterior.posterior import fitted_of


@pytest.mark.parametrize("batch_size", [200, 50], ids=["all rows", "minibatches"])
def test_a_row_of_many_gaps_does_not_pad_the_others(monkeypatch, batch_size):
    monkeypatch.setattr(minibatches, "PIECE", 2**14)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 12))).add_prefix("x")
    table.iloc[7, :11] = np.nan
    config = ib.Config(num_steps=2, num_draws=4, batch_size=batch_size)
    fitted = fitted_of(ib.fit(table, "x11", config=config))
    belgam = fitted.predictor.belgam
    data = belgam.encode(fitted.read(table).cells, every_gap=False)
    steps = minibatches.minibatches(
        Stack([belgam], [data], [0]), [(belgam.config, data)], torch.Generator().manual_seed(0)
    )
    epoch = [next(steps) for _ in range(200 // batch_size)]
    assert sorted(torch.cat([piece.rows for step in epoch for piece in step])) == list(range(200))
    (step,) = [step for step in epoch if any(piece.has_gaps for piece in step)]
    assert sum(len(piece) for piece in step if piece.has_gaps) < 12
    assert sum(piece.weights.sum() for piece in step) == pytest.approx(200)
