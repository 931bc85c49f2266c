"""Orders as the lab gets them: in random order, and with no word of why a row was chosen."""

import numpy as np
import pandas as pd

from pyro_icebreaker.study.snapshot import Snapshot

_FIELDS = ["row", "column", "plate", "well", "price", "value", "status", "order"]
_PLATE_ROWS = {96: "ABCDEFGH", 384: "ABCDEFGHIJKLMNOP"}  # by the most wells


def lab_sheet(snapshot: Snapshot, sheet: pd.DataFrame) -> pd.DataFrame:
    """`sheet` holds orders as `ask` gave them. Their numbers were dealt to the rows at random, and
    fill the wells in turn, so no plate collects the cases."""
    places = _places(snapshot).reindex(sheet["order"]).set_index(sheet.index)
    lines = sheet.join(places).sort_values(["round", "sequence", "order"], ignore_index=True)
    unused = [] if lines["plate"].notna().any() else ["plate", "well"]
    return lines[_FIELDS].drop(columns=unused)


def _places(snapshot: Snapshot) -> pd.DataFrame:
    """By order number: its round, its plate's place in that round, its plate and its well."""
    orders = snapshot.orders.set_index("id").sort_index()
    sizes = snapshot.prices.batch_size[orders["column_id"].to_numpy(dtype=int)]
    plated, sizes = orders[sizes > 1], sizes[sizes > 1]
    turn = plated.groupby(["round", "column_id"]).cumcount().to_numpy()
    keys = [plated["round"], plated["column_id"], turn // sizes]
    plates = plated.groupby(keys).ngroup().groupby(plated["round"]).rank("dense").astype(int)
    places = {
        "sequence": plates,
        "plate": [f"R{r}P{p}" for r, p in zip(plated["round"], plates, strict=True)],
        "well": list(map(_well, turn % sizes, sizes)),
    }
    return orders[["round"]].join(pd.DataFrame(places, plated.index))


def _well(position: np.integer, size: np.integer) -> str:
    """Down each column of a plate in turn: A1, B1, ..."""
    letters = next((rows for most, rows in _PLATE_ROWS.items() if size <= most), "")
    if not letters:
        return str(position + 1)
    return f"{letters[position % len(letters)]}{position // len(letters) + 1}"
