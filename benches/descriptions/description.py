"""A description and its examples, read without the importer's help."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jsonschema
import yaml

METHODS = ("get", "head", "options", "post", "put", "patch", "delete")
ABSENT, READ_ONLY = object(), object()


class Loader(yaml.CSafeLoader):  # type: ignore[misc]
    """As in YAML 1.2, a date and `no` are text."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)
Loader.add_constructor(
    "tag:yaml.org,2002:bool",
    lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value),
)


@dataclass
class Example:
    place: str
    key: str
    value: Any


@functools.cache
def load(file: Path) -> Any:
    """Each `$ref` gets the absolute path of its file."""

    def absolute(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("$ref"), str):
            other, _, pointer = node["$ref"].partition("#")
            node["$ref"] = f"{(file.parent / other).resolve() if other else file}#{pointer}"
        return node

    text = file.read_text("utf-8-sig")
    if file.suffix != ".json":
        text = json.dumps(yaml.load(text, Loader))
    return json.loads(text, object_hook=absolute)


def target(reference: str) -> Any:
    file, _, pointer = reference.partition("#")
    try:
        node = load(Path(file))
        for step in unquote(pointer).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            node = node[int(step)] if isinstance(node, list) else node[step]
    except (OSError, LookupError):
        return {}
    return node


def follow(node: Any) -> Any:
    while isinstance(node, dict) and isinstance(node.get("$ref"), str):
        node = target(node["$ref"])
    return node


def _keywords(schema: Any) -> Any:
    """OpenAPI's own are turned into the standard's."""
    schema = dict(schema)
    if not isinstance(schema.get("required"), list):
        schema.pop("required", None)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if schema.get("nullable") and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    return schema.items()


_STANDARD = jsonschema.Draft202012Validator
_Validator = jsonschema.validators.create(
    _STANDARD.META_SCHEMA,
    _STANDARD.VALIDATORS | {"$ref": lambda it, to, value, _: it.descend(value, target(to))},
    type_checker=_STANDARD.TYPE_CHECKER,
    id_of=lambda _: None,
    applicable_validators=_keywords,
)


def is_valid(value: Any, schema: Any) -> bool:
    try:
        return bool(_Validator(schema).is_valid(value))
    except Exception:  # The schema is faulty, or has a pattern that Python lacks.
        return False


def composed(schema: Any, depth: int = 0) -> Any:
    """A value made of the examples of the schema's parts, as documentation pages show one."""
    schema = follow(schema)
    if not isinstance(schema, dict) or depth > 6:
        return ABSENT
    if any(follow(it).get("readOnly") for it in [schema, *schema.get("allOf", [])]):
        return READ_ONLY
    if "example" in schema:
        named = follow(schema["example"])
        return named if named is schema["example"] else named.get("value", named)
    if "items" in schema:
        item = composed(schema["items"], depth + 1)
        return ABSENT if item is ABSENT else [item]
    found = {key: composed(it, depth + 1) for key, it in schema.get("properties", {}).items()}
    for part in [*schema.get("allOf", []), *(schema.get("oneOf") or schema.get("anyOf") or [])[:1]]:
        if isinstance(more := composed(part, depth + 1), dict):
            found |= {key: it for key, it in more.items() if found.get(key) is not READ_ONLY}
    return {key: it for key, it in found.items() if it is not ABSENT} or ABSENT


def sent(value: Any) -> Any:
    """Without what only the API sets."""
    if isinstance(value, dict):
        return {key: sent(it) for key, it in value.items() if it is not READ_ONLY}
    if isinstance(value, list):
        return [sent(it) for it in value if it is not READ_ONLY]
    return ABSENT if value is READ_ONLY else value


def _of_holder(holder: Any) -> Iterator[Any]:
    schema = holder.get("schema", holder)
    named = follow(holder.get("examples"))
    values = (
        [follow(it).get("value", ABSENT) for it in named.values() if isinstance(it, dict)]
        if isinstance(named, dict)
        else []
    )
    listed = follow(schema).get("examples") if isinstance(follow(schema), dict) else None
    values += [
        holder.get("example", ABSENT),
        sent(composed(schema)),
        *(listed if isinstance(listed, list) else []),
    ]
    distinct = {json.dumps(follow(it)): follow(it) for it in values if it is not ABSENT}
    return (it for it in distinct.values() if is_valid(it, schema))


def examples(file: Path, method: str, path: str) -> Iterator[Example]:
    """Those that their own schema accepts. A body's key is its media type."""
    item = follow(follow(load(file.resolve())["paths"])[path])
    operation = follow(item[method])
    parameters = map(follow, [*item.get("parameters", []), *operation.get("parameters", [])])
    for (place, name), parameter in {
        (it.get("in"), it.get("name")): it for it in parameters
    }.items():
        key = "application/json" if place == "body" else name
        yield from (Example(place, key, it) for it in _of_holder(parameter))
    for label, content in (follow(operation.get("requestBody")) or {}).get("content", {}).items():
        yield from (Example("body", label, it) for it in _of_holder(content or {}))
