"""The failures that a user can act on, each with its exit status."""

import difflib
from collections.abc import Iterable


class AdsparkError(Exception):
    """Shown as one message, with no stack trace."""

    exit_status = 1


class InputError(AdsparkError, ValueError):
    """The input, config or arguments are wrong. The message names the cause and the cure."""

    exit_status = 2


class QualityError(AdsparkError):
    """A quality check said no. Running again on the same data gives the same answer."""

    exit_status = 3


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to a wrong one."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names[:40])}{', …' if len(names) > 40 else ''}."
