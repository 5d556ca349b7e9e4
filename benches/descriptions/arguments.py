"""Arguments for an imported operation."""

import functools
import math
import re
from typing import Any

from hypothesis import HealthCheck, Phase, find, settings, strategies

from .description import Example

Table = dict[str, Any]
LABELS = {"form": "application/x-www-form-urlencoded", "multipart": "multipart/form-data"}
BRIEF = settings(
    database=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@functools.cache
def text(pattern: str | None, least: int, most: float) -> str:
    """It can stand in a path or a header."""
    if pattern is None:
        return "x" * least
    pattern = re.sub(r"\\p\{\w+\}", "a", pattern).replace("(?<", "(?P<")
    alphabet = strategies.characters(min_codepoint=0x20, max_codepoint=0x7E)

    def fits(it: str) -> bool:
        is_plain = it == it.strip() and not {".", ".."} & set(re.split(r"[/\\;]", it))
        return least <= len(it) <= most and is_plain and bool(re.search(pattern, it))

    try:
        texts = strategies.from_regex(
            re.compile(pattern, re.ASCII), fullmatch=True, alphabet=alphabet
        )
        longer = texts.flatmap(
            lambda it: strategies.sampled_from(
                [it, it + "a", it.ljust(least, "a"), it.ljust(least, "1")]
            )
        )
        return find(longer, fits, settings=BRIEF)
    except Exception:  # The dry run will report it.
        return "x" * least


def made_up(schema: Any, seed: int = 0, is_top: bool = False) -> Any:
    """The least that a manifest's schema takes. Values with another seed differ where they can."""
    if not isinstance(schema, dict):
        return "x"
    if "enum" in schema:
        choices = [it for it in schema["enum"] if it != ""] or schema["enum"]
        return choices[seed % len(choices)]
    if "anyOf" in schema:
        return made_up(schema["anyOf"][0], seed)
    kind = schema.get("type", "string")
    match kind if isinstance(kind, str) else kind[0]:
        case "file":
            return {"text": "x"}
        case "object":
            listed = schema.get("properties", {})
            least = max(schema.get("minProperties", 0), is_top)
            listed = {name: it for name, it in listed.items() if it is not False}
            names = list(
                dict.fromkeys(
                    [
                        *schema.get("required", []),
                        *(listed if "properties" in schema else map(str, range(least))),
                    ]
                )
            )
            names = names[: max(least, len(schema.get("required", [])))]
            return {
                it: made_up(listed.get(it, schema.get("additionalProperties")), seed)
                for it in names
            }
        case "array":
            count = min(max(schema.get("minItems", 0), 1), schema.get("maxItems", math.inf))
            return [made_up(schema.get("items"), seed + at) for at in range(count)]
        case "integer" | "number":
            low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
            high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
            step = schema.get("multipleOf", 1)
            first = (math.floor(max(low, 0) / step) + 1 + seed) * step
            return first if first < high else schema.get("maximum", (max(low, high - 2) + high) / 2)
        case "boolean":
            return True
        case "null":
            return None
    most = schema.get("maxLength", math.inf)
    return text(schema.get("pattern"), min(max(schema.get("minLength", 0), 1) + seed, most), most)


def required(operation: Table) -> Table:
    params = operation.get("params", {}).items()
    return {
        name: made_up(schema, is_top=True) for name, schema in params if not schema.get("optional")
    }


def name_of(operation: Table, table: str, key: str) -> str | None:
    """That of the parameter that goes under this key, or else the key if it is a parameter's."""
    placed = operation.get(table)
    if isinstance(placed, dict) and key in placed:
        return str(placed[key]).strip("{}")
    return key if key in operation.get("params", {}) else None


def as_file(value: Any, schema: Table) -> Any:
    if schema.get("type") == "file":
        return {"text": str(value)}
    if schema.get("items") == {"type": "file"}:
        return [{"text": str(it)} for it in (value if isinstance(value, list) else [value])]
    return value


def given(operation: Table, example: Example) -> Table | None:
    """The example as arguments. None for a value that the daemon sets, or another media type."""
    if example.place != "body":
        table = {"header": "headers", "formData": "body"}.get(example.place, example.place)
        name = name_of(operation, table, example.key) or re.sub(r"[^\w.-]", "_", example.key)
        is_argument = name in operation.get("params", {})
        if not is_argument and example.place == "query" and isinstance(example.value, dict):
            return {name_of(operation, table, key) or key: it for key, it in example.value.items()}
        return {name: example.value} if is_argument else None
    encoding = operation.get("encoding")
    sent = operation.get("headers", {}).get(
        "Content-Type", LABELS.get(encoding or "", "application/json")
    )
    if example.key.split(";")[0].lower() not in (sent.split(";")[0], "*/*"):
        return None
    if operation["request"].startswith(("GET ", "HEAD ")):
        return None
    if isinstance(whole := operation.get("body"), str):
        values = {whole.strip("{}"): example.value}
        if encoding == "raw" and not isinstance(example.value, str):
            return None
    elif isinstance(fields := example.value or {}, dict):
        values = {name_of(operation, "body", key) or key: it for key, it in fields.items()}
    else:
        values = {"body": example.value}
    params = operation.get("params", {})
    return {name: as_file(it, params.get(name, {})) for name, it in values.items()}
