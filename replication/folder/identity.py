"""What makes two runs the same run, and the record of it."""

import json
import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

from replication import bundled
from replication.study.load import WEIGHT_KEYS, Plan

# The keys that `replication run` has an option for. Python can set any.
FLAGS = {
    *WEIGHT_KEYS,
    *("centred", "corpus", "field", "cut", "contexts", "features", "alpha", "seed", "measure"),
    *("device", "out"),
}
LIBRARIES = ("replication", "torch", "transformer_lens", "sae_lens", "transformers", "numpy")


def settings(plan: Plan) -> dict[str, Any]:
    """The keys that identify a run by their value. Weights and text do so by their content."""
    by_content = {*WEIGHT_KEYS, "corpus", "centred", "bos", "question", "known"}
    return plan.study.model_dump(mode="json", exclude=by_content)


def recorded_study(plan: Plan, **resolved: bool) -> dict[str, Any]:
    """The resolved study, without the place where this package happens to be installed."""
    study: dict[str, Any] = plan.study.model_dump(mode="json") | resolved
    for holder, key in [(study["corpus"], "file"), *((study, key) for key in WEIGHT_KEYS)]:
        if holder[key] and Path(holder[key]).is_relative_to(bundled.FIXTURES):
            holder[key] = Path(holder[key]).relative_to(bundled.FIXTURES.parent).as_posix()
    return study


def command(plan: Plan, device: str | None, out: Path | None) -> str:
    """The command line that repeats or resumes a run."""
    given = {**dict(plan.options), "device": device, "out": out}
    options = {key: value for key, value in given.items() if value is not None}
    if not options.keys() <= FLAGS or isinstance(options.get("corpus"), dict):
        plain = json.loads(json.dumps({"study": plan.argument, **options}, default=str))
        return shlex.join(["python", "-c", f"import replication; replication.run(**{plain})"])
    words = ["replication", "run", *filter(None, [plan.argument])]
    for key, value in options.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif isinstance(value, list):
            flag = "--feature-ids" if key == "features" else f"--{key}"
            words += [flag, ",".join(map(str, value))]
        else:
            words += [f"--{key}", str(value)]
    return shlex.join(words)


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
