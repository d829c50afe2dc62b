"""The data folders that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds them inside the package; a checkout holds them beside it.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

CLAIMS = _ROOT / "claims"
FIXTURES = _ROOT / "fixtures"
STUDIES = FIXTURES / "studies"

DEFAULT_STUDY = "gpt2-mini"


def study_names() -> list[str]:
    return sorted(file.stem for file in STUDIES.glob("*.yaml"))
