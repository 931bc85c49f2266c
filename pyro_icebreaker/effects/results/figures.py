"""Numbers and names as results print them."""

from collections.abc import Iterable

import numpy as np


def figure(value: float) -> str:
    """Three digits, or more for a ratio so near 1 that three would hide the effect."""
    if np.isnan(value):
        return ""
    if 1e3 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{4 if 1 <= value < 1.1 else 3}g}".rstrip(".") if value else "0"


def p_value(p: float) -> str:
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def joined(names: Iterable[object], most: int = 8) -> str:
    """Such as "a, b and c"."""
    *first, last = [str(name) for name in names] or ["no other column"]
    if len(first) > most:
        first, last = first[: most - 2], f"{len(first) - most + 3} other columns"
    return f"{', '.join(first)} and {last}" if first else last
