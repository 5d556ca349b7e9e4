"""LangChain: a `BaseTool`."""

from typing import Any

from langchain_core.tools import BaseTool, ToolException

from ._core import Core, Reply
from ._pydantic import CoreField


class EnigmagentTool(BaseTool):
    """Not a `StructuredTool`, which takes the names `self`, `config` and `run_manager`."""

    core: CoreField

    def _run(self, /, **arguments: Any) -> str:
        return _content(self.core.reply(arguments))

    async def _arun(self, /, **arguments: Any) -> str:
        return _content(await self.core.reply_async(arguments))


def build(core: Core) -> EnigmagentTool:
    return EnigmagentTool(
        name=core.name,
        description=core.description,
        args_schema=core.schema,
        handle_tool_error=True,
        core=core,
    )


def _content(reply: Reply) -> str:
    if reply.is_refusal:
        raise ToolException(reply.text)  # It becomes a message whose status is "error".
    return reply.text
