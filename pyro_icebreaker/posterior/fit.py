"""From a table to a posterior."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import pandas as pd
import torch

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.infer.loop import KernelFactory
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.posterior import sizing
from pyro_icebreaker.posterior.fitted import Fitted, Rows
from pyro_icebreaker.posterior.fitting import Parts, Prepared, prepare, sample, warmed
from pyro_icebreaker.posterior.posterior import Posterior, fitted_of
from pyro_icebreaker.tables.groups import group_codes
from pyro_icebreaker.tables.rules import Rules
from pyro_icebreaker.tables.schema import SchemaLike


def fit(
    table: pd.DataFrame,
    target: Hashable | Sequence[Hashable] | None = None,
    schema: SchemaLike = None,
    config: Config | None = None,
    seed: int = 0,
    *,
    model: type[Belgam] | None = None,
    guide: type[Guide] | None = None,
    kernel: KernelFactory | None = None,
    start: Posterior | None = None,
) -> Posterior:
    """Sample BELGAM's posterior given the measured cells of a table.

    Args:
        table: Rows by columns, with NaN where nothing was measured. It may be wholly empty.
        target: The column to predict, or a list of several, if there is any.
        schema: Types of some or all columns; the others are inferred from the measured cells.
            A type can be a :class:`Likelihood` of your own.
        config: Settings. The default sizes itself from the data.
        seed: The same seed gives the same posterior.
        model: A subclass of :class:`Belgam`.
        guide: A subclass of :class:`Guide`.
        kernel: A subclass of :class:`SGHMC`, or a function that makes one, such as
            ``functools.partial(ib.SGHMC, step_size=0.2)``.
        start: A fit to nearly the same cells, whose chains go on, for ``config.warm_start`` of
            the steps if that is set. If its model or its size is not alike, they start afresh.
    """
    planned = plan_fit(table, target, schema, config, seed, start, Parts(model, guide))
    (posterior,) = fit_together([planned], kernel)
    if posterior.warnings:
        notice(" ".join(posterior.warnings))
    return posterior


@dataclass(frozen=True)
class PlannedFit:
    """A table that is checked and has its model. ``fitted`` takes the draws, and the warnings."""

    prepared: Prepared
    fitted: Callable[..., Fitted]


def fit_together(
    fits: Sequence[PlannedFit], kernel: KernelFactory | None = None
) -> list[Posterior]:
    """Tables that are alike share one batch of chains."""
    sampled = sample([each.prepared for each in fits], kernel)
    return [
        Posterior(each.fitted(predictor=predictor, warnings=warnings))
        for each, (predictor, warnings) in zip(fits, sampled, strict=True)
    ]


def plan_fit(
    table: pd.DataFrame,
    target: Hashable | Sequence[Hashable] | None,
    schema: SchemaLike,
    config: Config | None,
    seed: int,
    start: Posterior | None = None,
    parts: Parts | None = None,
) -> PlannedFit:
    config, parts = Config() if config is None else config, parts or Parts()
    _check_settings(config, seed, start)
    targets = tuple(dict.fromkeys(target)) if isinstance(target, list) else (target,)
    targets = () if target is None else targets
    schema = table_schema(table, schema, target=list(targets) or None)
    names = schema.modelled
    if not names:
        raise IcebreakerError("The table has no column to model: all of them are ignored.")
    for name in targets:
        if name not in names:
            raise IcebreakerError(f"Column {name!r} is not among the modelled columns.")
    groups = {name: group_codes(table, schema[name])[1] for name in schema.groups}
    groups = {name: ids for name, ids in groups.items() if ids}
    cells = Rows.read(table, Rules(schema), groups).cells
    cells, row_ids = cells[cells.started], table.index[cells.started]

    positions = tuple(map(names.index, targets))
    prepared = prepare(cells, schema, positions, groups, config, int(seed), parts)
    if start is not None and fitted_of(start).groups == groups:
        prepared = warmed(prepared, fitted_of(start))
    draws, particles = sizing.sizes_for_fills(config, cells.measured)
    known = {
        "training": cells,
        "row_ids": row_ids,
        "fill_draws": draws,
        "fill_particles": particles,
    }
    return PlannedFit(prepared, partial(Fitted, schema, targets, groups, **known))


def _check_settings(config: Config, seed: int, start: Posterior | None) -> None:
    if start is not None and not isinstance(start, Posterior):
        raise IcebreakerError(f"start must be an ib.Posterior, not {type(start).__name__}.")
    if not isinstance(config, Config):
        raise IcebreakerError(f"config must be an ib.Config, not {type(config).__name__}.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise IcebreakerError(f"The seed must be a whole number from 0, not {seed!r}.")
    try:
        torch.zeros(1, device=config.device)
    except (RuntimeError, AssertionError) as error:
        raise IcebreakerError(f"The device {config.device!r} cannot be used: {error}") from None
