"""Running Pyro programs without touching the caller's state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
from pyro import poutine

# Pyro's handler stack, plate dims and param store belong to the whole process.
_PYRO = threading.RLock()


@contextmanager
def isolated() -> Iterator[None]:
    """One thread at a time, hidden from outer handlers, with a param store of its own."""
    with _PYRO, poutine.block(), pyro.get_param_store().scope():
        yield
