import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

import pyro_icebreaker as ib
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.posterior import fitting, storage
from pyro_icebreaker.posterior.posterior import fitted_of

FIXTURES = Path(__file__).parent / "data"


def test_a_saved_model_answers_as_the_original(mixed, tmp_path):
    for _ in range(2):  # a model may replace a model
        mixed.posterior.save(tmp_path / "model")
    loaded, rows = ib.load(tmp_path / "model"), mixed.table.head(9)
    for name in ("schema", "target", "config"):
        assert getattr(loaded, name) == getattr(mixed.posterior, name)
    assert loaded.impute(rows).equals(mixed.posterior.impute(rows))
    assert loaded.sample(rows, 1)[0].equals(mixed.posterior.sample(rows, 1)[0])


@pytest.mark.parametrize("name", ["default", "paper"])
def test_version_1_files_still_give_their_answers(name):
    frozen = json.loads((FIXTURES / "model_v1.json").read_text())
    posterior = ib.load(FIXTURES / f"model_v1_{name}.safetensors")
    filled = posterior.impute(pd.DataFrame(frozen["rows"]))
    pd.testing.assert_frame_equal(filled, pd.DataFrame(frozen[name]), rtol=0.01)


def test_a_saved_model_keeps_its_prior_when_the_default_changes(mixed, tmp_path, monkeypatch):
    mixed.posterior.save(tmp_path / "model")
    monkeypatch.setattr(fitting, "SPREADS", Spreads(linear=2.0, noise_floor=1.0))
    rows = mixed.table.head(9)
    assert ib.load(tmp_path / "model").impute(rows).equals(mixed.posterior.impute(rows))


def test_a_custom_decoder_must_be_passed_again(mixed, tmp_path):
    config = ib.Config(decoder=torch.nn.Linear, num_steps=5)
    posterior, rows = ib.fit(mixed.table, config=config), mixed.table.head(3)
    posterior.save(tmp_path / "model")
    assert ib.load(tmp_path / "model", torch.nn.Linear).impute(rows).equals(posterior.impute(rows))
    with pytest.raises(ib.IcebreakerError, match="custom decoder"):
        ib.load(tmp_path / "model")
    with pytest.raises(ib.IcebreakerError, match="size differs"):
        ib.load(tmp_path / "model", lambda *sizes: torch.nn.Linear(*sizes, bias=False))


def test_bad_files_are_named(mixed, tmp_path, monkeypatch):
    mixed.posterior.save(tmp_path / "good")
    good = (tmp_path / "good").read_bytes()
    (tmp_path / "truncated").write_bytes(good[:-100])
    (tmp_path / "damaged").write_bytes(good[:-100] + b"x" * 100)
    (tmp_path / "pickled").write_bytes(pickle.dumps({"weights": [1.0] * 100}))
    save_file({"w": np.zeros(3)}, tmp_path / "foreign")
    with monkeypatch.context() as patched:
        patched.setattr(storage, "VERSION", 99)
        mixed.posterior.save(tmp_path / "newer")
    causes = {"truncated": "truncated", "damaged": "checksum", "pickled": "not a model file"}
    causes |= {"foreign": "not a pyro_icebreaker", "newer": "Upgrade", "absent": "no such"}
    for name, cause in causes.items():
        with pytest.raises(ib.IcebreakerError, match=f"{name}.*{cause}"):
            ib.load(tmp_path / name)


def test_version_2_files_still_give_their_answers():
    """The fixture has three stages, a group column and a text column."""
    frozen = json.loads((FIXTURES / "model_v2.json").read_text())
    posterior = ib.load(FIXTURES / "model_v2.safetensors")
    assert posterior.stages == frozen["stages"] and len(posterior.stages) == 3
    filled = posterior.impute(pd.DataFrame(frozen["rows"]))
    pd.testing.assert_frame_equal(filled, pd.DataFrame(frozen["filled"]), rtol=0.01, atol=0.005)


def test_row_ids_stay_out_of_the_header_whose_size_is_limited(tmp_path):
    table = pd.DataFrame({"x": [1.0, 2.0, 4.0]}, index=[letter * 10**5 for letter in "abc"])
    ib.fit(table, config=ib.Config(num_steps=4)).save(tmp_path / "model")
    assert int.from_bytes((tmp_path / "model").read_bytes()[:8], "little") < 5000
    assert fitted_of(ib.load(tmp_path / "model")).row_ids.equals(table.index)
