import importlib
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "examples" / "benchmarks"


@pytest.fixture
def benchmark(monkeypatch):
    """Import a benchmark script by name, with its folder on the path as when it is run."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module
