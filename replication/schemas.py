"""Write the JSON Schemas in `fixtures/schemas`: `python -m replication.schemas`."""

import json

from replication import bundled
from replication.judge.claims import Claim
from replication.study.schema import Study

FOLDER = bundled.FIXTURES / "schemas"


def schemas() -> dict[str, str]:
    study = Study.model_json_schema()
    # A file may inherit the required keys, and may give its corpus as a plain path.
    study["anyOf"] = [{"required": ["extends"]}, {"required": study.pop("required")}]
    study["properties"]["corpus"] = {"anyOf": [study["properties"]["corpus"], {"type": "string"}]}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json.dumps(dialect | schema, indent=2) + "\n"
        for name, schema in (("claim", Claim.model_json_schema()), ("study", study))
    }


if __name__ == "__main__":
    for name, text in schemas().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
