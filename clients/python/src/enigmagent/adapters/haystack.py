"""Haystack: a `Tool`."""

from typing import Any, Self

from haystack.core.serialization import generate_qualified_class_name
from haystack.tools import Tool

from ._core import Core


class EnigmagentTool(Tool):
    """`Tool.invoke` cannot take an argument named `self`, nor `Tool.to_dict` a bound method."""

    def __init__(self, core: Core) -> None:
        self._core = core
        super().__init__(core.name, core.description, core.schema, core.text)

    def invoke(self, /, **arguments: Any) -> str:
        return self._core.text(**arguments)

    async def invoke_async(self, /, **arguments: Any) -> str:
        return await self._core.text_async(**arguments)

    def to_dict(self) -> dict[str, Any]:
        return {"type": generate_qualified_class_name(type(self)), "data": self._core.dump()}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(Core.load(data["data"]))


build = EnigmagentTool
