"""Running Pyro programs without touching the caller's state."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyro
from pyro import poutine
from torch import Tensor

# Pyro's handler stack, plate dims and param store belong to the whole process.
_PYRO = threading.RLock()


@contextmanager
def isolated(store: Any = None) -> Iterator[Any]:
    """One thread at a time, hidden from outer handlers, with a param store of its own. Pass the
    store that this gave, to go on with it."""
    with _PYRO, poutine.block(), pyro.get_param_store().scope(store) as own:
        yield own


@contextmanager
def with_params(params: Mapping[str, Tensor]) -> Iterator[None]:
    """A model's ``pyro.param`` statements find these values, and leave nothing behind."""
    store = pyro.get_param_store()
    with _PYRO, store.scope():
        for name, value in params.items():
            store[name] = value.clone()
            store[name].requires_grad_(False)
        yield
