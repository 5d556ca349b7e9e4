"""Agno: a `Function`."""

import json
from typing import Any

from agno.tools.function import Function, FunctionCall

from ._core import Core

_CONVERTED = {"none": None, "null": None, "true": True, "false": False}


def build(core: Core) -> Function:
    # Agno runs a blocking entrypoint in a thread for `arun`, and refuses an async one for `run`.
    return Function(
        name=core.name,
        description=core.description,
        parameters=core.schema,
        entrypoint=core.text,
        skip_entrypoint_processing=True,
        strict=False,
        pre_hook=restore_strings,
    )


def restore_strings(fc: FunctionCall, run_context: Any) -> None:
    """Agno turns strings such as "None" and "true" into values. This puts the text back."""
    arguments = fc.arguments or {}
    suspects = {name for name, it in arguments.items() if it is None or isinstance(it, bool)}
    if not suspects:
        return
    for name, text in _as_written(fc.call_id, run_context).items():
        if name in suspects and isinstance(text, str):
            if _CONVERTED.get(text.strip().lower(), text) is arguments[name]:
                arguments[name] = text


def _as_written(call_id: str | None, run_context: Any) -> Any:
    for message in reversed(getattr(run_context, "messages", None) or ()):
        for call in message.tool_calls or ():
            if call.get("id") == call_id:
                return json.loads(call["function"]["arguments"])
    return {}
