"""Native tools for agent frameworks. A framework is imported only when its key is used."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from ..client import AsyncVaultClient, VaultClient
from ._core import Core

__all__ = ["SUPPORTED_FRAMEWORKS", "make_tool", "make_tools"]

_PACKAGES = {
    "langchain": "langchain-core",
    "langgraph": "langgraph",
    "llamaindex": "llama-index-core",
    "crewai": "crewai",
    "haystack": "haystack-ai",
    "agent_framework": "agent-framework-core",
    "smolagents": "smolagents",
    "agno": "agno",
    "pydantic_ai": "pydantic-ai-slim",
    "autogen": "autogen-core",
}

SUPPORTED_FRAMEWORKS = tuple(_PACKAGES)


def make_tool(framework: str, client: VaultClient | AsyncVaultClient | None = None) -> Any:
    """One tool, `enigmagent_execute`, that takes an operation's name and its `params`.

    Its description lists your operations, if the daemon answers now. Without a client, the tool
    uses the token and the address that the environment has at each call.
    """
    return _adapter(framework).build(Core.generic(client._session if client else None))


def make_tools(framework: str, client: VaultClient | AsyncVaultClient | None = None) -> list[Any]:
    """A tool for each of your operations, with its schema. The daemon must answer now."""
    adapter = _adapter(framework)
    cores = Core.for_each_operation(client._session if client else None)
    return [adapter.build(core) for core in _renamed(cores, getattr(adapter, "legal_name", str))]


def _adapter(framework: str) -> ModuleType:
    if framework not in _PACKAGES:
        raise ValueError(f"the framework must be one of {', '.join(_PACKAGES)}")
    try:
        return import_module(f"{__name__}.{framework}")
    except ModuleNotFoundError as error:
        error.add_note(f"Install it with `pip install {_PACKAGES[framework]}`.")
        raise


def _renamed(cores: list[Core], legal_name: Callable[[str], str]) -> list[Core]:
    """Gives each tool a name that the framework takes, and that no other operation has."""
    taken = {core.name for core in cores}
    renamed = []
    for core in cores:
        name = stem = legal_name(core.name)
        number = 1
        while name != core.name and name in taken:
            number += 1
            name = legal_name(f"{stem[:58]}_{number}")
        taken.add(name)
        renamed.append(replace(core, name=name))
    return renamed
