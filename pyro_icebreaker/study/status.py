"""Where a study stands, read from the ledger alone: nothing here fits a model."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.study import orders
from pyro_icebreaker.study.advice import Advice, Gain, advise, expected_gain
from pyro_icebreaker.study.audit import AuditSummary, scored_audit_cells, summarise
from pyro_icebreaker.study.snapshot import PAID, Snapshot, amount, counted, money
from pyro_icebreaker.study.store import from_json_each


@dataclass(frozen=True, repr=False)
class Status:
    """Money, cells, accuracy and advice. Printing it gives the same in words."""

    budget: float | None
    spent: float
    pending: float  # money on open orders
    left: float | None
    rows: int
    columns: int  # modelled ones
    target: Any
    rounds: int
    measured: int
    open_orders: int
    failed: int
    unavailable: int  # refused or not applicable
    buyable: int
    audit: AuditSummary
    gain: Gain | None
    value_for_money: float | None  # the last round's expected gain per price, over the best's
    advice: Advice
    warnings: list[str]  # of the last round's fit

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return "\n".join(
            textwrap.fill(text, 88, initial_indent=f"{topic:<10}", subsequent_indent=" " * 10)
            for topic, text in self.sentences()
        )

    def sentences(self) -> list[tuple[str, str]]:
        """The status as (topic, text) pairs."""
        return [
            ("Money", self._money()),
            ("Table", self._cells()),
            ("Audit", self._audit()),
            ("Outlook", self._outlook()),
            ("Advice", f"{self.advice.verdict.capitalize()}. {self.advice.reason}"),
            *(("Warning", warning) for warning in self.warnings),
        ]

    def _money(self) -> str:
        text = f"{amount(self.spent)} spent, {amount(self.pending)} on order"
        if self.budget is None or self.left is None:
            return f"{text}; no budget is set."
        return f"{text}, {amount(self.left)} left of {amount(self.budget)}."

    def _cells(self) -> str:
        size = self.rows * self.columns
        share = f" ({self.measured / size:.1%})" if size else ""
        counts = {"on order": self.open_orders, "failed": self.failed}
        counts["refused or not applicable"] = self.unavailable
        others = "".join(f", {number:,} {what}" for what, number in counts.items() if number)
        target = "" if self.target is None else f" The target is {self.target}."
        return (
            f"{counted(self.rows, 'row')} by {counted(self.columns, 'column')}: "
            f"{counted(self.measured, 'cell')} measured{share}{others}.{target}"
        )

    def _audit(self) -> str:
        audit, parts = self.audit, []
        if audit.coverage_interval is not None:
            parts.append(
                f"On {counted(audit.numbers, 'numeric audit cell')}, each predicted before it was "
                f"seen, the error (RMSE) was {audit.rmse:.2f} standard deviations; the column's "
                f"mean gives {audit.guess_rmse:.2f}. The 90% intervals held {audit.coverage:.0%} "
                "of them (plausibly {:.0%} to {:.0%}).".format(*audit.coverage_interval)
            )
        if audit.levels:
            parts.append(
                f"On {counted(audit.levels, 'text audit cell')}, {audit.accuracy:.0%} were "
                f"predicted correctly; the commonest level gives {audit.guess_accuracy:.0%}."
            )
        return " ".join(parts) or "No audit cell has a result yet."

    def _outlook(self) -> str:
        parts = []
        gain = self.gain
        if gain is not None and gain.high - gain.low > 1:
            parts.append("The audit's trend is too noisy to say what more money would gain.")
        elif gain is not None:
            cost = f", for about {amount(float(f'{gain.cost:.2g}'))}," if gain.cost else ""
            parts.append(
                f"If the audit's trend holds, doubling the measured cells{cost} changes the "
                f"error by {-gain.estimate:+.0%} (90% interval {-gain.high:+.0%} to "
                f"{-gain.low:+.0%})."
            )
        if self.value_for_money is not None:
            parts.append(
                f"By the model's own estimate, the last round's money bought "
                f"{self.value_for_money:.0%} as much information as the best round's."
            )
        return " ".join(parts) or "Too early to say what more money would gain."


def status_of(snapshot: Snapshot, scored: pd.DataFrame | None = None) -> Status:
    scored = scored_audit_cells(snapshot) if scored is None else scored
    measured = int((snapshot.measured & snapshot.in_play).sum())
    paid = snapshot.orders[snapshot.orders["status"].isin(PAID)]
    gain = expected_gain(scored, cost=measured * snapshot.spent / max(1, len(paid)))
    budget = snapshot.settings["budget"]
    warnings = from_json_each(snapshot.rounds["warnings"].dropna().tolist()[-1:])
    return Status(
        budget=budget,
        spent=snapshot.spent,
        pending=money(snapshot.open_orders["price"]),
        left=None if budget is None else snapshot.money_left,
        rows=int(snapshot.active.sum()),
        columns=int(snapshot.modelled.sum()),
        target=snapshot.target,
        rounds=len(snapshot.rounds),
        measured=measured,
        open_orders=len(snapshot.open_orders),
        failed=int((snapshot.cells("failed") & snapshot.buyable).sum()),
        unavailable=int((snapshot.cells("refused", "not_applicable") & snapshot.in_play).sum()),
        buyable=int(snapshot.buyable.sum()),
        audit=summarise(scored),
        gain=gain,
        value_for_money=_value_for_money(snapshot),
        advice=_advice(snapshot, scored, gain),
        warnings=warnings[0] if warnings else [],
    )


def _advice(snapshot: Snapshot, scored: pd.DataFrame, gain: Gain | None) -> Advice:
    is_waiting = len(snapshot.open_orders) > 0
    if not snapshot.buyable.any():
        return Advice("wait" if is_waiting else "stop", "No cell is left to order.")
    if snapshot.rounds.empty:
        return Advice("start", "Nothing has been ordered yet. Several small rounds beat one large.")
    if is_waiting and not snapshot.measured.any():
        return Advice("wait", "The first results are not in yet.")
    if snapshot.settings["audit_share"] == 0 and gain is None:
        advice = Advice("cannot tell", "This study buys no audit cells, so it cannot judge itself.")
    else:
        advice = advise(scored, gain, has_target=snapshot.target is not None)
    prices = snapshot.prices.next_cost(orders.held_cells(snapshot))
    if prices[snapshot.buyable].min() > snapshot.money_left + orders.ROUNDING:
        return Advice(advice.verdict, f"{advice.reason} The budget is used up.")
    return advice


def _value_for_money(snapshot: Snapshot) -> float | None:
    scored = snapshot.orders[snapshot.orders["gain"].notna() & (snapshot.orders["price"] > 0)]
    totals = scored.groupby("round")[["gain", "price"]].sum()
    # Strategies score on scales of their own, so only rounds of the latest one compare.
    strategies = snapshot.rounds["strategy"].reindex(totals.index).to_numpy()
    rates = (totals["gain"] / totals["price"]).to_numpy()[strategies == strategies[-1:]]
    if len(rates) < 2 or rates.max() <= 0:
        return None
    return float(np.maximum(rates[-1], 0) / rates.max())
