"""CrewAI: a `BaseTool`. CrewAI makes every schema strict."""

from collections.abc import KeysView
from typing import Any

from crewai.tools import BaseTool
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import Field

from . import _strict
from ._core import Core
from ._pydantic import CoreField, arguments_model


class EnigmagentTool(BaseTool):
    """`BaseTool.run` cannot take an argument named `self`, so it gets them all as one dict."""

    core: CoreField
    # A cached reply would skip a write, or repeat a refusal that no longer holds.
    cache_function: Any = Field(default=lambda *call: False, exclude=True)
    # Made from `core`. From a checkpoint, CrewAI would rebuild a model that converts arguments.
    args_schema: Any = Field(default=None, exclude=True)

    def model_post_init(self, context: Any) -> None:
        schema = _strict.offer(self.core.schema)
        self.args_schema = arguments_model({**schema, "properties": _Open(schema["properties"])})
        super().model_post_init(context)

    def run(self, /, **arguments: Any) -> Any:
        return super().run(arguments)

    async def arun(self, /, **arguments: Any) -> Any:
        return await super().arun(arguments)

    def _run(self, packed: dict[str, Any] | None = None, /, **arguments: Any) -> Any:
        return self.core.reply(_strict.recover(packed or arguments, self.core.schema)).text

    async def _arun(self, packed: dict[str, Any], /) -> Any:
        return (await self.core.reply_async(_strict.recover(packed, self.core.schema))).text


def build(core: Core) -> EnigmagentTool:
    return EnigmagentTool(name=core.name, description=core.description, core=core)


legal_name = sanitize_tool_name


class _Open(dict[str, Any]):
    """Properties whose keys admit any name.

    For a model without native tool calls, CrewAI drops the arguments that are not among these keys.
    A misspelt one must reach the daemon and be refused, and not vanish from a call that goes ahead.
    """

    def keys(self) -> Any:
        return _AnyKey(self)


class _AnyKey(KeysView[str]):
    def __contains__(self, key: object) -> bool:
        return True
