"""What makes two runs the same run, and the record of it."""

import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

from replication import bundled
from replication.study.load import WEIGHT_KEYS, Plan

LIBRARIES = ("replication", "torch", "transformer_lens", "sae_lens", "transformers", "numpy")


def settings(plan: Plan) -> dict[str, Any]:
    """The keys that identify a run by their value. Weights and text do so by their content."""
    by_content = {*WEIGHT_KEYS, "corpus", "centred", "bos", "question", "known"}
    return plan.study.model_dump(mode="json", exclude=by_content)


def recorded_study(plan: Plan, **resolved: bool) -> dict[str, Any]:
    """The resolved study, without the place where this package happens to be installed."""
    study = plan.study.model_dump(mode="json") | resolved
    for holder, key in [(study["corpus"], "file"), *((study, key) for key in WEIGHT_KEYS)]:
        if holder[key] and Path(holder[key]).is_relative_to(bundled.FIXTURES):
            holder[key] = Path(holder[key]).relative_to(bundled.FIXTURES.parent).as_posix()
    return study


def command(plan: Plan, device: str | None, out: Path | None) -> str:
    """The command line that repeats or resumes a run."""
    words = ["replication", "run", *filter(None, [plan.argument])]
    for key, value in (*plan.options, ("device", device), ("out", out)):
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif isinstance(value, list):
            flag = "--feature-ids" if key == "features" else f"--{key}"
            words += [flag, ",".join(map(str, value))]
        elif value is not None:
            words += [f"--{key}", str(value)]
    return shlex.join(words)


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
