"""smolagents: a `Tool`."""

import json
import keyword
from typing import Any

from smolagents import Tool

from ._core import Core
from ._schema import Schema, properties_of, types_of


class EnigmagentTool(Tool):
    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, core: Core) -> None:
        super().__init__()
        self._core = core
        self.name = core.name
        self.description = core.description
        properties, required = properties_of(core.schema), core.schema["required"]
        self.inputs = {name: _input(it, name in required) for name, it in properties.items()}
        # smolagents shows an optional argument as nullable, so a model may send null for "none".
        self._absent_if_null = {
            name
            for name, it in properties.items()
            if name not in required and "null" not in (types_of(it) or ["null"])
        }

    def __call__(self, /, *values: Any, sanitize_inputs_outputs: bool = False, **named: Any) -> str:
        """`Tool.__call__` cannot take an argument named `self`. Code may pass some by position."""
        is_packed = len(values) == 1 and not named and isinstance(values[0], dict)
        if is_packed and values[0].keys() <= self.inputs.keys():
            return self.forward(**values[0])
        if len(values) > len(self.inputs):
            raise TypeError(f"{self.name} takes at most {len(self.inputs)} arguments")
        return self.forward(**dict(zip(self.inputs, values, strict=False)), **named)

    def forward(self, /, **arguments: Any) -> str:
        absent = {name for name in self._absent_if_null if arguments.get(name) is None}
        return self._core.text(**{name: it for name, it in arguments.items() if name not in absent})


build = EnigmagentTool


def legal_name(name: str) -> str:
    """A tool is a Python function, and `final_answer` ends the run."""
    name = name.replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) or name == "final_answer" else name


def _input(schema: Schema, is_required: bool) -> Schema:
    types = types_of(schema) or ["array", "boolean", "null", "number", "object", "string"]
    if len(types) > 1 and "number" in types and "integer" not in types:
        types.append("integer")  # In a list of types, smolagents does not count 1 as a number.
    # A code agent sees only the type and the description.
    limits = {key: it for key, it in schema.items() if key not in ("type", "description")}
    words = [
        schema.get("description"),
        None if is_required else "(optional)",
        json.dumps(limits, ensure_ascii=False) if limits else None,
    ]
    return {
        # smolagents rewrites `anyOf`, and fails on a branch that has no `type`.
        **{key: it for key, it in limits.items() if key != "anyOf"},
        "type": types[0] if len(types) == 1 else types,
        "description": " ".join(filter(None, words)),
        **({} if is_required else {"nullable": True}),
    }
