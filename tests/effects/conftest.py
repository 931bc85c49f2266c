import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from pyro_icebreaker.effects.draws import Draws


def make_cohort(size=600, seed=0):
    """x = 0.6 proxy + 0.8 noise, with an outcome for each family."""
    rng = np.random.default_rng(seed)
    z, proxy, own = rng.normal(size=(3, size))
    x = 0.6 * proxy + 0.8 * own
    time, end = rng.exponential(8 / np.exp(0.5 * x + 0.4 * z)), rng.uniform(1, 8, size)
    columns = {
        "x": x,
        "z": z,
        "proxy": proxy,
        "site": rng.choice(["east", "north", "west"], size),
        "level": 0.5 * x + 0.5 * z + rng.normal(size=size),
        "ill": 1.0 * (rng.random(size) < expit(-1.5 + 0.7 * x + 0.5 * z)),
        "visits": rng.poisson(np.exp(0.3 * x + 0.3 * z)).astype(float),
        "time": np.ceil(4 * np.minimum(time, end)) / 4,  # with ties
        "died": 1.0 * (time <= end),
    }
    return pd.DataFrame(columns).round(3)


@pytest.fixture
def cohort():
    return make_cohort


@pytest.fixture
def imputing(monkeypatch):
    """Put known draws in BELGAM's place: x is normal about `mean(table)`, and nothing is fitted."""

    def use(mean=lambda table: 0.6 * table["proxy"], sd=0.8):
        def sample(self, names, count, rows, hidden=(), per_draw=None):
            table = self.table[rows]
            spots = np.resize(np.arange(per_draw or count), count)
            noise = stats.norm.ppf((spots + 0.5) / (spots.max() + 1))[:, None]
            drawn = np.asarray(mean(table)) + sd * noise
            values = {name: np.tile(table[name].to_numpy(float), (count, 1)) for name in names}
            gaps = np.isnan(values["x"]) | ("x" in hidden)
            values = {name: np.nan_to_num(column) for name, column in values.items()}
            return values | {"x": np.where(gaps, drawn, values["x"])}

        monkeypatch.setattr(Draws, "sample", sample)

    use()
    return use


R_START = """
for (name in c("MASS", "survey", "splines", "jsonlite")) {
  if (!suppressMessages(require(name, character.only = TRUE))) quit(status = 77)
}
if (file.exists("d.csv")) d <- read.csv("d.csv")
"""

R_END = """
if (!is.list(found)) found <- list(found)
found <- rapply(list(found), function(x) drop(unclass(x)), how = "list")
write_json(found, "out.json", digits = NA)
"""


@pytest.fixture
def r(tmp_path):
    """Runs R code, with a table as `d`. It gives the last value: an array, or a list of them."""
    if shutil.which("Rscript") is None:
        pytest.skip("needs R")

    def run(code, table=None):
        if table is not None:
            table.to_csv(tmp_path / "d.csv", index=False)
        script = f"{R_START}\nfound <- {{\n{code}\n}}\n{R_END}"
        (tmp_path / "run.R").write_text(script, encoding="utf-8")
        done = subprocess.run(["Rscript", "run.R"], cwd=tmp_path, capture_output=True, text=True)
        if done.returncode == 77:
            pytest.skip("needs R's survey, MASS and jsonlite")
        assert done.returncode == 0, done.stderr
        found = [np.squeeze(each) for each in json.loads((tmp_path / "out.json").read_text())[0]]
        return found if len(found) > 1 else found[0]

    return run
