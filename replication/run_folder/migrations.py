"""Manifests of earlier formats, read as today's. The file itself is never rewritten."""

from collections.abc import Callable
from typing import Any


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    new = old | {"format_version": 2, "measurement": 1}
    if isinstance(findings := old.get("findings"), dict):
        # Replay was the only backend, and was never compared with the plain one.
        new["findings"] = findings | {"backend": {"name": "replay"}}
    if old.get("probes"):
        new["command"] = str(old.get("command")).replace("replication run", "replication probe", 1)
    return new


MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_format_1}


def migrated(manifest: Any) -> Any:
    """The manifest in the latest format that the migrations reach."""
    for version, migrate in MIGRATIONS.items():
        if isinstance(manifest, dict) and manifest.get("format_version") == version:
            manifest = migrate(manifest)
    return manifest
