from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch

import pyro_icebreaker as ib
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.infer.loop import Draws
from pyro_icebreaker.model.blueprint import Blueprint
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec, learn_likelihoods
from pyro_icebreaker.model.links import Wiring
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.fitting import Parts
from pyro_icebreaker.posterior.predictive import Predictor

matplotlib.use("Agg")
# Tests run in several processes, and their tensors are too small to gain from threads.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def linear_gaussian():
    """x = loadings z + bias + noise as a real Posterior, one draw per row of `biases`.

    Column "junk" has no loading, and the target is "y".
    """
    names = ["a", "b", "junk", "y"]
    loadings = np.array([[0.9, 0.1], [0.4, 0.7], [0.0, 0.0], [0.7, -0.4]])
    noise = 0.5

    def build(biases=((0.0,) * 4,), **changes):
        unit = pd.DataFrame(dict.fromkeys(names, [-1.0, 1.0]))
        schema = table_schema(
            unit, dict.fromkeys(names, {"type": "real", "location": 0, "scale": 1})
        )
        cells = Cells.parse(unit, schema)
        settings = {"latent_dim": 2, "hidden_sizes": (), "network": "mlp", "noise": "normal"}
        settings["num_particles"] = 8
        config = ib.Config(noise_scale=noise, warp=False, **settings, **changes)
        codec = Codec(learn_likelihoods(cells, list(schema.values()), warp=False))
        belgam, guide = Parts().build(
            Blueprint(codec, config, Spreads(), Wiring.none(4), targets=(3,))
        )
        position = torch.tensor(np.array([[*loadings.ravel(), *b] for b in biases])).float()[None]
        shape = position.shape[:2]
        encoder = torch.zeros(*shape, guide.layout.size)
        predictor = Predictor(
            belgam, guide, Draws(position, encoder, torch.ones(shape), torch.zeros(1)), ("y",)
        )
        return ib.Posterior(Fitted(schema, ("y",), {}, predictor, cells, unit.index))

    covariance = loadings @ loadings.T + noise**2 * np.eye(4)

    def given(known):
        """The covariance of all columns once those at the positions `known` are measured."""
        cross = covariance[:, known]
        return covariance - cross @ np.linalg.solve(covariance[np.ix_(known, known)], cross.T)

    def rows(*cases):
        return pd.DataFrame(list(cases), columns=names, dtype=float)

    return SimpleNamespace(
        build=build, covariance=covariance, given=given, rows=rows, loadings=loadings, noise=noise
    )


@pytest.fixture(scope="session")
def normal_mean():
    """x ~ N(bias, 1 + loading²), with the weights [loading, bias] standard normal."""

    def exact(table):
        """The bias's posterior mean and standard deviation, by quadrature."""
        loading, bias = np.meshgrid(*[np.linspace(-5, 5, 301)] * 2)
        x, variance = table["x"].to_numpy()[:, None, None], 1 + loading**2
        energy = ((x - bias) ** 2 / variance + np.log(variance)).sum(0) + loading**2 + bias**2
        weights = np.exp((energy.min() - energy) / 2)
        mean = np.average(bias, weights=weights)
        return mean, np.sqrt(np.average((bias - mean) ** 2, weights=weights))

    linear = {"network": "mlp", "hidden_sizes": (), "latent_dim": 1, "warp": False}
    config = ib.Config(noise="normal", noise_scale=1.0, **linear)
    schema = {"x": {"type": "real", "location": 0, "scale": 1}}
    return SimpleNamespace(config=config, schema=schema, exact=exact)


@pytest.fixture(scope="session")
def mixed():
    """A table of every column type driven by one factor, a sparse copy, and a fit of that."""
    rng = np.random.default_rng(0)
    t = rng.normal(size=(120, 1)) + 0.45 * rng.normal(size=(120, 7))
    whole = pd.DataFrame(
        {
            "real": 10 + 3 * t[:, 0],
            "positive": np.exp(t[:, 1]),
            "amount": 5 * np.maximum(t[:, 2], 0),
            "count": np.floor(np.exp(1 + 0.8 * t[:, 3])),
            "smoker": np.where(t[:, 4] > 0.3, "yes", "no"),
            "site": np.array(["north", "east", "south"])[np.digitize(t[:, 5], [-0.5, 0.5])],
            "stage": np.array(["I", "II", "III"])[np.digitize(t[:, 6], [-0.4, 0.7])],
        },
        index=[f"p{i}" for i in range(120)],
    )
    table = whole.mask(rng.random(whole.shape) < 0.3)
    schema = {"real": "real", "count": "count", "stage": ib.Ordinal(["I", "II", "III"])}
    posterior = ib.fit(table, "smoker", schema, ib.Config(num_draws=32))
    return SimpleNamespace(whole=whole, table=table, schema=schema, posterior=posterior)
