from haystack import Pipeline
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage

from enigmagent.adapters.haystack import EnigmagentTool


def invoke(tool, arguments):
    return tool.invoke(**arguments)


def agent(tools, url):
    return Agent(chat_generator=OpenAIChatGenerator(api_base_url=url), tools=tools)


def converse(tools, url):
    pipeline = Pipeline()
    pipeline.add_component("agent", agent(tools, url))
    saved = pipeline.dumps()
    pipeline = Pipeline.loads(saved, allowed_modules=["enigmagent.adapters.haystack"])
    return [saved, pipeline.run({"messages": [ChatMessage.from_user("Go")]})]


async def converse_async(tools, url):
    return await agent(tools, url).run_async(messages=[ChatMessage.from_user("Go")])


def save(tool):
    return [tool.to_dict(), tool.tool_spec]


def load(saved):
    return EnigmagentTool.from_dict(saved)
