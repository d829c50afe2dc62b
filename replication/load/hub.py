"""Failures of the libraries that fetch and read weights and datasets, as one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import GatedRepoError

from replication.errors import ReplicationError, cause


@contextmanager
def loading(what: str) -> Iterator[None]:
    try:
        yield
    except ReplicationError:
        raise
    # These libraries raise anything from KeyError to their HTTP client's own errors.
    except Exception as error:
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise ReplicationError(
                f"{what} is gated: accept its licence on huggingface.co, then run `hf auth login`"
            ) from error
        if isinstance(error, OSError) and error.strerror and str(error.filename) in what:
            raise ReplicationError(f"cannot load {what}: {error.strerror}") from error
        raise ReplicationError(f"cannot load {what}: {cause(error)}") from error
