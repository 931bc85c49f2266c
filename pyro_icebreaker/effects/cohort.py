"""A table seen through a formula: which rows are measured, and what is known of the others."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_icebreaker.config import Config
from pyro_icebreaker.effects.checks import check_columns, check_limits
from pyro_icebreaker.effects.draws import Draws
from pyro_icebreaker.effects.formulas.coding import Coding, Values, stratum_numbers
from pyro_icebreaker.effects.formulas.formula import INTERCEPT, Formula, Variable
from pyro_icebreaker.effects.limits.marks import marked_columns
from pyro_icebreaker.effects.limits.tail import NODES, Tail
from pyro_icebreaker.effects.regressions.cox import Cox
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import shown
from pyro_icebreaker.tables.groups import group_codes
from pyro_icebreaker.tables.rules import Rules
from pyro_icebreaker.tables.schema import Column, Schema

_STRAY = 0.05  # of the incomplete rows: so few gaps in a column do not make it costly
_ROW_DRAWS = 400_000
_ROWS_PER_FEATURE = 20  # with fewer measured rows, a model can learn their values by heart
_FOLDS = 5
_TABLES_FOR_QUANTILES = 10


class Cohort:
    """The rows of a table, for one formula.

    Args:
        not_for_sale: Columns that are cheap however many gaps they have.
        is_sampled: Whether rows were drawn, or will be. Gaps that have nothing to do with the
            draw then do not make a column costly.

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
        used: Boolean [row]: those that enter the regression, once a design has said so.
        weights: [row]: how many rows of the cohort each of them stands for, if it says that.
        table_weights: [row]: the same for all rows. They are 1, unless the table is a sample alone.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        schema: Schema,
        formula: Formula,
        config: Config | None = None,
        seed: int = 0,
        *,
        not_for_sale: Iterable[Hashable] = (),
        is_sampled: bool = False,
    ) -> None:
        check_columns(formula, schema, labels=("group", "ignore"))
        self.table, self.schema, self.formula = table, schema, formula
        self.config, self.seed, self.is_sampled = config, seed, is_sampled
        self.not_for_sale = list(not_for_sale)
        self.used, self.table_weights = np.ones(len(table), dtype=bool), np.ones(len(table))
        self.weights: np.ndarray | None = None
        self.rules = Rules(schema)
        self.known = known = self.rules.read(table)
        self.columns, self.all_limits = marked_columns(known, schema)
        self.values = {
            name: self.columns[name] if name in self.columns else 1.0 * self.group_numbers(name)
            for name in formula.columns
        }
        self.limits = {
            name: self.all_limits[name] for name in self.values if name in self.all_limits
        }
        check_limits(formula, schema, self.all_limits)

        at = [schema.modelled.index(name) for name in formula.columns if name in self.columns]
        gaps = np.isnan(list(self.columns.values())).T
        may_stay_empty = [i for i in at if schema[schema.modelled[i]].otherwise is None]
        self.complete = ~gaps[:, at].any(1)
        self.skipped = (gaps & known.skipped)[:, at].any(1)
        self.undecided = (gaps & ~known.asked)[:, may_stay_empty].any(1) & ~self.skipped
        is_costly = self._find_costly(gaps & ~known.skipped, at)
        self.costly = [schema.modelled[i] for i in at if is_costly[i]]
        self.measured = ~(gaps & is_costly)[:, at].any(1) & ~self.skipped & ~self.undecided
        self.settled = self.measured | self.skipped
        cheap = (schema.modelled[i] for i in np.flatnonzero(~is_costly & ~gaps.all(0)))
        self.cheap = [name for name in cheap if name not in self.labels]

    def __len__(self) -> int:
        return len(self.table)

    def subset(self, rows: np.ndarray) -> Cohort:
        if rows.all():
            return self
        settings = self.schema, self.formula, self.config, self.seed
        return Cohort(
            self.table[rows], *settings, not_for_sale=self.not_for_sale, is_sampled=self.is_sampled
        )

    def using(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Cohort:
        other = self._without("coding", "plausible")
        other.used, other.weights = rows, weights
        return other

    def as_a_sample(self, weights: np.ndarray) -> Cohort:
        other = self.using(self.used, weights * self.used)
        other.table_weights = weights
        return other

    def ignoring(self, helpers: Iterable[Hashable]) -> Cohort:
        other = self._without("plausible", "_draws", "_folds")
        other.cheap = [name for name in self.cheap if name not in set(helpers)]
        return other

    def without_model(self) -> Cohort:
        """A copy to keep: it holds no fit and no draws."""
        return self._without("plausible", "_draws")

    @property
    def applicable(self) -> np.ndarray:
        """Boolean [row]: all but the rows that cheap columns keep out of the regression.

        If it takes a costly cell to tell, the measured rows that are skipped must stay in the
        sample, to stand for the unmeasured ones that would be.
        """
        if self.undecided.sum() > _STRAY * np.sum(~self.settled):
            return np.ones(len(self), dtype=bool)
        return ~self.skipped & ~self.undecided

    @property
    def has_outcome(self) -> np.ndarray:
        """Boolean [row], with the times of a Cox model."""
        entry = self.formula.entry.columns if self.formula.entry else ()
        return ~np.isnan(
            [self.values[name] for name in (*self.formula.outcome_columns, *entry)]
        ).any(0)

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
        """[row], from 0. The rows that lack theirs count as one."""
        coding = Coding(self.formula.without(self.formula.columns), self.schema, self._no_values)
        numbers = stratum_numbers([coding.evaluate(p, self.values) for p in self.formula.strata])
        return np.unique(np.broadcast_to(numbers, len(self)), return_inverse=True)[1]

    @property
    def is_matched(self) -> bool:
        """Whether the strata outnumber the rows of an average one, as matched sets do.

        Such a set is drawn whole, and is the unit of the errors.
        """
        return bool(self.formula.strata) and (self.strata.max() + 1) ** 2 > len(self)

    @cached_property
    def clusters(self) -> tuple[Hashable, np.ndarray] | None:
        """The grouping with the fewest groups, and each row's group [row] as a number."""
        names = [name for name in self.schema.groups if name not in self.formula.strata_columns]
        found = [(name, self.group_numbers(name)) for name in names]
        if self.is_matched:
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

    @cached_property
    def coding(self) -> Coding:
        """The formula's coding, with the levels of the rows that enter the regression."""
        return Coding(self.formula, self.schema, self.values_at(self.used), self.population)

    def population(self, variable: Variable) -> tuple[Values, np.ndarray]:
        """Values of the variable's columns, and weights with which they stand for the cohort."""
        names = variable.expression.columns
        values, weights = {name: self.values[name] for name in names}, self.table_weights
        if set(names) & set(self.costly) and self.weights is not None:
            weights = self.weights
        elif set(names) & set(self.costly):
            drawn = self.draw(_TABLES_FOR_QUANTILES, np.ones(len(self), dtype=bool))
            values = {name: drawn[name].ravel() for name in names}
            weights = np.tile(weights, _TABLES_FOR_QUANTILES)
        kept = (weights > 0) & ~np.isnan(list(values.values())).any(0)
        values, weights = {name: column[kept] for name, column in values.items()}, weights[kept]
        if variable.function == "scale":  # Quantiles and knots need no value beyond a limit.
            values |= {n: self._with_tail(n, values[n], weights) for n in names if n in self.limits}
        return values, weights

    def values_at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[rows] for name, column in self.values.items()}

    def features(self, names: Iterable[Hashable], logged: bool = True) -> np.ndarray:
        """Those columns as standardised numbers, [row, feature]. A gap is the column's mean."""
        found = [np.empty((len(self), 0))]
        for name in names:
            column, values = self.schema[name], self.columns[name]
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

    @property
    def num_draws(self) -> int:
        """Draws per row for a mean or a spread. Their noise adds 1 / num_draws to a variance."""
        return int(np.clip(_ROW_DRAWS // len(self), 30, 100))

    @property
    def warnings(self) -> list[str] | None:
        """Those of the fits behind the draws, or None if there was none."""
        return self._draws.warnings if "_draws" in vars(self) else None

    def draw(
        self,
        count: int,
        rows: np.ndarray,
        hidden: Iterable[Hashable] = (),
        per_draw: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The formula's columns in `rows`, each [draw, row], with BELGAM's draws in their gaps.

        The draws are given the rest of the row, but for the `hidden` columns.
        """
        drawn = self._as_reported(self._draws.sample(self._drawn, count, rows, hidden, per_draw))
        return {
            name: np.where(np.isnan(known), drawn.get(name, np.full((count, 1), np.nan)), known)
            for name, known in self.values_at(rows).items()
        }

    def mended(self, values: Values, is_drawn: Values) -> dict[str, np.ndarray]:
        """`values` [draw, row], with other rows' measured values in place of draws that the
        formula cannot take, such as log(-0.1)."""
        values, rng = (
            {name: np.array(v) for name, v in values.items()},
            np.random.default_rng(self.seed),
        )
        for _ in range(20):
            if not (wrong := ~self.coding.rows(values).finite).any():
                return values
            for name, column in values.items():
                at, known = wrong & is_drawn[name], self.values[name][~np.isnan(self.values[name])]
                column[at] = rng.choice(known, at.sum())
        raise IcebreakerError(
            f"For some rows, no likely value of the gaps gives {shown(self.formula.text)} a value."
        )

    @cached_property
    def plausible(self) -> tuple[Values, np.ndarray]:
        """What every row may hold given its cheap columns alone, and whether it would then be
        in the regression. Both are [draw, row].

        Nothing here may depend on a row's own costly values. So a measured row is treated like
        any other, and its group, whose effect would echo those values, is left out. Draws stay
        within the measured range: one far draw could outweigh the whole cohort's influence.
        """
        draws, folds = self._draws.without_groups(), self._folds
        hidden = [name for name in draws.schema if name not in self.cheap]
        drawn = {name: np.empty((self.num_draws, len(self))) for name in self._drawn}
        for fold in range(folds.max() + 1):
            rows = folds == fold
            fitted = draws.blind_to(rows, hidden) if folds.any() else draws
            for name, some in fitted.sample(self._drawn, self.num_draws, rows, hidden).items():
                drawn[name][:, rows] = some
        values, is_drawn = {}, {}
        for name, known in self.values.items():
            is_drawn[name] = np.isnan(known) | (name in self.costly)
            within = np.clip(drawn.get(name, known), np.nanmin(known), np.nanmax(known))
            within = self._as_reported({name: within})[name]
            cells = np.where(is_drawn[name], within, known)
            values[name] = np.broadcast_to(cells, (self.num_draws, len(self)))
        inside = ~np.isnan(list(values.values())).any(0)
        is_drawn = {name: at | ~inside for name, at in is_drawn.items()}
        return self.mended(values, is_drawn), inside

    @property
    def is_cross_fitted(self) -> bool:
        """Whether each row's draws come from a fit that did not see its costly values."""
        return bool(self._folds.any())

    def _without(self, *cached: str) -> Cohort:
        other = copy.copy(self)
        for name in cached:
            vars(other).pop(name, None)
        return other

    def _find_costly(self, gaps: np.ndarray, in_formula: list[int]) -> np.ndarray:
        """Boolean [column], from `gaps` [row, column]: the columns that the incomplete rows mostly
        lack, and those whose gaps were filled along with the formula's scarcest column."""
        for_sale = ~np.isin(np.array(self.schema.modelled, dtype=object), self.not_for_sale)
        in_formula = [at for at in in_formula if for_sale[at]]
        incomplete = gaps[:, in_formula].any(1) & ~self.skipped
        if not incomplete.any():
            return (gaps.mean(0) > 0.5) & for_sale
        lacking = gaps[incomplete].mean(0)
        scarcest = in_formula[int(lacking[in_formula].argmax())]
        chosen = ~gaps[:, scarcest]
        among_chosen = gaps[chosen].mean(0) if chosen.any() else lacking
        came_with_it = (lacking > _STRAY) & (among_chosen < lacking / 4)
        is_scarce = lacking >= lacking[scarcest] / 2
        if self.is_sampled and chosen.any():
            is_scarce[in_formula] &= (1 - gaps[~chosen].mean(0) <= (1 - among_chosen) / 2)[
                in_formula
            ]
        return (came_with_it | is_scarce) & for_sale

    def _with_tail(self, name: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[node, row]: the column with its limits spread over their intervals."""
        sides, ones = self.limits[name].sides(values), np.ones((len(values), 1))
        tail = Tail(self.schema[name], self.formula, values, sides, ones, weights)
        spread, at = np.tile(values, (NODES, 1)), sides != 0
        spread[:, at] = tail.nodes(values[at], sides[at], ones[at])
        return spread

    def _as_reported(self, drawn: Values) -> dict[str, np.ndarray]:
        limits = self.limits
        return {n: limits[n].as_reported(v) if n in limits else v for n, v in drawn.items()}

    @property
    def _no_values(self) -> Values:
        return {name: np.empty(0) for name in self.values}

    @property
    def labels(self) -> list[str]:
        """The columns that only name strata. A model can learn nothing from them."""
        formula = self.formula
        names = [part.columns[0] for part in formula.strata if part.is_column]
        are_ids = self.is_matched and not np.isnan([self.values[name] for name in names]).any()
        in_terms = formula.term_columns(formula.terms)
        return [n for n in names if n not in self.columns or (are_ids and n not in in_terms)]

    @property
    def _drawn(self) -> list[str]:
        """The formula's columns that BELGAM holds as they are."""
        apart = [*self.labels, *(self._hazard or ())[:1]]
        return [name for name in self.values if name not in apart]

    @cached_property
    def _folds(self) -> np.ndarray:
        """[row]: all 0 if one fit will do."""
        if self.features(self.cheap).shape[1] * _ROWS_PER_FEATURE <= self.measured.sum():
            return np.zeros(len(self), dtype=int)
        units = self.clusters[1] if self.clusters else np.arange(len(self))
        return np.random.default_rng(self.seed).permutation(units.max() + 1)[units] % _FOLDS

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

    @cached_property
    def _draws(self) -> Draws:
        groups = [name for name in self.schema.groups if name not in self.labels or self._ruled]
        kept = {*self.cheap, *self._drawn, *groups, *self._ruled}
        columns = {name: column for name, column in self.schema.items() if name in kept}
        table = self.table[list(columns)]
        if self._hazard is not None:
            name, hazard = self._hazard
            table = table.assign(**{name: hazard})
            columns[name] = Column(name, "real", declared=True)
        return Draws(table, Schema(columns), self.config, self.seed)
