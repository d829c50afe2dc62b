"""The one exception that reaches users, as a line of text and exit status 2."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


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


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Turn a failure of the libraries that fetch and read weights and datasets into one line."""
    try:
        yield
    except ReplicationError:
        raise
    # These libraries raise anything from KeyError to their HTTP client's own errors.
    except Exception as error:
        from huggingface_hub.errors import GatedRepoError

        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise ReplicationError(
                f"{what} is gated: accept its licence on huggingface.co, then run `hf auth login`"
            ) from error
        if isinstance(error, OSError) and error.strerror and str(error.filename) in what:
            raise ReplicationError(f"cannot load {what}: {error.strerror}") from error
        raise ReplicationError(f"cannot load {what}: {cause(error)}") from error
