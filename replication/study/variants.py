"""The variants of a study that the probes measure."""

from typing import Any, Literal

from replication import bundled
from replication.documents import Document, read_yaml, validate

VARIANTS_FILE = bundled.FIXTURES / "probes.yaml"


class Variant(Document):
    probe: Literal["coefficient", "contexts", "robustness", "placebo"]
    label: str
    change: dict[str, Any]
    """Keys of a study file."""


def load_variants() -> dict[str, Variant]:
    return {
        name: validate(Variant, data, f"{VARIANTS_FILE}: {name}")
        for name, data in read_yaml(VARIANTS_FILE).items()
    }
