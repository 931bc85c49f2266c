"""Running Pyro programs without touching the caller's state."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.nn import Parameter

# Pyro's handler stack, plate dims and param store belong to the whole process.
_PYRO = threading.RLock()
MODULE_MARK = "$$$"  # Pyro puts it between a module's name and its parameter's.


@contextmanager
def isolated(store: Any = None) -> Iterator[Any]:
    """One thread at a time, hidden from outer handlers, with a param store of its own. Pass the
    store that this gave, to go on with it."""
    with _PYRO, poutine.block(), pyro.get_param_store().scope(store) as own:
        yield own


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For a user's code that draws from torch's global generator, which is put back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def with_params(params: Mapping[str, Tensor]) -> Iterator[None]:
    """A model's ``pyro.param`` statements find these values, and leave nothing behind."""
    store = pyro.get_param_store()
    with _PYRO, store.scope():
        for name, value in params.items():
            store[name] = value.clone()
            store[name].requires_grad_(False)
        with _ModuleParams():
            yield


class _ModuleParams(Messenger):
    """``pyro.module`` leaves a module's weights as they are, which after a load is untrained."""

    def _pyro_post_param(self, message: Any) -> None:
        own = message["args"][1] if len(message["args"]) > 1 else None
        if isinstance(own, Parameter) and MODULE_MARK in message["name"]:
            own.data.copy_(message["value"])
