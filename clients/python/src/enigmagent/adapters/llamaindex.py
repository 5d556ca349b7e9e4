"""LlamaIndex: an `AsyncBaseTool`."""

from typing import Any

from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput

from ._core import Core, Reply
from ._describe import MAX_DESCRIPTION
from ._pydantic import arguments_model


class EnigmagentTool(AsyncBaseTool):
    """Takes keywords only. `call_tool` tries a lone argument by position, and then by name."""

    def __init__(self, core: Core) -> None:
        self._core = core
        description = core.description[:MAX_DESCRIPTION]
        self._metadata = ToolMetadata(description, core.name, arguments_model(core.schema))

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    def call(self, /, **arguments: Any) -> ToolOutput:
        return self._output(arguments, self._core.reply(arguments))

    async def acall(self, /, **arguments: Any) -> ToolOutput:
        return self._output(arguments, await self._core.reply_async(arguments))

    __call__ = call

    def _output(self, arguments: dict[str, Any], reply: Reply) -> ToolOutput:
        return ToolOutput(
            tool_name=self._core.name,
            content=reply.text,
            raw_input=arguments,
            raw_output=reply.text,
            is_error=reply.is_refusal,
        )


build = EnigmagentTool


def legal_name(name: str) -> str:
    """Agents refuse a tool that is named `handoff`."""
    return f"{name}_" if name == "handoff" else name
