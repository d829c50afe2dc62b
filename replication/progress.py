"""Progress of long stages, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import track as progress_bar

Item = TypeVar("Item")

SECONDS_BETWEEN_LOG_LINES = 10


def say(message: str) -> None:
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # One write, for threads' sake.


def track(items: Sequence[Item], stage: str) -> Iterator[Item]:
    """Yield the items, with a bar on a terminal and an occasional line in a log."""
    if sys.stderr.isatty():
        yield from progress_bar(items, stage, console=Console(stderr=True), transient=True)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
            say(f"{stage}: {done / len(items):.0%}")
            last_line = time.monotonic()
        yield item


class Stopwatch:
    """Seconds per stage, summed over every visit."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def rounded(self) -> dict[str, float]:
        return {stage: round(seconds, 2) for stage, seconds in self.seconds.items()}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start
