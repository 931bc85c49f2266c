"""A table seen through a formula: which rows are measured, and which columns are costly."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.checks import check_columns, check_limits
from pyro_icebreaker.effects.formulas.coding import Coding, stratum_numbers
from pyro_icebreaker.effects.formulas.formula import INTERCEPT, Formula
from pyro_icebreaker.effects.limits.marks import marked_columns
from pyro_icebreaker.effects.regressions.cox import Cox
from pyro_icebreaker.tables.groups import group_codes
from pyro_icebreaker.tables.rules import Rules
from pyro_icebreaker.tables.schema import Schema

_LARGEST_SET = 12  # rows, on average
_STRAY = 0.05  # of the incomplete rows: so few gaps in a column do not make it costly


class Measurements:
    """The rows of a table, for one formula.

    Args:
        not_for_sale: Columns that are cheap however many gaps they have.
        is_sampled: Whether rows were drawn, or will be. Gaps that have nothing to do with the
            draw then do not make a column costly.
        bought: Boolean [row, modelled column]: the cells that were not there at the start, if that
            is known.

    Attributes:
        known: All modelled columns, with what follows by the schema's rules.
        values: The formula's columns as numbers, each [row], with their `limits` marked.
        costly: The formula's columns that were measured for some rows only.
        cheap: The columns, in the formula or not, whose gaps do not follow from that choice.
        complete: Boolean [row]: all of the formula's columns are measured, or follow by a rule.
        measured: Boolean [row]: the costly ones are. The others can be imputed.
        skipped: Boolean [row]: one of them is a question that is not asked, and stays empty.
        undecided: Boolean [row]: it is not known yet whether that is so.
        settled: Boolean [row]: measured or skipped.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        schema: Schema,
        formula: Formula,
        not_for_sale: Iterable[Hashable],
        is_sampled: bool,
        bought: np.ndarray | None,
    ) -> None:
        check_columns(formula, schema, labels=("group", "ignore"))
        self.table, self.schema, self.formula = table, schema, formula
        self.not_for_sale, self.is_sampled = list(not_for_sale), is_sampled
        self.rules = Rules(schema)
        self.known = known = self.rules.read(table)
        self.columns, self.all_limits = marked_columns(known, schema)
        self.values = {
            name: self.columns[name] if name in self.columns else self._ids(name)
            for name in formula.columns
        }
        self.limits = {
            name: self.all_limits[name] for name in self.values if name in self.all_limits
        }
        check_limits(formula, schema, self.all_limits)

        at = [schema.modelled.index(name) for name in formula.columns if name in self.columns]
        gaps = np.isnan(list(self.columns.values())).T
        may_stay_empty = [i for i in at if schema[schema.modelled[i]].otherwise is None]
        self.complete = np.all(~gaps[:, at], axis=1)
        self.skipped = (gaps & known.skipped)[:, at].any(1)
        self.undecided = (gaps & ~known.asked)[:, may_stay_empty].any(1) & ~self.skipped
        self.bought = np.zeros_like(gaps) if bought is None else bought
        seems_costly = self._find_costly(gaps & ~known.skipped, at)
        is_costly = seems_costly & self._find_costly(gaps & ~known.skipped, at, self.bought)
        # Such cells of a cheap column depend on the draw, so nothing may be foretold from them.
        self._filled_in = self.bought & seems_costly & ~is_costly
        self.costly = [schema.modelled[i] for i in at if is_costly[i]]
        self.measured = ~(gaps & is_costly)[:, at].any(1) & ~self.skipped & ~self.undecided
        self.settled = self.measured | self.skipped
        cheap = (schema.modelled[i] for i in np.flatnonzero(~is_costly & ~gaps.all(0)))
        self.cheap = [name for name in cheap if name not in self.labels]

    def __len__(self) -> int:
        return len(self.table)

    @property
    def applicable(self) -> np.ndarray:
        """Boolean [row]: all but the rows that cheap columns keep out of the regression.

        If it takes a costly cell to tell, the measured rows that are skipped must stay in the
        sample, to stand for the unmeasured ones that would be.
        """
        if self.undecided.sum() > _STRAY * np.sum(~self.settled):
            return ~self.lacks_stratum
        return ~self.skipped & ~self.undecided & ~self.lacks_stratum

    @property
    def lacks_stratum(self) -> np.ndarray:
        """Boolean [row]: its stratum has no id, which no model could impute."""
        return np.any(
            np.isnan([np.zeros(len(self)), *(self.values[n] for n in self.labels)]), axis=0
        )

    @property
    def has_outcome(self) -> np.ndarray:
        """Boolean [row], with the times of a Cox model."""
        entry = self.formula.entry.columns if self.formula.entry else ()
        names = [*self.formula.outcome_columns, *entry]
        return np.all(~np.isnan([self.values[name] for name in names]), axis=0)

    @property
    def helpers(self) -> list[Hashable]:
        """The cheap columns that the formula leaves out."""
        return [name for name in self.cheap if name not in self.values]

    @property
    def outcome_is_costly(self) -> bool:
        return bool(set(self.costly) & set(self.formula.outcome_columns))

    @property
    def costly_terms(self) -> list[str]:
        """The terms that hold a costly column. If none does, all but the intercept."""
        formula = self.formula
        slopes = [term for term in formula.terms if term != INTERCEPT]
        holding = [term for term in slopes if set(formula.term_columns([term])) & set(self.costly)]
        return holding or slopes or [INTERCEPT]

    @cached_property
    def strata(self) -> np.ndarray:
        """[row], from 0. The rows that lack theirs count as one, the last."""
        return np.unique(self._stratum_numbers, return_inverse=True)[1]

    @property
    def num_strata(self) -> int:
        return int(self.strata.max() + 1 - np.isnan(self._stratum_numbers).any())

    @property
    def has_small_strata(self) -> bool:
        """Whether they outnumber the rows of an average one. They are then the errors' units."""
        rows = int(np.sum(~np.isnan(self._stratum_numbers)))
        return bool(self.formula.strata) and self.num_strata**2 > rows

    @property
    def is_matched(self) -> bool:
        """Whether the strata are sets of a few rows, which are drawn whole."""
        rows = int(np.sum(~np.isnan(self._stratum_numbers)))
        return self.has_small_strata and rows <= _LARGEST_SET * self.num_strata

    @property
    def labels(self) -> list[str]:
        """The columns that only name strata, and are no measurements."""
        formula = self.formula
        names = [part.columns[0] for part in formula.strata if part.is_column]
        ids = set(names) - set(formula.term_columns(formula.terms)) if self.has_small_strata else ()
        return [name for name in names if name not in self.columns or name in ids]

    @cached_property
    def clusters(self) -> tuple[Hashable, np.ndarray] | None:
        """The grouping with the fewest groups, and each row's group [row] as a number."""
        names = [name for name in self.schema.groups if name not in self.formula.strata_columns]
        found = [(name, self.group_numbers(name)) for name in names]
        if self.has_small_strata:
            found.append((" and ".join(self.formula.strata_columns), self.strata))
        return min(found, key=lambda group: group[1].max(), default=None)

    @property
    def has_groups(self) -> bool:
        """Whether rows belong together in another way than by their strata."""
        return self.clusters is not None and self.clusters[1] is not self.strata

    def group_numbers(self, name: Hashable) -> np.ndarray:
        """[row], from 0. A row without an id is a group of its own."""
        codes = group_codes(self.table, self.schema[name])[0]
        codes = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
        return np.unique(codes, return_inverse=True)[1]

    def values_at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[rows] for name, column in self.values.items()}

    def features(self, names: Iterable[Hashable], logged: bool = True) -> np.ndarray:
        """Those columns as standardised numbers, [row, feature]. A gap is the column's mean."""
        found = [np.empty((len(self), 0))]
        for name in names:
            column, values = self.schema[name], self._at_the_start(name)
            if self._hazard is not None and name == self._hazard[0]:
                found.append(self._hazard[1][:, None])
            elif column.kind == "categorical":
                found.append(values[:, None] == np.arange(1, len(column.levels)))
            elif logged and column.kind == "positive" and np.nanmin(values) > 0:
                found.append(np.log(values)[:, None])
            else:
                found.append(values[:, None])
        frame = pd.DataFrame(np.hstack(found))
        frame = frame.loc[:, frame.nunique() > 1]
        return ((frame - frame.mean()) / frame.std()).fillna(0.0).to_numpy()

    def _at_the_start(self, name: Hashable) -> np.ndarray:
        filled_in = self._filled_in[:, self.schema.modelled.index(name)]
        return np.where(filled_in, np.nan, self.columns[name])

    def _ids(self, name: Hashable) -> np.ndarray:
        codes = group_codes(self.table, self.schema[name])[0]
        return np.where(codes < 0, np.nan, codes)

    def _find_costly(
        self, gaps: np.ndarray, in_formula: list[int], bought: np.ndarray | bool = False
    ) -> np.ndarray:
        """Boolean [column], from `gaps` [row, column]: the columns that the incomplete rows mostly
        lack, and those whose gaps were filled along with the formula's scarcest column.

        The other columns are judged without their `bought` cells.
        """
        for_sale = np.array([name not in self.not_for_sale for name in self.schema.modelled])
        in_formula = [at for at in in_formula if for_sale[at]]
        incomplete = gaps[:, in_formula].any(1) & ~self.skipped
        if not incomplete.any():
            return (gaps.mean(0) > 0.5) & for_sale
        lacking = gaps[incomplete].mean(0)
        scarcest = in_formula[int(lacking[in_formula].argmax())]
        chosen = ~gaps[:, scarcest]
        gaps = gaps | (bought & (np.arange(gaps.shape[1]) != scarcest))
        lacking = gaps[incomplete].mean(0)
        among_chosen = gaps[chosen].mean(0) if chosen.any() else lacking
        came_with_it = (lacking > _STRAY) & (among_chosen < lacking / 4)
        is_scarce = lacking >= lacking[scarcest] / 2
        if self.is_sampled and chosen.any():
            is_scarce[in_formula] &= (1 - gaps[~chosen].mean(0) <= (1 - among_chosen) / 2)[
                in_formula
            ]
        return (came_with_it | is_scarce) & for_sale

    @cached_property
    def _stratum_numbers(self) -> np.ndarray:
        bare, nothing = (
            self.formula.without(self.formula.columns),
            self.values_at(np.zeros(len(self), dtype=bool)),
        )
        coding = Coding(bare, self.schema, nothing)
        numbers = stratum_numbers([coding.evaluate(p, self.values) for p in self.formula.strata])
        return np.broadcast_to(numbers, len(self))

    @property
    def _ruled(self) -> list[Hashable]:
        return [self.schema.modelled[at] for at in self.rules.relations.positions]

    @cached_property
    def _hazard(self) -> tuple[str, np.ndarray] | None:
        """A follow-up time's column, and the Nelson-Aalen cumulative hazard that each row met.

        With the event, it says what a Cox model's outcome says of a covariate, and in a
        simpler way than the time itself does.
        """
        time = self.formula.time
        if time is None or not time.is_column or time.columns[0] in self._ruled:
            return None
        if not self.has_outcome.all():
            return None
        bare = self.formula.without(self.formula.columns)
        rows = Coding(bare, self.schema, self.values).rows(self.values)
        return (time.columns[0], Cox.fit(rows).curvatures(rows)) if rows.y.any() else None
