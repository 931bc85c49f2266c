"""A paper's Table 1, and the flow of its rows."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.design import Design
from pyro_icebreaker.effects.limits.marks import Limits, marked_columns
from pyro_icebreaker.effects.moments import mean_and_sd, quantiles
from pyro_icebreaker.effects.results.figures import figure
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, plain
from pyro_icebreaker.tables.rules import Rules
from pyro_icebreaker.tables.schema import Schema

COHORT, SAMPLE, MEASURED = "cohort", "weighted sample", "measured rows"
_MOST_GROUPS = 20


@dataclass(frozen=True)
class Description:
    """Columns [row] to describe.

    Attributes:
        weights: [row], for the cohort or the sample or both.
        sampled_only: The columns that the cohort's own cells would misrepresent.
    """

    schema: Schema
    columns: Mapping[Any, np.ndarray]
    limits: Mapping[Any, Limits]
    weights: Mapping[str, np.ndarray]
    sampled_only: tuple[Hashable, ...] = ()

    @classmethod
    def of_table(cls, table: pd.DataFrame, schema: Schema) -> "Description":
        columns, limits = marked_columns(Rules(schema).read(table), schema)
        return cls(schema, columns, limits, {COHORT: np.ones(len(table))})

    @classmethod
    def of_design(cls, design: Design) -> "Description":
        """With the weights before raking, which would hide a poor balance."""
        cohort = design.cohort
        columns = {n: v for n, v in cohort.columns.items() if n not in cohort.labels}
        parts = cohort.schema, columns, cohort.all_limits
        if design.is_sample_alone:
            return cls(*parts, {SAMPLE: cohort.table_weights})
        costly = tuple(name for name in columns if name not in (*cohort.cheap, *design.records))
        whole = {COHORT: cohort.table_weights}
        if cohort.weights is not None and (design.chances is not None or design.waves is not None):
            return cls(*parts, whole | {SAMPLE: cohort.weights}, costly)
        if cohort.settled.all():
            return cls(*parts, whole)
        return cls(*parts, whole | {MEASURED: 1.0 * cohort.measured}, tuple(cohort.costly))

    def table(self, by: Any, columns: Iterable[Any] | None, numbers: bool) -> pd.DataFrame:
        known = Names(self.columns, "column")
        by = None if by is None else known.find(by, "by: ")
        if columns is None:
            columns = [name for name, values in self.columns.items() if not np.isnan(values).all()]
        names = [known.find(name) for name in ([columns] if isinstance(columns, str) else columns)]
        names = [name for name in names if name != by and self.schema[name].kind != "date"]
        found = {}
        for group, rows in self._groups(by).items():
            for source, weights in self.weights.items():
                hidden = self.sampled_only if source == COHORT else ()
                if group == "all" or by not in hidden:
                    shown = [name for name in names if name not in hidden]
                    found[group, source] = dict(self._lines(shown, weights * rows, numbers))
        order = [line for line, _ in self._lines(names, [*self.weights.values()][-1], numbers)]
        frame = pd.DataFrame(
            {key: [lines.get(line) for line in order] for key, lines in found.items()}
        )
        frame.index = pd.MultiIndex.from_tuples(order, names=["column", "statistic"])
        if numbers:
            return frame.astype(float)
        gaps = (
            frame.xs("missing", level=1, drop_level=False)
            if "missing" in frame.index.levels[1]
            else frame[:0]
        )
        return frame.drop(gaps.index[gaps.isin(["0", None, np.nan]).all(axis="columns")]).fillna("")

    def _groups(self, by: Any) -> dict[str, np.ndarray]:
        groups = {"all": np.ones(len([*self.weights.values()][0]), dtype=bool)}
        if by is None:
            return groups
        if len(labels := self._labels(by)) > _MOST_GROUPS:
            raise IcebreakerError(
                f"by: {by} has {len(labels):,} values, and Table 1 takes {_MOST_GROUPS} groups."
            )
        return groups | {f"{by} = {label}": self.columns[by] == n for n, label in labels.items()}

    def _labels(self, name: Any) -> dict[float, Any]:
        column, values = self.schema[name], self.columns[name]
        found = np.unique(values[~np.isnan(values)])
        is_text = column.has_levels and not column.is_numeric
        return {
            number: column.levels[int(number)] if is_text else plain(number) for number in found
        }

    def _lines(
        self, names: list[Any], weights: np.ndarray, numbers: bool
    ) -> Iterator[tuple[tuple[Any, str], Any]]:
        """Counts are of the rows themselves, and all else is weighted."""
        count = int(np.sum(weights > 0))
        yield ("rows", "n"), count if numbers else f"{count:,}"
        for name in names:
            known = (weights > 0) & ~np.isnan(self.columns[name])
            summary = self._of_levels if self.schema[name].has_levels else self._of_numbers
            if known.any():
                for statistic, cell in summary(
                    name, self.columns[name][known], weights[known], numbers
                ):
                    yield (name, statistic), cell
            missing = count - int(known.sum())
            yield (name, "missing"), missing if numbers else f"{missing:,}"

    def _of_levels(
        self, name: Any, values: np.ndarray, weights: np.ndarray, numbers: bool
    ) -> Iterator[tuple[str, Any]]:
        for number, label in self._labels(name).items():
            yield _share(str(label), values == number, weights, numbers)

    def _of_numbers(
        self, name: Any, values: np.ndarray, weights: np.ndarray, numbers: bool
    ) -> Iterator[tuple[str, Any]]:
        """A column with limits has no mean, and a quantile beyond a limit has no number."""
        limits, (mean, sd) = self.limits.get(name), mean_and_sd(values, weights)
        ordered = limits.ordered(values, weights) if limits else weights
        middle = quantiles(values[ordered > 0], ordered[ordered > 0], [0.5, 0.25, 0.75])
        sides = limits.sides(middle) if limits else np.zeros(3)
        if numbers:
            yield from zip(("mean", "sd"), (np.nan,) * 2 if limits else (mean, sd), strict=True)
            yield from zip(("median", "q1", "q3"), np.where(sides, np.nan, middle), strict=True)
        elif limits or self._is_skewed(name):
            texts = [
                limits.text(x) if limits and s else figure(x)
                for x, s in zip(middle, sides, strict=True)
            ]
            yield "median [quartiles]", "{} [{}, {}]".format(*texts)
        else:
            yield "mean (SD)", f"{figure(mean)} ({figure(sd)})"
        if limits:
            yield _share("beyond a limit", limits.sides(values) != 0, weights, numbers)

    def _is_skewed(self, name: Any) -> bool:
        return bool(abs(pd.Series(self.columns[name]).skew()) > 1)


def _share(label: str, rows: np.ndarray, weights: np.ndarray, numbers: bool) -> tuple[str, Any]:
    share = np.average(rows, weights=weights)
    return (
        (f"share of {label}", share)
        if numbers
        else (f"{label}, n (%)", f"{rows.sum():,} ({share:.1%})")
    )


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """Table 1 with one line of headings, for a file or a page.

    A spreadsheet would take a cell that starts with a hyphen for a formula, so it gets a minus.
    """
    headings = [f"{group}: {source}" for group, source in table.columns.tolist()]
    cells = table.replace(r"(?<!e)-(?=\d)", "\N{MINUS SIGN}", regex=True)
    return cells.set_axis(headings, axis="columns").reset_index()


def flow(design: Design) -> pd.DataFrame:
    """The counts from the table to the regression. Lines in lower case are parts of a step."""
    cohort, waves = design.cohort, design.waves
    used, total = cohort.used, len(cohort) + sum(count for _, count in design.left_out)
    lines: list[tuple[str, Any]] = [("At the start", total)]
    lines += [(f"left out: {reason}", count) for reason, count in design.left_out]
    lines += [("In the sample" if design.is_sample_alone else "In the cohort", len(cohort))]
    if waves is not None:
        drawn = waves.drawn.any(0)
        lines += [
            ("not drawn", np.sum(~drawn)),
            ("Drawn at random", drawn.sum()),
            ("no result", np.sum(drawn & ~cohort.settled)),
            ("a question is not asked", np.sum(drawn & cohort.skipped)),
            ("Measured outside the draws, and used", np.sum(~drawn & used)),
        ]
    else:
        lines += [("not used: incomplete", np.sum(~used))]
    lines += [("In the regression", used.sum())]
    for name, values in cohort.values_at(used).items():
        lines += [(f"{name} imputed", np.isnan(values).sum())]
        if name in cohort.limits:
            lines += [
                (f"{name} beyond a limit", np.count_nonzero(cohort.limits[name].sides(values)))
            ]
    if (event := cohort.coding.event) is not None:
        lines += [(f"with {event}", np.nansum(cohort.coding.outcome(cohort.values_at(used))))]
    kept = [(step, int(count)) for step, count in lines if count or step.startswith("with ")]
    return pd.DataFrame(kept, columns=["step", "rows"])
