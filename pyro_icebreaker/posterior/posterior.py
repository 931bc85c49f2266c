"""A fitted model, and the questions that it answers about a table."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.files.declarations import declared_columns
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.posterior import frames, programs, storage
from pyro_icebreaker.posterior.densities import log_probabilities
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.fitting import Parts
from pyro_icebreaker.posterior.predictive import NUM_PARTICLES
from pyro_icebreaker.posterior.sampling import draw_tables
from pyro_icebreaker.posterior.summary import Reading, Summary
from pyro_icebreaker.posterior.traces import Traces
from pyro_icebreaker.tables.schema import Schema, SchemaLike


class Posterior:
    """Draws of BELGAM's weights given a table, as :func:`fit` and :func:`load` return them.

    The methods take any rows with the fitted columns, seen before or not; a column that is left
    out counts as not measured. Results keep the index, the column order and the original units.
    A column that had no value in the fit is unknown, and stays NaN.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        fitted = self._fitted
        return (
            f"Posterior({len(fitted.names)} columns, {fitted.training.measured.sum()} measured "
            f"cells, {len(fitted.predictor)} draws)"
        )

    @property
    def schema(self) -> Schema:
        """Each column's type, declared or inferred. ``schema.to_frame()`` is a table of them."""
        return self._fitted.schema

    @property
    def config(self) -> Config:
        """The settings of the fit, with all sizes filled in."""
        return self._fitted.predictor.belgam.config

    @property
    def targets(self) -> list[Hashable]:
        """The columns to predict."""
        return list(self._fitted.targets)

    @property
    def target(self) -> Hashable | None:
        """The first of them, if the fit had any."""
        return next(iter(self.targets), None)

    @property
    def stages(self) -> list[list[Hashable]]:
        """The columns in sets, each of which depends directly on the sets before it."""
        names, stages = self._fitted.names, self._fitted.predictor.belgam.stages
        return [[names[at] for at in stage] for stage in stages]

    @property
    def warnings(self) -> list[str]:
        """What went wrong in the fit, in plain words; empty if nothing did."""
        return list(self._fitted.warnings)

    def impute(self, table: pd.DataFrame, *, valid: bool = False) -> pd.DataFrame:
        """The table with each gap's predictive mean, or the likeliest level of a text column.

        With ``valid``, numeric levels are filled with the likeliest too, and counts are whole.
        """
        return Reading(self._fitted, table).filled(valid)

    def quantile(self, table: pd.DataFrame, q: float) -> pd.DataFrame:
        """The numeric and ordinal columns, with the predictive ``q`` quantile in each gap."""
        return Reading(self._fitted, table, [q]).quantile(q)

    def probabilities(self, table: pd.DataFrame, column: Hashable) -> pd.DataFrame:
        """Rows by the levels of a binary, categorical or ordinal column; 1 where measured.

        While only one level has been seen, a second column holds the chance of any other.
        """
        position = self._fitted.position(column)
        if not self.schema[column].has_levels:
            raise IcebreakerError(
                f"Column {column!r} is {self.schema[column].kind}, so it has no levels. Use "
                "quantile, or declare it binary, categorical or ordinal in the schema."
            )
        return Reading(self._fitted, table, column=position).probabilities(position)

    def summary(
        self, table: pd.DataFrame, quantiles: Sequence[float] = (), *, valid: bool = False
    ) -> Summary:
        """The fills, any ``quantiles`` and all level probabilities, in one pass over the rows."""
        return Reading(self._fitted, table, list(quantiles)).summary(valid)

    def sample(
        self, table: pd.DataFrame, num_samples: int = 20, seed: int = 0
    ) -> list[pd.DataFrame]:
        """Completed tables for multiple imputation. Each takes one draw of the weights for all
        its rows, and a joint draw of each row's gaps and censored cells."""
        return self.decode(self.sample_array(table, num_samples, seed), table)

    def sample_array(
        self, table: pd.DataFrame, num_samples: int = 20, seed: int = 0, per_draw: int | None = None
    ) -> np.ndarray:
        """:meth:`sample` as floats, ``[sample, row, column]`` over ``schema.modelled``.

        Text is given as its position among the column's levels, and a date as days since 1970.
        With ``per_draw``, that many samples in a row share one draw of the weights.
        """
        for name, count in {"num_samples": num_samples, "per_draw": per_draw or 1}.items():
            if not isinstance(count, Integral) or count < 1:
                raise IcebreakerError(f"{name} must be at least 1, not {count!r}.")
        return draw_tables(self._fitted, self._fitted.read(table), num_samples, seed, per_draw)

    def decode(self, values: Tensor | np.ndarray, table: pd.DataFrame) -> list[pd.DataFrame]:
        """Copies of ``table``, filled from :meth:`sample_array` or the site ``values``."""
        fitted, rows = self._fitted, self._fitted.parse(table)
        if isinstance(values, Tensor):  # [..., row, particle, 1, column]
            values = values.detach().cpu().double().squeeze(-2).transpose(-2, -3).numpy()
            values = values if rows.known is None else fitted.rules.obey(values, rows.known)
        if values.shape[-2:] != rows.cells.values.shape:
            raise IcebreakerError("These values were not drawn for this table: the shapes differ.")
        gaps = ~rows.given | (rows.cells.censor != 0)
        tables = values.reshape(-1, *values.shape[-2:])
        return [frames.filled(table, self.schema, each, gaps) for each in tables]

    def log_prob(self, table: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
        """The log predictive probability of each cell that ``table`` lacks and ``truth`` has.

        It is a density in original units, but a mass for levels, counts, the zeros of a
        non-negative column, values on a bound and censored results. All other cells are NaN.
        For a level that is very unlikely, it is more precise than ``probabilities``.
        """
        cells, known = self._fitted.read(table).cells, self._fitted.parse(truth)
        rows = truth.index.get_indexer(table.index)
        if (rows < 0).all():
            raise IcebreakerError("The truth has none of the table's row ids.")
        hidden = known.cells[rows].without(~known.given[rows] | (rows < 0)[:, None])
        return frames.like(table, self.schema, log_probabilities(self._fitted, cells, hidden))

    def draws(self, site: str) -> np.ndarray:
        """The kept draws of one of the global sites, as ``[chain, draw, entry]``. A model's own
        ``pyro.param`` has the same value in all of them."""
        fitted = self._fitted.predictor
        params = {name: value.reshape(1, -1) for name, value in fitted.draws.params.items()}
        sites = {name: value.expand(len(fitted), -1) for name, value in params.items()}
        sites = fitted.belgam.globals.values(fitted.position) | sites
        if site not in sites:
            raise IcebreakerError(f"There is no site {site!r}; the sites are {', '.join(sites)}.")
        return sites[site].unflatten(0, fitted.draws.position.shape[:2]).cpu().numpy().copy()

    def encode(self, table: pd.DataFrame) -> Batch:
        """The table as tensors with a mask, for :meth:`model` and :meth:`guide`."""
        cells = self._fitted.read(table).cells
        return replace(self._fitted.predictor.belgam.encode(cells), table=cells)

    def model(self, batch: Batch) -> None:
        """BELGAM as a Pyro model, with one entry of its ``chains`` plate per kept draw.

        Its sites are ``weights``, ``noise``, ``bends``, ``slopes``, ``z``, ``gaps``, ``location``,
        ``cells`` and ``categories``, and ``values``: the rows in original units, with draws in
        their gaps, for :meth:`decode`.
        """
        programs.model(self._fitted.for_fills, batch)

    def guide(self, batch: Batch) -> None:
        """The Pyro guide: the kept draws of the weights, and draws of ``z`` that are resampled by
        their importance weights, so that ``Predictive`` gives the posterior predictive."""
        programs.guide(self._fitted.for_fills, batch)

    def traces(self, table: pd.DataFrame, num_particles: int = NUM_PARTICLES) -> Traces:
        """Posterior predictive traces of all rows at once, with their importance weights."""
        return self._fitted.for_fills.with_particles(num_particles).traces(self.encode(table))

    def to_arviz(
        self,
        table: pd.DataFrame | None = None,
        *,
        columns: Iterable[Hashable] | None = None,
        weights: bool = False,
    ) -> Any:
        """The chains for ArviZ: an ``InferenceData`` on ArviZ 0.23, a ``DataTree`` on 1.x.

        Args:
            table: The rows whose predictions to export. By default, 12 of the fitted rows.
            columns: The columns to export. By default, the 40 with the most measured cells.
            weights: Also export the decoder's weights. They are not identified, so their R-hat
                says little.
        """
        from pyro_icebreaker.posterior import arviz_data, export  # xarray is slow to import.

        rows = None if table is None else (self._fitted.read(table).cells, table.index)
        return arviz_data.to_arviz(export.gather(self._fitted, rows, columns, weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file: safetensors, with the measured cells of the fit and no code."""
        storage.write(path, self._fitted)


def fitted_of(posterior: Posterior) -> Fitted:
    """A posterior's inside, for this package's own use."""
    return posterior._fitted


def load(
    path: str | os.PathLike[str],
    decoder: Callable[[int, int], Any] | None = None,
    prior: Any = None,
    device: str = "cpu",
    *,
    model: type[Belgam] | None = None,
    guide: type[Guide] | None = None,
    schema: SchemaLike = None,
) -> Posterior:
    """Read a model file. A file carries no code, so pass again what was your own in the fit: a
    decoder, prior, model or guide, or a ``schema`` with likelihoods."""
    declared = declared_columns(schema) if isinstance(schema, Mapping) else {}
    own = {name: column.likelihood for name, column in declared.items() if column.likelihood}
    code = storage.Code(decoder, prior, Parts(model, guide), own)
    return Posterior(storage.read(path, code, device))


def to_bytes(posterior: Posterior, last_draws: bool = False) -> bytes:
    """For a cache: a model file's contents, if so asked with only the last draw of each chain."""
    fitted = fitted_of(posterior)
    if last_draws:
        ends = replace(fitted.predictor, draws=fitted.predictor.draws.only(np.array([-1])))
        fitted = replace(fitted, predictor=ends)
    return storage.dumps(fitted)


def from_bytes(data: bytes, device: str = "cpu") -> Posterior:
    return Posterior(storage.loads(data, "the stored model", storage.Code(), device))
