"""To and from a "strict" schema, in which every property is required and no object is open.

An optional property is offered as nullable, and an open object as a string of JSON.
"""

import json
from typing import Any

from ._schema import Schema, properties_of, types_of


def offer(schema: Schema) -> Schema:
    """The schema to show the model."""
    if _is_open(schema):
        return _noted({**_words(schema), "type": "string"}, "a JSON object, written as a string")
    offered = dict(schema)
    if "enum" in schema and (types := types_of(schema)):
        offered["type"] = types[0] if len(types) == 1 else types
    if isinstance(schema.get("items"), dict):
        offered["items"] = offer(schema["items"])
    if "properties" in schema:
        offered["properties"] = {
            name: offer(it) if name in schema.get("required", ()) else _nullable(offer(it))
            for name, it in properties_of(schema).items()
        }
    return offered


def recover(value: Any, schema: Schema) -> Any:
    """What the model meant by a value for `offer(schema)`. Anything unexpected is left as it is."""
    if isinstance(value, str) and _is_open(schema):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    if isinstance(value, list) and isinstance(schema.get("items"), dict):
        return [recover(item, schema["items"]) for item in value]
    if isinstance(value, dict):
        properties = properties_of(schema)
        optional = properties.keys() - schema.get("required", ())
        return {
            name: recover(it, properties.get(name, {}))
            for name, it in value.items()
            if it is not None or name not in optional
        }
    return value


def _is_open(schema: Schema) -> bool:
    return schema.get("type") == "object" and "properties" not in schema


def _nullable(schema: Schema) -> Schema:
    rest = {key: it for key, it in schema.items() if key not in ("description", "default")}
    either = {"anyOf": [rest, {"type": "null"}]} if rest else {}
    return _noted({**_words(schema), **either}, "null to leave it out")


def _words(schema: Schema) -> Schema:
    return {"description": schema["description"]} if schema.get("description") else {}


def _noted(schema: Schema, note: str) -> Schema:
    return {**schema, "description": f"{schema.get('description', '')} ({note})".strip()}
