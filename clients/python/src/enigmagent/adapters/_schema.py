"""Reading JSON Schema, for frameworks that take less than all of it. The daemon validates."""

from typing import Any

Schema = dict[str, Any]

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def properties_of(schema: Schema) -> dict[str, Schema]:
    """A property's schema can be just `true`."""
    properties = schema.get("properties", {})
    return {name: it if isinstance(it, dict) else {} for name, it in properties.items()}


def types_of(schema: object) -> list[str]:
    """The types that a value may have. Empty if the schema does not say."""
    if not isinstance(schema, dict):
        return []
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else list(schema["type"])
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    branches = [types_of(branch) for branch in schema.get("anyOf") or schema.get("oneOf") or ()]
    if not values and not all(branches):
        return []
    found = [_TYPES[type(value)] for value in values] or [it for some in branches for it in some]
    return list(dict.fromkeys(found))
