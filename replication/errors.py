"""The one exception that reaches users, as a line of text and exit status 2."""

import difflib
from collections.abc import Iterable


class ReplicationError(Exception):
    """Bad input, a failed download or a failed health check. The message is one line."""


def cause(error: BaseException) -> str:
    """A library's error, cut to one line."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that names the nearest known word, or all of them when none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}"
