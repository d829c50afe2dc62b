"""`manifest.json`: what a run measured, on what, and whether it finished."""

from typing import Any

from pydantic import BaseModel

from replication.study.schema import Study

FORMAT_VERSION = 2
# Raise it with any change that moves a number in a table or in the cache. Runs and cache entries of
# an earlier measurement are then never reused. `tests/measure/test_measurement.py` insists on it.
MEASUREMENT = 3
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


class BackendChoice(BaseModel):
    """Which backend ran the model."""

    name: str
    error: float | None = None
    """Under replay, its largest distance from the plain backend, as a share of the norm."""
    reason: str | None = None
    """Under plain, why replay was not used."""


class RunSummary(BaseModel):
    """What a run found besides its table."""

    saes: dict[str, Health]
    """By role: steered and downstream."""
    backend: BackendChoice
    eligible: int
    padded: int
    """Contexts that end in an end-of-text token."""
    panel: int
    alpha: float | None
    """What the coefficient came to, if all features share one."""
    alpha_share: float | None = None
    """The median steering vector's norm, as a share of the final tokens' mean stream norm."""
    dose: float | None = None
    """That of the column `damage`, or of its prediction."""
    median_damage: dict[str, float] = {}
    neuronpedia_id: str | None = None


class MeasuredVariant(BaseModel):
    """One variant of the study that `replication probe` measured."""

    change: dict[str, Any]
    """Keys of a study file."""
    alpha: float | None
    """What the coefficient came to, if all features share one."""


class Manifest(BaseModel):
    """The contents of `manifest.json`, in today's format."""

    format_version: int = FORMAT_VERSION
    measurement: int = MEASUREMENT
    identity: str
    """A hash of every setting, and of the weights and tokens."""
    name: str
    study: dict[str, Any]
    """Not a `Study`: a run must stay readable when the rules for study files change."""
    changed: list[str]
    command: str
    trained_on: str | None = None
    """The model of the SAEs, if the run carried them over to another."""
    hashes: dict[str, str]
    versions: dict[str, str]
    device: str
    seconds: dict[str, float] = {}
    findings: RunSummary | None = None
    """None until the run has finished."""
    files: dict[str, str] = {}
    """The SHA-256 of each file that the run wrote."""
    probes: dict[str, MeasuredVariant] = {}
    """What `replication probe` measured, by the suffix of its columns."""

    @property
    def settings(self) -> dict[str, Any]:
        """The study, with the default of each key that came after the run was made."""
        return Study.model_construct().model_dump(mode="json") | self.study


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest of an earlier format, in today's. The file itself is never rewritten."""
    if manifest.get("format_version") != 1:
        return manifest
    new = manifest | {"format_version": 2, "measurement": 1}
    if isinstance(findings := manifest.get("findings"), dict):
        # Replay was the only backend, and was never compared with the plain one.
        new["findings"] = findings | {"backend": {"name": "replay"}}
    if manifest.get("probes"):
        new["command"] = str(new.get("command")).replace("replication run", "replication probe", 1)
    return new
