"""What model vendors demand of a tool. docs/doors.md says which demands what."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from tests.interop.harness import Installation, run

Schema = dict[str, Any]
KEYWORDS = {
    "string": "minLength maxLength pattern format enum",
    "integer": "minimum maximum",
    "number": "minimum maximum",
    "boolean": "",
    "null": "",
    "array": "items minItems maxItems",
    "object": "properties required additionalProperties minProperties maxProperties",
}


def listed(installation: Installation, token: str) -> dict[str, Schema]:
    """The agent's tools, by name."""
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    headers = ["-H", f"Authorization: Bearer {token}", "-H", "Content-Type: application/json"]
    answer = run(
        ["curl", "-sS", "--noproxy", "*", *headers, "-d", message, f"{installation.url}/mcp"]
    )
    return {tool["name"]: tool for tool in json.loads(answer)["result"]["tools"]}


def faults(tool: Schema) -> Iterator[str]:
    name, schema = tool["name"], tool["inputSchema"]
    checks = {
        "its name": re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII),
        "its description": 0 < len(tool["description"]) <= 1024,
        "its root": schema.get("type") == "object",
        "a parameter's name": all(
            re.fullmatch(r"[\w.-]{1,64}", it, re.ASCII) for it in schema["properties"]
        ),
    }
    yield from (f"{name}: {what}" for what, holds in checks.items() if not holds)
    yield from within(schema, name, 1)


def within(schema: Schema, place: str, depth: int) -> Iterator[str]:
    if list(schema) == ["anyOf"]:
        yield from (it for branch in schema["anyOf"] for it in within(branch, place, depth))
        return
    kind, properties = str(schema.get("type")), schema.get("properties", {})
    inner = properties | {
        key: schema[key]
        for key in ("items", "additionalProperties")
        if isinstance(schema.get(key), dict)
    }
    checks = {
        "type": kind in KEYWORDS,
        "keywords": set(schema)
        <= set(f"type title description default {KEYWORDS.get(kind)}".split()),
        "enum": all(isinstance(it, str) and it for it in schema.get("enum", ["any"]) or [""]),
        "format": schema.get("format") in (None, "date-time"),
        "pattern": compiles(schema.get("pattern", "")),
        "items": kind != "array" or "items" in schema,
        "required": set(schema.get("required", [])) <= set(properties),
        "depth": depth <= 10 or not inner,
    }
    yield from (f"{place}: its {what}" for what, holds in checks.items() if not holds)
    for name, it in inner.items():
        yield from within(it, f"{place}.{name}", depth + 1)


def compiles(pattern: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(re.compile(pattern))
    except re.error:
        return False
