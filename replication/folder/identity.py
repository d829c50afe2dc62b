"""What makes two runs the same run, and the record of it."""

import json
import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

from replication import bundled
from replication.study.load import WEIGHT_KEYS, ResolvedStudy
from replication.study.options import flag, to_command_line

LIBRARIES = ("replication", "torch", "transformer_lens", "sae_lens", "transformers", "numpy")


def settings(plan: ResolvedStudy) -> dict[str, Any]:
    """The keys that identify a run by their value. Weights and text do so by their content."""
    by_content = {*WEIGHT_KEYS, "corpus", "centred", "bos", "question", "known"}
    return plan.study.model_dump(mode="json", exclude=by_content)


def recorded_study(plan: ResolvedStudy, **resolved: bool) -> dict[str, Any]:
    """The resolved study, without the place where this package happens to be installed."""
    study: dict[str, Any] = plan.study.model_dump(mode="json") | resolved
    for holder, key in [(study["corpus"], "file"), *((study, key) for key in WEIGHT_KEYS)]:
        if holder[key] and Path(holder[key]).is_relative_to(bundled.FIXTURES):
            holder[key] = Path(holder[key]).relative_to(bundled.FIXTURES.parent).as_posix()
    return study


def command(plan: ResolvedStudy, device: str | None, out: Path | None) -> str:
    """The command line that repeats or resumes a run."""
    where = {key: value for key, value in (("device", device), ("out", out)) if value}
    options = to_command_line(dict(plan.options))
    if options is None:
        keys = {"study": plan.argument, **dict(plan.options), **where}
        plain = json.loads(json.dumps(keys, default=str))
        return shlex.join(["python", "-c", f"import replication; replication.run(**{plain})"])
    for key, value in where.items():
        options += [flag(key), str(value)]
    return shlex.join(["replication", "run", *filter(None, [plan.argument]), *options])


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
