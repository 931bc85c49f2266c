import json
import pickle
from dataclasses import replace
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
    """The fixture has three stages, a group column and a text column. Its answers have the error
    of a few particles, up to 9%, so its release also gave them with many."""
    few, many = (
        json.loads((FIXTURES / f"model_v2{name}.json").read_text())
        for name in ("", "_many_particles")
    )
    posterior, rows = ib.load(FIXTURES / "model_v2.safetensors"), pd.DataFrame(few["rows"])
    assert posterior.stages == few["stages"] and len(posterior.stages) == 3
    exact = ib.Posterior(replace(fitted_of(posterior), fill_particles=many["particles"]))
    summary, filled = exact.summary(rows, [0.1, 0.9]), pd.DataFrame(many["filled"])
    pd.testing.assert_frame_equal(summary.filled, filled, rtol=0.005)
    for share, found in summary.quantiles.items():
        pd.testing.assert_frame_equal(
            found, pd.DataFrame(many["quantiles"][str(share)]), rtol=0.005
        )
    # With its usual particles, a file's answer is nearer to the exact one than it was.
    errors = [
        (each.select_dtypes("number") / filled.select_dtypes("number") - 1).abs().max(axis=None)
        for each in (posterior.impute(rows), pd.DataFrame(few["filled"]))
    ]
    assert errors[0] < min(0.03, errors[1])


def test_version_3_files_still_give_their_answers():
    """The fixture has links with gaps, a group column, text, a count and a bounded column."""
    frozen = json.loads((FIXTURES / "model_v3.json").read_text())
    posterior, rows = ib.load(FIXTURES / "model_v3.safetensors"), pd.DataFrame(frozen["rows"])
    exact = ib.Posterior(replace(fitted_of(posterior), fill_particles=frozen["particles"]))
    assert posterior.stages == frozen["stages"]
    pd.testing.assert_frame_equal(exact.impute(rows), pd.DataFrame(frozen["filled"]), rtol=0.01)


@pytest.mark.parametrize("name", ["model_v1_default", "model_v2"])
def test_an_old_file_can_be_saved_again(name, tmp_path):
    posterior = ib.load(FIXTURES / f"{name}.safetensors")
    posterior.save(tmp_path / "model")
    rows = pd.DataFrame(np.nan, [0], posterior.schema.modelled)
    assert ib.load(tmp_path / "model").impute(rows).equals(posterior.impute(rows))


def test_row_ids_stay_out_of_the_header_whose_size_is_limited(tmp_path):
    table = pd.DataFrame({"x": [1.0, 2.0, 4.0]}, index=[letter * 10**5 for letter in "abc"])
    ib.fit(table, config=ib.Config(num_steps=4)).save(tmp_path / "model")
    assert int.from_bytes((tmp_path / "model").read_bytes()[:8], "little") < 5000
    assert fitted_of(ib.load(tmp_path / "model")).row_ids.equals(table.index)
