"""LangGraph: its `ToolNode` and its agents take LangChain's tools."""

from .langchain import build

__all__ = ["build"]
