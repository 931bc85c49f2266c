import json

import numpy as np
import pytest

import pyro_icebreaker as ib


@pytest.mark.parametrize(
    "setting",
    [
        {"num_chains": 0},
        {"num_chains": None},
        {"num_steps": 2.5},
        {"step_size": float("nan")},
        {"burn_in": 1.0},
        {"noise": "cauchy"},
        {"hidden_sizes": 20},
        {"prior": "laplace"},
        {"feature_score": "eddi"},
        {"objective": "authors"},
        {"encoder_sizes": (20,)},
        {"encoder_sizes": None},
        {"pooling": "max"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ib.IcebreakerError, match=f"Config.{next(iter(setting))} must be"):
        ib.Config(**setting)


def test_unknown_names_are_refused():
    with pytest.raises(ib.IcebreakerError, match="imagenet"):
        ib.Config.paper("imagenet")
    with pytest.raises(ib.IcebreakerError, match="num_stepz"):
        ib.Config().replace(num_stepz=3)


def test_the_authors_objective_comes_with_their_weight():
    assert ib.Config.paper().conditional_weight == 0.6
    assert ib.Config.paper(objective="authors").conditional_weight == 0.2
    assert ib.Config.paper(objective="authors", conditional_weight=0.5).conditional_weight == 0.5


def test_json_round_trip():
    config = ib.Config.paper("mimic", num_chains=np.int64(2))
    assert ib.Config.from_json(json.loads(json.dumps(config.to_json()))) == config
    with pytest.raises(ib.IcebreakerError, match="custom decoder is code"):
        ib.Config(decoder=print).to_json()
