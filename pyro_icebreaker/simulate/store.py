"""A folder of finished runs, one JSON file each, from which a replay resumes."""

import hashlib
import inspect
import json
import os
import pickle
import re
from dataclasses import astuple
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from pyro_icebreaker._version import __version__
from pyro_icebreaker.acquire.strategies.registry import strategy_name
from pyro_icebreaker.acquire.strategies.strategy import Strategy
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.write import atomic_output
from pyro_icebreaker.simulate.run import PARTS, Run, Setup


class RunStore:
    """A file's name holds a digest of all that its run depends on, so none is ever stale. Only the
    other runs of its group are left out, so that more seeds cost only the new runs."""

    def __init__(self, folder: str | os.PathLike[str], setup: Setup, together: int) -> None:
        self._folder = Path(folder)
        self._setup = _digest(
            __version__,
            hashlib.sha256(pd.util.hash_pandas_object(setup.table).to_numpy()).hexdigest(),
            setup.schema.to_json(),
            [_fingerprint(c.likelihood) for c in setup.schema.values() if c.likelihood],
            repr(setup.goal),
            [np.asarray(field).tolist() for field in astuple(setup.prices)],
            setup.config.to_json(),
            setup.spend,
            setup.rounds,
            setup.score_rounds,
            setup.fresh_rounds,
            repr(setup.judge),
            together,
        )
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise IcebreakerError(f"Cannot keep runs in {folder}: {error.strerror}.") from error

    def path(self, strategy: Strategy, seed: int) -> Path:
        name = strategy_name(strategy)
        digest = _digest(self._setup, name, _fingerprint(strategy), seed)
        plain_name = re.sub(r"\W+", "_", name)[:60]
        return self._folder / f"{plain_name}-seed{seed}-{digest[:16]}.json"

    def load(self, path: Path) -> Run | None:
        """The stored run, or None if it has to be computed."""
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["digest"] == _digest(stored["run"]):
                return {part: stored["run"][part] for part in PARTS}
        except (ValueError, KeyError, TypeError):
            pass
        notice(f"{path} is damaged, so its run is done again.")
        return None

    def save(self, path: Path, run: Run) -> None:
        with atomic_output(path) as temporary:
            temporary.write_text(json.dumps({"digest": _digest(run), "run": run}), encoding="utf-8")


def _fingerprint(part: object) -> list[str]:
    """A strategy's or likelihood's class, its code where that can be read, and its attributes."""
    kind = type(part)
    try:
        source = inspect.getsource(kind)
    except (OSError, TypeError):
        source = ""
    try:
        attributes = joblib.hash(vars(part))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise IcebreakerError(
            f"Runs with {kind.__name__} cannot be kept in a folder, because "
            f"there is no telling later whether its attributes are the same: {error}"
        ) from error
    return [kind.__module__, kind.__qualname__, source, attributes]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()
