"""`manifest.json`: what a run measured, on what, and whether it finished."""

from typing import Any

from pydantic import BaseModel

FORMAT_VERSION = 1
POOR_VARIANCE_EXPLAINED = 0.5


class Health(BaseModel):
    """How well an SAE fits the final tokens of the clean contexts."""

    hook: str
    architecture: str
    features: int
    l0: float
    variance_explained: float

    @property
    def is_poor(self) -> bool:
        return self.variance_explained < POOR_VARIANCE_EXPLAINED


class Findings(BaseModel):
    """What a run found besides its table."""

    saes: dict[str, Health]
    """By role: steered and downstream."""
    zero_push_error: float
    eligible: int
    padded: int
    """Contexts that end in an end-of-text token."""
    panel: int
    alpha: float | None
    """What the coefficient came to, if all features share one."""
    neuronpedia_id: str | None = None


class MeasuredVariant(BaseModel):
    probe: str
    label: str
    change: dict[str, Any]
    alpha: float | None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    identity: str
    """A hash of every setting, and of the weights and tokens."""
    name: str
    study: dict[str, Any]
    """Not a `Study`: a run must stay readable when the rules for study files change."""
    changed: list[str]
    command: str
    hashes: dict[str, str]
    versions: dict[str, str]
    device: str
    seconds: dict[str, float] = {}
    findings: Findings | None = None
    """None until the run has finished."""
    files: dict[str, str] = {}
    """The SHA-256 of each file that the run wrote."""
    probes: dict[str, MeasuredVariant] = {}
    """What `replication probe` measured, by the suffix of its columns."""
