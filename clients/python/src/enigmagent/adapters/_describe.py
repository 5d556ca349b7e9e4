"""The words that a model reads about a tool."""

import json

from ..results import Operation
from ._schema import Schema, properties_of, types_of

# The most that OpenAI's chat API, and so LlamaIndex, has allowed.
MAX_DESCRIPTION = 1024

_GENERIC = (
    "Call an operation through the credential broker, which adds the API's key. "
    "The answer is JSON: `ok` and any `data`, or `error` and a `message` that says what would work."
)


def single(operation: Operation) -> str:
    return operation.description or f"Call the operation {operation.name}."


def generic(operations: list[Operation]) -> str:
    """Lists the operations in as much detail as there is room for."""
    if not operations:
        return _GENERIC
    start = f"{_GENERIC} The operations (? marks an optional argument):\n"
    for line in (lambda it: f"{_signature(it)} {it.description}".strip(), _signature):
        if len(text := start + "\n".join(map(line, operations))) <= MAX_DESCRIPTION:
            return text
    text = f"{_GENERIC} The operations: {', '.join(it.name for it in operations)}"
    if len(text) <= MAX_DESCRIPTION:
        return text
    return text[: MAX_DESCRIPTION - 10].rpartition(", ")[0] + ", and more"


def generic_schema() -> Schema:
    return {
        "type": "object",
        "properties": {
            "operation": {"type": "string", "description": "The operation's name"},
            "params": {
                "type": "object",
                "description": "Its arguments by name, if it has any",
                "additionalProperties": True,
            },
        },
        "required": ["operation"],
        "additionalProperties": False,
    }


def _signature(operation: Operation) -> str:
    required = operation.input_schema.get("required", ())
    parameters = (
        f"{name}{'' if name in required else '?'}: {_kind(schema)}"
        for name, schema in properties_of(operation.input_schema).items()
    )
    return f"{operation.name}({', '.join(parameters)})"


def _kind(schema: Schema) -> str:
    choices = [json.dumps(choice, ensure_ascii=False) for choice in schema.get("enum", ())]
    return "|".join(choices or types_of(schema)) or "any"
