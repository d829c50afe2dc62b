"""Wall time and peak memory of whole processes, and tables of them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Linux reports a child's peak as at least its parent's size at the fork, so a small process forks.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float


def cost_of(*words: object, passing: Sequence[int] = (0,), **environment: str) -> Cost:
    """Run `python WORDS`."""
    command = [sys.executable, *map(str, words)]
    start = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *command],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    status, peak = map(int, ended.stdout.split())
    if status not in passing:
        sys.exit(f"{' '.join(command)} ended with {status}:\n{ended.stderr}")
    return Cost(seconds, peak * RSS_BYTES / 1e9)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
