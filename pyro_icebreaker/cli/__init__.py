"""The ``icebreaker`` command. Commands import what they need when run, so help loads no torch."""

from collections.abc import Sequence

from pyro_icebreaker.cli.app import app
from pyro_icebreaker.cli.common import say, warnings_as_lines
from pyro_icebreaker.errors import IcebreakerError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0, or 2 after a user's mistake."""
    try:
        with warnings_as_lines():
            app(args=None if argv is None else [str(word) for word in argv], prog_name="icebreaker")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except IcebreakerError as error:
        say(f"Error: {error}")
        return 2
    except OSError as error:
        named = error.filename is not None and error.strerror
        say(f"Error: {error.filename}: {error.strerror}" if named else f"Error: {error}")
        return 2
    return 0
