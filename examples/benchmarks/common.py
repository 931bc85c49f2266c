"""What the benchmark scripts share: arguments, tables, resumable runs and Markdown output."""

import argparse
import json
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

import pyro_icebreaker as ib
from pyro_icebreaker.acquire.strategies.registry import choose_cells
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.files.price_list import build_prices
from pyro_icebreaker.simulate.protocol import Split

TARGETS = {
    "boston": "median_value",
    "concrete": "compressive_strength",
    "energy": "heating_load",
    "wine_red": "quality",
    "heart": "heart_disease",
    "pima": "diabetes",
    "kidney": "diagnosis",
    "penguins": "species",
    "icu_physionet2012": "in_hospital_death",
    "nhanes_diabetes": "diabetes",
    "bfi": None,
}
CLASS_TARGETS = {"heart", "pima", "kidney", "penguins", "icu_physionet2012", "nhanes_diabetes"}


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every script takes; add a script's own, then call ``parse``."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", type=Path, help="folder with the benchmark tables")
    parser.add_argument("--out", type=Path, help="folder that keeps finished runs, to resume")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--quick", action="store_true", help="generated data, a few seconds")
    return parser


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None = None, needs_data: bool = True
) -> argparse.Namespace:
    args = parser.parse_args(argv)
    if needs_data and not args.quick and (args.data is None or not args.data.is_dir()):
        parser.error("give the folder with the benchmark tables, or --quick")
    if args.quick:
        args.data = None
        # Toy runs must never be mistaken for finished real ones.
        args.out = args.out and args.out / "quick"
    return args


def quick_config() -> "ib.Config":
    return ib.Config(num_steps=40, num_chains=2, num_draws=8)


def load_table(data: Path | None, name: str) -> pd.DataFrame:
    """A benchmark table, or a small generated stand-in when there is no data folder."""
    if data is None:
        return generated_table(name)
    for path in (data / f"{name}.csv", data / f"{name}.csv.gz"):
        if path.exists():
            return pd.read_csv(path, keep_default_na=False, na_values=[""])
    raise SystemExit(f"{data} holds neither {name}.csv nor {name}.csv.gz")


def load_prices(data: Path | None, name: str) -> pd.DataFrame:
    """The price list of ``heart`` or ``pima``, or one that fits the generated table."""
    if data is not None:
        return pd.read_csv(data / f"{name}_costs.csv")
    return pd.DataFrame(
        {
            "column": ["level", "amount", "score", "visits", "site"],
            "cost": [1.0, 8.0, 8.0, 2.0, 1.0],
            "group": [None, "blood", "blood", None, None],
            "discounted_cost": [1.0, 3.0, 3.0, 2.0, 1.0],
        }
    )


def whole_row_price(prices: pd.DataFrame | None, columns: Iterable[str]) -> float:
    return build_prices(prices, columns).whole_row


def generated_table(name: str, rows: int = 80) -> pd.DataFrame:
    """Five mixed columns and the named table's target, all driven by one factor."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=rows)
    noisy = factor + 0.5 * rng.normal(size=(5, rows))
    table = pd.DataFrame(
        {
            "level": noisy[0],
            "amount": np.exp(0.5 * noisy[1]),
            "score": 50 - 10 * noisy[2],
            "visits": rng.poisson(np.exp(1.5 + 0.5 * factor)).astype(float),
            "site": np.where(noisy[3] > 0, "north", "south"),
        }
    )
    outcome = (noisy[4] > 0).astype(int) if name in CLASS_TARGETS else noisy[4]
    table[TARGETS.get(name) or "outcome"] = outcome
    return table


def text_levels(table: pd.DataFrame) -> dict[str, ib.Categorical]:
    """A schema that declares only what an owner knows for sure: each text column's levels."""
    return {
        name: ib.Categorical(sorted(column.dropna().unique()))
        for name, column in table.items()
        if not pd.api.types.is_numeric_dtype(column)
    }


def situation(
    split: Split,
    bought: pd.DataFrame,
    money: float,
    rng: np.random.Generator,
    target: str | None = None,
    config: "ib.Config | None" = None,
    goal: "ib.Goal | None" = None,
) -> ib.Situation:
    """What a strategy sees of a pool at equal prices."""
    levels = text_levels(split.pool)
    return ib.Situation(
        table=bought,
        buyable=(split.pool.notna() & bought.isna()).to_numpy(),
        pending=np.zeros(bought.shape, dtype=bool),
        schema=table_schema(bought, levels),
        target=target,
        prices=build_prices(None, bought.columns),
        money=money,
        rng=rng,
        fit=cache(lambda: ib.fit(bought, target, levels, config)),
        goal=goal,
    )


def buy_cells(
    split: Split,
    strategy: str,
    cells: int,
    seed: int,
    target: str | None = None,
    each: int = 50,
    goal: "ib.Goal | None" = None,
) -> pd.DataFrame:
    """The pool after a strategy has bought ``cells``, ``each`` a round: 50, as in the paper."""
    pool, held = split.pool, split.start.notna().to_numpy(copy=True)
    rng = np.random.default_rng([seed, 1])
    for spent in range(0, cells, each):
        now = situation(split, pool.where(held), min(each, cells - spent), rng, target, goal=goal)
        orders = choose_cells(strategy, now)
        rows = pool.index.get_indexer(orders["row"])
        held[rows, pool.columns.get_indexer(orders["column"])] = True
    return pool.where(held)


def run_all(
    function: Callable[..., Any],
    cases: Iterable[Mapping[str, Any]],
    out: Path | None = None,
    jobs: int = 1,
    redo: Callable[[Mapping[str, Any]], bool] = lambda case: False,
    **shared: Any,
) -> pd.DataFrame:
    """Call ``function(**case, **shared)`` for each case that ``out`` does not hold yet.

    A call returns a dict, a list of dicts or a DataFrame of plain values. The result has one line
    for each, with the case's own keys as further columns. Cases for which ``redo`` is true are
    run even if they are stored.
    """
    if jobs != 1 and function.__module__ == "__main__":  # A worker must find its cached helpers.
        function = getattr(import_module(Path(sys.argv[0]).stem), function.__name__)
    cases = list(cases)
    paths = [None if out is None else _result_path(out, case) for case in cases]
    records = {
        index: json.loads(path.read_text())
        for index, path in enumerate(paths)
        if path is not None and path.exists() and not redo(cases[index])
    }
    missing = [index for index in range(len(cases)) if index not in records]
    finished = Parallel(n_jobs=jobs, return_as="generator")(
        delayed(_run_one)(function, cases[index], paths[index], shared) for index in missing
    )
    for count, (index, lines) in enumerate(zip(missing, finished, strict=True), start=1):
        records[index] = lines
        print(f"{count}/{len(missing)} {dict(cases[index])}", file=sys.stderr, flush=True)
    return pd.DataFrame(
        [{**case, **line} for index, case in enumerate(cases) for line in records[index]]
    )


def add_versions(parser: argparse.ArgumentParser) -> None:
    """The argument that ``run_versions`` reads."""
    parser.add_argument("--earlier", type=Path, help="a checkout of this package to compare with")


def run_versions(
    function: Callable[..., Any],
    cases: Sequence[Mapping[str, Any]],
    args: argparse.Namespace,
    part: str = "",
    **shared: Any,
) -> pd.DataFrame:
    """``run_all``, and again under the ``--earlier`` checkout, as the column ``version`` says."""
    out = args.out and args.out / part
    results = {"ours": run_all(function, cases, out, args.jobs, **shared)}
    if args.earlier:
        if not (args.earlier / "pyro_icebreaker").is_dir():
            raise SystemExit(f"{args.earlier} is no checkout of this package.")
        # A new process imports by the path that this one has when it starts.
        with (
            patch.object(sys, "path", [str(args.earlier.resolve()), *sys.path]),
            ProcessPoolExecutor(1) as pool,
        ):
            running = pool.submit(run_all, function, cases, out and out / "earlier", **shared)
            results["earlier"] = running.result()
    return pd.concat(results, names=["version"]).reset_index(0).reset_index(drop=True)


def ratios(results: pd.DataFrame, keys: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    """Ours over the earlier checkout's, for each case that ``keys`` name."""
    both = results.set_index(["version", *keys])[list(measures)]
    return both.loc["ours"] / both.loc["earlier"]


def geometric_mean_se(values: Iterable[float], digits: int = 3) -> str:
    logs = np.log(pd.Series(list(values), dtype=float).dropna())
    mean = np.exp(logs.mean())
    return f"{mean:.{digits}f} ± {mean * logs.sem():.{digits}f}"


def add_filters(
    parser: argparse.ArgumentParser, tables: Sequence[str], methods: Sequence[str]
) -> None:
    """Arguments that narrow a comparison of methods down; ``run_methods`` reads them."""
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    parser.add_argument(
        "--methods",
        nargs="*",
        choices=methods,
        default=list(methods),
        help="which to run; the others are reported as far as --out holds them",
    )
    parser.add_argument("--redo", action="store_true", help="run --methods even where stored")


def run_methods(
    function: Callable[..., Any], cases: Iterable[Mapping[str, Any]], args: argparse.Namespace
) -> pd.DataFrame:
    """``run_all`` for the cases whose ``method`` was asked for, beside the stored others."""

    def asked(case: Mapping[str, Any]) -> bool:
        return case["method"] in args.methods

    cases = [c for c in cases if asked(c) or (args.out and _result_path(args.out, c).exists())]
    if not cases:
        raise SystemExit("These filters leave nothing to run or report.")
    return run_all(
        function, cases, args.out, args.jobs, lambda c: args.redo and asked(c), data=args.data
    )


def _result_path(out: Path, case: Mapping[str, Any]) -> Path:
    name = "-".join(re.sub(r"[^\w.]+", "_", str(value)) for value in case.values())
    return out / f"{name}.json"


def _run_one(
    function: Callable[..., Any], case: Mapping[str, Any], path: Path | None, shared: dict[str, Any]
) -> list[dict[str, Any]]:
    import torch

    # One thread for every method, so that times compare and jobs do not fight over cores.
    torch.set_num_threads(1)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ib.IcebreakerWarning)
        result = function(**case, **shared)
    if isinstance(result, pd.DataFrame):
        result = result.to_dict("records")
    text = json.dumps([result] if isinstance(result, dict) else result, default=_plain)
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(text)
        unfinished.replace(path)
    return json.loads(text)


def _plain(value: Any) -> Any:
    return value.tolist()  # NumPy scalars and arrays


@contextmanager
def timed() -> Iterator[Callable[[], float]]:
    """A function that gives the block's processor seconds, once the block has ended."""
    times = [time.process_time()]
    yield lambda: times[1] - times[0]
    times.append(time.process_time())


def mean_se(values: Iterable[float], digits: int = 3) -> str:
    """``mean ± standard error`` of the values that are not NaN."""
    series = pd.Series(list(values), dtype=float).dropna()
    if len(series) < 2:
        return "" if series.empty else f"{series.mean():.{digits}f}"
    return f"{series.mean():.{digits}f} ± {series.sem():.{digits}f}"


def money_needed(line: pd.Series) -> dict[str, Any]:
    """From a line of a replay's summary, as a share of the baseline's money."""
    interval = "{:.2f} to {:.2f}".format(*line[["money_share_low", "money_share_high"]])
    return {
        "money needed": line["money_share"],
        "90% interval": interval,
        "verdict": line["verdict"],
    }


def markdown(frame: pd.DataFrame, digits: int = 3, index: bool = True) -> str:
    frame = frame.reset_index() if index else frame

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.{digits}f}"
        return str(value)

    lines = [list(frame.columns), ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def show(title: str, frame: pd.DataFrame, digits: int = 3, index: bool = True) -> None:
    print(f"\n### {title}\n\n{markdown(frame, digits, index)}")
