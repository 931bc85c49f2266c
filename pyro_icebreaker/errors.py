"""The one error and the one warning that the package raises on purpose."""

import warnings


class IcebreakerError(ValueError):
    """A problem that the user can mend. The message names the file, row and column."""


class IcebreakerWarning(UserWarning):
    """Something the user should know, although the work went on."""


def notice(message: str) -> None:
    """Tell the user something; the command line prints it to stderr as one line."""
    warnings.warn(message, IcebreakerWarning, stacklevel=3)
