"""How the time of `status` and `tell` grows from a study of 10,000 results to one of 100,000.

Every result answers an order, as in a real study, and 5% are audit cells. `tell` is timed on a
file of 100 results and on one a tenth the size of the study. Times are CPU seconds of the call,
without starting Python; a fresh process then checks that neither command even loads torch.
"""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import common
import numpy as np
import pandas as pd

from pyro_icebreaker import IcebreakerWarning, Study

COLUMNS = 20
ROUNDS = 5
PROBE = """
import sys
from pyro_icebreaker.cli import main
failed = main(["tell", *sys.argv[1:]]) or main(["status", sys.argv[1]])
sys.exit(failed or "torch" in sys.modules)
"""


def build(path: Path, results: int, seed: int) -> tuple[Study, pd.DataFrame]:
    """A study with that many results, and the answers to the orders that it has open."""
    rng = np.random.default_rng(seed)
    rows = 2 * results // COLUMNS
    truth = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, COLUMNS))
    truth = (truth + rng.normal(size=truth.shape)).round(3)
    empty = pd.DataFrame(np.nan, range(rows), [f"x{i}" for i in range(COLUMNS)])
    study = Study.create(path, empty, config=common.quick_config(), strategy="rows", seed=seed)

    def answers(spend: int) -> pd.DataFrame:
        orders = study.ask(spend)
        return orders.assign(
            value=truth[orders["row"], empty.columns.get_indexer(orders["column"])]
        )

    for _ in range(ROUNDS):
        study.tell(answers(results // ROUNDS))
    return study, answers(results // 10)


def measure(folder: Path, results: int, repeats: int, seed: int) -> dict[str, float]:
    study, answers = build(folder / f"{results}.study", results, seed)
    few, many, copy = folder / "few.csv", folder / "many.csv", folder / "copy.study"
    answers.head(100).to_csv(few, index=False)
    answers.to_csv(many, index=False)
    calls: dict[str, Callable[[Study], object]] = {
        "status": Study.status,
        "tell, 100 results": lambda study: study.tell(few),
        "tell, a tenth more": lambda study: study.tell(many),
    }
    times = {"results": float(study.status().measured)}
    for name, call in calls.items():
        seconds = []
        for _ in range(repeats):
            fresh = Study.open(shutil.copy(study.path, copy))
            began = time.process_time()
            call(fresh)
            seconds.append(time.process_time() - began)
        times[name] = float(np.median(seconds))
    probe = subprocess.run([sys.executable, "-c", PROBE, study.path, few], capture_output=True)
    if probe.returncode:
        raise SystemExit(f"status or tell failed, or loaded torch: {probe.stderr.decode()}")
    return times


def main(argv: Sequence[str] | None = None) -> pd.DataFrame:
    parser = common.make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    args = common.parse(parser, argv, needs_data=False)
    sizes, repeats = ((200, 400), 1) if args.quick else ((10_000, 100_000), 5)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", IcebreakerWarning)
        small, large = (measure(Path(folder), size, repeats, args.seed) for size in sizes)
    times = pd.DataFrame({"small": small, "large": large}).rename_axis("")
    times["ratio"] = times["large"] / times["small"]
    common.show(f"CPU seconds, the median of {repeats}", times)
    return times


if __name__ == "__main__":
    main()
