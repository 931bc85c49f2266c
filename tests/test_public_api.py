"""What a release offers must keep working. Add to the frozen list; never take from it."""

import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import typer

import pyro_icebreaker as ib
from pyro_icebreaker.cli.app import app

FROZEN = Path(__file__).with_name("public_api.txt")


def signature(name, function):
    parameters = [
        p.replace(annotation=p.empty, default=stable(p.default))
        for p in inspect.signature(function).parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}"


def stable(default):
    """Functions and sentinels print with their address."""
    return ... if " at 0x" in repr(default) else default


def offered():
    for name in ib.__all__:
        thing = getattr(ib, name)
        is_made_by_us = name in ("Posterior", "Study") or name.startswith("Icebreaker")
        yield name if is_made_by_us else signature(name, thing)
        own = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("pyro_ice")]
        fields = thing.__dataclass_fields__ if dataclasses.is_dataclass(thing) else ()
        for member in sorted({member for cls in own for member in vars(cls)} - set(fields)):
            if not member.startswith(("_", "set_")):
                value = getattr(thing, member)
                yield (
                    signature(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"
                )
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield " ".join(["icebreaker", name, *(o for p in command.params for o in p.opts)])


def test_names_signatures_and_flags_are_frozen():
    assert list(offered()) == FROZEN.read_text().splitlines()


def test_importing_the_package_loads_no_torch():
    code = "import sys, pyro_icebreaker as ib; ib.Config(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
