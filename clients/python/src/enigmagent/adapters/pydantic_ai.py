"""Pydantic AI: a `Tool`."""

from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import Tool

from ._core import Core


def build(core: Core) -> Tool[Any]:
    # A refusal is a result. As a `ModelRetry`, the second in a row would end the run.
    tool = Tool.from_schema(core.text_async, core.name, core.description, core.schema)
    # `from_schema` lets any JSON through, and the run would crash on a list.
    tool.function_schema.validator = TypeAdapter(dict[str, Any]).validator
    return tool
