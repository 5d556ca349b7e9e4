"""AutoGen: a `BaseTool` that is also a `Component`."""

import asyncio
from typing import Any, Self

from autogen_core import CancellationToken, Component
from autogen_core.tools import BaseTool
from pydantic import BaseModel

from ._core import Core
from ._pydantic import arguments_model


class Config(BaseModel):
    core: dict[str, Any]


class EnigmagentTool(BaseTool[BaseModel, str], Component[Config]):
    """Calls an operation through enigmagent."""

    component_config_schema = Config

    def __init__(self, core: Core) -> None:
        self._core = core
        super().__init__(arguments_model(core.schema), str, core.name, core.description)

    async def run(self, args: BaseModel, cancellation_token: CancellationToken) -> str:
        call = asyncio.ensure_future(self._core.reply_async(args.model_dump()))
        cancellation_token.link_future(call)
        return (await call).text

    def _to_config(self) -> Config:
        return Config(core=self._core.dump())

    @classmethod
    def _from_config(cls, config: Config) -> Self:
        return cls(Core.load(config.core))


build = EnigmagentTool
