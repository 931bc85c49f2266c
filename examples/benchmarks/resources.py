"""Peak memory, measured in a process of its own so that earlier work does not count."""

import re
import resource
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def peak_gib() -> float:
    """The most memory that this process has held."""
    status = Path("/proc/self/status")
    # On Linux getrusage starts from the parent's peak, and this does not.
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(found[1]) / 2**20
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, initializer=_hide_notices, env=ONE_THREAD) as executor:
        return executor.submit(function, *arguments).result()


def _hide_notices() -> None:
    from pyro_icebreaker import IcebreakerWarning

    warnings.simplefilter("ignore", IcebreakerWarning)
