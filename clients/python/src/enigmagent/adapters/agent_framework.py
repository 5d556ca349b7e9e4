"""Microsoft Agent Framework: a `FunctionTool`."""

from collections.abc import Mapping
from typing import Any

from agent_framework import FunctionTool

from ._core import Core


class EnigmagentTool(FunctionTool):
    def __call__(self, /, **arguments: Any) -> Any:
        """`FunctionTool.__call__` cannot take an argument named `self`."""
        return super().__call__(arguments)

    def _prepare_arguments(self, arguments: Any) -> Any:
        """Leaves the check to the daemon, which records the refusal and says what would work."""
        if isinstance(arguments, Mapping):
            return dict(arguments)
        return super()._prepare_arguments(arguments)


def build(core: Core) -> EnigmagentTool:
    async def call(arguments: dict[str, Any]) -> str:
        return (await core.reply_async(arguments)).text

    return EnigmagentTool(
        name=core.name, description=core.description, func=call, input_model=core.schema
    )
