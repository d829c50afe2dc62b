"""Every causal architecture against the oracle: `python -m benchmarks.architectures`.

Each is built tiny and measured plainly, with labels, with damage and with its prediction. Names
after the command limit it to those. It exits 1 if any gives a wrong number or crashes.
"""

import io
import sys
import traceback
from collections import defaultdict
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import logging

from benchmarks.timing import header, row
from replication import ReplicationError
from tests.architectures import TinyStudy, UnbuildableError, save_tiny_model

FAULTS = ("WRONG", "CRASH")


def outcome(kind: str, folder: Path) -> tuple[str, str]:
    try:
        study = TinyStudy.save(folder, save_tiny_model(folder / "model", kind))
        backends = [study.measure("short"), study.measure("whole", measure="labels")]
        try:
            study.measure("damage", measure="damage")
            study.measure("predicted", measure="damage_predicted")
        except ReplicationError as error:
            return "right, but damage or its prediction is refused", str(error).replace(
                str(folder), ""
            )
    except UnbuildableError as error:
        return "not built", str(error)
    except ReplicationError as error:
        return "refused", str(error).replace(str(folder), "")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        fault = "WRONG" if isinstance(error, AssertionError) else "CRASH"
        return fault, f"{error!r} at {Path(place.filename).name}:{place.lineno}"
    if reasons := [backend.reason for backend in backends if backend.reason]:
        return "right, by plain", reasons[0]
    return "right, by replay", f"error {max(backend.error for backend in backends):.0e}"


def main(kinds: list[str]) -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    found = defaultdict(list)
    for kind in kinds or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        with TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
            result, detail = outcome(kind, Path(folder))
        print(f"{kind}: {result}: {detail[:240]}", flush=True)
        found[result].append(kind)
    header("result", "architectures")
    for result, members in found.items():
        row(result, len(members))
    sys.exit(any(fault in found for fault in FAULTS))


if __name__ == "__main__":
    main(sys.argv[1:])
