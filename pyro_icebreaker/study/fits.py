"""Fitting the study's model, and keeping the fit until the data change."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.study.ledger import file
from pyro_icebreaker.study.snapshot import Snapshot

if TYPE_CHECKING:
    from pyro_icebreaker.posterior.posterior import Posterior

# A stored config lists every setting. One without "link_units" has these where its user chose
# nothing, and they do not suit today's model.
FORMER_DEFAULTS = (
    ("batch_size", 128),
    ("preconditioner", "frozen"),
    ("step_size", 0.4),
    ("friction", 0.15),
)


class Fit:
    """The posterior given a snapshot, made when it is first called for. Nobody waits for it.

    If the study is so set, the fit that chooses a round's cells ``is_warm``. That one is short, so
    it is kept apart from the cached fit, which gives the answers.
    """

    def __init__(self, path: Path, snapshot: Snapshot, for_round: bool = False) -> None:
        self._path, self._snapshot = path, snapshot
        self.is_warm = (
            for_round and (snapshot.settings["config"] or {}).get("warm_start") is not None
        )
        self.posterior: Posterior | None = None

    def __call__(self) -> Posterior:
        if self.posterior is None:
            self.posterior = self._warm() if self.is_warm else self._cached() or self._new()
        return self.posterior

    def is_of(self, snapshot: Snapshot) -> bool:
        """Whether this is the model of that snapshot's very values."""
        return snapshot.settings["revision"] == self._snapshot.settings["revision"]

    def serves(self, later: Snapshot) -> bool:
        """Whether this is a model of the same columns, if perhaps short of a few results."""
        return (later.columns, later.goal) == (self._snapshot.columns, self._snapshot.goal)

    def chain_ends(self, snapshot: Snapshot) -> bytes | None:
        """What the next round's fit starts from, if it is to start warm. A fit of
        earlier values might hold some that have been erased since."""
        if self.posterior is None or not self.is_of(snapshot) or not self.is_warm:
            return None
        from pyro_icebreaker.posterior.posterior import to_bytes

        return to_bytes(self.posterior, last_draws=True)

    def _cached(self) -> Posterior | None:
        with file.reading(self._path) as ledger:
            is_current = ledger.settings()["revision"] == self._snapshot.settings["revision"]
            saved = ledger.fit() if is_current else None
        return _readable(saved)

    def _warm(self) -> Posterior:
        with file.reading(self._path) as ledger:
            ends = ledger.chain_ends()
        return self._fit(_readable(ends))

    def _new(self) -> Posterior:
        from pyro_icebreaker.posterior.posterior import to_bytes

        posterior = self._fit(None)
        saved = to_bytes(posterior)
        # A study that is busy or read-only goes without the cache.
        with suppress(IcebreakerError), file.caching(self._path) as ledger:
            if ledger.settings()["revision"] == self._snapshot.settings["revision"]:
                ledger.write_fit(saved, list(posterior.warnings))
        return posterior

    def _fit(self, start: Posterior | None) -> Posterior:
        from pyro_icebreaker.posterior.fit import fit

        snapshot = self._snapshot
        return fit(
            snapshot.table(),
            target=list(snapshot.goal.targets) or None,
            schema=snapshot.schema,
            config=config_of(snapshot),
            seed=snapshot.settings["seed"],
            start=start,
        )


def _readable(saved: bytes | None) -> Posterior | None:
    """It is only a cache: without it, the model is fitted afresh."""
    from pyro_icebreaker.posterior.posterior import from_bytes

    with suppress(IcebreakerError):
        return from_bytes(saved) if saved else None
    return None


def config_of(snapshot: Snapshot) -> Config | None:
    stored = snapshot.settings["config"]
    if stored is not None and "link_units" not in stored:
        stored = {name: v for name, v in stored.items() if (name, v) not in FORMER_DEFAULTS}
    return None if stored is None else Config.from_json(stored)
