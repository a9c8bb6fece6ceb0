"""The JSON Schema of agent.yaml, for editors."""

import json

from apkg_tools.manifest.keys import MANIFEST


def manifest_schema() -> str:
    keys = MANIFEST.schema()
    keys["properties"]["exports"]["items"]["anyOf"] = [
        {"required": ["handler"]},
        {"required": ["path"]},
    ]
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "agent.yaml",
        "description": "The manifest of a PAR agent package.",
        **keys,
        "anyOf": [
            {"required": ["version"]},
            {"required": ["metadata"], "properties": {"metadata": {"required": ["version"]}}},
        ],
    }
    return json.dumps(schema, indent=2) + "\n"
