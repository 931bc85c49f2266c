"""Plain arrays as ArviZ data, for ArviZ 0.23 and 1.x. Nothing here needs torch."""

import json
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from pyro_icebreaker._version import __version__

SAMPLE = ("chain", "draw")


@dataclass(frozen=True)
class Replicated:
    """One column's ``observed[row]`` beside the model's ``replicates[chain, draw, row]``.

    Text is given as positions in ``levels``.
    """

    column: Hashable
    rows: Sequence[Hashable]
    observed: np.ndarray
    replicates: np.ndarray
    levels: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Export:
    """What a posterior hands to ArviZ. Every array starts with ``[chain, draw]``, except
    ``divergences[chain]``."""

    rows: Sequence[Hashable]
    columns: Sequence[Hashable]
    prediction: np.ndarray  # [..., row, column]
    noise_scale: np.ndarray | None  # [..., column]
    weights: np.ndarray | None  # [..., weight]
    bound: np.ndarray
    kinetic_temperature: np.ndarray
    divergences: np.ndarray
    training_rows: Sequence[Hashable]
    log_likelihood: np.ndarray | None  # [..., training row]
    replicated: Sequence[Replicated]
    why_no_loo: str | None = None


def to_arviz(export: Export) -> Any:
    """An ``InferenceData`` on ArviZ 0.23, and the ``DataTree`` that replaced it on 1.x."""
    import arviz  # Slow to import, and it loads pyplot.

    sample = {dim: np.arange(size) for dim, size in zip(SAMPLE, export.bound.shape, strict=True)}
    quantities = {
        "prediction": ((*SAMPLE, "row", "column"), export.prediction),
        "noise_scale": ((*SAMPLE, "column"), export.noise_scale),
        "bound": (SAMPLE, export.bound),
        "weights": ((*SAMPLE, "weight"), export.weights),
    }
    statistics = {
        "kinetic_temperature": (SAMPLE, export.kinetic_temperature),
        "divergences": (("chain",), export.divergences),
    }
    observed, replicates = _checked_columns(export.replicated)
    groups: dict[str, Any] = {
        "posterior": xr.Dataset(
            {name: value for name, value in quantities.items() if value[1] is not None},
            sample | {"row": _labels(export.rows), "column": _labels(export.columns)},
        ),
        "sample_stats": xr.Dataset(statistics, sample),
        "observed_data": observed,
        "posterior_predictive": replicates.assign_coords(sample),
    }
    if export.log_likelihood is None:
        groups["posterior"].attrs["no_log_likelihood"] = (
            f"loo would be invalid: {export.why_no_loo}"
        )
    else:
        groups["log_likelihood"] = _log_likelihood(export, groups["posterior_predictive"])
    origin = {"inference_library": "pyro_icebreaker", "inference_library_version": __version__}
    groups = {name: group.assign_attrs(origin) for name, group in groups.items()}
    # Both versions have the name InferenceData, so only the number tells them apart.
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def _log_likelihood(export: Export, replicates: xr.Dataset) -> xr.Dataset:
    """``loo`` wants a single variable. ``loo_pit`` looks up each checked column's name, and finds
    a coordinate that holds the likelihoods of that column's rows."""
    assert export.log_likelihood is not None
    places = {row: at for at, row in enumerate(export.training_rows)}
    by_column = {
        name: (array.dims, export.log_likelihood[..., [places[row] for row in column.rows]])
        for (name, array), column in zip(replicates.items(), export.replicated, strict=True)
    }
    coords = {**replicates.coords, **by_column, "row": _labels(export.training_rows)}
    return xr.Dataset({"cells": ((*SAMPLE, "row"), export.log_likelihood)}, coords)


def _checked_columns(columns: Sequence[Replicated]) -> tuple[xr.Dataset, xr.Dataset]:
    """A variable for each column, over its own measured rows: ArviZ's plots take no gaps."""
    observed, replicates, coords = {}, {}, {}
    taken = {*SAMPLE, "sample", "cells", "row"}
    for column in columns:
        # netCDF reads a slash as a group, and a lone dot as the current one.
        name = _unused(re.sub(r"[/\x00-\x1f]|^\.?$", "_", str(column.column)), taken)
        dim = _unused(f"{name}_row", taken)
        attrs = {"levels": json.dumps(column.levels)} if column.levels else {}
        coords[dim] = _labels(column.rows)
        observed[name] = ((dim,), column.observed, attrs)
        replicates[name] = ((*SAMPLE, dim), column.replicates, attrs)
    return xr.Dataset(observed, coords), xr.Dataset(replicates, coords)


def _labels(names: Iterable[Hashable]) -> np.ndarray:
    """Distinct coordinates of one type that netCDF can hold: whole numbers, or else text."""
    names = list(names)
    if all(isinstance(name, Integral) and abs(int(name)) < 2**63 for name in names):
        return np.array(names, dtype=np.int64)
    taken: set[str] = set()
    return np.array([_unused(str(name), taken) for name in names])


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
