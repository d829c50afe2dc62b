"""Rules that hold for every command of the command line."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typer.core import TyperGroup, TyperOption

from replication.errors import ReplicationError

CLOSED_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.


@contextmanager
def exiting_on_closed_pipe() -> Iterator[None]:
    """Typer's own status for a closed pipe is 1, which tells a script that a claim failed."""
    try:
        try:
            yield
        finally:
            print(end="", flush=True)
    except BrokenPipeError:
        # Python flushes both streams again as it exits.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(CLOSED_PIPE)


class CommandGroup(TyperGroup):
    """Refuses a repeated option that takes one value, and exits quietly on a closed pipe."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with exiting_on_closed_pipe():  # `--help` is printed here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with exiting_on_closed_pipe():
            return super().invoke(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, words = super().resolve_command(ctx, args)
        if command is not None:
            context = command.context_class(command, parent=ctx, info_name=name)
            _, _, given = command.make_parser(context).parse_args(list(words))
            for option, count in Counter(given).items():
                if count > 1 and isinstance(option, TyperOption) and not option.multiple:
                    flags = " or ".join([*option.opts, *option.secondary_opts])
                    raise ReplicationError(f"{flags} is given {count} times; give it once")
        return name, command, words
